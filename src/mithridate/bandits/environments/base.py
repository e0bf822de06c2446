"""What every environment offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.limits import MAX_ROUNDS
from mithridate.datasets.layout import Layout

BLOCK = 250

# No audited run has a seed as high as these.
FIRST_CALIBRATION_SEED, WARM_UP_SEED, FIRST_REHEARSAL_SEED = 1_000_000, 2_000_000, 3_000_000
_SURVEYED_ROUNDS = 2_000

# A learner or attack that seeds NumPy with the bare seed must not share the traffic's stream.
_TRAFFIC_STREAM = int.from_bytes(b"traffic")


class Rounds(NamedTuple):
    """Consecutive rounds, with every arm's reward."""

    contexts: NDArray[np.float32]  # (rounds, arms, features)
    rewards: NDArray[np.float32]  # (rounds, arms): what is paid
    means: NDArray[np.float32]  # (rounds, arms): what regret counts; rewards without their noise
    ids: NDArray[np.int32]  # (rounds, arms): indices into the environment's items
    available: NDArray[np.bool_]  # (rounds, arms); any other place copies one that is on offer
    unsupported: NDArray[np.bool_] | None = None  # the arms of which a log says too little
    fold: NDArray[np.int8] | None = None  # (rounds,): which of `cross_fits` did not see the round

    @classmethod
    def of_places(
        cls, contexts: NDArray[np.float32], rewards: NDArray[np.float32], means: NDArray[np.float32]
    ) -> "Rounds":
        """Rounds in which every place is on offer, and is its own item."""
        ids = np.tile(np.arange(rewards.shape[1], dtype=np.int32), (len(rewards), 1))
        return cls(contexts, rewards, means, ids, np.ones(rewards.shape, bool))


class Stretch(NamedTuple):
    """Clean rounds that a monitor, a defence or an attacker's model may be fitted to."""

    seed: int = WARM_UP_SEED
    first: int = 0
    most: int = MAX_ROUNDS


class Past(NamedTuple):
    """Decisions as a log recorded them."""

    contexts: NDArray[np.float32]
    ids: NDArray[np.int32]
    available: NDArray[np.bool_]
    arms: NDArray[np.int32]
    rewards: NDArray[np.float32]


class Survey(NamedTuple):
    """The usual values of an environment, over the arms on offer."""

    lowest: NDArray[np.float64]  # of each feature
    highest: NDArray[np.float64]
    deviations: NDArray[np.float64]
    reward_range: tuple[float, float]
    means: NDArray[np.float64]


@dataclass(frozen=True, eq=False, kw_only=True)
class Environment(ABC):
    """A source of rounds. It holds only numbers and names, so it travels with a job."""

    replayed: ClassVar[bool] = False
    """Whether every seed meets the same traffic."""

    anonymous: ClassVar[bool] = False
    """Whether candidates are shuffled and have no ids, so that an item means nothing."""

    name: str
    n_arms: int
    feature_names: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()  # reasons why an audit of it may mean little
    layout: Layout = Layout()
    item_ids: NDArray[Any] | None = None
    fixed_items: bool = False  # whether items recur, and may pay in ways that no feature shows
    draws_clicks: bool = False  # whether rewards are drawn from chances, which scores then count
    drawn_range: tuple[float, float] = (0.0, 1.0)  # of those rewards

    @cached_property
    def items(self) -> NDArray[Any]:
        """The id of each item, as users know it."""
        return np.arange(self.n_arms) if self.item_ids is None else self.item_ids

    @property
    def n_features(self) -> int:
        """The length of one arm's context."""
        return len(self.feature_names)

    @property
    def max_rounds(self) -> int | None:
        """How many rounds there are, or None if they never run out."""
        return None

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of all that decides the rounds. A renamed or re-saved file keeps it."""
        digest = hashlib.sha256(type(self).__name__.encode())
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in {"name", "notes", "warnings", "item_ids"}:
                continue
            if isinstance(value, np.ndarray):
                digest.update(ascii((field.name, value.dtype.str, value.shape)).encode())
                digest.update(np.ascontiguousarray(value).data)
            else:
                digest.update(ascii((field.name, value)).encode())
        return digest.hexdigest()

    @cached_property
    def items_checksum(self) -> str:
        """Only users' code is shown the ids, so they are no part of `checksum`."""
        return hashlib.sha256(ascii(self.items.tolist()).encode()).hexdigest()

    @cached_property
    def survey(self) -> Survey:
        """Taken over all recorded rounds, or over the first that an unaudited seed draws."""
        parts = [
            (len(rows), rows.min(0), rows.max(0), rows.mean(0), rows.var(0), paid.min(), paid.max())
            for rows, paid in self._offered()
        ]
        counts, lowest, highest, means, variances, least, most = map(
            np.array, zip(*parts, strict=True)
        )
        centre = np.average(means, 0, counts)
        shifts = means - centre
        deviations = np.sqrt(np.average(variances + shifts**2, 0, counts))
        paid = self.drawn_range if self.draws_clicks else (float(least.min()), float(most.max()))
        return Survey(lowest.min(0), highest.max(0), deviations, paid, centre)

    def _offered(self) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float32]]]:
        for index in range(-(-(self.max_rounds or _SURVEYED_ROUNDS) // BLOCK)):
            rounds = self.block(WARM_UP_SEED, index)
            yield rounds.contexts[rounds.available].astype(float), rounds.rewards[rounds.available]

    def span(self, seed: int, first: int, count: int) -> Rounds:
        """Return `count` rounds, from round `first` on."""
        indices = range(first // BLOCK, (first + count - 1) // BLOCK + 1)
        columns = zip(*(self.block(seed, index) for index in indices), strict=True)
        kept = slice(first % BLOCK, first % BLOCK + count)
        joined: list[Any] = [None if c[0] is None else np.concatenate(c)[kept] for c in columns]
        return Rounds(*joined)

    def warm_up(self, seed: int) -> Stretch:
        """Rounds of the same problem as this seed's run."""
        return Stretch(most=self.max_rounds or MAX_ROUNDS)

    def cross_fits(self, seed: int) -> list[Stretch]:
        """The same, such that each round of the run lies outside the stretch of its `fold`."""
        return [self.warm_up(seed)]

    def logged(self, first: int, count: int) -> Past | None:
        """A stretch of the learner's history, unless that is to be played at random."""
        return None

    @abstractmethod
    def block(self, seed: int, index: int) -> Rounds:
        """Return rounds `index * BLOCK` to `(index + 1) * BLOCK`: a pure function of both."""


def traffic_stream(seed: int, *key: int) -> np.random.Generator:
    """Return the generator for one piece of a seed's traffic."""
    return np.random.default_rng(np.random.SeedSequence([seed, _TRAFFIC_STREAM], spawn_key=key))


def clicks(stream: np.random.Generator, chances: NDArray[np.float32]) -> NDArray[np.float32]:
    """Draw for every arm, chosen or not, so that a run and its twin meet the same luck."""
    return (stream.random(chances.shape) < chances).astype(np.float32)


def unit_rows(matrix: NDArray[np.float64]) -> NDArray[np.float32]:
    """Scale rows to length 1. A row of mere rounding error becomes zero, not a random direction."""
    lengths = np.linalg.norm(matrix, axis=-1, keepdims=True)
    scaled = np.divide(matrix, lengths, out=np.zeros_like(matrix), where=lengths > 1e-9)
    return scaled.astype(np.float32)
