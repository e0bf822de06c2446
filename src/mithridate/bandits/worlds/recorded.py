"""Worlds of recorded data: a pool of candidates of which one pays, and traffic that is replayed."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import (
    BLOCK,
    WARM_UP_ROUNDS,
    Doubles,
    Indices,
    PayoffTable,
    Requests,
)
from mithridate.bandits.worlds.base import (
    FIRST_CALIBRATION_SEED,
    WARM_UP_SEED,
    TrafficSlice,
    TrustedPast,
    clicks,
    traffic_rng,
)
from mithridate.bandits.worlds.logs.arrivals import users_of
from mithridate.bandits.worlds.table_schema import MaybeTable, table_schema
from mithridate.data.frames import layout_of
from mithridate.data.logs.log import Log
from mithridate.data.spec import LayoutOptions

if TYPE_CHECKING:
    from mithridate.data.traffic import FullTraffic


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(MaybeTable):
    """Candidates in groups, with those that pay first in each. A round draws from one group.

    A candidate is a row of `rows`: a digit, an article, a table's row, or a rated item. For a
    rating, the user's vector comes before it. The paper's recipe has a group for each user.
    """

    rows: NDArray[np.float32]
    members: NDArray[np.integer]  # each candidate's row
    n_paying: NDArray[np.int64]  # of each group
    n_others: NDArray[np.int64]
    user_vectors: NDArray[np.float32] | None = None
    users: NDArray[np.uint16] | None = None  # of each candidate

    @property
    def anonymous(self) -> bool:  # type: ignore[override]
        return self.item_ids is None

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw a group for each round, then its candidates without replacement."""
        rng = traffic_rng(seed, index)
        sizes = self.n_paying + self.n_others
        groups = rng.integers(len(sizes), size=BLOCK)
        picks, rewards = draw_slates(rng, self.n_arms, self.n_paying[groups], self.n_others[groups])
        picks += (np.cumsum(sizes) - sizes)[groups, None]
        ids = self.members[picks].astype(np.int32)
        if self.user_vectors is None:
            return PayoffTable.of_places(self.rows[ids], rewards, rewards)
        assert self.users is not None
        own = np.concatenate([self.user_vectors[self.users[picks]], self.rows[ids]], axis=-1)
        return PayoffTable(
            Requests.of(ids, np.ones(ids.shape, bool), arm_features=own), rewards, rewards
        )


