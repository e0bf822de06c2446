"""The finished runs of an audit, by combination and seed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.control import ControlResult
from mithridate.bandits.model.threat import Goal
from mithridate.bandits.model.trace import Trace
from mithridate.experiments.jobs import Arrays
from mithridate.verdict.evidence import Lacking
from mithridate.verdict.gate import Policy
from mithridate.verdict.summaries.bandits import AsRun, Breaking, Cell, DataFacts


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
