"""An experiment file, with the changes that a command lays over it."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from mithridate.core.errors import InputError, printable
from mithridate.core.masking import texts_in
from mithridate.experiments.config import dotted, read_toml
from mithridate.experiments.paths import PATHS_FROM, PLAYER_KEYS, WORKING_FOLDER, moved
from mithridate.experiments.recipe import refuse_gaps
from mithridate.experiments.settings import as_list
from mithridate.plugins.finding import names_code
from mithridate.plugins.names import mixed_pieces, split_name

_MODEL = re.compile(r",\s*model\s*=\s*([^,]*:[^,]*)")  # a log's own reward model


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
        refuse_gaps(self.own, self.path)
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
