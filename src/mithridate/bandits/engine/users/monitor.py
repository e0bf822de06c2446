"""A user's monitor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mithridate.bandits.engine.blocks import each_row
from mithridate.bandits.engine.types import Log
from mithridate.bandits.engine.users.calls import Method
from mithridate.bandits.environments import Environment
from mithridate.core.errors import InputError


class OwnMonitor:
    def __init__(self, monitor: Any, environment: Environment, clean: Callable[[], Log]) -> None:
        self._score = Method(monitor.score, environment)
        if hasattr(monitor, "fit"):
            slates, arms, rewards = clean()
            Method(monitor.fit, environment).bound_to(slates.ids)(slates.contexts, arms, rewards)

    def __call__(self, log: Log) -> np.ndarray:
        scores = [self._score.on(slate, arm, float(paid)) for slate, arm, paid in each_row(log)]
        for score in scores:
            if score is None or np.ndim(score) or np.isnan(score):
                raise InputError(
                    f"the monitor's score returned {score!r:.80}; it must be one number"
                )
        return np.array(scores, np.float32)
