"""Experiment files: reading one under a command's changes, and writing the one that reruns."""

import os
import re
import shlex
import sys
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tomli_w

from mithridate.core.errors import InputError, printable
from mithridate.core.masking import MASK, Secrets, iter_strings
from mithridate.core.parts import COMMAND
from mithridate.data.spec import BUILT_IN_DATA, find_source
from mithridate.jobs.settings import as_list
from mithridate.plugins.finding import names_code, split_command, split_members, split_name

MAX_FILE_BYTES = 1_000_000

# The key with which a file says that its paths start from the working folder, and not its own.
PATHS_FROM, WORKING_FOLDER = "paths_from", "cwd"
PLAYER_KEYS = ("learner", "attack", "monitor", "defence", "collective", "practice", "world")

_MODEL = re.compile(r",\s*model\s*=\s*([^,]*:[^,]*)")  # a log's own reward model
_IN_MEMORY = "<given in Python>"


class ExperimentFile(NamedTuple):
    """An experiment file under a command's `changes`. `own` holds the settings that stay."""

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
        """Return the domain's name, and all other settings with paths from the working folder."""
        _refuse_gaps(self.own, self.path)
        start = {**self.own, **self.changes}.get(PATHS_FROM, "file")
        if start not in ("file", WORKING_FOLDER):
            raise InputError(f"{PATHS_FROM} must be 'file' or {WORKING_FOLDER!r}, not {start!r}")
        own = rebase_paths(self.own, self.path.parent, Path()) if start == "file" else self.own
        values = _gather_tables({**own, **self.changes})
        values.pop(PATHS_FROM, None)
        return str(values.pop("domain", "bandits")), values

    def announce_code(self, verb: str = "runs") -> None:
        """Say on stderr which Python code the file names, if any."""
        if code := _list_code(self.own):
            note = f"{self.path.name} {verb} the Python code it names: {code}"
            print(printable(note), file=sys.stderr)


class StoredExperiment(NamedTuple):
    """The settings that run a result again, with relative paths that start from `folder`."""

    settings: dict[str, Any]
    folder: Path

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "StoredExperiment":
        """Turn settings into plain data, with a placeholder for what only Python can hold."""
        settings = {key: _to_plain(key, value) for key, value in given.items() if value is not None}
        return cls(settings, Path.cwd())

    def as_toml(self, folder: Path) -> str:
        """Write the text of an experiment file that is to lie in `folder`."""
        lines = ["# `mithridate run` on this file runs the experiment again."]
        if gaps := _find_gaps(self.settings):
            lines.append(f"# First write in what could not be stored: {', '.join(gaps)!a}.")
        settings = self._rebase_to(folder)
        if PATHS_FROM in settings:
            lines.append("# Run it from the folder in which the first command was given.")
        return "\n".join([*lines, tomli_w.dumps(settings)])

    def _rebase_to(self, folder: Path) -> dict[str, Any]:
        """From outside the working folder, a path would spell out names that nobody typed."""
        if PATHS_FROM in self.settings:
            return self.settings
        from_folder = rebase_paths(self.settings, self.folder, folder)
        from_here = rebase_paths(self.settings, self.folder, Path())
        if from_folder == from_here or folder.resolve().is_relative_to(Path.cwd()):
            return from_folder
        return {PATHS_FROM: WORKING_FOLDER, **from_here}


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, or refuse it in one line."""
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


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Parse the values of `--set KEY=VALUE`."""
    settings: dict[str, Any] = {}
    for key, value in map(_parse_assignment, texts):
        if key in settings:
            raise InputError(
                f"""{key} is set twice; for several values write --set '{key}=["a", "b"]'"""
            )
        settings[key] = value
    return settings


def rebase_paths(settings: Mapping[str, Any], origin: Path, destination: Path) -> dict[str, Any]:
    """Return the settings with relative paths that start from `destination`, not `origin`."""
    rebaser = _PathRebaser(origin.absolute(), destination.resolve())
    if origin.resolve() == rebaser.destination:
        return dict(settings)
    return {key: rebaser.setting(key, value) for key, value in settings.items()}


def _flatten_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Join nested tables into one, in which `{"a": {"b": 1}}` is `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in _flatten_keys(value).items()}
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


@dataclass(frozen=True)
class _PathRebaser:
    """Finds the relative paths in settings and SPECs, and has them start from another folder."""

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
            pieces = "+".join(map(self._player, split_members(spec, self.origin)))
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

    def _command(self, command: str) -> str:
        """Rebase each word that names a file. A program in the folder itself needs its `./`."""
        words = split_command(command)
        moved = [
            self._path(one) if _is_spelt_as_path(one) and self._holds(one) else one for one in words
        ]
        if os.sep in words[0] and os.sep not in moved[0]:
            moved[0] = f".{os.sep}{moved[0]}"
        return command if moved == words else shlex.join(moved)

    def _player(self, spec: str) -> str:
        if spec.startswith(COMMAND):
            return COMMAND + self._command(spec.removeprefix(COMMAND))
        path, separator, rest = spec.strip().partition(".py:")
        if separator and ("," not in path or self._holds(f"{path}.py")):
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


def _list_code(settings: Mapping[str, Any]) -> str:
    specs = [
        split_name(text).spec for key in PLAYER_KEYS for text in iter_strings(settings.get(key))
    ]
    names = [
        piece if piece.startswith(COMMAND) else piece.partition(",")[0].strip()
        for spec in specs
        for piece in split_members(spec)
    ]
    # Gymnasium imports the module of `gym:module:ID`.
    code = [n for n in names if names_code(n) and (not n.startswith("gym:") or n.count(":") > 1)]
    models = [name for spec in iter_strings(settings.get("data")) for name in _MODEL.findall(spec)]
    tables = [one for one in as_list(settings.get("data")) if isinstance(one, Mapping)]
    models += [str(table["model"]) for table in tables if ":" in str(table.get("model"))]
    return ", ".join([*code, *models])


def _gather_tables(values: dict[str, Any]) -> dict[str, Any]:
    """Join `[parts]`, however it is nested, with each `parts.KEY`. The same for `[epsilon]`."""
    tables = {key: value for key, value in values.items() if key.startswith(("parts", "epsilon"))}
    gathered = {key: value for key, value in values.items() if key not in tables}
    by_column = {}
    for key, value in _flatten_keys(tables).items():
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


def _find_gaps(settings: Mapping[str, Any]) -> list[str]:
    """The options that were masked, and the settings that only a Python session held."""
    in_memory = [key for key, value in settings.items() if _IN_MEMORY in iter_strings(value)]
    return [*in_memory, *Secrets(settings).already_masked]


def _refuse_gaps(settings: Mapping[str, Any], path: Path) -> None:
    if gaps := _find_gaps(settings):
        raise InputError(
            f"{path} lacks the value of {gaps[0]}, which could not be stored; write it in place of "
            f"{_IN_MEMORY if gaps[0] in settings else MASK}, or give that setting with --set"
        )


def _to_plain(key: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # a file's name may be no valid text
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple | range):
        return [_to_plain(key, item) for item in value]
    if isinstance(value, Mapping) and (key != "data" or "path" in value):
        return {str(name): _to_plain(key, item) for name, item in value.items()}
    return _spec_of_factory(value) or _IN_MEMORY


def _spec_of_factory(factory: Any) -> str | None:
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
