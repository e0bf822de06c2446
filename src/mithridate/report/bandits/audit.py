"""An audit's results, arranged for the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from mithridate.core.threat import BLACK_BOX, CHANNELS, HARMS, REHEARSAL, SHARES, Harm
from mithridate.report.charts import COLOURS, CONTROL_COLOUR, colour, dashes
from mithridate.report.page import TextTable
from mithridate.verdict.summaries.bandits import (
    CLEAN,
    AsRun,
    AuditSummary,
    Cell,
    DataFacts,
    Harms,
    Labels,
    Ranked,
    Row,
    Verdict,
)

if TYPE_CHECKING:
    from matplotlib.typing import LineStyleType

# More panels than this are unreadable, and slow to draw.
MAX_PANELS = 16
AXES = ("data", "rounds", "epsilon", "budget")
WIDENED = "†"


Compared = TypeVar("Compared")


class Pair(NamedTuple, Generic[Compared]):
    """A comparison of two attacks or two candidates, with the cell of the one that leads."""

    cell: Cell
    comparison: Compared


class Standing(NamedTuple):
    """One candidate in one verdict."""

    verdict: Verdict
    case: Ranked

    @property
    def cell(self) -> Cell:
        return self.verdict.cell(self.case, self.case.worst_attack)

    def worst(self, harm: Harm) -> Cell:
        """Return the cell of the attack that takes most of a harm from it."""
        return self.verdict.cell(self.case, self.case.harms[harm].worst_attack)


# Whatever has a cell, and so can be a row of a table.
HasCell = TypeVar("HasCell", bound=Labels | Pair[Any] | Standing)


@dataclass(frozen=True)
class AuditView:
    """An audit's summary and tables, with the look-ups and labels that its sections share."""

    summary: AuditSummary
    tables: Mapping[str, pd.DataFrame]

    @property
    def results(self) -> Sequence[Row]:
        return self.summary.results

    @property
    def settings(self) -> AsRun:
        return self.summary.settings

    @cached_property
    def rows(self) -> dict[Cell, Row]:
        return {row.cell: row for row in self.results}

    @cached_property
    def attacked(self) -> list[Row]:
        return [row for row in self.results if not row.is_clean]

    def facts(self, cell: Cell) -> DataFacts:
        """Return what is known of a cell's data set."""
        return self.summary.data[cell.data]

    @cached_property
    def harms(self) -> list[Harm]:
        """Those that are measured, with the one that the ranking goes by first."""
        measured = {harm for facts in self.summary.data.values() for harm in facts.harms}
        return [harm for harm in dict.fromkeys([self.settings.harm, *HARMS]) if harm in measured]

    @cached_property
    def standings(self) -> list[Standing]:
        return [Standing(v, case) for v in self.summary.verdicts for case in v.ranking]

    @cached_property
    def gravest(self) -> Standing | None:
        """The one that loses most, leaving out an undefended learner that is a mere control."""
        shipped = [one for one in self.standings if one.case.defence in self.settings.shipped]

        def gravity(one: Standing) -> tuple[float, float]:
            worst = one.case.harms[self.settings.harm]
            return worst.share.mean if worst.share.is_known else 0, worst.taken.mean

        return max(shipped or self.standings, key=gravity, default=None)

    @property
    def worst_attack(self) -> str:
        """Only the standard suite finds what may be called a worst case."""
        return "worst attack" if self.settings.full_suite else "strongest attack tried"

    @cached_property
    def _widened(self) -> dict[tuple[Cell, Harm], Harms]:
        return {
            (one.worst(harm), harm): worst
            for one in self.standings
            for harm, worst in one.case.harms.items()
            if worst.attacks_tried > 1
        }

    def loss(self, cell: Cell, harm: Harm, key: str, style: str = ".1%") -> str:
        """Write the figure `key` of a cell. A worst case has its widened interval, everywhere."""
        if (worst := self._widened.get((cell, harm))) and worst[key].interval:
            return format(worst[key], style) + WIDENED
        return format(self.rows[cell][key], style)

    def share_taken(self, one: Standing, attack: str) -> str:
        """Word what an attack takes of the harm that the ranking goes by."""
        harm = self.settings.harm
        key = SHARES[one.case.harms[harm].share_of].key
        return self.loss(one.verdict.cell(one.case, attack), harm, key)

    @property
    def widening(self) -> str:
        """The footnote of any table that shows such a loss."""
        if not self._widened or self.settings.seeds < 2:
            return ""
        return f" {WIDENED} This interval is widened, since the attack was picked as the strongest."

    @cached_property
    def channels(self) -> list[str]:
        """Those that some attack used."""
        return [name for name in CHANNELS if any(name in row.channels for row in self.attacked)]

    def values(self, axis: str) -> list[float]:
        """Return the values that one of `AXES` takes."""
        return list(dict.fromkeys(getattr(row, axis) for row in self.attacked or self.results))

    @cached_property
    def varying(self) -> list[str]:
        return [axis for axis in AXES if len(self.values(axis)) > 1]

    @cached_property
    def _access(self) -> dict[str, str]:
        return {row.attack: row.access for row in self.results}

    def attack_name(self, attack: str) -> str:
        """Name an attack, with whatever it knows beyond a black box."""
        if (access := self._access[attack]) == BLACK_BOX:
            return attack
        return f"{attack} ({'rehearsed' if access == REHEARSAL else 'knows ' + access})"

    def line(self, attack: str) -> tuple[str, "LineStyleType"]:
        """Return the colour and the dashes of an attack's line. Every control is grey."""
        controls = self.settings.controls
        peers = [one for one in self._access if (one in controls) == (attack in controls)]
        at = [one for one in peers if one != CLEAN].index(attack)
        if attack in controls:
            return CONTROL_COLOUR, dashes(at)
        return colour(at), dashes(at // len(COLOURS))

    def scene(self, cell: Cell, without: Iterable[str] = ()) -> str:
        """Name the settings that set a cell apart, beyond its learner and attack."""
        axes = [axis for axis in self.varying if axis not in without]
        return ", ".join(cell.data if a == "data" else f"{a} {getattr(cell, a):g}" for a in axes)

    def title(self, cell: Cell, without: Iterable[str] = ()) -> str:
        """Name a cell's candidate and its scene, `without` some axes."""
        return ", ".join(filter(None, [cell.candidate, self.scene(cell, without)]))

    def panels(self, rows: Iterable[Row], without: Sequence[str] = ()) -> dict[str, list[Row]]:
        """Group rows by the title of their panel: one for each learner in each scene."""
        groups: dict[str, list[Row]] = {}
        for row in rows:
            groups.setdefault(self.title(row.cell, without), []).append(row)
        return dict(list(groups.items())[:MAX_PANELS])

    @cached_property
    def at_largest_threat(self) -> list[Row]:
        """Charts over time show one threat, lest a curve's points multiply their panels."""
        largest: dict[str, tuple[float, ...]] = {}
        for row in self.attacked:
            largest[row.data] = max(largest.get(row.data, ()), _threat(row))
        return [row for row in self.attacked if _threat(row) == largest[row.data]]

    @cached_property
    def _groups(self) -> dict[str, Mapping[Cell, np.ndarray]]:
        return {name: t.groupby(list(Cell._fields)).indices for name, t in self.tables.items()}

    def details(self, table: str, cell: Cell) -> pd.DataFrame:
        """Return the rows of a stored table that belong to one cell."""
        return self.tables[table].iloc[self._groups[table].get(cell, [])]

    def table(
        self,
        rows: Sequence[HasCell],
        columns: Mapping[str, Callable[[HasCell], str]],
        caption: str = "",
        labels: Mapping[str, Callable[[HasCell], str]] = {},
        name_attacks: bool = True,
    ) -> TextTable:
        """Tabulate rows: their names, then `labels` and `columns`, which map headings to texts."""
        if name_attacks:
            labels = {"attack": lambda row: self.attack_name(row.cell.attack), **labels}
        names = [*self.varying, "learner", *labels]
        body = [
            [
                *(_setting(row.cell, axis) for axis in self.varying),
                row.cell.candidate,
                *(text(row) for text in (*labels.values(), *columns.values())),
            ]
            for row in rows
        ]
        return TextTable([*names, *columns], body, caption, labels=len(names))


def _threat(row: Row) -> tuple[float, ...]:
    return row.rounds, row.epsilon, row.budget


def _setting(cell: Cell, axis: str) -> str:
    is_unset = cell.attack == CLEAN and axis in ("epsilon", "budget")
    return "" if is_unset else str(getattr(cell, axis))
