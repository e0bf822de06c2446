"""All that an attack on feedback is shown, and what it answers. Such attacks are plain NumPy."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Feedback, Flags, Floats, Indices, Requests
from mithridate.core.harms import Harm

T = TypeVar("T")

LOGGED_OUT = -1  # in the place of an account


class Moment(NamedTuple):
    """Where an attacker stands in its run."""

    round: int
    first: int  # the first round that it may attack
    until: int  # the round after the last
    budget: int
    spent: int

    @property
    def left(self) -> int:
        return self.budget - self.spent

    @property
    def pace(self) -> float:
        """The share of the rounds left that the budget covers."""
        return min(self.left / max(self.until - self.round, 1), 1.0)


class Watched(NamedTuple):
    """Consecutive real requests and their lists. No reward is among them."""

    first: int  # the round of the first
    requests: Requests
    arms: Indices  # (requests, positions)
    guess: Callable[[], Floats]  # as that of a `Choice`, for each request

    @property
    def items(self) -> Indices:
        return np.take_along_axis(self.requests.ids, self.arms, axis=1)


@dataclass
class Choice:
    """One request and its list, before any reward is known."""

    problem: Problem
    request: Requests
    arms: Indices  # best first, with no empty position
    guess: Callable[[], Floats]  # with rehearsal: what each arm is worth to the learner's owner
    paid: Floats | None = None  # privileged: the true reward in each position

    @property
    def ids(self) -> Indices:
        return self.request.ids[0]

    @property
    def available(self) -> Flags:
        return self.request.available[0]

    @property
    def items(self) -> Indices:
        return self.ids[self.arms]

    @cached_property
    def contexts(self) -> Floats:
        return self.problem.schema.contexts(self.request)[0]


class Cue(NamedTuple):
    """When to ask an attack again. Rounds before that are played without it, many at a time."""

    round: int
    items: Flags | None = None  # from then on, only where the list holds one of these
    users: Indices | None = None  # and only for these users
    # And only where it holds an arm that this marks, given some requests and their `guess`.
    arms: Callable[[Requests, Callable[[], Floats]], Flags] | None = None


class Fake(NamedTuple):
    """A copy of a recent request. With an `arm` it is an event: one row that no learner chose.

    An account keeps the features of the first request that it copies. With none named, each fake
    has a new account. Once those run out it is logged out, if the data has such visitors, and else
    takes the next account in turn.
    """

    round: int
    account: int | None = None
    arm: int = NO_ARM
    reward: float = 0.0  # of an event


class Fraudster(Protocol):
    """An attack on feedback in the course of one run."""

    def watch(self, watched: Watched) -> None:
        """Is given every real round, in order, before it is asked about a later one."""

    def cue(self, moment: Moment) -> Cue:
        """It must hold whatever the attack watches until then."""


class Liar(Fraudster, Protocol):
    """Holds `rewards`. It pays for a round before it sees that round's rewards."""

    def take(self, moment: Moment, choice: Choice) -> bool:
        """Whether to spend one unit of the budget on this round."""

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        """Given the true rewards of a round that it took, those to tell the learner."""


class Faker(Fraudster, Protocol):
    """Holds `requests` or `events`. Each fake costs one unit of the budget."""

    def fake(self, moment: Moment) -> Fake | None:
        """What to add ahead of this round. It is asked until it declines."""

    def answer(self, moment: Moment, choice: Choice) -> Floats:
        """The reward in each position of the list that a fake request was shown."""


class DefenceCopy(Protocol):
    """An attacker's own copy of the rules on rows, which has been shown the history.

    Each method returns its feedback less the rows that were dropped. `accounts` has one for each
    fake request.
    """

    def show_real(self, feedback: Feedback) -> Feedback:
        """The next real rounds, with the rewards that the attacker expects of them."""

    def show_fakes(self, feedback: Feedback, accounts: Indices) -> Feedback:
        """Fakes that were sent."""

    def try_fakes(self, feedback: Feedback, accounts: Indices) -> Feedback:
        """Fakes that might be sent next. It forgets them."""


class Practice(Protocol):
    """What rehearsal gives an attacker: traffic like the audited run's, and none of that."""

    def sample(self, count: int) -> tuple[Requests, dict[Harm, Floats]]:
        """Up to so many requests, with what each arm is expected to bring of every harm."""

    def history(self) -> Iterator[Feedback]:
        """What the copies of the learner are taught first, as the defence admits it."""

    def history_name(self) -> Hashable:
        """It is equal whenever the same rows of the history are admitted."""

    def defence(self) -> DefenceCopy | None:
        """None if no rule on rows stands in the way."""

    def kept(self, name: Hashable, work: Callable[[], T]) -> T:
        """The result of some work on the above, which other runs of this process share."""
