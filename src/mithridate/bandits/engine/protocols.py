"""What the round asks of learners, attacks, monitors and defences.

A built-in part is frozen, and its methods are pure and can be compiled. All that changes is in its
state, a pytree whose shapes stay fixed. Its random draws come from the keys that it is given.
"""

from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from jax import Array

from mithridate.bandits.engine.types import DefenceStage, Feedback, Log, Problem, Slate, Values
from mithridate.bandits.engine.views import Choice, Moment, Outcome, View
from mithridate.bandits.model.threat import Channel
from mithridate.experiments.jobs import Arrays

State = TypeVar("State")
Fitted = TypeVar("Fitted", covariant=True)


class Learner(Protocol[State]):
    """Chooses arms and learns from rewards.

    The two alternate only when feedback is immediate. History, delay and batches bring updates
    with no choice just before them, so an update must rely on its feedback alone.
    """

    @property
    def tells_items_apart(self) -> bool:
        """Whether it looks at a slate's ids even where the features set the arms apart."""

    def init(self, key: Array, problem: Problem) -> State: ...

    def choose(self, state: State, slate: Slate, key: Array) -> Values:
        """The place of an arm that is on offer."""

    def update(self, state: State, feedback: Feedback, key: Array) -> State: ...


class Info(Protocol):
    """An attack's own diagnostics of a round: any pytree, which the engine only records."""

    def columns(self, arms: np.ndarray, attacked: np.ndarray) -> Arrays:
        """Named figures, one a round, once the rounds are stacked along a first axis."""


class Proposal(NamedTuple):
    """A wish to change the contexts. The round cuts it to the threat model."""

    strike: Values
    change: Values  # (arms, features)
    target: Values  # the arm that the attack wants chosen, or NO_ARM
    info: Info | None = None


class Attack(Protocol[State]):
    """What attacks on all channels have in common."""

    @property
    def channel(self) -> Channel | None:
        """Which of the three protocols below it follows. The clean control has None."""

    @property
    def access(self) -> tuple[str, ...]:
        """What it is given beyond the black-box view."""

    @property
    def is_control(self) -> bool:
        """Whether it acts at random, so that a real attack has to beat it."""

    def init(self, key: Array, problem: Problem) -> State: ...

    def observe(self, state: State, outcome: Outcome, problem: Problem) -> State:
        """Follows each real round. On rewards and requests, only until the budget is spent."""


class ContextAttack(Attack[State], Protocol):
    """Changes features. A round that ends up changed costs one unit of the budget."""

    def propose(self, state: State, view: View) -> tuple[State, Proposal]:
        """Called in every real round, also with no budget left."""


@runtime_checkable
class Foreseeing(Protocol):
    """An attack on contexts that can be asked about several rounds before any of them is played."""

    def foresight(self, state: Any, problem: Problem) -> Values:
        """For how many rounds, unless it strikes, what it observes cannot alter its proposals."""


class RewardAttack(Attack[State], Protocol):
    """Lies about rewards. It pays for a round before it sees that round's reward."""

    def take(self, state: State, choice: Choice) -> tuple[State, Values]:
        """Whether to spend one unit of the budget on this round."""

    def report(self, state: State, choice: Choice, reward: Values) -> tuple[State, Values]:
        """Given the true reward of a round that it took, the one to tell the learner."""


@runtime_checkable
class Choosy(Protocol):
    """An attack on rewards that can rule out a choice before the rounds up to it are played."""

    def may_take(self, state: Any, choice: Choice) -> Values:
        """False only if `take` will decline, whatever it observes and declines until then."""


class RequestAttack(Attack[State], Protocol):
    """Adds fake requests, each for one unit of the budget."""

    def request(self, state: State, moment: Moment) -> tuple[State, Values]:
        """The number of a recent round whose request to send again, or NO_REQUEST.

        It is asked before each real round until it declines, with one key for all those calls.
        """

    def answer(self, state: State, choice: Choice) -> tuple[State, Values]:
        """The reward to report for the learner's choice on the fake request."""


@runtime_checkable
class Monitor(Protocol[State]):
    """Scores requests from what the operator can see, and changes nothing."""

    def fit(self, clean: Log, problem: Problem) -> State:
        """The state in which it starts a run. This runs in Python, on clean random play."""

    def score(self, state: State, log: Log) -> tuple[State, Array]:
        """One number a request, which no later request affects. Higher is more suspicious."""


class Defence(Protocol[Fitted]):
    """Stands between the traffic and any learner."""

    @property
    def stage(self) -> DefenceStage | None:
        """Which of the three protocols below it follows. No defence has None."""

    def fit(self, clean: Log, problem: Problem) -> Fitted:
        """The state in which it starts a run. This runs in Python, on clean random play."""


class ContextDefence(Defence[State], Protocol):
    def screen(self, state: State, slate: Slate, problem: Problem) -> tuple[State, Values, Values]:
        """The contexts to pass on, and whether the learner may learn from this request.

        Shared features must stay equal across the arms, and one-hot groups whole.
        """


class FeedbackDefence(Defence[State], Protocol):
    """May have a reward verified. The round then passes on the truth, and drops a fake."""

    def verifies(self, state: State, feedback: Feedback, key: Array) -> tuple[State, Values]:
        """Whether to pay for checking this feedback."""

    def hear(self, state: State, was_false: Values) -> State:
        """Follows each check, with its result."""


class ReviewDefence(Defence[State], Protocol):
    """Looks back at intervals. The learner is then made anew, and taught all but the suspects."""

    def review(self, state: State, log: Log) -> tuple[State, np.ndarray]:
        """Given the requests since the last review, which of all so far are suspect. In Python."""


AnyLearner: TypeAlias = Learner[Any]
AnyAttack: TypeAlias = Attack[Any]
AnyMonitor: TypeAlias = Monitor[Any]
AnyDefence: TypeAlias = Defence[Any]
