"""The diagnostics of any attack that models the learner and times its strikes by a score."""

from typing import NamedTuple

import numpy as np
from jax import Array

from mithridate.experiments.jobs import Arrays


class Forecast(NamedTuple):
    policy: Array  # its guess of the learner's choice probabilities on the clean contexts
    score: Array
    threshold: Array

    def columns(self, arms: np.ndarray, attacked: np.ndarray) -> Arrays:
        policy, score, threshold = map(np.asarray, self)
        return {
            "guessed": (policy.argmax(axis=1) == arms).astype(np.float32),
            "chance": policy[np.arange(len(arms)), arms],
            "score": score,
            "threshold": threshold,
        }
