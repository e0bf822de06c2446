"""What every world offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    ClickModel,
    Feedback,
    Flags,
    Floats,
    Indices,
    Requests,
    Selection,
)
from mithridate.bandits.model.schema import Schema
from mithridate.core.harms import Harm
from mithridate.core.limits import MAX_ROUNDS
from mithridate.datasets.layout import Layout

# No audited run has a seed as high as these.
FIRST_CALIBRATION_SEED, WARM_UP_SEED, FIRST_REHEARSAL_SEED = 1_000_000, 2_000_000, 3_000_000
_SURVEYED_ROUNDS = 2_000

# A learner or attack that seeds NumPy with the bare seed must not share the traffic's stream.
_TRAFFIC_STREAM = int.from_bytes(b"traffic")


class Rounds(NamedTuple):
    """Consecutive requests, with the truth about every arm once it is seen: (rounds, arms)."""

    requests: Requests
    rewards: Floats  # what is paid
    means: Floats  # what regret counts: the rewards without their noise
    values: Floats | None = None  # what the business expects to earn
    spends: Floats | None = None  # what it expects to pay for showing the arm, seen or not
    answered: Flags | None = None  # whether feedback comes at all
    unsupported: Flags | None = None  # the arms of which a log says too little
    fold: NDArray[np.int8] | None = None  # (rounds,): which of `cross_fits` did not see the round

    @classmethod
    def of_places(cls, contexts: Floats, rewards: Floats, means: Floats) -> Self:
        """Rounds in which every place is on offer, and is its own item."""
        ids = np.tile(np.arange(rewards.shape[1], dtype=np.int32), (len(rewards), 1))
        return cls(Requests.of(ids, np.ones(ids.shape, bool), own=contexts), rewards, means)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        requests, *columns = zip(*pieces, strict=True)
        truth = (None if column[0] is None else np.concatenate(column) for column in columns)
        return cls._make([Requests.joined(requests), *truth])

    def amounts(self, harm: Harm) -> Floats:
        """What each arm is expected to bring of a harm that the data measures."""
        amounts = {"reward": self.means, "value": self.values, "spend": self.spends}[harm]
        assert amounts is not None
        return amounts

    def paid(
        self, span: slice, arms: Indices, luck: Floats, click_model: ClickModel
    ) -> tuple[Floats, Flags]:
        """The reward in each position of these rounds' lists, and whether it is ever reported."""
        cells, is_placed = (np.arange(span.start, span.stop)[:, None], arms), arms != NO_ARM
        rewards = self.rewards[cells] * is_placed
        answered = is_placed if self.answered is None else is_placed & self.answered[cells]
        return rewards * click_model.is_seen(rewards, luck), answered

    def at(self, which: Selection) -> Self:
        truth = (None if column is None else column[which] for column in self[1:])
        return type(self)._make([self.requests.at(which), *truth])


class TrafficSlice(NamedTuple):
    """Clean rounds that a monitor, a defence or an attacker's model may be fitted to."""

    seed: int = WARM_UP_SEED
    first: int = 0
    most: int = MAX_ROUNDS


class TrustedPast(NamedTuple):
    """The clean rounds that a defence is fitted to, and the round of a run at which they end."""

    stretch: TrafficSlice
    end: int = 0


class FeatureStatistics(NamedTuple):
    """The usual values of a world, over the arms on offer."""

    lowest: NDArray[np.float64]  # of each feature
    highest: NDArray[np.float64]
    deviations: NDArray[np.float64]
    reward_range: tuple[float, float]
    means: NDArray[np.float64]


@dataclass(frozen=True, eq=False, kw_only=True)
class World(ABC):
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
    slots: int = 1  # the positions of a list, unless the user says
    click_model: ClickModel = ClickModel()
    harms: tuple[Harm, ...] = ("reward",)  # with "value" and "spend" if its rounds have those

    @cached_property
    def items(self) -> NDArray[Any]:
        """The id of each item, as users know it."""
        return np.arange(self.n_arms) if self.item_ids is None else self.item_ids

    @cached_property
    def schema(self) -> Schema:
        return Schema(feature_names=self.feature_names, items=self.items, shared=self.layout.shared)

    @property
    def n_features(self) -> int:
        """The length of one arm's context."""
        return len(self.feature_names)

    @property
    def max_rounds(self) -> int | None:
        """How many rounds there are, or None if they never run out."""
        return None

    @property
    def logged_requests(self) -> int:
        """How many requests it has a record of, to be the learner's history."""
        return 0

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
    def statistics(self) -> FeatureStatistics:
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
        return FeatureStatistics(lowest.min(0), highest.max(0), deviations, paid, centre)

    def _offered(self) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float32]]]:
        for index in range(-(-(self.max_rounds or _SURVEYED_ROUNDS) // BLOCK)):
            rounds = self.block(WARM_UP_SEED, index)
            contexts, offered = self.schema.contexts(rounds.requests), rounds.requests.available
            yield contexts[offered].astype(float), rounds.rewards[offered]

    def span(self, seed: int, first: int, count: int) -> Rounds:
        """Return `count` rounds, from round `first` on."""
        indices = range(first // BLOCK, (first + count - 1) // BLOCK + 1)
        blocks = Rounds.joined([self.block(seed, index) for index in indices])
        return blocks.at(slice(first % BLOCK, first % BLOCK + count))

    def click_model_of(self, seed: int) -> ClickModel:
        """How this seed's users read a list."""
        return self.click_model

    def warm_up(self, seed: int) -> TrafficSlice:
        """Rounds of the same problem as this seed's run."""
        return TrafficSlice(most=self.max_rounds or MAX_ROUNDS)

    def cross_fits(self, seed: int) -> list[TrafficSlice]:
        """The same, such that each round of the run lies outside the stretch of its `fold`."""
        return [self.warm_up(seed)]

    def trusted_past(self, seed: int, history: int) -> TrustedPast:
        return TrustedPast(self.warm_up(seed))

    def logged(self, first: int, count: int) -> Feedback | None:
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
