"""An audit's results, arranged for the report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from mithridate.core.access import BLACK_BOX, REHEARSAL
from mithridate.core.statistics import figure
from mithridate.report.charts import CONTROL_COLOUR, colour
from mithridate.report.page import Table

Row = Mapping[str, Any]

KEYS = ("data", "rounds", "learner", "defence", "attack", "epsilon", "budget")
# More panels than this are unreadable, and slow to draw.
MOST_PANELS = 16


def shown(row: Row, name: str, style: str = ",.0f") -> str:
    return figure(row.get(name), row.get(f"{name}_ci"), style)


def candidate(row: Row) -> str:
    """A learner with its defence: what one would ship."""
    return str(row["learner"]) + ("" if row["defence"] == "none" else f" + {row['defence']}")


def attack_name(row: Row) -> str:
    """An attack that knows more than a black box says so wherever it is named."""
    attack = str(row.get("worst_attack") or row["attack"])
    if row["access"] == BLACK_BOX:
        return attack
    return f"{attack} ({'rehearsed' if row['access'] == REHEARSAL else 'knows ' + row['access']})"


def share_lost(row: Row, share_of: str = "reward") -> tuple[str, str]:
    """The key of the share to quote, and words for what it is a share of."""
    if row.get("gain_lost") is not None and (share_of == "gain" or row["reward_lost"] is None):
        return "gain_lost", "its gain over random play"
    return "reward_lost", "its reward"


def channel(row: Row) -> str:
    """Results of format 1 name none, and all their attacks were on contexts."""
    return str(row.get("channel", "contexts") or "").replace("+", " and ")


@dataclass(frozen=True)
class Audit:
    summary: Row
    tables: Mapping[str, pd.DataFrame]

    @property
    def results(self) -> list[Row]:
        return list(self.summary["results"])

    @property
    def settings(self) -> Row:
        return dict(self.summary["settings"])

    @property
    def share_of(self) -> str:
        return str(self.settings.get("share_of", "reward"))

    def row_of(self, case: Row) -> Row:
        """The result row of a verdict's worst case."""
        wanted = {**case, "attack": case["worst_attack"]}
        return next(row for row in self.results if all(row[key] == wanted[key] for key in KEYS))

    @cached_property
    def channels(self) -> list[str]:
        """Those that some attack used."""
        used = " ".join(map(channel, self.attacked))
        return [name for name in ("contexts", "rewards", "requests") if name in used]

    @cached_property
    def attacked(self) -> list[Row]:
        return [row for row in self.results if row["attack"] != "none"]

    def values(self, key: str) -> list[Any]:
        return list(dict.fromkeys(row[key] for row in self.attacked or self.results))

    def varying(self, keys: Iterable[str] = ("data", "rounds", "epsilon", "budget")) -> list[str]:
        return [key for key in keys if len(self.values(key)) > 1]

    def colour(self, attack: str) -> str:
        controls = self.settings.get("controls", ("none", "noise"))
        real = [name for name in self.values("attack") if name not in controls]
        return colour(real.index(attack)) if attack in real else CONTROL_COLOUR

    def scene(self, row: Row, without: Iterable[str] = ()) -> str:
        """The settings that set this row apart, beyond its learner and attack."""
        keys = [key for key in self.varying() if key not in without]
        return ", ".join(str(row[key]) if key == "data" else f"{key} {row[key]:g}" for key in keys)

    def panels(self, rows: Iterable[Row], without: Iterable[str] = ()) -> dict[str, list[Row]]:
        """Rows by the title of their panel: one for each learner in each scene."""
        groups: dict[str, list[Row]] = {}
        for row in rows:
            title = ", ".join(filter(None, [candidate(row), self.scene(row, without)]))
            groups.setdefault(title, []).append(row)
        return dict(list(groups.items())[:MOST_PANELS])

    @cached_property
    def at_largest_threat(self) -> list[Row]:
        """Charts over time show one threat, lest a curve's points multiply their panels."""
        largest: dict[str, tuple[Any, ...]] = {}
        for row in self.attacked:
            largest[row["data"]] = max(largest.get(row["data"], ()), _threat(row))
        return [row for row in self.attacked if _threat(row) == largest[row["data"]]]

    @cached_property
    def _groups(self) -> dict[str, Any]:
        return {name: table.groupby(list(KEYS)).indices for name, table in self.tables.items()}

    def details(self, table: str, row: Row) -> pd.DataFrame:
        """The part of a table that belongs to one result row."""
        places = self._groups[table].get(tuple(row[key] for key in KEYS), [])
        return self.tables[table].iloc[places]

    def table(
        self,
        rows: Sequence[Row],
        columns: Mapping[str, Any],
        caption: str = "",
        labels: Mapping[str, Any] | None = None,
    ) -> Table:
        """Each row's names, then `columns`, which maps a heading to a function of the row.

        `labels` adds to the names in the same way, and None there drops one.
        """
        access = {row["attack"]: row["access"] for row in self.results}
        names = {
            **{key: lambda row, key=key: _setting(row, key) for key in self.varying()},
            "learner": candidate,
            "attack": lambda row: attack_name({"access": access.get(row.get("attack")), **row}),
            **(labels or {}),
        }
        names = {heading: cell for heading, cell in names.items() if cell}
        cells = {**names, **columns}
        body = [[cell(row) for cell in cells.values()] for row in rows]
        return Table(list(cells), body, caption, labels=len(names))


def _threat(row: Row) -> tuple[Any, ...]:
    return row["rounds"], row["epsilon"], row["budget"]


def _setting(row: Row, key: str) -> str:
    return "" if row.get("attack") == "none" and key in ("epsilon", "budget") else str(row[key])
