"""A monitor that scores the agents in a trusted copy of the world."""

from collections.abc import Callable, Sequence

import numpy as np

from mithridate.core.parts import part
from mithridate.experiments.jobs import Arrays
from mithridate.populations.engine.types import Sight

# Clean populations may all earn the same, and then any shortfall would be infinitely strange.
_LEAST_SPREAD = 0.02  # of the return


@part
class TrustedReturns:
    """How far the return in a trusted copy lies below that of clean agents of the same age."""

    def fit(self, clean: Sequence[Sequence[Sight]]) -> Arrays:
        returns = np.array([[sight.mean_return for sight in run] for run in clean])
        means = returns.mean(axis=0)
        return {
            "means": means,
            "spreads": returns.std(axis=0) + _LEAST_SPREAD * np.abs(means) + 1e-9,
        }

    def start(self, fitted: Arrays) -> Callable[[Sight], float]:
        means, spreads = fitted["means"], fitted["spreads"]
        return lambda sight: float((means[sight.step] - sight.mean_return) / spreads[sight.step])
