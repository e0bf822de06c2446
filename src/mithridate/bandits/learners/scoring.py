"""Policies that rank arms by a score, and those among them that only count clicks."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Payoffs, Policy
from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    Doubles,
    Feedback,
    Floats,
    Indices,
    Mask,
    Requests,
    follows_click,
)
from mithridate.core.parts import part

_VALUES_AT_ONCE = 250_000
_LEARNER_STREAM = int.from_bytes(b"learner")

Sampler = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

Forgetting = Annotated[float, Field(ge=0.9, le=1)]


class Noise:
    """Random draws for each request, which depend on the seed and the request's number alone.

    So an attack never shifts a learner's draws, and a run stays paired with its clean twin.
    """

    def __init__(self, seed: int, shape: tuple[int, ...], sampler: Sampler) -> None:
        self._seed, self._sampler = seed, sampler
        self._size = min(max(_VALUES_AT_ONCE // max(int(np.prod(shape)), 1), 1), BLOCK)
        self._shape = self._size, *shape
        self._blocks: dict[int, np.ndarray] = {}

    def of(self, numbers: Indices) -> np.ndarray:
        """Return the draws of some requests with consecutive numbers."""
        first, count, size = int(numbers[0]), len(numbers), self._size
        pieces = [
            self._block(start // size)[max(first - start, 0) : first + count - start]
            for start in range(first - first % size, first + count, size)
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _block(self, index: int) -> np.ndarray:
        block = self._blocks.pop(index, None)
        if block is None:
            rng = np.random.default_rng([self._seed, _LEARNER_STREAM, index])
            block = self._sampler(rng, self._shape)
        # Real requests and fakes take turns, so the latest blocks of both are kept.
        self._blocks = dict([*self._blocks.items(), (index, block)][-3:])
        return block


def gumbel(rng: np.random.Generator, shape: tuple[int, ...]) -> Doubles:
    """Draw the noise under which the highest of some log-weights is a draw by those weights."""
    return rng.gumbel(size=shape)


class TrainingRows(NamedTuple):
    """Rows of feedback as a learner reads them, along a first axis."""

    features: Doubles
    items: Indices
    rewards: Doubles
    is_first: Mask  # in its list
    follows_click: Mask


class ScoringPolicy(Policy):
    """A policy that scores every arm, and learns row by row.

    A subclass writes `scores` and `update`. One that explores at random passes a `Noise`.
    """

    reads_features = True

    def __init__(self, problem: Problem, noise: Noise | None = None) -> None:
        self._problem, self._noise = problem, noise

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        """Return a score for each arm of one request, or of several along a first axis.

        Args:
            contexts: (..., arms, features).
            ids: (..., arms): each arm's item, as a number below `problem.n_items`.
            noise: Each request's draws from its `Noise`, or an empty array.
        """
        raise NotImplementedError

    def update(
        self, features: Doubles, item: int, reward: float, is_first: bool, follows_click: bool
    ) -> None:
        """Learn from one row, which may be the first of its list, or lie below a click."""
        raise NotImplementedError

    def update_all(self, samples: TrainingRows) -> None:
        """Learn from many rows, in order."""
        features, *scalars = samples
        for row in zip(features, *(column.tolist() for column in scalars), strict=True):
            self.update(*row)

    def _pieces(self, requests: Requests) -> list[slice]:
        values = self._problem.n_arms * (self._problem.n_features * self.reads_features + 1)
        size = max(_VALUES_AT_ONCE // values, 1)
        return [slice(first, first + size) for first in range(0, requests.size, size)]

    def _inputs(self, requests: Requests) -> tuple[Doubles, Indices, np.ndarray]:
        schema, ids = self._problem.schema, requests.ids
        contexts: Floats = (
            schema.contexts(requests) if self.reads_features else requests.arm_features[..., :0]
        )
        noise = self._noise.of(requests.number) if self._noise else ids[:, :0]
        return contexts.astype(float), ids, noise

    def rank(self, requests: Requests) -> Indices:
        lists, slots = [], self._problem.slots
        for at in self._pieces(requests):
            some = requests.at(at)
            scores = np.where(some.available, self.scores(*self._inputs(some)), -np.inf)
            arms = _highest(scores, slots)
            lists.append(np.where(np.arange(slots) < some.offer_sizes()[:, None], arms, NO_ARM))
        return np.concatenate(lists)

    def rank_and_learn(self, requests: Requests, payoffs: Payoffs) -> Indices:
        slots, cascade = self._problem.slots, self._problem.click_model.cascade
        lists = np.full((requests.size, slots), NO_ARM)
        sizes, stops = requests.offer_sizes().tolist(), payoffs.stops.sum(axis=1).tolist()
        for piece in self._pieces(requests):
            inputs = zip(*self._inputs(requests.at(piece)), strict=True)
            for at, (contexts, ids, noise) in enumerate(inputs, piece.start):
                scores = self.scores(contexts, ids, noise)
                if sizes[at] < len(ids):
                    scores = np.where(requests.available[at], scores, -np.inf)
                arms = _highest(scores, min(slots, sizes[at])).tolist()
                lists[at, : len(arms)] = arms
                if stops[at] and payoffs.stops[at, arms].any():
                    return lists[: at + 1]
                has_paid = has_click = False
                for position, arm in enumerate(arms):
                    is_seen = not has_paid if cascade else payoffs.is_seen.item(at, position)
                    reward = payoffs.rewards.item(at, arm) * is_seen
                    has_paid = has_paid or reward > 0
                    if payoffs.is_taught.item(at, arm):
                        self.update(contexts[arm], ids.item(arm), reward, position == 0, has_click)
                        has_click = has_click or reward > 0
        return lists

    def learn(self, rows: Feedback) -> None:
        kept = rows.kept
        if not (count := int(kept.sum())):
            return
        features = (
            rows.features(self._problem.schema) if self.reads_features else np.zeros((count, 0))
        )
        self.update_all(
            TrainingRows(
                features.astype(float),
                rows.items[kept],
                rows.rewards[kept].astype(float),
                kept.nonzero()[1] == 0,
                follows_click((rows.rewards > 0) & kept)[kept],
            )
        )


def _highest(scores: Doubles, count: int) -> Indices:
    """Return the arms with the highest scores, along the last axis. The first wins a tie."""
    if count == 1:
        return scores.argmax(axis=-1, keepdims=True)
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


class _CountingPolicy(ScoringPolicy):
    """A reward counts as the share of a click that it is of the data's range."""

    tells_items_apart = True
    reads_features = False
    learns_below_click = True

    def __init__(self, problem: Problem, forget: float, noise: Noise | None = None) -> None:
        super().__init__(problem, noise)
        self.counts = np.zeros((2, problem.n_items))  # the clicks and the misses
        self.requests, self._forget = 0, forget
        self._lowest, highest = problem.data_reward_range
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

    def update_all(self, samples: TrainingRows) -> None:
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

    forget: Forgetting = 1.0  # the weight that past samples keep at each update
    prior_clicks: PositiveFloat = 1.0  # the first parameter of the Beta prior
    prior_misses: PositiveFloat = 1.0  # its second parameter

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


def _gamma_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Return two normal and three exponential draws for each gamma draw, along the second axis."""
    requests, _, *rest = shape
    normal = rng.standard_normal((requests, 2, *rest), np.float32)
    exponential = rng.standard_exponential((requests, 3, *rest), np.float32)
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


def _attempt(mode: Floats, normal: Floats, exponential: Floats) -> tuple[Floats, Mask]:
    """Return the logarithm of a candidate over the mode, and whether it is accepted."""
    logs = 3 * np.log1p(np.maximum(normal / np.sqrt(9 * mode), np.float32(-0.999)))
    return logs, normal * normal / 2 + mode * (logs - np.expm1(logs)) + exponential > 0


@part
class CascadeUCB1:
    """UCB1 for lists, which learns from the items down to the click (Kveton et al., 2015)."""

    forget: Forgetting = 1.0
    #: The bonus is the root of alpha ln t / n, for n views in t requests.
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
