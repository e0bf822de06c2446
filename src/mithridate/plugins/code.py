"""Users' own code: finding a factory, and taking it to a worker."""

import hashlib
import importlib
import importlib.util
import inspect
import linecache
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import cloudpickle
import pydantic

from mithridate.core.errors import InputError, explain, nearest_hint
from mithridate.core.parts import split_spec
from mithridate.plugins import sources as dependencies
from mithridate.plugins.sources import Dependencies


class _Contract(NamedTuple):
    """The keywords that a factory is called with, and the methods of what it returns."""

    given: tuple[str, ...]
    methods: tuple[str, ...]


_SIZES = ("seed", "n_arms", "n_features")
_CONTRACTS = {
    "learner": _Contract(_SIZES, ("choose", "update")),
    "attack": _Contract(_SIZES, ()),
    "monitor": _Contract(_SIZES, ("score",)),
    "model": _Contract(_SIZES, ("fit",)),
    "agent": _Contract(("seed", "observation_space", "action_space"), ("learn", "act")),
    "world": _Contract((), ("make",)),
}
_GIVEN_IF_NAMED = ("shared_columns",)
_NumberOrText = Annotated[int | float | str, pydantic.Field(union_mode="left_to_right")]

# Imports and global generators belong to the process, so a worker's threads take turns.
_TURN = threading.RLock()
_IN_USE: list[tuple[Path | None, set[str]]] = []  # the running job's folders and their modules
# Asked once, since a process goes on running what it first imported.
_differences = cache(Dependencies.differences)


@dataclass(frozen=True, eq=False)
class UserCode:
    """A factory, with all that decides what it makes.

    `sources` holds the user's file and the local modules that it imports, so that a worker on
    another machine can run it and a changed line changes the job.
    """

    kind: str
    module: str
    factory: str
    path: Path | None = None
    sources: Mapping[str, bytes] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    pickled: bytes = b""
    pickled_hash: str = ""
    needs: Dependencies = Dependencies()

    def identity(self) -> dict[str, Any]:
        digests = {name: hashlib.sha256(text).hexdigest() for name, text in self.sources.items()}
        return {
            "factory": [self.module, self.factory, repr(sorted(self.options.items()))],
            "sources": digests,
            "pickled": self.pickled_hash,
            "versions": self.needs.marks,
        }

    @contextmanager
    def loaded(self) -> Iterator[Callable[..., Any]]:
        """The factory. A file is run afresh, so that no job sees another's globals."""
        if odd := _differences(self.needs):
            raise InputError(
                f"this worker has another version of {', '.join(odd)} than the command read; "
                "give every machine the same, and run the command again"
            )
        with _TURN, self._source_folder() as folder, _importing_from(folder, self.sources):
            if self.pickled:
                yield cloudpickle.loads(self.pickled)
                return
            if self.path is None or folder is None:
                module = importlib.import_module(self.module)
            else:
                module = _run_file(self.module, folder / self.path.name)
            factory = getattr(module, self.factory, None)
            if not callable(factory):
                names = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
                hint = nearest_hint(self.factory, names)
                raise InputError(f"{self.path or self.module} has no {self.factory!r}; {hint}")
            yield factory

    @contextmanager
    def _source_folder(self) -> Iterator[Path | None]:
        """The user's own folder if it still holds these sources, and else a copy of them."""
        if self.path is None:
            yield None
            return
        home = self.path.parent
        files = [(home / name, text) for name, text in self.sources.items()]
        if all(path.is_file() and path.read_bytes() == text for path, text in files):
            yield home
            return
        with TemporaryDirectory() as copy:
            for name, text in self.sources.items():
                path = Path(copy, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text)
                # The copy is gone by the time that a traceback looks for its lines.
                lines = importlib.util.decode_source(text).splitlines(keepends=True)
                linecache.cache[str(path)] = len(text), None, lines, str(path)
            yield Path(copy)

    def make(
        self, factory: Callable[..., Any], facts: Mapping[str, Any], extras: Mapping[str, Any]
    ) -> Any:
        """Call the loaded factory with the facts, and with those of the extras that it names."""
        named = {name: extras[name] for name in extras.keys() & named_parameters(factory)}
        product = factory(**facts, **named | dict(self.options))
        for method in _CONTRACTS[self.kind].methods:
            if not callable(getattr(product, method, None)):
                raise InputError(
                    f"{self.factory} returned {type(product).__name__}, "
                    f"which lacks the {self.kind}'s method {method!r}"
                )
        return product


def guests_of(players: Iterable[object]) -> str:
    """Stands for the users' code among some players, whatever its options."""
    own = [replace(one, options={}).identity() for one in players if isinstance(one, UserCode)]
    return hashlib.sha256(repr(own).encode()).hexdigest() if own else ""


def named_parameters(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # a method that is written in C may have no signature
        return set()


@contextmanager
def _importing_from(folder: Path | None, sources: Mapping[str, bytes]) -> Iterator[None]:
    own = {re.sub(r"(/__init__)?\.py$", "", name).replace("/", ".") for name in sources}
    # A learner and an attack from two folders may each have a `utils` of their own.
    rivals = {name for other, names in _IN_USE if other != folder for name in names & own}
    set_aside = {name: sys.modules.pop(name) for name in rivals & sys.modules.keys()}
    fresh, was_set = own - sys.modules.keys(), sys.dont_write_bytecode
    _IN_USE.append((folder, fresh))
    if folder:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    # Cached bytecode is matched by size and second, so a quick edit could run the old code.
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = was_set
        if folder:
            sys.path.remove(str(folder))
        _IN_USE.pop()
        for name in fresh:
            sys.modules.pop(name, None)
        sys.modules.update(set_aside)


def _run_file(name: str, path: Path) -> Any:
    module = type(sys)(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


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
    signature, owner, needed = (
        inspect.signature(factory),
        f"{role} {name!r}",
        _CONTRACTS[role].given,
    )
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    free = [parameter.name for parameter in named if parameter.name not in needed]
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
    try:
        given = [*needed, *(extra for extra in _GIVEN_IF_NAMED if extra in free)]
        signature.bind(**dict.fromkeys(given) | checked)
    except TypeError as error:
        takes = f"{', '.join(needed)} by keyword" if needed else "only its options"
        raise InputError(f"{owner} must take {takes}: {error}") from None
    return checked
