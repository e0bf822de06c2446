"""Recognising the policy that `mithridate init` writes, as long as nobody has changed its code."""

import ast
from collections.abc import Iterable
from functools import cache

from jinja2 import ChainableUndefined, Environment, PackageLoader, Undefined

from mithridate.plugins.code import UserCode

_FACTORY = "make"
_VARIANTS = ("tally.py.jinja", None), ("tally.py.jinja", "a column"), ("estimator.py.jinja", None)


def starter_templates(undefined: type[Undefined]) -> Environment:
    return Environment(
        loader=PackageLoader("mithridate", "starter"),
        undefined=undefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def is_starter(learner: object) -> bool:
    """Tell by the code, so that comments, formatting and the columns' names make no difference."""
    if not (isinstance(learner, UserCode) and learner.path and learner.factory == _FACTORY):
        return False
    try:
        statements = _statements(learner.sources[learner.path.name])
    except SyntaxError:  # Its first job will report that.
        return False
    for starter in _starters():
        names = set(map(_defined_name, starter))
        # Further functions and classes are not what the factory makes.
        own = [one for one in statements if _defined_name(one) in names]
        if _dumped(own) == _dumped(starter):
            return True
    return False


@cache
def _starters() -> list[list[ast.stmt]]:
    templates = starter_templates(ChainableUndefined)
    templates.filters |= {"comment": str, "python": lambda _: "None"}
    return [
        _statements(templates.get_template(name).render(group=group)) for name, group in _VARIANTS
    ]


def _statements(source: str | bytes) -> list[ast.stmt]:
    """A module's code, less its docstrings and its constants."""
    module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [one for one in node.body if not _is_constant(one, node is module)]
    return module.body


def _is_constant(statement: ast.stmt, is_top_level: bool) -> bool:
    kinds = (ast.Expr, ast.Assign) if is_top_level else ast.Expr
    return isinstance(statement, kinds) and isinstance(statement.value, ast.Constant)


def _defined_name(statement: ast.stmt) -> str | None:
    return statement.name if isinstance(statement, ast.ClassDef | ast.FunctionDef) else None


def _dumped(statements: Iterable[ast.stmt]) -> list[str]:
    return [ast.dump(statement) for statement in statements]
