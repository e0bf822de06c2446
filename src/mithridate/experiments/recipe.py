"""What was asked for, as the experiment file that a result folder holds."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from mithridate.core.errors import InputError
from mithridate.core.masking import MASK, Secrets, texts_in
from mithridate.experiments.paths import PATHS_FROM, WORKING_FOLDER, moved

_IN_MEMORY = "<given in Python>"


class Recipe(NamedTuple):
    """Settings as plain data, whose relative paths start from `folder`."""

    settings: dict[str, Any]
    folder: Path

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Recipe":
        settings = {key: _plain(key, value) for key, value in given.items() if value is not None}
        return cls(settings, Path.cwd())

    def as_toml(self, folder: Path) -> str:
        lines = ["# `mithridate run` on this file runs the experiment again."]
        if gaps := gaps_in(self.settings):
            lines.append(f"# First write in what could not be stored: {', '.join(gaps)!a}.")
        settings = self._seen_from(folder)
        if PATHS_FROM in settings:
            lines.append("# Run it from the folder in which the first command was given.")
        return "\n".join([*lines, tomli_w.dumps(settings)])

    def _seen_from(self, folder: Path) -> dict[str, Any]:
        """From outside the working folder, a path would spell out names that nobody typed."""
        if PATHS_FROM in self.settings:
            return self.settings
        from_folder = moved(self.settings, self.folder, folder)
        from_here = moved(self.settings, self.folder, Path())
        if from_folder == from_here or folder.resolve().is_relative_to(Path.cwd()):
            return from_folder
        return {PATHS_FROM: WORKING_FOLDER, **from_here}


def gaps_in(settings: Mapping[str, Any]) -> list[str]:
    """The options that were masked, and the settings that only a Python session held."""
    in_memory = [key for key, value in settings.items() if _IN_MEMORY in texts_in(value)]
    return [*in_memory, *Secrets(settings).masked_already]


def refuse_gaps(settings: Mapping[str, Any], path: Path) -> None:
    if gaps := gaps_in(settings):
        raise InputError(
            f"{path} lacks the value of {gaps[0]}, which could not be stored; write it in place of "
            f"{_IN_MEMORY if gaps[0] in settings else MASK}, or give that setting with --set"
        )


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # a file's name may be no valid text
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple | range):
        return [_plain(key, item) for item in value]
    if isinstance(value, Mapping) and key != "data":
        return {str(name): _plain(key, item) for name, item in value.items()}
    return _importable(value) or _IN_MEMORY


def _importable(factory: Any) -> str | None:
    """Its SPEC. A script's own has none, since loading the script would start another audit."""
    name = getattr(factory, "__name__", "") if callable(factory) else ""
    module = sys.modules.get(getattr(factory, "__module__", "")) if name else None
    if (
        module is None
        or module.__name__ == "__main__"
        or getattr(module, name, None) is not factory
    ):
        return None
    file = getattr(module, "__file__", None)
    if module.__package__ or not file or not Path(file).absolute().is_relative_to(Path.cwd()):
        return f"{module.__name__}:{name}"
    return f"{os.path.relpath(file)}:{name}"
