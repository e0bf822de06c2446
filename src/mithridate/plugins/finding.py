"""Finding and checking the user's factory that a SPEC names. Only a child process runs it."""

import ast
import importlib.util
import inspect
import io
import os
import re
import shlex
import shutil
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from mithridate.core.child import Child, ChildDiedError
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import COMMAND, split_spec
from mithridate.plugins import CONTRACTS, UserCode, convert_options, facts_wanted, named_parameters

_NAMED = re.compile(r"\s*([^,=\s][^,=]*?)\s*=\s*(.+)", re.DOTALL)

T = TypeVar("T")

_MAY_RUN = ContextVar("may_run", default=True)
_TIMEOUT: ContextVar[float | None] = ContextVar("timeout", default=None)
_SLOW_SECONDS = 30
_KINDS: dict[str, str] = {}  # of the code that has passed its check in this command


class Named(NamedTuple):
    """A SPEC or a factory, with the short name that `NAME=SPEC` gives it."""

    name: str | None
    spec: Any


def split_name(spec: Any, folder: Path = Path()) -> Named:
    """Split `NAME=SPEC`. A path in it starts from `folder`."""
    found = isinstance(spec, str) and _NAMED.fullmatch(spec)
    # A file's own path may hold an equals sign.
    if not found or spec.startswith(COMMAND) or _starts_with_a_file(spec, folder):
        return Named(None, spec)
    return Named(found[1], found[2])


def spec_label(spec: str | Callable[..., Any]) -> str:
    """Return how results name a SPEC or a factory that has no short name."""
    if callable(spec):
        return getattr(spec, "__name__", type(spec).__name__)
    name, options = split_spec(spec)
    return ",".join([name, *(f"{key}={value}" for key, value in options.items())])


def split_members(spec: str, folder: Path = Path()) -> list[str]:
    """Split `A+B`. A file's own path may hold a plus, and so may a number such as 1e+3."""
    if spec.startswith(COMMAND):
        return [spec]
    start = spec.index(".py:") if _starts_with_a_file(spec, folder) else 0
    if not (plus := re.compile(r"\+(?!\d)").search(spec, start)):
        return [spec]
    return [spec[: plus.start()], *split_members(spec[plus.end() :], folder)]


def names_code(name: str) -> bool:
    """Tell whether a SPEC's name is a user's code, and no built-in part."""
    return ":" in name or name.endswith(".py")


def from_any(kind: str, spec: str | Callable[..., Any]) -> UserCode:
    """Find the user's code that a SPEC names, or that a factory is. `kind` is in `CONTRACTS`."""
    return from_callable(kind, spec) if callable(spec) else from_spec(kind, *split_spec(spec))


def from_spec(kind: str, name: str, options: Mapping[str, str]) -> UserCode:
    """Find `FILE.py:FACTORY` or `package.module:FACTORY`, and check it in a child process."""
    if name.startswith(COMMAND):
        return _from_command(kind, name.removeprefix(COMMAND))
    source, _, factory = name.rpartition(":")
    if name.endswith(".py") or not factory.isidentifier():
        raise InputError(f"{kind} {name!r} needs a factory's name, as in {source or name}:make")
    find = _from_file if source.endswith(".py") else _from_module
    code = replace(
        find(kind, source, factory), options=dict(options), double_precision=session_is_x64()
    )
    if not may_run_code():
        return code
    if (key := repr([kind, code.path, code.identity()])) not in _KINDS:
        _KINDS[key] = in_child(_load_and_check, code, name)
    return replace(code, kind=_KINDS[key])


def from_callable(kind: str, factory: Callable[..., Any]) -> UserCode:
    """Check a factory of this Python session, and pickle it for the workers."""
    name = getattr(factory, "__name__", type(factory).__name__)
    kind = _check(kind, name, factory, {})
    try:
        pickled, digest = cloudpickle.dumps(factory), pickle_hash(factory)
    except Exception as error:
        raise InputError(f"the factory {name} cannot be sent to a worker: {error}") from error
    code = UserCode(kind, "", name, pickled=pickled, pickled_hash=digest)
    return replace(code, double_precision=session_is_x64())


def in_child(function: Callable[..., T], *arguments: object) -> T:
    """Call a function that runs users' code. What it returns must hold no object of theirs."""
    if not may_run_code():
        raise InputError("this cannot be planned without running its code, and a dry run runs none")
    try:
        with Child() as child:
            value = _await_check(child.submit(function, *arguments))
            child.close()
            return value
    except ChildDiedError as death:
        raise InputError(f"the process that checked your code died {death}") from None


@contextmanager
def running_no_code() -> Iterator[None]:
    """Find users' code without running it, for a dry run."""
    before = _MAY_RUN.set(False)
    try:
        yield
    finally:
        _MAY_RUN.reset(before)


@contextmanager
def checking_code(timeout: float | None) -> Iterator[None]:
    """Check each piece of users' code once in a command, within the time limit of a job."""
    if timeout is not None and not timeout > 0:
        raise InputError(f"job-timeout must be a number of seconds above 0, not {timeout}")
    _KINDS.clear()
    before = _TIMEOUT.set(timeout)
    try:
        yield
    finally:
        _TIMEOUT.reset(before)


def may_run_code() -> bool:
    """Tell whether users' code may be run, which in a dry run it may not."""
    return _MAY_RUN.get()


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn an exception of users' code, as it is checked, into one line."""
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


