"""What a user's file depends on, read from its import statements."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path


def local_sources(path: Path, root: Path) -> tuple[dict[str, bytes], set[str]]:
    """The file and all under `root` that it imports, and the other packages that they import."""
    sources: dict[str, bytes] = {}
    packages = set()
    waiting = [path]
    while waiting:
        file = waiting.pop()
        name = file.relative_to(root).as_posix()
        if name in sources:
            continue
        sources[name] = file.read_bytes()
        for pieces in _imports(sources[name], file.relative_to(root).parent.parts):
            bases = [root.joinpath(*pieces[:end]) for end in range(1, len(pieces) + 1)]
            files = [f for base in bases for f in (Path(f"{base}.py"), base / "__init__.py")]
            waiting += filter(Path.is_file, files)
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


def package_versions(packages: Iterable[str]) -> tuple[str, ...]:
    names = {name for package in packages for name in _distributions().get(package, ())}
    return tuple(f"{name} {version(name)}" for name in sorted(names))


_distributions = cache(packages_distributions)
