"""What every player may know of an audit before its first round."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.model.requests import ClickModel, Flags, Floats, Requests
from mithridate.bandits.model.schema import Schema
from mithridate.bandits.model.threat import Goal, Threat
from mithridate.datasets.layout import Layout

# The most values that the requests which an attacker remembers may hold: 100 MB.
_MOST_REMEMBERED = 25_000_000
_NO_SCHEMA = Schema(feature_names=(), items=np.arange(0))


class Scales(NamedTuple):
    """Each is an offset, and the unit in which what is left is about 1."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]
    least_reward: float
    reward_span: float


@dataclass(frozen=True)
class Problem:
    """Compiled code is shared between problems that compare equal, so it reads no other field."""

    n_arms: int
    n_features: int
    rounds: int
    most_attacks: int = 0  # on contexts
    n_items: int = 0
    layout: Layout = Layout()
    by_item: bool = False  # whether a model must tell items apart to understand the traffic
    slots: int = 1
    history: int = 0
    most_rows: int = 0  # that a learner is taught in all
    goal: Goal = Goal()
    paid_range: tuple[float, float] = (0.0, 1.0)  # of the data's rewards
    scales: Scales | None = None  # if the features or the rewards are far from about 1
    threat: Threat = field(default=Threat(), compare=False)
    schema: Schema = field(default=_NO_SCHEMA, compare=False)
    click_model: ClickModel = field(default=ClickModel(), compare=False)

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copy of a player shares it."""
        return self

    @property
    def unthreatened(self) -> Self:
        """For the players who know nothing of the attacker, and so compile once for all attacks."""
        return replace(self, most_attacks=0, goal=Goal(), threat=Threat())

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
    def in_reach(self) -> Flags:
        """Which items the attacker may touch."""
        return np.isin(np.arange(self.n_items), self.threat.owned) | (not self.threat.owned)

    def bounds(self, requests: Requests) -> tuple[Floats, Floats]:
        """Return the lowest and highest value that each spelt-out feature may be shown as."""
        touchable = requests.available & self.in_reach[requests.ids]
        return self.threat.bounds(requests.own, touchable, self.layout)

    @property
    def replayable(self) -> int:
        """How many of the latest requests an attacker may send again."""
        values = self.n_arms * self.n_features + 1
        return max(min(1_000, self.rounds, _MOST_REMEMBERED // values), 1)
