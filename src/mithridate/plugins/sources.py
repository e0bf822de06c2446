"""What stands for a user's code in a job: the files that travel with it, or its pickle's hash."""

import ast
import io
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import cloudpickle


def pickle_hash(factory: Any) -> str:
    """A hash of a factory's pickle, which is the same each time that its script is run."""
    content = io.BytesIO()
    _Describer(content).dump(factory)
    return sha256(content.getvalue()).hexdigest()


class _Describer(cloudpickle.Pickler):
    """Its output is hashed, and never loaded."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented:
            return reduced
        # Cloudpickle gives a script's class a random id, with which its jobs would never resume.
        members = {name: item for name, item in vars(value).items() if name != "_abc_impl"}
        return type, (value.__name__, value.__bases__), members


def local_sources(path: Path) -> dict[str, bytes]:
    """A file and all that it imports from its own folder, by their names in that folder."""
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
