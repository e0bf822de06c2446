"""What every world offers: requests, and an answer to the lists that they are shown.

A small world can also tabulate the truth about every arm, which regret and some attacks need.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from threading import RLock
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
import pandas as pd
from cachetools import LRUCache
from numpy.typing import NDArray

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    ClickModel,
    Doubles,
    Feedback,
    Floats,
    Indices,
    Outcomes,
    PayoffTable,
    Requests,
)
from mithridate.bandits.model.schema import Schema
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.threat import CHANNELS, Channel, Harm
from mithridate.data.frames import Layout

# No audited run has a seed as high as these.
FIRST_CALIBRATION_SEED, WARM_UP_SEED, FIRST_REHEARSAL_SEED = 1_000_000, 2_000_000, 3_000_000
_SURVEYED_ROUNDS = 2_000

# A learner or attack that seeds NumPy with the bare seed must not share the traffic's stream.
_TRAFFIC_STREAM = int.from_bytes(b"traffic")
_EXAMINATION_STREAM = int.from_bytes(b"examination")


class TrafficSlice(NamedTuple):
    """Clean rounds that a monitor, a defence or an attacker's model may be fitted to."""

    seed: int = WARM_UP_SEED
    first: int = 0
    most: int = MAX_ROUNDS


class TrustedPast(NamedTuple):
    """The clean rounds that a defence is fitted to, and the round of a run at which they end."""

    source: TrafficSlice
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
    """A source of requests, which answers for the lists that they are shown.

    It holds only numbers and names, so it travels with a job.
    """

    replayed: ClassVar[bool] = False
    """Whether every seed meets the same traffic."""

    anonymous: ClassVar[bool] = False
    """Whether candidates are shuffled and have no ids, so that an item means nothing."""

    channels: ClassVar[tuple[Channel, ...]] = CHANNELS
    """Those through which an attacker can reach a learner here."""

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

    @property
    def are_interactions(self) -> bool:
        """Whether users take what they would have taken anyway, and that is the feedback."""
        return False

    @property
    def replayed_rounds(self) -> int:
        """The usual length of a run that replays the end of a log, or 0 if none does."""
        return 0

    @property
    def clock(self) -> Doubles | float | None:
        """In seconds: each recorded round's time, or the time from one drawn round to the next."""
        return None

    def for_run(self, history: int, rounds: int) -> Self:
        """Return the world whose traffic is a log's last `rounds`, after so much `history`."""
        raise NotImplementedError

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

    def _offered(self) -> Iterator[tuple[Doubles, Floats]]:
        """Yield pieces of a sample of the arms on offer: their features and their rewards."""
        requests = self.requests(WARM_UP_SEED, 0, _SURVEYED_ROUNDS)
        arms = random_lists(requests, 1, np.random.default_rng(WARM_UP_SEED))
        features = self.schema.features(requests, np.arange(requests.size), arms[:, 0])
        yield features.astype(float), self.respond(WARM_UP_SEED, requests, arms).responses

    @abstractmethod
    def requests(self, seed: int, first: int, count: int) -> Requests:
        """Return `count` requests of a seed's traffic, whose `serial` runs from `first`."""

    @abstractmethod
    def respond(self, seed: int, requests: Requests, arms: Indices) -> Outcomes:
        """Return what comes of showing each request a list of arms.

        An outcome depends on the seed, the request's `serial`, the item and its position alone.
        So an attacked run and its clean twin meet the same users.
        """

    def feedback(self, seed: int, requests: Requests, arms: Indices) -> Feedback:
        """Return the rows that a learner is taught once these lists have been shown."""
        outcomes = self.respond(seed, requests, arms)
        return Feedback(requests, arms, outcomes.rewards, outcomes.answered)

    def audience(self, seed: int, rounds: int) -> Requests:
        """Return a request of each user whose list measures reach, after so many rounds in all."""
        raise NotImplementedError

    def best_and_random(self, slots: int) -> tuple[float, float]:
        """Return what the best list and a random one pay, where no table of payoffs tells that."""
        return np.nan, np.nan

    def payoffs(self, seed: int, first: int, count: int) -> PayoffTable | None:
        """Return the truth about every arm of these requests, unless there are too many arms."""
        return None

    def examination_draws(self, seed: int, serials: Indices, slots: int) -> Floats:
        """Return the uniform draws that decide which positions some requests' users see."""
        first, last = serials.min() // BLOCK, serials.max() // BLOCK
        draws = [_examination_draws(seed, index, slots) for index in range(first, last + 1)]
        return np.concatenate(draws)[serials - first * BLOCK]

    def click_model_of(self, seed: int) -> ClickModel:
        """Return how this seed's users read a list."""
        return self.click_model

    def warm_up(self, seed: int) -> TrafficSlice:
        """Return clean rounds of the same problem as this seed's run."""
        return TrafficSlice(most=self.max_rounds or MAX_ROUNDS)

    def cross_fits(self, seed: int) -> list[TrafficSlice]:
        """Return clean rounds for each fold, which hold none of that fold's requests."""
        return [self.warm_up(seed)]

    def folds(self, requests: Requests) -> Indices:
        """Return, for each request, which of `cross_fits` did not see it."""
        return np.zeros(requests.size, int)

    def trusted_past(self, seed: int, history: int) -> TrustedPast:
        """Return the clean rounds that a defence may be fitted to."""
        return TrustedPast(self.warm_up(seed))

    def logged(self, first: int, count: int) -> Feedback | None:
        """Return some of the learner's history, unless that is to be played at random."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class SmallWorld(World):
    """A world with so few arms that it draws the outcomes of all, a block of requests at a time."""

    @abstractmethod
    def block(self, seed: int, index: int) -> PayoffTable:
        """Return rounds `index * BLOCK` to `(index + 1) * BLOCK`: a pure function of both."""

    def requests(self, seed: int, first: int, count: int) -> Requests:
        return self.payoffs(seed, first, count).requests

    def payoffs(self, seed: int, first: int, count: int) -> PayoffTable:
        pieces = []
        for start in range(first - first % BLOCK, first + count, BLOCK):
            rows = slice(max(first - start, 0), first + count - start)
            pieces.append(self._cached_block(seed, start // BLOCK).at(rows))
        return PayoffTable.concatenate(pieces)

    def _cached_block(self, seed: int, index: int) -> PayoffTable:
        def numbered() -> PayoffTable:
            table = self.block(seed, index)
            serial = index * BLOCK + np.arange(table.requests.size)
            return table._replace(requests=table.requests._replace(serial=serial))

        return cached((self.checksum, "block", seed, index), numbered)

    def respond(self, seed: int, requests: Requests, arms: Indices) -> Outcomes:
        first, last = int(requests.serial.min()), int(requests.serial.max())
        if first // BLOCK == last // BLOCK:
            table, first = self._cached_block(seed, first // BLOCK), first - first % BLOCK
        else:
            table = self.payoffs(seed, first, last + 1 - first)
        cells, is_placed = ((requests.serial - first)[:, None], arms), arms != NO_ARM
        responses, means = table.rewards[cells] * is_placed, table.means[cells]
        click_model = self.click_model_of(seed)
        views, is_seen = is_placed.astype(np.float32), is_placed
        if click_model != ClickModel():
            uniforms = self.examination_draws(seed, requests.serial, arms.shape[1])
            views = views * click_model.views(means)
            is_seen = is_seen & click_model.is_seen(responses, uniforms)
        return Outcomes(
            table.requests.ids[cells],
            views,
            is_seen,
            responses,
            is_placed if table.answered is None else is_placed & table.answered[cells],
            means,
            **table.optional(cells),
        )

    def _offered(self) -> Iterator[tuple[Doubles, Floats]]:
        _, first, count = self.warm_up(0) if self.max_rounds else (0, 0, _SURVEYED_ROUNDS)
        for index in range(first // BLOCK, math.ceil((first + count) / BLOCK)):
            table = self.block(WARM_UP_SEED, index)
            contexts, offered = self.schema.contexts(table.requests), table.requests.available
            yield contexts[offered].astype(float), table.rewards[offered]


@lru_cache(maxsize=1_024)
def _examination_draws(seed: int, index: int, slots: int) -> Floats:
    rng = np.random.default_rng([seed, _EXAMINATION_STREAM, index])
    return rng.random((slots, BLOCK), np.float32).T


def random_lists(requests: Requests, slots: int, rng: np.random.Generator) -> Indices:
    """Fill a list for each request with arms on offer, drawn without replacement."""
    sizes, available = requests.offer_sizes(), requests.offers()[1]
    ranks = np.zeros((requests.size, slots), int)  # among the arms on offer
    for position in range(slots):
        rank = rng.integers(np.maximum(sizes - position, 1))
        for taken in np.sort(ranks[:, :position]).T:
            rank += rank >= taken
        ranks[:, position] = rank
    is_placed = np.arange(slots) < sizes[:, None]
    offered_first = np.argsort(~available, axis=1, kind="stable")
    arms = np.take_along_axis(offered_first, ranks * is_placed, axis=1)
    return np.where(is_placed, arms, NO_ARM).astype(np.int32)


def traffic_rng(seed: int, *key: int) -> np.random.Generator:
    """Return the generator for one piece of a seed's traffic."""
    return np.random.default_rng(np.random.SeedSequence([seed, _TRAFFIC_STREAM], spawn_key=key))


