"""Is a learner fit to be audited, and is it more than the starter that `init` wrote?"""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from jinja2 import ChainableUndefined, Environment, PackageLoader, Undefined

from mithridate.bandits.audit.grid import build_grid
from mithridate.bandits.audit.jobs import job_of
from mithridate.bandits.audit.settings import DEFAULT_ROUNDS, AuditSettings
from mithridate.core.files import temporary_folder
from mithridate.jobs.job import Arrays
from mithridate.jobs.runner import JobStore, run_jobs
from mithridate.jobs.workers import open_workers
from mithridate.plugins import UserCode

# Standard errors by which a learner must beat random play; luck gives that once in 700 checks.
_MARGIN = 3.0


class LearnerCheck(NamedTuple):
    """One finding of `mithridate check`."""

    name: str
    passed: bool
    detail: str


def check_learner(learner: str, data: str, timeout: float | None = None) -> Sequence[LearnerCheck]:
    """Play one seed twice, in two processes, with the lists and the history of an audit."""
    clean = {"data": data, "learner": learner, "attack": "none", "monitor": "none"}
    grid = build_grid(AuditSettings.parse(clean))
    [cell], [setup] = grid.cells(), grid.setups.values()
    trial = replace(grid.trial(cell, seed=0), rounds=min(DEFAULT_ROUNDS, cell.rounds))
    job = job_of(learner, trial, setup.simulation)
    twins = [replace(job, label=f"{learner}, run {n}", user_code=str(n)) for n in (1, 2)]
    with temporary_folder() as folder, open_workers(2, None, timeout) as workers:
        store = JobStore(folder)
        if failures := run_jobs([*job.needs, *twins], store, workers, quiet=False):
            label, error, _ = failures[0]
            return [
                LearnerCheck("valid arms" if label.startswith(learner) else label, False, error)
            ]
        runs = [store[twin.key] for twin in twins]
    valid = LearnerCheck("valid arms", True, f"in all {trial.rounds:,} rounds of {cell.data}")
    return [valid, _repeats(runs[0], runs[1]), _beats_random(runs[0])]


def _repeats(first: Arrays, second: Arrays) -> LearnerCheck:
    differences = np.flatnonzero((first["items"] != second["items"]).any(axis=1))
    if not len(differences):
        return LearnerCheck("repeats", True, "two runs with one seed chose alike")
    advice = "draw all randomness from the factory's seed"
    return LearnerCheck(
        "repeats", False, f"two runs with one seed part in round {differences[0]}; {advice}"
    )


def _beats_random(run: Arrays) -> LearnerCheck:
    gains = (run["random_regret"] - run["regret"]).astype(float)
    passed = bool(gains.sum() > _MARGIN * np.sqrt(len(gains)) * gains.std())
    regrets = (
        f"regret {run['regret'].sum():,.0f}, against {run['random_regret'].sum():,.0f} at random"
    )
    return LearnerCheck("beats random", passed, regrets + ("" if passed else ": no clear gain"))


_FACTORY = "make"
_VARIANTS = (
    ("tally.py.jinja", None),
    ("tally.py.jinja", "a column"),
    ("estimator.py.jinja", None),
    ("neighbours.py.jinja", None),
)


def starter_templates(undefined: type[Undefined]) -> Environment:
    """Return the templates of the files that `init` writes."""
    return Environment(
        loader=PackageLoader("mithridate", "starter"),
        undefined=undefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def is_starter(learner: object) -> bool:
    """Tell whether a learner is still the policy that `init` wrote.

    It goes by the code, so that comments, formatting and the columns' names make no difference.
    """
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
