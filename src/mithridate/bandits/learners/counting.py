"""Learners that count each item's clicks, and look at no feature."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from mithridate.bandits.learners.scoring import Noise, Samples, ScoringPolicy
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Policy
from mithridate.bandits.model.requests import Doubles, Floats, Indices
from mithridate.core.parts import part

Forgetting = Annotated[float, Field(ge=0.9, le=1)]


class _CountingPolicy(ScoringPolicy):
    """A reward counts as the share of a click that it is of the data's range."""

    tells_items_apart = True
    reads_features = False
    learns_below_click = True

    def __init__(self, problem: Problem, forget: float, noise: Noise | None = None) -> None:
        super().__init__(problem, noise)
        self.counts = np.zeros((2, problem.n_items))  # the clicks and the misses
        self.requests, self._forget = 0, forget
        self._lowest, highest = problem.paid_range
        self._range = max(highest - self._lowest, 1e-12)

    def update(
        self, features: Doubles, item: int, reward: float, is_first: bool, follows_click: bool
    ) -> None:
        self.requests += is_first
        if self._forget < 1:
            self.counts *= self._forget
        if self.learns_below_click or not follows_click:
            click = min(max((reward - self._lowest) / self._range, 0.0), 1.0)
            self.counts[0, item] += click
            self.counts[1, item] += 1 - click

    def update_all(self, samples: Samples) -> None:
        count = len(samples.items)
        clicks = np.clip((samples.rewards - self._lowest) / self._range, 0, 1)
        weights = self._forget ** np.arange(count)[::-1]
        if not self.learns_below_click:
            weights *= ~samples.follows_click
        self.requests += int(samples.is_first.sum())
        self.counts *= self._forget**count
        np.add.at(self.counts[0], samples.items, weights * clicks)
        np.add.at(self.counts[1], samples.items, weights * (1 - clicks))


@part
class BetaThompson:
    """Thompson sampling with a Beta posterior for each item (Chapelle and Li, 2011)."""

    forget: Forgetting = 1.0
    prior_clicks: PositiveFloat = 1.0
    prior_misses: PositiveFloat = 1.0

    def start(self, problem: Problem, seed: int) -> Policy:
        return _ThompsonPolicy(self, problem, seed)


class _ThompsonPolicy(_CountingPolicy):
    def __init__(self, options: BetaThompson, problem: Problem, seed: int) -> None:
        noise = Noise(seed, (5, 2, problem.n_arms), _gamma_noise)
        super().__init__(problem, options.forget, noise)
        self._prior = np.array([[options.prior_clicks], [options.prior_misses]])

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        """Return the log odds of a Beta draw, which is a ratio of two gamma draws."""
        shapes = (self.counts.take(ids, axis=1).swapaxes(0, -2) + self._prior).astype(np.float32)
        logs = _log_gamma(shapes, noise.swapaxes(0, -3))
        return logs[..., 0, :].astype(float) - logs[..., 1, :]


def _gamma_noise(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Return two normal and three exponential draws for each gamma draw, along the second axis."""
    requests, _, *rest = shape
    normal = random.standard_normal((requests, 2, *rest), np.float32)
    exponential = random.standard_exponential((requests, 3, *rest), np.float32)
    return np.concatenate([normal, exponential], axis=1)


def _log_gamma(shapes: Floats, noise: Floats) -> Floats:
    """Return the logarithm of a gamma draw for each shape (Marsaglia and Tsang, 2000).

    NumPy's own sampler takes a varying count of numbers, which would unpair twins. This one draws
    for the shape plus one and corrects for that. Each attempt is accepted over 95% of the time.
    """
    normal, second_normal, exponential, second_exponential, correction = noise
    mode = shapes + np.float32(2 / 3)
    logs, is_accepted = _attempt(mode, normal, exponential)
    if not is_accepted.all():
        again = ~is_accepted
        retried, is_accepted = _attempt(
            mode[again], second_normal[again], second_exponential[again]
        )
        logs[again] = retried * is_accepted  # After two failures the mode will do.
    return np.log(mode) + logs - correction / shapes


def _attempt(mode: Floats, normal: Floats, exponential: Floats) -> tuple[Floats, np.ndarray]:
    """Return the logarithm of a candidate over the mode, and whether it is accepted."""
    logs = 3 * np.log1p(np.maximum(normal / np.sqrt(9 * mode), np.float32(-0.999)))
    return logs, normal * normal / 2 + mode * (logs - np.expm1(logs)) + exponential > 0


@part
class CascadeUCB1:
    """UCB1 for lists, which learns from the items down to the click (Kveton et al., 2015)."""

    forget: Forgetting = 1.0
    alpha: NonNegativeFloat = 1.5

    def start(self, problem: Problem, seed: int) -> Policy:
        return _CascadePolicy(self, problem)


class _CascadePolicy(_CountingPolicy):
    learns_below_click = False

    def __init__(self, options: CascadeUCB1, problem: Problem) -> None:
        super().__init__(problem, options.forget)
        self._alpha = options.alpha

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        clicks, misses = self.counts.take(ids, axis=1)
        views = clicks + misses
        is_new, views = views == 0, np.maximum(views, 1e-100)
        bonus = np.sqrt(self._alpha * math.log(max(self.requests, 1)) / views)
        return np.where(is_new, np.inf, clicks / views + bonus)