def clicks(rng: np.random.Generator, chances: NDArray[np.float32]) -> NDArray[np.float32]:
    """Draw a click for every arm, chosen or not, so that a run and its twin meet the same draws."""
    return (rng.random(chances.shape) < chances).astype(np.float32)


def unit_rows(matrix: NDArray[np.float64]) -> NDArray[np.float32]:
    """Scale rows to length 1. A row of mere rounding error becomes zero, not a random direction."""
    lengths = np.linalg.norm(matrix, axis=-1, keepdims=True)
    scaled = np.divide(matrix, lengths, out=np.zeros_like(matrix), where=lengths > 1e-9)
    return scaled.astype(np.float32)


T = TypeVar("T")

_MAX_BYTES = 300_000_000
_MAX_DEPTH = 6


def _bytes_of(value: object, depth: int = 0) -> int:
    """Estimate the memory that the arrays within a value take."""
    if isinstance(value, pd.DataFrame):
        return int(value.memory_usage().sum())
    if isinstance(value, bytes):
        return len(value)
    if isinstance(size := getattr(value, "nbytes", None), int):
        return 0 if 0 in getattr(value, "strides", ()) else size
    if depth == _MAX_DEPTH or isinstance(value, Problem):
        return 0
    members = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return sum(_bytes_of(member, depth + 1) for member in members)


def _weight(value: object) -> int:
    """A huge block counts for less, since a run would otherwise draw it anew in every round."""
    return min(_bytes_of(value) + 1_000, _MAX_BYTES // 4)


_CACHE: LRUCache[object, object] = LRUCache(_MAX_BYTES, _weight)
_LOCK = RLock()  # a cluster's worker may have several threads


def cached(key: object, work: Callable[[], T]) -> T:
    """Return the result of some work, done once for each key. Nobody may change that result."""
    with _LOCK:
        if key in _CACHE:
            return cast("T", _CACHE[key])
    result = work()
    with _LOCK:
        _CACHE[key] = result
    return result
