"""What an attack of the first release returns. New attacks follow `engine.protocols`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.attacks.advbandit.attack import Info
from mithridate.bandits.attacks.diagnostics import Forecast
from mithridate.bandits.engine.advbandit_names import FEATURE_NAMES, WEIGHT_NAMES
from mithridate.experiments.jobs import Arrays

__all__ = ["Notes", "Proposal"]


class Notes(NamedTuple):
    """An attack's reasoning. NaN marks what the attack does not have."""

    policy: Array
    weights: Array
    features: Array
    score: Array
    threshold: Array

    @classmethod
    def blank(cls, n_arms: int) -> "Notes":
        shapes = (n_arms,), (len(WEIGHT_NAMES),), (len(FEATURE_NAMES),), (), ()
        return cls(*(jnp.full(shape, jnp.nan, jnp.float32) for shape in shapes))

    def columns(self, arms: np.ndarray, attacked: np.ndarray) -> Arrays:
        forecast = Forecast(self.policy, self.score, self.threshold)
        unknown = np.full(len(arms), np.nan, np.float32)
        return Info(forecast, self.weights, self.features, unknown).columns(arms, attacked)


class Proposal(NamedTuple):
    strike: Array
    perturbation: Array
    target: Array
    notes: Notes
