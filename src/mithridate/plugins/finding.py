"""Finding the factory that a user names, and checking it before any job runs."""

import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import cloudpickle
import pydantic

from mithridate.core.errors import InputError, explain, nearest_hint
from mithridate.core.parts import split_spec
from mithridate.plugins import sources as dependencies
from mithridate.plugins.code import CONTRACTS, UserCode, facts_wanted
from mithridate.plugins.sources import Dependencies

_NumberOrText = Annotated[int | float | str, pydantic.Field(union_mode="left_to_right")]


def names_code(name: str) -> bool:
    return ":" in name or name.endswith(".py")


@contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """Turn an exception of users' code, as the command checks it, into one line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = traceback.format_exception_only(error)[-1].strip()
        raise InputError(
            f"{culprit} failed in {Path(place.filename).name}, line {place.lineno}: {cause}"
        ) from error


def from_any(kind: str, spec: str | Callable[..., Any]) -> UserCode:
    return from_callable(kind, spec) if callable(spec) else from_spec(kind, *split_spec(spec))


def from_spec(kind: str, name: str, options: Mapping[str, str]) -> UserCode:
    """`FILE.py:FACTORY` or `package.module:FACTORY`. This runs the module, to check the factory."""
    source, _, factory = name.rpartition(":")
    if name.endswith(".py") or not factory.isidentifier():
        raise InputError(f"{kind} {name!r} needs a factory's name, as in {source or name}:make")
    if source.endswith(".py"):
        path = Path(source).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"no such file: {source}")
        module = "_mithridate_" + kind + "_" + re.sub(r"\W", "_", path.stem)
        try:
            sources, needs = dependencies.of_file(path)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        code = UserCode(kind, module, factory, path, sources, needs=needs)
    else:
        code = _from_module(kind, source, factory)
    try:
        with leaving_no_trace(), code.loaded() as function:
            checked = _checked_options(kind, name, function, options)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        cause = traceback.format_exception_only(error)[-1].strip()
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(code.path)
        ]
        in_file = getattr(error, "filename", None) == str(code.path)
        line = frames[-1].lineno if frames else in_file and getattr(error, "lineno", None)
        raise InputError(
            f"cannot load {source}{f', line {line}' if line else ''}: {cause}"
        ) from error
    return replace(code, options=checked)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """What a module prints or sets as it is checked must reach neither the output nor the jobs."""
    variables, jax = dict(os.environ), sys.modules.get("jax")
    options = dict(jax.config.values) if jax else {}
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        for name, value in options.items():
            if jax and jax.config.values[name] != value:
                jax.config.update(name, value)


def _from_module(kind: str, module: str, factory: str) -> UserCode:
    top = module.partition(".")[0]
    if not top.isidentifier() or not (top in sys.modules or importlib.util.find_spec(top)):
        raise InputError(f"no module {module!r} is installed; for a file, write FILE.py:{factory}")
    return UserCode(kind, module, factory, needs=Dependencies.of([module]))


def from_callable(kind: str, factory: Callable[..., Any]) -> UserCode:
    name = getattr(factory, "__name__", type(factory).__name__)
    _checked_options(kind, name, factory, {})
    try:
        pickled, (digest, needs) = cloudpickle.dumps(factory), dependencies.of_object(factory)
    except Exception as error:
        raise InputError(f"the factory {name} cannot be sent to a worker: {error}") from error
    return UserCode(kind, "", name, pickled=pickled, pickled_hash=digest, needs=needs)


def _checked_options(
    role: str, name: str, factory: Callable[..., Any], options: Mapping[str, str]
) -> dict[str, Any]:
    """Options converted to the type of the factory's annotation or default."""
    signature, contract = inspect.signature(factory), CONTRACTS[role]
    owner = f"{role} {name!r}"
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    free = [parameter.name for parameter in named if parameter.name not in contract.facts]
    checked = {}
    for key, text in options.items():
        if key not in free:
            raise InputError(f"{owner} has no option {key!r}; {nearest_hint(key, free)}")
        parameter = inspect.signature(factory, eval_str=True).parameters[key]
        kind: Any = parameter.annotation
        if kind is parameter.empty:
            kinds = {bool: bool, str: str, int: int | float, float: float}
            kind = kinds.get(type(parameter.default), _NumberOrText)
        try:
            checked[key] = pydantic.TypeAdapter(kind).validate_python(text)
        except pydantic.ValidationError as error:
            raise InputError(f"{owner}: {explain(error).replace('the value', key)}") from None
    offered = [*contract.facts, *contract.further_facts]
    try:
        signature.bind(**dict.fromkeys(facts_wanted(role, factory) & {*offered}) | checked)
    except TypeError as error:
        given = f"{', '.join(offered)} and its options" if offered else "its options"
        raise InputError(f"{owner} can be given only {given}, by keyword: {error}") from None
    return checked
