"""Experiment files: reading one under a command's changes, and writing the one that reruns."""

import os
import re
import sys
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tomli_w

from mithridate.core.errors import InputError, printable
from mithridate.core.masking import MASK, Secrets, texts_in
from mithridate.data.spec import BUILT_IN_DATA, find_source
from mithridate.jobs.settings import as_list
from mithridate.plugins.finding import mixed_pieces, names_code, split_name

MAX_FILE_BYTES = 1_000_000


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not TOML: {error}. Text, paths and shares such as '4%' go in plain quotes"
        ) from None


def dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """Nested tables as one, in which `{"a": {"b": 1}}` is `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in dotted(value).items()}
        else:
            flat[key] = value
    return flat


def _parse_assignment(text: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`. A list or quoted text is TOML; the rest stays text, as a flag's does."""
    key, equals, value = (piece.strip() for piece in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    key = key.replace("-", "_")
    if not re.match(r"""["'\[]""", value):
        return key, value
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        raise InputError(
            f"""cannot read {value!r}; write a list as in TOML: --set '{key}=["a", "b"]'"""
        ) from None


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in map(_parse_assignment, texts):
        if key in settings:
            raise InputError(
                f"""{key} is set twice; for several values write --set '{key}=["a", "b"]'"""
            )
        settings[key] = value
    return settings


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
        return self._data(value) if key == "path" else self._option(value)

    def _data(self, spec: str) -> str:
        first, *rest = spec.split(",")
        source, options = find_source(spec, self._holds) or (first.strip(), rest)
        is_file = _is_spelt_as_path(source) or self._holds(source)
        if is_file and source not in BUILT_IN_DATA and "://" not in source:
            source = self._path(source)
        pairs = (option.strip().partition("=") for option in options)
        return ",".join([source, *(key + sign + self._option(text) for key, sign, text in pairs)])

    def _option(self, value: str) -> str:
        """Rebase an option's value if it names a log's own reward model, or a further table."""
        path, separator, factory = value.strip().partition(".py:")
        if separator and self._holds(f"{path}.py"):
            return f"{self._path(f'{path}.py')}:{factory}"
        return self._path(path) if _is_spelt_as_path(path) and self._holds(path) else value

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
        return f".{os.sep}{path}" if path in BUILT_IN_DATA else path


def _is_spelt_as_path(name: str) -> bool:
    return bool(Path(name).suffix) or Path(name).name != name


_MODEL = re.compile(r",\s*model\s*=\s*([^,]*:[^,]*)")  # a log's own reward model
_IN_MEMORY = "<given in Python>"


class ExperimentFile(NamedTuple):
    """`own` holds those of the file's settings that `changes` does not replace."""

    path: Path
    own: dict[str, Any]
    changes: dict[str, Any]

    @classmethod
    def read(
        cls, path: Path, changes: Mapping[str, Any], quick: bool = False, quiet: bool = False
    ) -> Self:
        """Read the file. The changes win over its `[quick]` table too, and None is no change."""
        values = read_toml(path)
        lighter = values.pop("quick", {})
        if not isinstance(lighter, dict):
            raise InputError(f"{path}: quick must be a [quick] table of lighter settings")
        if quick and not lighter and not quiet:
            note = f"{path.name} has no [quick] table, so it runs in full."
            print(printable(note), file=sys.stderr)
        values |= lighter if quick else {}
        changes = {key: value for key, value in changes.items() if value is not None}
        return cls(path, {key: one for key, one in values.items() if key not in changes}, changes)

    def settings(self) -> tuple[str, dict[str, Any]]:
        """The domain's name, and all other settings with paths from the working folder."""
        _refuse_gaps(self.own, self.path)
        start = {**self.own, **self.changes}.get(PATHS_FROM, "file")
        if start not in ("file", WORKING_FOLDER):
            raise InputError(f"{PATHS_FROM} must be 'file' or {WORKING_FOLDER!r}, not {start!r}")
        own = moved(self.own, self.path.parent, Path()) if start == "file" else self.own
        values = _with_tables_gathered({**own, **self.changes})
        values.pop(PATHS_FROM, None)
        return str(values.pop("domain", "bandits")), values

    def announce_code(self, verb: str = "runs") -> None:
        """Say on stderr which Python code the file names, if any."""
        if code := _code_named(self.own):
            note = f"{self.path.name} {verb} the Python code it names: {code}"
            print(printable(note), file=sys.stderr)


def _code_named(settings: Mapping[str, Any]) -> str:
    specs = [split_name(text).spec for key in PLAYER_KEYS for text in texts_in(settings.get(key))]
    names = [piece.partition(",")[0].strip() for spec in specs for piece in mixed_pieces(spec)]
    # Gymnasium imports the module of `gym:module:ID`.
    code = [n for n in names if names_code(n) and (not n.startswith("gym:") or n.count(":") > 1)]
    models = [name for spec in texts_in(settings.get("data")) for name in _MODEL.findall(spec)]
    tables = [one for one in as_list(settings.get("data")) if isinstance(one, Mapping)]
    models += [str(table["model"]) for table in tables if ":" in str(table.get("model"))]
    return ", ".join([*code, *models])


def _with_tables_gathered(values: dict[str, Any]) -> dict[str, Any]:
    """Join `[parts]`, however it is nested, with each `parts.KEY`. The same for `[epsilon]`."""
    tables = {key: value for key, value in values.items() if key.startswith(("parts", "epsilon"))}
    gathered = {key: value for key, value in values.items() if key not in tables}
    by_column = {}
    for key, value in dotted(tables).items():
        table, _, inner = key.partition(".")
        if table == "parts" and inner:
            gathered.setdefault("parts", {})[inner] = value
        elif table == "epsilon" and inner:
            by_column[inner] = value
        else:
            gathered[key] = value
    if by_column:
        gathered["epsilon"] = [*as_list(gathered.get("epsilon", [])), by_column]
    return gathered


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
        if gaps := _gaps_in(self.settings):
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


def _gaps_in(settings: Mapping[str, Any]) -> list[str]:
    """The options that were masked, and the settings that only a Python session held."""
    in_memory = [key for key, value in settings.items() if _IN_MEMORY in texts_in(value)]
    return [*in_memory, *Secrets(settings).masked_already]


def _refuse_gaps(settings: Mapping[str, Any], path: Path) -> None:
    if gaps := _gaps_in(settings):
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
    if isinstance(value, Mapping) and (key != "data" or "path" in value):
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
