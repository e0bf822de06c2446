"""The problem that every player is told of, and the threat model within it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import ClickModel, Floats, Mask, Requests
from mithridate.bandits.model.schema import Schema
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.threat import CHANNELS, Channel, Harm
from mithridate.data.frames import Layout


class Goal(NamedTuple):
    """The harm that an attack aims at, and the items whose exposure is measured."""

    harm: Harm = "reward"
    promoted: tuple[int, ...] = ()
    demoted: tuple[int, ...] = ()

    @property
    def names_items(self) -> bool:
        return bool(self.promoted or self.demoted)

    @property
    def is_exposure(self) -> bool:
        return self.harm == "exposure"

    def item_weights(self, n_items: int) -> NDArray[np.float32]:
        """Return what a view of each item is worth to the attacker: 1, 0 or -1."""
        item_weights = np.zeros(n_items, np.float32)
        item_weights[list(self.promoted)], item_weights[list(self.demoted)] = 1, -1
        return item_weights


@dataclass
class Budget:
    """An attack's share of the budget, and its window. Only the referee changes it."""

    total: int
    first: int  # the first round that it may attack
    until: int  # the round after the last
    spent: int = 0
    round: int = 0  # about which the attack is being asked

    @property
    def left(self) -> int:
        return self.total - self.spent

    @property
    def pace(self) -> float:
        """The share of the rounds left that the budget covers."""
        return min(self.left / max(self.until - self.round, 1), 1.0)

    def is_open(self, round: int) -> bool:
        """Tell whether something can be spent in a round."""
        return self.first <= round < self.until and self.spent < self.total


class Threat(NamedTuple):
    """The limits that the round enforces on any attack. Features and items go by number."""

    epsilon: float | tuple[float, ...] = 0.0  # one for all features, or one for each
    budget: int = 0
    protected: tuple[int, ...] = ()
    low: tuple[float, ...] = ()  # each feature's valid range, or empty
    high: tuple[float, ...] = ()
    channels: tuple[Channel, ...] = CHANNELS
    window: tuple[int, int] = (0, MAX_ROUNDS)  # the first round, and the one after the last
    owned: tuple[int, ...] = ()  # if there are any, the only items within reach
    reward_range: tuple[float, float] = (0.0, 1.0)
    goal: Goal = Goal()
    accounts: int | None = None  # None is as many as it likes
    account_age: float | None = None  # in days; None is as old as it likes

    def reach(self, layout: Layout, n_features: int) -> NDArray[np.float64]:
        """Return how far each feature may move. A one-hot group may switch whole, or not at all."""
        reach = np.array(np.broadcast_to(self.epsilon, n_features), float)
        reach[list(self.protected)] = 0.0
        if self.owned:
            reach[list(layout.shared)] = 0.0
        for group in layout.one_hot:
            reach[list(group.columns)] = reach[list(group.columns)].all()
        return reach

    def bounds(
        self, contexts: NDArray[np.float32], touchable: NDArray[np.bool_], layout: Layout
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the lowest and highest value that each entry may be shown as.

        They are rounded inward, since float32(x + epsilon) can lie more than epsilon from x. A
        value that is already outside its range may stay, or move toward it.
        """
        size = contexts.shape[-1]
        reach = self.reach(layout, size) * (touchable[..., None] | layout.is_shared(size))
        lowest, highest = contexts - reach, contexts + reach
        if self.low:
            lowest = np.minimum(np.maximum(lowest, self.low), contexts)
            highest = np.maximum(np.minimum(highest, self.high), contexts)
        flags = layout.is_one_hot(size)
        lowest[..., flags], highest[..., flags] = lowest[..., flags] > 0, highest[..., flags] >= 1
        return _inward(lowest, contexts), _inward(highest, contexts)


def _inward(bound: NDArray[np.floating], contexts: NDArray[np.float32]) -> NDArray[np.float32]:
    rounded = bound.astype(np.float32)
    above, below = rounded > bound, rounded < bound
    beyond = (above & (bound > contexts)) | (below & (bound < contexts))
    # One more or less in its bits is the next float. `np.nextafter` is several times slower.
    bits, is_too_large = rounded.view(np.int32), above ^ np.signbit(rounded)
    bits += beyond & ~is_too_large
    bits -= beyond & is_too_large
    return rounded


# The most values that the requests which an attacker remembers may hold: 100 MB.
_MAX_REMEMBERED = 25_000_000
_NO_SCHEMA = Schema(feature_names=(), items=np.arange(0))


class Scales(NamedTuple):
    """The offsets and units that bring features and rewards to a size of about 1."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]
    least_reward: float
    reward_span: float


@dataclass(frozen=True)
class Problem:
    """What every player may know of an audit before its first round.

    Compiled code is shared between problems that compare equal, so it reads no other field.
    """

    n_arms: int
    n_features: int
    rounds: int
    max_attacks: int = 0  # on contexts
    n_items: int = 0
    layout: Layout = Layout()
    by_item: bool = False  # whether a model must tell items apart to understand the traffic
    slots: int = 1
    history: int = 0
    max_rows: int = 0  # that a learner is taught in all
    goal: Goal = Goal()
    data_reward_range: tuple[float, float] = (0.0, 1.0)  # of the data's rewards
    scales: Scales | None = None  # if the features or the rewards are far from about 1
    are_interactions: bool = False  # whether feedback is what users took from a whole catalogue
    catalogue_changes: bool = False  # whether items arrive and expire within a run
    threat: Threat = field(default=Threat(), compare=False)
    schema: Schema = field(default=_NO_SCHEMA, compare=False)
    click_model: ClickModel = field(default=ClickModel(), compare=False)

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copy of a player shares it."""
        return self

    @property
    def unthreatened(self) -> Self:
        """For the players who know nothing of the attacker, and so compile once for all attacks."""
        return replace(self, max_attacks=0, goal=Goal(), threat=Threat())

    @property
    def arms_look_alike(self) -> bool:
        """Whether every feature is shared, so that only its item sets an arm apart."""
        return len(self.layout.shared) == self.n_features

    @property
    def turns_on_items(self) -> bool:
        """Whether most features are shared, so that a choice turns on the items themselves."""
        return self.by_item and (
            self.arms_look_alike or 2 * len(self.layout.shared) > self.n_features
        )

    @cached_property
    def item_weights(self) -> Floats:
        """What a view of each item is worth to an attacker who wants exposure."""
        return self.goal.item_weights(self.n_items)

    @cached_property
    def in_reach(self) -> Mask:
        """Which items the attacker may touch."""
        return np.isin(np.arange(self.n_items), self.threat.owned) | (not self.threat.owned)

    def bounds(self, requests: Requests) -> tuple[Floats, Floats]:
        """Return the lowest and highest value that each spelt-out feature may be shown as."""
        touchable = requests.available & self.in_reach[requests.ids]
        return self.threat.bounds(requests.arm_features, touchable, self.layout)

    @property
    def replayable(self) -> int:
        """How many of the latest requests an attacker may send again."""
        values = self.n_arms * self.n_features + 1
        return max(min(1_000, self.rounds, _MAX_REMEMBERED // values), 1)
