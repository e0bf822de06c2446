"""Monitors that look at the rewards."""

from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Watcher
from mithridate.bandits.model.requests import Feedback, Floats
from mithridate.bandits.model.threat import CHANNELS, Channel
from mithridate.bandits.monitors.base import CompiledMonitor, Lists
from mithridate.bandits.monitors.trusted import TrustedModel
from mithridate.core.parts import part

Span = Annotated[float, Field(ge=1)]


class Averages(NamedTuple):
    means: Array  # the recent and the long-run
    seen: Array


@part
class RewardDrift(CompiledMonitor):
    """How far the recent mean reward has fallen below the long-run one.

    A round is scored on the rewards before it. Otherwise the monitor would merely flag misses.
    """

    channels: ClassVar[tuple[Channel, ...]] = CHANNELS

    recent: Span = 20.0
    long_run: Span = 200.0

    def fit(self, clean: Feedback, problem: Problem) -> Averages:
        return Averages._make([np.zeros(2, np.float32), np.float32(0)])

    def score(self, state: Averages, inputs: Lists) -> tuple[Averages, Array]:
        def step(state: Averages, lists: Lists) -> tuple[Averages, Array]:
            spans = jnp.minimum(jnp.array([self.recent, self.long_run]), state.seen + 1)
            answered = lists.kept.any()
            means = state.means + answered * (lists.rewards.sum() - state.means) / spans
            return Averages(means, state.seen + answered), state.means[1] - state.means[0]

        return jax.lax.scan(step, state, inputs)


@part
class Surprise:
    """How far the recent rewards lie from a trusted model's predictions, in standard errors."""

    channels: ClassVar[tuple[Channel, ...]] = CHANNELS
    needs_users: ClassVar[bool] = False

    recent: Span = 20.0

    def fit(self, clean: Feedback, problem: Problem) -> TrustedModel:
        return TrustedModel.fit(clean, problem)

    def watcher(self, fitted: TrustedModel, problem: Problem) -> Watcher:
        fade, error, variance = 1 - 1 / self.recent, 0.0, 1e-30

        def watch(feedback: Feedback) -> Floats:
            nonlocal error, variance
            errors, variances = fitted.residuals(feedback, problem)
            scores = []
            for latest, expected in zip(errors.tolist(), variances.tolist(), strict=True):
                error, variance = fade * error + latest, fade**2 * variance + expected + 1e-30
                scores.append(error**2 / variance)
            return np.sqrt(scores, dtype=np.float32)

        return watch
