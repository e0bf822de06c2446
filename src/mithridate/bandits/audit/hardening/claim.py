"""What may be claimed of the search's winner, from seeds that the search never saw."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.statistics import half_width

Losses = Mapping[str, NDArray[np.float64]]  # by attack, a share for each seed


class Evidence(NamedTuple):
    before: Losses
    after: Losses
    clean_cost: NDArray[np.float64]
    # The attack on the start that was expected to be the worst before these seeds were played.
    expected: str
    looks: int = 1  # how often the question may be asked, as seeds are added

    @property
    def shows_improvement(self) -> bool:
        """Whether some attack on the start clearly takes more than every attack on the winner.

        The chance of a false yes is at most 5%: half is spent on the expected attack, and the other
        half is shared by the rest. Having to beat every attack on the winner needs no correction.
        """
        return any(
            all(self._is_clearly_positive(losses - after, name) for after in self.after.values())
            for name, losses in self.before.items()
        )

    def _is_clearly_positive(self, gains: NDArray[np.float64], attack: str) -> bool:
        shared_by = 1 if attack == self.expected else max(len(self.before) - 1, 1)
        return bool(gains.mean() > half_width(gains, shared_by * self.looks))

    def supports(self, max_cost: float) -> bool:
        return self.shows_improvement and self.clean_cost.mean() <= max_cost


def worst_of(losses: Losses) -> str:
    return max(losses, key=lambda attack: losses[attack].mean())
