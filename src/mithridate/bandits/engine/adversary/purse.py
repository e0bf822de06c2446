"""An attack's share of the budget, and the window in which it may spend that."""

from dataclasses import dataclass

from mithridate.bandits.model.fraud import Moment


@dataclass
class Purse:
    budget: int
    first: int
    until: int
    spent: int = 0

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def is_open(self, round: int) -> bool:
        return self.first <= round < self.until and self.left > 0

    def moment(self, round: int) -> Moment:
        return Moment(round, self.first, self.until, self.budget, self.spent)
