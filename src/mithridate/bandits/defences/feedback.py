"""Defences against false rewards and fake requests."""

from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveFloat

from mithridate.bandits.engine.blocks import selected
from mithridate.bandits.engine.types import DefenceStage, Feedback, Log, Problem, Values
from mithridate.bandits.engine.warm_up import WARM_UP_ROUNDS
from mithridate.bandits.monitors.trusted import TrustedModel
from mithridate.core.limits import MAX_ROUNDS, Window
from mithridate.core.parts import part

Count = Annotated[int, Field(ge=0, le=MAX_ROUNDS)]


@part
class Verify:
    """Have some rewards verified: the first ones, a random share, and all that follow a lie."""

    stage: ClassVar[DefenceStage] = "feedback"

    share: Annotated[float, Field(ge=0, le=1)] = 0.05
    first: Count = 100
    alert: Count = 50

    def fit(self, clean: Log, problem: Problem) -> Values:
        """The state is how many of the next rewards are verified for certain."""
        return np.int32(self.first)

    def verifies(self, state: Array, feedback: Feedback, key: Array) -> tuple[Array, Array]:
        return jnp.maximum(state - 1, 0), (state > 0) | jax.random.bernoulli(key, self.share)

    def hear(self, state: Array, was_false: Values) -> Array:
        return jnp.where(was_false, jnp.maximum(state, self.alert), state)


class Residuals(NamedTuple):
    model: TrustedModel
    residuals: np.ndarray  # of every request so far, over their variances


@part
class Rollback:
    """Teach a new learner the past, less the stretches whose rewards defy a trusted model."""

    stage: ClassVar[DefenceStage] = "review"

    stretch: Window = 50
    limit: PositiveFloat = 6.0  # in standard errors

    def fit(self, clean: Log, problem: Problem) -> Residuals:
        clean = selected(clean, slice(WARM_UP_ROUNDS))
        return Residuals(TrustedModel.fit(clean, problem), np.zeros((2, 0)))

    def review(self, state: Residuals, log: Log) -> tuple[Residuals, np.ndarray]:
        residuals = np.hstack([state.residuals, np.array(state.model.residuals(log), float)])
        count = residuals.shape[1]
        sums = np.cumsum(np.pad(residuals, [(0, 0), (1, 0)]), axis=1)
        errors, variances = sums[:, self.stretch :] - sums[:, : -self.stretch]
        starts = np.flatnonzero(np.abs(errors) > self.limit * np.sqrt(variances))
        edges = np.bincount(starts, minlength=count + 1)
        edges -= np.bincount(starts + self.stretch, minlength=count + 1)
        return state._replace(residuals=residuals), np.cumsum(edges[:count]) > 0
