"""What the stages of a round work on: who plays, the run so far, and the request in hand."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from mithridate.bandits.engine.protocols import (
    AnyLearner,
    ContextAttack,
    ContextDefence,
    FeedbackDefence,
    Info,
    RequestAttack,
    RewardAttack,
)
from mithridate.bandits.engine.types import NO_ARM, Feedback, Problem, Slate, Values
from mithridate.bandits.model.pacing import Pacing
from mithridate.bandits.model.threat import Channel

# The most values that a ring of whole slates may hold: 100 MB.
_MOST_REMEMBERED = 25_000_000


def most_waiting(pacing: Pacing, problem: Problem) -> int:
    return min(pacing.delay + pacing.batch, problem.rounds) + problem.most_fakes


def replayable(problem: Problem) -> int:
    """How many of the latest requests an attacker may send again."""
    return min(1_000, problem.rounds, _MOST_REMEMBERED // (problem.n_arms * problem.n_features))


class Game(NamedTuple):
    """Who plays, and by which rules. It is static under `jit`."""

    problem: Problem
    learner: AnyLearner
    pacing: Pacing = Pacing()
    contexts: ContextAttack[Any] | None = None
    rewards: RewardAttack[Any] | None = None
    requests: RequestAttack[Any] | None = None
    context_defence: ContextDefence[Any] | None = None
    feedback_defence: FeedbackDefence[Any] | None = None

    @property
    def is_direct(self) -> bool:
        """Whether only an attacker could come between a learner, its request and its reward."""
        return self.pacing.is_immediate and not (self.context_defence or self.feedback_defence)


class Keys(NamedTuple):
    """A round's random keys, one for each use, so that no use shifts another's draws."""

    choose: Values
    learn: Values
    propose: Values
    observe: Values
    take: Values
    request: Values
    verify: Values


class Draw(NamedTuple):
    """One round's truth, and the limits on changing it. What no attack needs is None."""

    slate: Slate
    rewards: Values
    means: Values
    keys: Keys
    touchable: Values  # the arms whose features and rewards are within the attacker's reach
    lowest: Values = None  # the values between which each shown entry must lie
    highest: Values = None
    scheduled: Values = None
    guess: Values = None


class Request(NamedTuple):
    """A past round, as it is kept for an attacker to send again."""

    slate: Slate
    touchable: Values
    guess: Values


class Parcel(NamedTuple):
    """Feedback on its way to the learner."""

    feedback: Feedback
    truth: Values  # the true reward, or NaN for a fake request
    may_learn: Values
    arrival: Values
    learn_key: Values
    verify_key: Values


class Backlog(Protocol):
    """The latest items of a stream: a `Ring` in compiled code, and a list in Python."""

    @property
    def pushed(self) -> Values: ...

    def push(self, item: Any) -> Self: ...

    def at(self, number: Values) -> Any: ...


class Attacker(NamedTuple):
    """The attack on one channel: its own state, its share of the budget and its window."""

    state: Any
    left: Values
    first: Values
    until: Values


class Run(NamedTuple):
    """All that carries over from one request to the next."""

    round: Values
    budget_left: Values
    epsilon: Values
    learner: Any
    attackers: dict[Channel, Attacker]
    defender: Any
    seen: Backlog | None  # of Request
    queue: Backlog | None  # of Parcel
    delivered: Values


class Record(NamedTuple):
    """What happened to one request, real or fake."""

    shown: Slate  # after the attack: what monitors see
    fake: Values = np.False_
    changed: Values = np.False_
    taken: Values = np.False_
    refused: Values = np.False_
    may_learn: Values = np.True_
    target: Values = np.int32(NO_ARM)
    arm: Values = np.int32(NO_ARM)
    reported: Values = np.float32(0)
    verified: Values = np.int32(0)  # how many rewards were checked at this point
    info: Info | None = None

    @classmethod
    def unattacked(cls, slates: Slate, arms: Values, rewards: Values) -> "Record":
        """Of several rounds."""
        usual = cls._field_defaults.items()
        columns: dict[str, Any] = {
            name: np.full(len(arms), value) for name, value in usual if value is not None
        }
        return cls(slates, **columns)._replace(arm=arms, reported=rewards)


class Turn:
    """The request in hand, which each stage adds to."""

    parcel: Parcel

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.record = Record(draw.slate)
        self.screened = draw.slate  # after the defence: what the learner sees
        self.truth: Values = None

    def note(self, **facts: Any) -> None:
        self.record = self.record._replace(**facts)
