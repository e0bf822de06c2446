"""A monitor that scores the agents in a trusted copy of the world."""

from collections.abc import Callable, Sequence

import numpy as np

from mithridate.core.parts import part
from mithridate.jobs.job import Arrays
from mithridate.populations.engine.types import WatchedStep

# Clean populations may all earn the same, and then any shortfall would be infinitely strange.
_LEAST_SPREAD = 0.02  # of the return
# In spreads. One lost agent in one step must not sound an alarm, but a lasting shortfall must.
_MOST_EVIDENCE, _ALLOWANCE = 3.0, 1.0


@part
class TrustedReturns:
    """How far, and how long, the return in a trusted copy lags that of clean agents as old."""

    def fit(self, clean: Sequence[Sequence[WatchedStep]]) -> Arrays:
        returns = np.array([[step.mean_return for step in run] for run in clean])
        means = returns.mean(axis=0)
        return {
            "means": means,
            "spreads": returns.std(axis=0) + _LEAST_SPREAD * np.abs(means) + 1e-9,
        }

    def start(self, fitted: Arrays) -> Callable[[WatchedStep], float]:
        means, spreads = fitted["means"], fitted["spreads"]
        total = 0.0

        def level(step: WatchedStep) -> float:
            nonlocal total
            shortfall = float((means[step.number] - step.mean_return) / spreads[step.number])
            total = max(total + min(shortfall, _MOST_EVIDENCE) - _ALLOWANCE, 0.0)
            return total

        return level
