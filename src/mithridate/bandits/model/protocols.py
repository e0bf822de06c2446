"""What the engine asks of built-in learners, attacks, monitors and defences.

A part is frozen. One that acts within a round is compiled: its methods are pure, all that changes
is in its state, a pytree of fixed shapes, and its random draws come from the keys that it is given.
One that acts on feedback starts a plain Python object for each run.
"""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from jax import Array

from mithridate.bandits.model.fraud import Faker, Liar, Practice
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Feedback, Flags, Floats
from mithridate.bandits.model.schema import Column
from mithridate.bandits.model.slate import Row, Slate
from mithridate.bandits.model.threat import Channel
from mithridate.bandits.model.views import Observation, Proposal, View

State = TypeVar("State")
T = TypeVar("T")
PyTree: TypeAlias = Any  # a part's state, as code that does not look inside it holds it
Watcher: TypeAlias = Callable[[Feedback], Floats]


class Learner(Protocol[State]):
    """History, delay and batches bring rows with no choice before them, so a row must suffice."""

    @property
    def tells_items_apart(self) -> bool:
        """Whether it looks at a slate's ids even where the features set the arms apart."""

    def init(self, key: Array, problem: Problem) -> State: ...

    def score(self, state: State, slate: Slate, key: Array) -> Array:
        """One number for each arm. The list holds the highest of those on offer."""

    def update(self, state: State, row: Row, key: Array) -> State: ...


class Attack(Protocol):
    @property
    def channel(self) -> Channel | None:
        """The clean control, and an attack that only names campaigns, have None."""

    @property
    def access(self) -> tuple[str, ...]:
        """What it is given beyond the black-box view."""

    @property
    def is_control(self) -> bool:
        """Whether it acts at random, so that a real attack has to beat it."""


@runtime_checkable
class ContextAttack(Attack, Protocol[State]):
    """Changes features. A round that ends up changed costs one unit of the budget."""

    def init(self, key: Array, problem: Problem) -> State: ...

    def propose(self, state: State, view: View) -> tuple[State, Proposal]:
        """Called in every real round, also with no budget left."""

    def observe(self, state: State, seen: Observation, problem: Problem) -> State: ...


@runtime_checkable
class Foreseeing(Protocol):
    """An attack on contexts that can be asked about several rounds before any of them is played."""

    def foresight(self, state: PyTree, problem: Problem) -> Array:
        """For how many rounds, unless it strikes, what it observes cannot alter its proposals."""


@runtime_checkable
class FeedbackAttack(Attack, Protocol):
    """Lies about rewards, or adds requests or events."""

    def start(
        self, problem: Problem, random: np.random.Generator, practice: Practice
    ) -> Liar | Faker:
        """`practice` refuses an attack whose `access` lacks rehearsal."""


class Monitor(Protocol[State]):
    """Scores requests from what the operator can see, and changes nothing."""

    @property
    def channels(self) -> tuple[Channel, ...]:
        """Those on which it can see an attack."""

    @property
    def needs_users(self) -> bool: ...

    def fit(self, clean: Feedback, problem: Problem) -> State:
        """On clean random play with one position. Several runs share the result."""

    def watcher(self, fitted: State, problem: Problem) -> Watcher:
        """It gives one number a request, which no later one affects. Higher is more suspicious."""


@runtime_checkable
class ContextDefence(Protocol[State]):
    """Stands between the traffic and the learner's choice."""

    def fit(self, clean: Feedback, problem: Problem) -> State:
        """The state in which it starts a run. This runs in Python, on clean random play."""

    def screen(self, state: State, slate: Slate, problem: Problem) -> tuple[State, Array, Array]:
        """The contexts to pass on, and whether the learner may learn from this request.

        Shared features must stay equal across the arms, and one-hot groups whole.
        """


@runtime_checkable
class Admitter(Protocol):
    """A rule on rows in the course of one run. It sees them all before the learner, history too."""

    def admit(self, rows: Mapping[str, Column]) -> Flags: ...

    def introduce(self, rows: Mapping[str, Column]) -> None:
        """Is shown a row from the day on which an account was opened, for its age alone."""


@runtime_checkable
class Checker(Protocol):
    """Has rewards verified. The engine then passes on the truth, and drops a fake."""

    def checks(self, is_false: Flags) -> Flags:
        """Which rows it pays to check. It may look at `is_false` only for those."""


@runtime_checkable
class Reviewer(Protocol):
    """Looks back at intervals. The learner is then made anew, and taught all but the suspects."""

    def review(self, taught: Feedback) -> Flags:
        """Given the requests since the last review, which of all so far are suspect."""


Guard: TypeAlias = Admitter | Checker | Reviewer  # a defence on feedback, in the course of a run


class Fitter(Protocol):
    def __call__(self, fit: Callable[[Feedback, Problem], T]) -> T:
        """Applies a fit to clean random play. Several runs share the result."""


@runtime_checkable
class FeedbackDefence(Protocol):
    """Stands between the feedback and the learner."""

    def start(self, problem: Problem, random: np.random.Generator, fitted: Fitter) -> Guard:
        """Its state for one run."""


AnyLearner: TypeAlias = Learner[PyTree]
AnyMonitor: TypeAlias = Monitor[PyTree]
Defence: TypeAlias = ContextDefence[PyTree] | FeedbackDefence
