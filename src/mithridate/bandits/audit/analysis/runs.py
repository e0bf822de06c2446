"""The finished runs of an audit, and the tables that are measured from them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.control import ControlResult
from mithridate.bandits.audit.analysis.detection import calibrate, detect, false_alarms
from mithridate.bandits.audit.analysis.figures import curves, item_shares, measure, strikes
from mithridate.bandits.model.threat import Goal
from mithridate.bandits.model.trace import Trace
from mithridate.experiments.jobs import Arrays
from mithridate.verdict.evidence import Lacking
from mithridate.verdict.gate import Policy
from mithridate.verdict.samples import LASTING, STRETCHES, margin
from mithridate.verdict.summaries.bandits import AsRun, Breaking, Cell, DataFacts

# Of a larger catalogue, the table of exposure leaves out the items that were never shown.
_MOST_LISTED_ITEMS = 2_000


class Scope(NamedTuple):
    """What the analysis must know of an audit, beside its runs."""

    settings: AsRun
    policy: Policy
    access: Mapping[str, str]  # by attack
    data: Mapping[str, DataFacts]
    goals: Mapping[str, Goal]  # by data set, since each numbers its own items
    items: Mapping[str, np.ndarray]  # the ids, of the data sets whose items have any
    share_of: str | None = None  # if the user said
    looks: int = 1  # how often the results may be looked at, to decide on more seeds
    breaks: Mapping[Cell, Breaking] = {}  # by a cell with no attack named
    controls: Mapping[Cell, ControlResult] = {}  # by the clean cell of the undefended learner
    segments: Mapping[str, Sequence[str]] = {}  # by data set, each feature's name as it is stored
    starters: Collection[str] = ()  # the learners that are still the policy which `init` wrote
    unplayed: Mapping[str, Lacking] = {}  # by data set, why no job was started

    def is_control(self, cell: Cell) -> bool:
        return cell.attack in self.settings.controls


Seeds = Mapping[Cell, pd.DataFrame]  # each table has a row for each seed, which is its index


@dataclass(frozen=True)
class Runs:
    """Runs are read one at a time, so that a large sweep is never in memory whole."""

    outputs: Mapping[str, Arrays]
    audited: Mapping[Cell, Mapping[int, str]]
    calibrating: Mapping[Cell, Sequence[str]]

    @property
    def is_complete(self) -> bool:
        """Whether every audited run finished. A cell whose rehearsal failed has no keys."""
        by_seed = self.audited.values()
        return all(by_seed) and all(key in self.outputs for one in by_seed for key in one.values())

    def finished(self, cell: Cell) -> Iterator[tuple[int, Trace]]:
        for seed, key in self.audited[cell].items():
            if (run := self.outputs.get(key)) is not None:
                yield seed, Trace.from_arrays(run)

    def calibration(self, cell: Cell) -> Iterator[Trace]:
        runs = map(self.outputs.get, self.calibrating[cell.clean])
        return (Trace.from_arrays(run) for run in runs if run is not None)


def run_figures(run: Trace, clean: Trace, data: str, scope: Scope) -> dict[str, object]:
    """A row of the table of runs, with all that its intervals need."""
    facts = scope.data[data]
    return measure(run, clean, scope.goals[data], facts.replayed) | _of_log(facts)


def table_of_runs(
    runs: Iterable[tuple[int, Trace]], twins: Mapping[int, Trace], data: str, scope: Scope
) -> pd.DataFrame:
    """Measure each seed's run beside its clean twin."""
    rows = {seed: run_figures(run, twins[seed], data, scope) for seed, run in runs}
    return pd.DataFrame(rows.values(), index=list(rows))


def _of_log(facts: DataFacts) -> dict[str, float]:
    return {LASTING: facts.lasting_spread} if facts.log else {}


class Twins:
    """One candidate's clean runs, with all that its attacked runs share."""

    def __init__(self, cell: Cell, runs: Runs, scope: Scope) -> None:
        self.cell, self._runs, self._scope = cell, runs, scope
        self._goal, self._items = scope.goals[cell.data], scope.items.get(cell.data)
        self._clean = dict(runs.finished(cell))
        found = calibrate(run.scores for run in runs.calibration(cell))
        self._monitors = list(enumerate(zip(scope.settings.monitors, found, strict=False)))
        self._false_alarms = {
            (seed, column): false_alarms(calibration, column, clean)
            for seed, clean in self._clean.items()
            for column, (_, calibration) in self._monitors
        }

    def tables(self, cell: Cell) -> dict[str, pd.DataFrame]:
        """Over the seeds whose run and clean twin both finished. There may be none."""
        figures, watched, shares = [], [], []
        over_time, attacked, facts = {}, {}, self._scope.data[cell.data]
        for seed, run in self._runs.finished(cell):
            if (clean := self._clean.get(seed)) is None:
                continue
            figures.append({"seed": seed, **run_figures(run, clean, cell.data, self._scope)})
            over_time[seed], attacked[seed] = curves(run, clean, self._goal), strikes(run)
            for column, (name, calibration) in self._monitors:
                alarms = self._false_alarms[seed, column] | detect(calibration, column, run, clean)
                watched.append({"seed": seed, "monitor": name, **alarms, **_of_log(facts)})
            if self._items is not None:
                size, stretches = len(self._items), STRETCHES if facts.replayed else 1
                shares.append([item_shares(one, size, stretches) for one in (run.real(), clean)])
        if not figures:
            return {}
        tables = {
            "runs": pd.DataFrame(figures),
            "curves": _stacked(over_time),
            "attacks": _stacked(attacked),
        }
        if watched:
            tables["monitors"] = pd.DataFrame(watched)
        if self._items is not None:
            tables["exposure"] = _exposure(self._items, shares, facts, self._scope.looks)
        return tables


def _stacked(by_seed: Mapping[int, Mapping[str, np.ndarray]]) -> pd.DataFrame:
    pieces = list(by_seed.values())
    seeds = np.repeat(list(by_seed), [len(piece["round"]) for piece in pieces])
    columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    return pd.DataFrame({"seed": seeds, **columns})


def _exposure(
    items: np.ndarray, shares: Sequence[Sequence[np.ndarray]], facts: DataFacts, looks: int
) -> pd.DataFrame:
    """Means over seeds, since a row for each seed and item would be too many."""
    parts = np.swapaxes(shares, 0, 1)  # (attacked or clean, seeds, stretches, items)
    attacked, clean = parts.sum(axis=2)
    change = (attacked - clean).mean(axis=0)
    half = margin(attacked - clean, looks, facts.lasting_spread, parts[0] - parts[1])
    table = pd.DataFrame(
        {
            "item": [str(item) for item in items.tolist()],
            "exposure": attacked.mean(axis=0),
            "clean_exposure": clean.mean(axis=0),
            "change": change,
            "change_low": change - half,
            "change_high": change + half,
        }
    )
    return table[(attacked + clean).any(axis=0) | (len(items) <= _MOST_LISTED_ITEMS)]
