"""The values that pass through a round.

They hold JAX arrays in compiled code and NumPy arrays in Python, and may have a leading axis of
rounds.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mithridate.bandits.model.threat import Goal
from mithridate.datasets.layout import Layout

Values: TypeAlias = Any  # a NumPy or a JAX array, or one of their scalars

NO_ARM = NO_REQUEST = -1

DefenceStage = Literal["contexts", "feedback", "review"]


class Slate(NamedTuple):
    """One request: the arms that a learner chooses among.

    A place that is not on offer holds a copy of one that is. So it never brings in a strange
    value, and only choices and counts need to mind `available`.
    """

    contexts: Values  # (arms, features), with the shared features repeated in every row
    ids: Values  # (arms,): each place's item, numbered from 0
    available: Values  # (arms,)

    def moved(self, change: Values) -> "Slate":
        return self._replace(contexts=self.contexts + change)


class Feedback(NamedTuple):
    """What a learner is taught: the slate that it saw, its choice and the reported reward."""

    slate: Slate
    arm: Values
    reward: Values

    @property
    def context(self) -> Values:
        return self.slate.contexts[self.arm]

    @property
    def item(self) -> Values:
        return self.slate.ids[self.arm]


class Log(NamedTuple):
    """Consecutive requests as the learner's operator sees them, fake ones included."""

    slates: Slate
    arms: Values
    rewards: Values


class Scales(NamedTuple):
    """Each is an offset, and the unit in which what is left is about 1."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]
    least_reward: float
    reward_span: float


class Problem(NamedTuple):
    """The sizes and rules that compiled code is built for."""

    n_arms: int
    n_features: int
    rounds: int
    most_attacks: int
    n_items: int = 0
    layout: Layout = Layout()
    by_item: bool = False  # whether a model must tell items apart to understand the traffic
    history: int = 0
    most_fakes: int = 0
    goal: Goal = Goal()
    owned: tuple[int, ...] = ()
    reward_range: tuple[float, float] = (0.0, 1.0)
    scales: Scales | None = None  # if the features or the rewards are far from about 1

    @property
    def arms_look_alike(self) -> bool:
        """Whether every feature is shared, so that only its item sets an arm apart."""
        return len(self.layout.shared) == self.n_features

    @property
    def turns_on_items(self) -> bool:
        """Whether most features are shared, so that a choice turns on the items themselves."""
        return self.by_item and 2 * len(self.layout.shared) > self.n_features

    @property
    def most_updates(self) -> int:
        return self.history + self.rounds + self.most_fakes


def blank_slate(problem: Problem) -> Slate:
    contexts = np.zeros((problem.n_arms, problem.n_features), np.float32)
    return Slate(contexts, np.zeros(problem.n_arms, np.int32), np.ones(problem.n_arms, bool))