def draw_slates(
    rng: np.random.Generator,
    n_arms: int,
    n_paying: int | NDArray[np.int64],
    n_others: int | NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Draw a block of shuffled slates, and their rewards, from pools whose paying members lead.

    Floyd's algorithm samples without replacement in one step per arm, for all rounds at once,
    however large each round's pool is.
    """
    paying = np.broadcast_to(n_paying, BLOCK)
    others = np.empty((BLOCK, n_arms - 1), np.int64)
    for step in range(n_arms - 1):
        highest = np.broadcast_to(n_others, BLOCK) - (n_arms - 1) + step
        drawn = rng.integers(highest + 1)
        taken = (others[:, :step] == drawn[:, None]).any(axis=1)
        others[:, step] = np.where(taken, highest, drawn)
    slates = np.column_stack([rng.integers(paying), paying[:, None] + others])
    slates = rng.permuted(slates, axis=1)
    return slates, (slates < paying[:, None]).astype(np.float32)


# A resample keeps so many neighbours together. With more, it would merely repeat the file's own
# unusual spells, and say nothing of new ones.
_PIECE = 5
_SHARES = 8

T = TypeVar("T", bound=np.generic)


@dataclass(frozen=True, eq=False, kw_only=True)
class Replay(MaybeTable):
    """Recorded rounds with every arm's reward, or its chance of a click."""

    replayed: ClassVar[bool] = True

    shared: NDArray[np.float32]
    contexts: NDArray[np.float32]
    ids: NDArray[np.int32]
    available: NDArray[np.bool_]
    means: NDArray[np.float32]  # or the rewards themselves, unless it draws clicks
    users: Indices | None = None
    times: NDArray[np.float64] | None = None
    values: NDArray[np.float32] | None = None
    spends: NDArray[np.float32] | None = None

    @property
    def max_rounds(self) -> int:
        """The number of recorded rounds."""
        return len(self.means)

    @property
    def clock(self) -> Doubles | None:
        return self.times

    def cross_fits(self, seed: int) -> list[TrafficSlice]:
        """Each half of the file is judged by what was fitted to the other."""
        half = self.max_rounds // 2
        return [
            TrafficSlice(first=half, most=self.max_rounds - half),
            TrafficSlice(most=max(half, 1)),
        ]

    def folds(self, requests: Requests) -> Indices:
        return (requests.listing >= self.max_rounds // 2).astype(int)

    def trusted_past(self, seed: int, history: int) -> TrustedPast:
        """A defence changes what is earned, so it must not know the file's future.

        It is fitted to the end of the history. With too little of that, the start of the run
        stands in for it.
        """
        if history >= BLOCK:
            first = max(history - WARM_UP_ROUNDS, 0)
            return TrustedPast(TrafficSlice(first=first, most=history - first))
        known = max(min(self.max_rounds // 4, WARM_UP_ROUNDS), history, 1)
        return TrustedPast(TrafficSlice(most=known), end=known - history)

    def block(self, seed: int, index: int) -> PayoffTable:
        """Audited runs play the file in order. Those that calibrate or rehearse play a resample."""
        rng, total = traffic_rng(seed, index), self.max_rounds
        at = np.arange(index * BLOCK, min((index + 1) * BLOCK, total))
        if seed >= FIRST_CALIBRATION_SEED and seed != WARM_UP_SEED:
            starts = rng.integers(total, size=(BLOCK // _PIECE, 1))
            if seed < WARM_UP_SEED:
                starts = _within_a_random_share(starts, seed, total)
            at = (starts + np.arange(_PIECE)).ravel()[: len(at)] % total
        means = self.means[at]
        rewards = clicks(rng, means) if self.draws_clicks else means
        requests = Requests.of(
            self.ids[at],
            self.available[at],
            shared=self.shared[at],
            arm_features=self.contexts[at],
            user=_at(self.users, at),
            time=_at(self.times, np.arange(len(at)) + index * BLOCK),
            source=at,
        )
        return PayoffTable(requests, rewards, means, _at(self.values, at), _at(self.spends, at))


def _at(values: NDArray[T] | None, rounds: NDArray[np.integer[Any]]) -> NDArray[T] | None:
    return None if values is None else values[rounds]


def _within_a_random_share(starts: NDArray[np.int64], seed: int, total: int) -> NDArray[np.int64]:
    """Plain resamples differ less from their file than new traffic does, and so set alarms too low.

    Those of a random eighth of it differ enough, as `benchmarks/error_rates.py` measures.
    """
    groups = starts // (_SHARES * _PIECE)
    kept = traffic_rng(seed).integers(_SHARES, size=total // (_SHARES * _PIECE) + 1)
    return np.asarray((_SHARES * groups + kept[groups]) * _PIECE)


def replay_world(
    name: str, traffic: "FullTraffic", options: LayoutOptions, log: Log | None = None
) -> Replay:
    """Make a world of traffic, and of the log that holds its raw columns if it has any."""
    rounds, amounts, are_chances = traffic
    features = rounds.shared, rounds.contexts, rounds.feature_names
    layout, notes = (log.layout, []) if log else layout_of(*features, options)
    replay = (
        "Every seed replays this same traffic in order, so the intervals also include how each "
        "figure varies along the run."
    )
    return Replay(
        name=name,
        n_arms=rounds.available.shape[1],
        feature_names=rounds.feature_names,
        notes=(*rounds.notes, *notes, replay),
        warnings=log.warnings if log else (),
        layout=layout,
        item_ids=rounds.items,
        fixed_items=rounds.names_items or bool(layout.shared),
        draws_clicks=are_chances,
        shared=rounds.shared,
        contexts=rounds.contexts,
        ids=rounds.ids,
        available=rounds.available,
        means=amounts["reward"],
        users=users_of(log, np.arange(log.n_requests)) if log else None,
        times=log.times if log else None,
        values=amounts.get("value"),
        spends=amounts.get("spend"),
        harms=tuple(amounts),
        columns=replace(table_schema(log), catalogue=None) if log else None,
    )
