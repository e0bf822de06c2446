"""What a user's code depends on: the source of their own modules, and the versions of the rest."""

import ast
import dis
import io
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle


class Dependencies(NamedTuple):
    sources: dict[str, bytes]
    versions: tuple[str, ...]


def of_file(path: Path) -> Dependencies:
    """The file, and all that it imports from its own folder."""
    sources, packages = _local_sources([path], path.parent)
    return Dependencies(sources, _versions(packages))


def of_modules(modules: Iterable[str]) -> Dependencies:
    """An installed package counts by its version, and any other module by its source."""
    sources: dict[str, bytes] = {}
    packages = set()
    for module in modules:
        pieces = module.split(".")
        packages.add(pieces[0])
        if pieces[0] == "mithridate":
            # Its source is in every job's key already; an adapter adds the package that it plays.
            own = _files(Path(__file__).parents[2], pieces)[-1]
            packages.update(found[0] for found in _imports(own.read_bytes(), ()))
        elif root := _own_root(pieces[0]):
            found, imported = _local_sources(_files(root, pieces), root)
            sources |= found
            packages |= imported
    return Dependencies(dict(sorted(sources.items())), _versions(packages))


def of_object(factory: Any) -> tuple[bytes, Dependencies]:
    """A factory's pickle, and the modules that the pickle only names."""
    content = io.BytesIO()
    pickler = _NotingPickler(content)
    pickler.dump(factory)
    return content.getvalue(), of_modules(pickler.modules)


class _NotingPickler(cloudpickle.Pickler):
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
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Drop cloudpickle's random id for a class, or a script's jobs would never resume.
            rebuild, (*definition, _, extra), *state = reduced
            return rebuild, (*definition, None, extra), *state
        return reduced


def _own_root(top: str) -> Path | None:
    """The folder that a top-level name is imported from, unless an installer fills that folder."""
    if top in {"__main__", *sys.stdlib_module_names} or not top.isidentifier():
        return None
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    places = [*(spec.submodule_search_locations or []), spec.origin] if spec else [None]
    root = Path(places[0]).parent if places[0] else None
    return None if root is None or root.name in ("site-packages", "dist-packages") else root


def _files(root: Path, pieces: list[str]) -> list[Path]:
    """The files under `root` that importing a dotted name runs."""
    bases = [root.joinpath(*pieces[:end]) for end in range(1, len(pieces) + 1)]
    return [f for base in bases for f in (Path(f"{base}.py"), base / "__init__.py") if f.is_file()]


def _local_sources(waiting: list[Path], root: Path) -> tuple[dict[str, bytes], set[str]]:
    sources: dict[str, bytes] = {}
    packages = set()
    while waiting:
        file = waiting.pop()
        name = file.relative_to(root).as_posix()
        if name in sources:
            continue
        sources[name] = file.read_bytes()
        for pieces in _imports(sources[name], file.relative_to(root).parent.parts):
            waiting += _files(root, pieces)
            packages.update(pieces[:1])
    return dict(sorted(sources.items())), packages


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


def _versions(packages: Iterable[str]) -> tuple[str, ...]:
    names = {name for package in packages for name in _distributions().get(package, ())}
    return tuple(f"{name} {version(name)}" for name in sorted(names))


_distributions = cache(packages_distributions)
