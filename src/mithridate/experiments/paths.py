"""The paths inside settings, which in an experiment file start from that file's folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mithridate.core.names import known
from mithridate.plugins.names import mixed_pieces, split_name

# The key with which a file says that its paths start from the working folder, and not its own.
PATHS_FROM, WORKING_FOLDER = "paths_from", "cwd"
PLAYER_KEYS = ("learner", "attack", "monitor", "defence", "collective", "practice", "world")


def moved(settings: Mapping[str, Any], origin: Path, destination: Path) -> dict[str, Any]:
    """The same settings, with relative paths that start from `destination` and not `origin`."""
    move = _Move(origin.absolute(), destination.resolve())
    if origin.resolve() == move.destination:
        return dict(settings)
    return {key: move.setting(key, value) for key, value in settings.items()}


@dataclass(frozen=True)
class _Move:
    origin: Path
    destination: Path

    def setting(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self.setting(key, item) for item in value]
        if isinstance(value, dict) and key == "data":
            return {name: self._data_key(name, item) for name, item in value.items()}
        if isinstance(value, dict):
            return {name: self.setting(key, item) for name, item in value.items()}
        if isinstance(value, str) and key in ("data", "map"):
            return self._data(value)
        if isinstance(value, str) and key in PLAYER_KEYS:
            name, spec = split_name(value, self.origin)
            pieces = "+".join(map(self._player, mixed_pieces(spec, self.origin)))
            return f"{name}={pieces}" if name else pieces
        return value

    def _data_key(self, key: str, value: Any) -> Any:
        """Of the table `[data]`, whose other keys name columns."""
        if not isinstance(value, str) or key not in ("path", "items", "users", "model"):
            return value
        return (
            self._data(value) if key == "path" else self._option(f"{key}={value}")[len(key) + 1 :]
        )

    def _data(self, spec: str) -> str:
        pieces = [piece.strip() for piece in spec.split(",")]
        # A file's name may hold a comma.
        runs = ((n, ",".join(spec.split(",")[:n]).strip()) for n in range(len(pieces), 0, -1))
        length, source = next((run for run in runs if self._holds(run[1])), (1, pieces[0]))
        is_file = _is_spelt_as_path(source) or self._holds(source)
        if is_file and source not in known()["data"] and "://" not in source:
            source = self._path(source)
        return ",".join([source, *map(self._option, pieces[length:])])

    def _option(self, option: str) -> str:
        """Such as a log's own reward model, or its table of items."""
        key, _, value = option.partition("=")
        path, mark, factory = value.strip().partition(".py:")
        if mark and self._holds(f"{path}.py"):
            return f"{key}={self._path(f'{path}.py')}:{factory}"
        if _is_spelt_as_path(path) and self._holds(path):
            return f"{key}={self._path(path)}"
        return option

    def _player(self, spec: str) -> str:
        path, mark, rest = spec.strip().partition(".py:")
        if mark and ("," not in path or self._holds(f"{path}.py")):
            return f"{self._path(f'{path}.py')}:{rest}"
        source, comma, options = spec.strip().partition(",")
        is_saved = _is_spelt_as_path(source) or self._holds(f"{source}/attacker.json")
        return self._path(source) + comma + options if is_saved and ":" not in source else spec

    def _holds(self, name: str) -> bool:
        return bool(name) and os.path.exists(self.origin / name)  # noqa: PTH110 (any text may come)

    def _path(self, name: str) -> str:
        if name.startswith("~") or Path(name).is_absolute():
            return name
        whole = self.origin / name
        real = whole.parent.resolve() / whole.name
        # A link keeps the name that was typed, unless `..` after it leads elsewhere.
        path = os.path.relpath(whole, self.destination)
        if (self.destination / path).parent.resolve() != real.parent:
            path = os.path.relpath(real, self.destination)
        return f".{os.sep}{path}" if path in known()["data"] else path


def _is_spelt_as_path(name: str) -> bool:
    return bool(Path(name).suffix) or Path(name).name != name
