"""What the defender can trust: the history, clean traffic to fit to, and verified rewards."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from typing import Self, TypeVar

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import (
    BLOCK,
    WARM_UP_ROUNDS,
    Feedback,
    Floats,
    Indices,
    Mask,
)
from mithridate.bandits.worlds.base import WARM_UP_SEED, TrafficSlice, World, cached, random_lists

T = TypeVar("T")

_MAX_VALUES, _MAX_REQUESTS_A_PIECE = 20_000_000, 25_000
_HISTORY_STREAM = int.from_bytes(b"history")


def _most_requests(world: World, wanted: int) -> int:
    """Return how many of the requests wanted fit into memory with their contexts spelt out."""
    return max(min(wanted, _MAX_VALUES // max(world.n_arms * world.n_features, 1)), 1)


@dataclass(frozen=True)
class History:
    """What a policy is taught before a run: a log's own requests, or else random play.

    It is read in large pieces, less the rows that defences have dropped.
    """

    world: World
    source: TrafficSlice
    length: int
    slots: int
    admitted: Sequence[Mask] | None = None  # for each piece; None is all

    def __iter__(self) -> Iterator[Feedback]:
        size = max(_most_requests(self.world, _MAX_REQUESTS_A_PIECE) // BLOCK, 1) * BLOCK
        for number, first in enumerate(range(0, self.length, size)):
            count = min(size, self.length - first)
            piece = cached((self.whole.key, first), partial(self._piece, first, count))
            yield piece if self.admitted is None else piece._replace(kept=self.admitted[number])

    def _piece(self, first: int, count: int) -> Feedback:
        if (logged := self.world.logged(first, count)) is not None:
            return logged
        seed = self.source.seed
        requests = self.world.requests(seed, self.source.first + first, count)
        rng = np.random.default_rng([seed, _HISTORY_STREAM, first])
        arms = random_lists(requests, self.slots, rng)
        return self.world.feedback(seed, requests, arms)

    @property
    def whole(self) -> Self:
        """The same history, with no row dropped."""
        return replace(self, admitted=None)

    @cached_property
    def key(self) -> Hashable:
        """It is equal for equal histories. A log's is the same for every seed."""
        drawn = None if self.world.logged_requests else (self.source[:2], self.slots)
        digest = None
        if self.admitted is not None:
            digest = sha256(b"".join(flags.tobytes() for flags in self.admitted)).digest()
        return self.world.checksum, "history", self.length, drawn, digest

    def filtered(self, admit: Callable[[Feedback], Feedback]) -> Self:
        """Return it less the rows that a rule drops."""
        return replace(self, admitted=[admit(piece).kept for piece in self])


class GroundTruth:
    """The true rewards of a run, for a defence that pays to have some verified."""

    def __init__(self, problem: Problem) -> None:
        # By each request's number. There are at most as many fakes as rounds, and they have NaN.
        self._rewards = np.zeros((2 * problem.rounds, problem.slots), np.float32)
        self.verified = np.zeros(2 * problem.rounds, np.int16)

    def record(self, numbers: Indices, rewards: Floats) -> None:
        """Remember the true rewards of some requests."""
        self._rewards[numbers] = rewards

    def verify(self, rows: Feedback, choose: Callable[[Mask], Mask]) -> Feedback:
        """Put the true reward in the place of each that is checked, and drop a checked fake.

        Args:
            choose: Given which rows are false, it marks those to check. It may look at a row's
                flag only once it has chosen that row.
        """
        truth = self._rewards[rows.requests.number]
        checked = rows.keeping(choose((rows.rewards != truth)[rows.kept])).kept
        self.verified[rows.requests.number] += checked.sum(axis=1, dtype=np.int16)
        is_fake = np.isnan(truth)
        rewards = np.where(checked & ~is_fake, truth, rows.rewards)
        return rows._replace(rewards=rewards, kept=rows.kept & ~(checked & is_fake))


@dataclass
class CleanTraffic:
    """Random play outside the run, to which a monitor or a defence may be fitted."""

    world: World
    source: TrafficSlice
    problem: Problem
    truth: GroundTruth | None = None  # for a defence
    is_used: bool = False

    def sample(self, most: int = WARM_UP_ROUNDS) -> Feedback:
        """Return up to so many requests, each with one position that is seen and answered."""
        self.is_used = True
        seed, first, available = self.source
        requests = self.world.requests(
            seed, first, _most_requests(self.world, min(most, available))
        )
        arms = random_lists(requests, 1, np.random.default_rng(WARM_UP_SEED))
        return Feedback.of(requests, arms, self.world.respond(seed, requests, arms).responses)

    def fitted(self, fit: Callable[[Feedback, Problem], T], most: int = WARM_UP_ROUNDS) -> T:
        """Return a fit to the sample. Several runs share it, so nobody may change it."""
        self.is_used = True
        key = self.world.checksum, self.source, fit, most
        return cached(key, lambda: fit(self.sample(most), self.problem))

    def head(self, count: int) -> Self:
        """Return its first requests alone."""
        return replace(self, source=self.source._replace(most=count))
