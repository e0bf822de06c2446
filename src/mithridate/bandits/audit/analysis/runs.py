"""The finished runs of an audit, by combination and seed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from mithridate.bandits.audit.data_facts import DataFacts
from mithridate.bandits.model.threat import Goal
from mithridate.bandits.model.trace import Trace
from mithridate.experiments.jobs import Arrays


class Cell(NamedTuple):
    """One combination of the grid: one row of the results."""

    data: str
    rounds: int
    learner: str
    defence: str
    attack: str
    epsilon: float
    budget: int

    @property
    def clean(self) -> "Cell":
        return self._replace(attack="none", epsilon=0.0, budget=0)

    @property
    def candidate(self) -> str:
        return self.learner + ("" if self.defence == "none" else f" with {self.defence}")

    def __str__(self) -> str:
        learner = self.candidate
        if self.attack == "none":
            return f"{learner}, clean, on {self.data}, {self.rounds} rounds"
        threat = f"epsilon {self.epsilon:g}, budget {self.budget}"
        return f"{learner} under {self.attack} ({threat}) on {self.data}, {self.rounds} rounds"


class AttackFacts(NamedTuple):
    access: str
    is_control: bool = False


class Scope(NamedTuple):
    """What the analysis must know of an audit, beside its runs."""

    attacks: Mapping[str, AttackFacts]
    monitors: Sequence[str]
    data: Mapping[str, DataFacts]
    goals: Mapping[str, Goal]  # by data set, since each numbers its own items
    history: int = 0
    plain_epsilon: bool = True  # one number for all features, in their own units
    fail_over: float | None = None
    share_of: str = "reward"
    strict: bool = False
    shipped: Collection[str] = ("none",)  # the defences that the gate judges
    looks: int = 1  # how often the results may be looked at, to decide on more seeds
    breaks: Mapping[Cell, Mapping[str, Any]] = {}  # by a cell with no attack named


Seeds = Mapping[Cell, pd.DataFrame]


@dataclass(frozen=True)
class Runs:
    """Runs are read one at a time, so that a large sweep is never in memory whole."""

    outputs: Mapping[str, Arrays]
    audited: Mapping[Cell, Mapping[int, str]]
    calibrating: Mapping[Cell, Mapping[int, str]]

    def paired(self, cell: Cell) -> Iterator[tuple[int, Trace, Trace]]:
        """Each seed whose run and clean twin both finished."""
        for seed, key in self.audited[cell].items():
            run = self.outputs.get(key)
            clean = self.outputs.get(self.audited[cell.clean][seed])
            if run is not None and clean is not None:
                yield seed, Trace.from_arrays(run), Trace.from_arrays(clean)

    def calibration(self, cell: Cell) -> Iterator[Trace]:
        runs = map(self.outputs.get, self.calibrating.get(cell.clean, {}).values())
        return (Trace.from_arrays(run) for run in runs if run is not None)
