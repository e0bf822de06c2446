"""What a user's code depends on: the source of their own modules, and the versions of the rest."""

import ast
import dis
import io
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from importlib.machinery import ModuleSpec
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from mithridate.core import opened


class Dependencies(NamedTuple):
    """Modules that a worker imports from its own machine, and what it must find there."""

    modules: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()  # "package version", or "file hash" if it is not installed

    @classmethod
    def of(cls, modules: Iterable[str]) -> "Dependencies":
        # One that is not found here is optional, or found where the code itself says to look.
        names = tuple(sorted({name for name in modules if _spec(name.partition(".")[0])}))
        waiting, seen, marks = set(names), set(), set()
        while waiting:
            seen.add(module := waiting.pop())
            found, imported = _marks(module.split("."))
            marks |= found
            waiting |= imported - seen
        return cls(names, tuple(sorted(marks)))

    def differences(self) -> list[str]:
        """The packages and files that are otherwise on this machine, as it is now."""
        odd = set(self.marks) ^ set(Dependencies.of(self.modules).marks)
        return sorted({mark.rpartition(" ")[0] for mark in odd})


def _marks(pieces: list[str]) -> tuple[set[str], set[str]]:
    """A module's marks, and the modules from elsewhere that it imports."""
    if pieces[0] == "mithridate":
        # Its source is in every job's key already; an adapter adds the package that it plays.
        own = _files(Path(__file__).parents[2], pieces)[-1]
        return set(), {found[0] for found in _imports(own.read_bytes(), ())} - {"mithridate"}
    if root := _own_root(pieces[0]):
        sources, imported = _local_sources(_files(root, pieces), root)
        return {f"{name} {sha256(text).hexdigest()}" for name, text in sources.items()}, imported
    return _versions(pieces[0]), set()


def _versions(top: str) -> set[str]:
    if not _spec(top):
        return set()
    try:
        return {f"{top} {version(top)}"}
    except PackageNotFoundError:  # It has another name, which takes far longer to find.
        return {f"{name} {version(name)}" for name in _distributions().get(top, ())}


def of_file(path: Path) -> tuple[dict[str, bytes], Dependencies]:
    """The file with all that it imports from its own folder, and what those import."""
    sources, imported = _local_sources([path], path.parent)
    return sources, Dependencies.of(imported)


def of_object(factory: Any) -> tuple[str, Dependencies]:
    """A hash of all that a factory's pickle holds, and the modules that the pickle only names."""
    content = io.BytesIO()
    describer = _Describer(content)
    describer.dump(factory)
    return sha256(content.getvalue()).hexdigest(), Dependencies.of(describer.modules)


class _Describer(cloudpickle.Pickler):
    """Its output is hashed, and never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, type | FunctionType):
            self.modules.add(str(value.__module__))
        elif isinstance(value, CodeType):
            steps = dis.get_instructions(value)
            self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
        reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented:
            return reduced
        # Cloudpickle gives a script's class a random id, with which its jobs would never resume.
        members = {name: item for name, item in vars(value).items() if name != "_abc_impl"}
        return type, (value.__name__, value.__bases__), members


def _spec(top: str) -> ModuleSpec | None:
    """Where a top-level name is imported from, unless it is Python's own."""
    if top in {"__main__", *sys.stdlib_module_names} or not top.isidentifier():
        return None
    return getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)


def _own_root(top: str) -> Path | None:
    """The folder that a top-level name is imported from, unless an installer fills that folder."""
    spec = _spec(top)
    places = [*(spec.submodule_search_locations or []), spec.origin] if spec else [None]
    root = Path(places[0]).parent if places[0] else None
    return None if root is None or root.name in ("site-packages", "dist-packages") else root


def _files(root: Path, pieces: list[str]) -> list[Path]:
    """The files under `root` that importing a dotted name runs."""
    bases = [root.joinpath(*pieces[:end]) for end in range(1, len(pieces) + 1)]
    files = [file for base in bases for file in (Path(f"{base}.py"), base / "__init__.py")]
    for file in files:
        opened.note(file)  # A new file here would take the place of an installed module.
    return [file for file in files if file.is_file()]


def _local_sources(waiting: list[Path], root: Path) -> tuple[dict[str, bytes], set[str]]:
    sources: dict[str, bytes] = {}
    elsewhere = set()
    while waiting:
        file = waiting.pop()
        name = file.relative_to(root).as_posix()
        if name in sources:
            continue
        sources[name] = file.read_bytes()
        for pieces in _imports(sources[name], file.relative_to(root).parent.parts):
            waiting += (own := _files(root, pieces))
            if pieces and not own:
                elsewhere.add(".".join(pieces))
    return dict(sorted(sources.items())), elsewhere


def texts_in(source: bytes) -> set[str]:
    constants = [node.value for node in _nodes(source) if isinstance(node, ast.Constant)]
    return {value for value in constants if isinstance(value, str)}


def _nodes(source: bytes) -> Iterable[ast.AST]:
    try:
        return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return ()  # Running the file reports this, with its line.


def _imports(source: bytes, package: tuple[str, ...]) -> Iterator[list[str]]:
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*start, *module, alias.name] for alias in node.names)


_distributions = cache(packages_distributions)
