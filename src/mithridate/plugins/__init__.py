"""Users' own code as it travels to a worker: its sources, its options, and its loading."""

import hashlib
import importlib
import importlib.util
import inspect
import linecache
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple

import cloudpickle
import pydantic

from mithridate.core.errors import InputError, explain, nearest_hint
from mithridate.core.files import process_folder, temporary_folder
from mithridate.core.masking import MASK, is_secret

_SIZES = ("seed", "n_arms", "n_features")

_LOADER = '__file__ = {path!a}\nexec(compile({source!r}, __file__, "exec"))'
# Imports and global generators belong to the process, so a worker's threads take turns.
_IMPORT_LOCK = threading.RLock()
_IN_USE: list[tuple[Path | None, set[str]]] = []  # the running job's folders and their modules

_X64_FLAG = "jax_enable_x64"
_users_choice = False  # a process serves one user's code, which may set this only at an import


@dataclass(frozen=True, eq=False)
class UserCode:
    """A factory, with its source and its options.

    `sources` holds the user's file and the local modules that it imports, so that a worker on
    another machine can run it and a changed line changes the job. `options` stay as they were
    typed until the factory is loaded, since their types may be the user's own.
    """

    kind: str
    module: str
    factory: str
    path: Path | None = None
    sources: Mapping[str, bytes] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    pickled: bytes = b""
    pickled_hash: str = ""
    double_precision: bool = False  # whether the user's Python session has `jax_enable_x64` on

    @property
    def spec(self) -> str:
        """For stored results: the factory, a hash of its source, and its options but the secret."""
        source = _digest([self.identity()[key] for key in ("sources", "pickled")])[:12]
        options = {key: MASK if is_secret(key) else text for key, text in self.options.items()}
        name = f"{self.path.name if self.path else self.module}:{self.factory}@{source}"
        return ",".join([name, *(f"{key}={text}" for key, text in sorted(options.items()))])

    def identity(self) -> dict[str, Any]:
        """Return all that decides what it does, as JSON data for a job's hash."""
        digests = {name: hashlib.sha256(text).hexdigest() for name, text in self.sources.items()}
        return {
            "factory": [self.module, self.factory, _digest(sorted(self.options.items()))],
            "sources": digests,
            "pickled": self.pickled_hash,
            "double_precision": self.double_precision,
        }

    @contextmanager
    def load_factory(self) -> Iterator[Callable[..., Any]]:
        """Import the factory for a while. A file runs afresh, so no job sees another's globals."""
        with _IMPORT_LOCK, self._source_folder() as folder, _importing_from(folder, self.sources):
            if self.double_precision:
                importlib.import_module("jax").config.update("jax_enable_x64", True)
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
        with temporary_folder() as copy:
            for name, text in self.sources.items():
                path = copy / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text)
                # The copy is gone by the time that a traceback looks for its lines.
                lines = importlib.util.decode_source(text).splitlines(keepends=True)
                linecache.cache[str(path)] = len(text), None, lines, str(path)
            yield copy

    def make(self, factory: Callable[..., Any], *facts: Mapping[str, Any]) -> Any:
        """Call the loaded factory with its options, and with those of the facts that it wants."""
        wanted = facts_wanted(self.kind, factory)
        given = {name: group[name] for group in facts for name in group if name in wanted}
        product = factory(
            **given | convert_options(self.options, factory, f"{self.kind} {self.factory!r}")
        )
        for method in CONTRACTS[self.kind].methods:
            if not callable(getattr(product, method, None)):
                raise InputError(
                    f"{self.factory} returned {type(product).__name__}, "
                    f"which lacks the {self.kind}'s method {method!r}"
                )
        return product


def convert_options(
    options: Mapping[str, Any], factory: Callable[..., Any], owner: str
) -> dict[str, Any]:
    """Give each option the type of its parameter's annotation, or else of its default."""
    values = {}
    for key, text in options.items():
        parameter = inspect.signature(factory, eval_str=True).parameters[key]
        kind: Any = parameter.annotation
        if kind is parameter.empty:
            either = Annotated[int | float | str, pydantic.Field(union_mode="left_to_right")]
            kinds = {bool: bool, str: str, int: int | float, float: float}
            kind = kinds.get(type(parameter.default), either)
        try:
            values[key] = pydantic.TypeAdapter(kind).validate_python(text)
        except pydantic.ValidationError as error:
            raise InputError(f"{owner}: {explain(error).replace('the value', key)}") from None
    return values


class _Contract(NamedTuple):
    """A factory is given the facts that it names, and what it returns must have `methods`."""

    facts: tuple[str, ...]  # `**keywords` is given these too
    methods: tuple[str, ...] = ()
    further_facts: tuple[str, ...] = ()


CONTRACTS = {
    "learner": _Contract(_SIZES, (), ("shared_columns",)),
    "attack": _Contract(_SIZES, (), ("shared_columns", "accounts")),
    "defence": _Contract(_SIZES, ("admit",), ("shared_columns",)),
    "monitor": _Contract(_SIZES, ("score",), ("shared_columns",)),
    "model": _Contract(_SIZES, ("fit",)),
    "agent": _Contract(("seed", "observation_space", "action_space"), ("learn", "act")),
    "team": _Contract(("seed", "observation_spaces", "action_spaces"), ("learn", "act")),
    "world": _Contract((), ("make",)),
}


def user_code_of(players: Iterable[object]) -> str:
    """Hash the users' code among some players, whatever its options, or return "" for none.

    Its place counts, since two copies of one file may each open the files beside them.
    """
    own = [one for one in players if isinstance(one, UserCode)]
    return _digest([(replace(one, options={}).identity(), one.path) for one in own]) if own else ""


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def facts_wanted(kind: str, factory: Callable[..., Any]) -> set[str]:
    """Return the names of the facts, such as `seed`, that a factory of this kind takes."""
    parameters = inspect.signature(factory).parameters.values()
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return {*named_parameters(factory), *(CONTRACTS[kind].facts if takes_any else ())}


def named_parameters(function: Callable[..., Any]) -> set[str]:
    """Return the names of a function's parameters."""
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
    places, working_folder = list(sys.path), Path.cwd()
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
            # The file is run afresh for the next job, and must find these as they were.
            sys.path[:] = places
            os.chdir(working_folder)
        _IN_USE.pop()
        for name in fresh:
            sys.modules.pop(name, None)
        sys.modules.update(set_aside)


def _run_file(name: str, path: Path) -> ModuleType:
    """Run a file as the module `name`, which the processes that it starts can import too."""
    loader = _LOADER.format(source=path.read_bytes(), path=str(path))
    # The processes of loky and multiprocessing are given this one's `sys.path`.
    (folder := process_folder() / "modules").mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(loader, encoding="utf-8")
    sys.path.append(str(folder))
    sys.modules[name] = module = ModuleType(name)
    exec(loader, vars(module))
    return module


@contextmanager
def users_precision() -> Iterator[None]:
    """Give JAX the user's precision for a while. It is not imported unless someone uses it."""
    global _users_choice
    if _users_choice:
        sys.modules["jax"].config.update(_X64_FLAG, True)
    try:
        yield
    finally:
        jax = sys.modules.get("jax")
        _users_choice = jax is not None and jax.config.read(_X64_FLAG)
        if _users_choice:
            sys.modules["jax"].config.update(_X64_FLAG, False)
