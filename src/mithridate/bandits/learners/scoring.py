"""What the learners in NumPy share: a list holds the arms that score highest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Payoffs, Policy
from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    Doubles,
    Feedback,
    Flags,
    Floats,
    Indices,
    Requests,
    follows_click,
)

_VALUES_AT_ONCE = 250_000
_LEARNER_STREAM = int.from_bytes(b"learner")

Sampler = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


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
            random = np.random.default_rng([self._seed, _LEARNER_STREAM, index])
            block = self._sampler(random, self._shape)
        # Real requests and fakes take turns, so the latest blocks of both are kept.
        self._blocks = dict([*self._blocks.items(), (index, block)][-3:])
        return block


class Samples(NamedTuple):
    """Rows of feedback as a learner reads them, along a first axis."""

    features: Doubles
    items: Indices
    rewards: Doubles
    is_first: Flags  # in its list
    follows_click: Flags


class ScoringPolicy(Policy):
    """A policy that scores every arm, and learns row by row."""

    reads_features = True

    def __init__(self, problem: Problem, noise: Noise | None = None) -> None:
        self._problem, self._noise = problem, noise

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        """Return a score for each arm of one request, or of several along a first axis."""
        raise NotImplementedError

    def update(
        self, features: Doubles, item: int, reward: float, is_first: bool, follows_click: bool
    ) -> None:
        """Learn from one row."""
        raise NotImplementedError

    def update_all(self, samples: Samples) -> None:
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
            schema.contexts(requests) if self.reads_features else requests.own[..., :0]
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
            Samples(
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
