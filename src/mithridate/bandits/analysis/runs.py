"""The finished runs of an audit, by combination and seed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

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

    def __str__(self) -> str:
        learner = self.learner + ("" if self.defence == "none" else f" with {self.defence}")
        if self.attack == "none":
            return f"{learner}, clean, on {self.data}, {self.rounds} rounds"
        threat = f"epsilon {self.epsilon:g}, budget {self.budget}"
        return f"{learner} under {self.attack} ({threat}) on {self.data}, {self.rounds} rounds"


@dataclass(frozen=True)
class Runs:
    """Runs are read one at a time, so that a large sweep is never in memory whole."""

    outputs: Mapping[str, Arrays]
    audited: Mapping[Cell, Mapping[int, str]]
    calibrating: Mapping[Cell, Mapping[int, str]]

    def paired(self, cell: Cell) -> Iterator[tuple[int, Arrays, Arrays]]:
        """Each seed whose run and clean twin both finished."""
        for seed, key in self.audited[cell].items():
            run = self.outputs.get(key)
            clean = self.outputs.get(self.audited[cell.clean][seed])
            if run is not None and clean is not None:
                yield seed, run, clean

    def calibration(self, cell: Cell) -> Iterator[Arrays]:
        runs = map(self.outputs.get, self.calibrating.get(cell.clean, {}).values())
        return (run for run in runs if run is not None)
