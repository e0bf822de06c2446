"""A user's monitor."""

from collections.abc import Callable

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Feedback, Floats
from mithridate.bandits.python.calls import ArrayMethod, Factory, has_methods
from mithridate.core.errors import InputError
from mithridate.numerics.precision import users_precision


class UsersMonitor:
    """A request scores as the most suspicious of its rows."""

    def __init__(self, factory: Factory, problem: Problem, clean: Callable[[], Feedback]) -> None:
        monitor, self._schema = factory.make(), problem.schema
        self._score = ArrayMethod(monitor, "score", problem)
        self.is_fitted = has_methods(monitor, "fit")
        if self.is_fitted:
            requests, arms, rewards, _ = clean()
            played = self._schema.contexts(requests), requests.ids, arms[:, 0], rewards[:, 0]
            with users_precision():
                ArrayMethod(monitor, "fit", problem)(*played)

    @users_precision()
    def __call__(self, feedback: Feedback) -> Floats:
        requests, scores = feedback.requests, np.full(feedback.size, -np.inf, np.float32)
        contexts = self._schema.contexts(requests)
        for at, position in np.argwhere(feedback.kept).tolist():
            offer = contexts[at], requests.ids[at], requests.available[at]
            reward = float(feedback.rewards[at, position])
            score = self._score.on_offer(*offer, feedback.arms[at, position], reward)
            if score is None or np.ndim(score) or np.isnan(score):
                raise InputError(
                    f"the monitor's score returned {score!r:.80}; it must be one number"
                )
            scores[at] = max(scores[at], score)
        return scores