def _starts_with_a_file(spec: str, folder: Path) -> bool:
    path, separator, _ = spec.partition(".py:")
    return bool(separator) and os.path.isfile(folder / f"{path}.py")  # noqa: PTH113 (any text may come)


def pickle_hash(factory: object) -> str:
    """Hash a factory's pickle, with the same result each time that its script is run."""
    content = io.BytesIO()
    _StablePickler(content).dump(factory)
    return sha256(content.getvalue()).hexdigest()


class _StablePickler(cloudpickle.Pickler):
    """Its output is hashed, and never loaded."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented:
            return reduced
        # Cloudpickle gives a script's class a random id, with which its jobs would never resume.
        members = {name: item for name, item in vars(value).items() if name != "_abc_impl"}
        return type, (value.__name__, value.__bases__), members


def local_sources(path: Path) -> dict[str, bytes]:
    """Read a file and all that it imports from its own folder, by their names there."""
    root, waiting = path.parent, [path]
    sources: dict[str, bytes] = {}
    while waiting:
        file = waiting.pop()
        name = file.relative_to(root).as_posix()
        if name in sources:
            continue
        sources[name] = file.read_bytes()
        for pieces in _imports(sources[name], file.relative_to(root).parent.parts):
            waiting += _files(root, pieces)
    return dict(sorted(sources.items()))


def _files(root: Path, pieces: list[str]) -> list[Path]:
    """The files under `root` that importing a dotted name runs."""
    bases = [root.joinpath(*pieces[:end]) for end in range(1, len(pieces) + 1)]
    files = [file for base in bases for file in (Path(f"{base}.py"), base / "__init__.py")]
    return [file for file in files if file.is_file()]


def _imports(source: bytes, package: tuple[str, ...]) -> Iterator[list[str]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # Running the file reports this, with its line.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*start, *module, alias.name] for alias in node.names)


def _await_check(check: Future[T]) -> T:
    if (timeout := _TIMEOUT.get()) is None:
        if not wait([check], _SLOW_SECONDS).done:
            print("Your code is still loading. --job-timeout SECONDS limits that.", file=sys.stderr)
    elif not wait([check], min(timeout, threading.TIMEOUT_MAX)).done:
        raise InputError(f"your code ran past --job-timeout {timeout:g} as it was imported or made")
    return check.result()


def _from_file(kind: str, source: str, factory: str) -> UserCode:
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"no such file: {source}")
    module = "_mithridate_" + kind + "_" + re.sub(r"\W", "_", path.stem)
    try:
        sources = local_sources(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return UserCode(kind, module, factory, path, sources)


def _from_command(kind: str, command: str) -> UserCode:
    """The files that a command names count as its code, so that editing one changes its jobs."""
    if kind != "learner":
        raise InputError(f"only a learner can be a command, and no {kind}")
    words = split_command(command)
    if not shutil.which(words[0]):
        raise InputError(f"the learner's command {words[0]!r} is not a program that can be run")
    digest = sha256()
    for word in filter(os.path.isfile, words[1:] if os.sep not in words[0] else words):
        with Path(word).open("rb") as file:
            digest.update(file_digest(file, "sha256").digest())
    module, options = "mithridate.bandits.adapters.command", {"command": command}
    return UserCode(kind, module, "CommandPolicy", options=options, pickled_hash=digest.hexdigest())


def split_command(command: str) -> list[str]:
    """Split a command line into words, as a POSIX shell would. No shell runs it."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"the learner's command cannot be split into words: {error}") from None
    if not words:
        raise InputError(f"{COMMAND} needs a command, as in '{COMMAND}node policy.js'")
    return words


def _from_module(kind: str, module: str, factory: str) -> UserCode:
    top = module.partition(".")[0]
    if not top.isidentifier() or not (top in sys.modules or importlib.util.find_spec(top)):
        raise InputError(f"no module {module!r} is installed; for a file, write FILE.py:{factory}")
    return UserCode(kind, module, factory)


def session_is_x64() -> bool:
    jax = sys.modules.get("jax")
    return bool(jax and jax.config.jax_enable_x64)


def _load_and_check(code: UserCode, name: str) -> str:
    try:
        with code.load_factory() as factory:
            return _check(code.kind, name, factory, code.options)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        cause = traceback.format_exception_only(error)[-1].strip()
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(code.path)
        ]
        in_file = getattr(error, "filename", None) == str(code.path)
        line = frames[-1].lineno if frames else in_file and getattr(error, "lineno", None)
        place = name.rpartition(":")[0] + (f", line {line}" if line else "")
        raise InputError(f"cannot load {place}: {cause}") from error


def _check(kind: str, name: str, factory: Callable[..., Any], options: Mapping[str, str]) -> str:
    """Refuse a factory that cannot take these options. Return its kind: an agent may be a team."""
    if kind == "agent" and "observation_spaces" in named_parameters(factory):
        kind = "team"
    signature, contract, owner = inspect.signature(factory), CONTRACTS[kind], f"{kind} {name!r}"
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    free = [parameter.name for parameter in named if parameter.name not in contract.facts]
    for key in options:
        if key not in free:
            raise InputError(f"{owner} has no option {key!r}; {nearest_hint(key, free)}")
    offered, values = (
        [*contract.facts, *contract.further_facts],
        convert_options(options, factory, owner),
    )
    try:
        signature.bind(**dict.fromkeys(facts_wanted(kind, factory) & {*offered}) | values)
    except TypeError as error:
        given = f"{', '.join(offered)} and its options" if offered else "its options"
        raise InputError(f"{owner} can be given only {given}, by keyword: {error}") from None
    return kind
