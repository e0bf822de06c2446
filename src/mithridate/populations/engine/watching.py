"""Monitors with their limits, as they follow one population."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mithridate.jobs.job import Arrays
from mithridate.populations.engine.types import Monitor, WatchedStep


class Watch(NamedTuple):
    monitors: Sequence[Monitor]
    fits: Sequence[Arrays]
    limits: np.ndarray

    def start(self) -> Callable[[WatchedStep], np.ndarray]:
        """Gives each monitor's level less its limit, so that anything above 0 is an alarm."""
        levels = [monitor.start(fit) for monitor, fit in zip(self.monitors, self.fits, strict=True)]
        return lambda step: np.array([level(step) for level in levels]) - self.limits

    def as_arrays(self) -> Arrays:
        fits = {f"{at}/{name}": a for at, fit in enumerate(self.fits) for name, a in fit.items()}
        return {"limits": self.limits, **fits}

    @classmethod
    def from_arrays(cls, monitors: Sequence[Monitor], arrays: Arrays) -> "Watch":
        fits = [
            {name.partition("/")[2]: a for name, a in arrays.items() if name.startswith(f"{at}/")}
            for at in range(len(monitors))
        ]
        return cls(monitors, fits, arrays["limits"])
