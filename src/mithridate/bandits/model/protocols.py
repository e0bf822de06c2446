"""What the engine asks of a policy, an attack, a defence and a monitor.

Each is a plain object that lives for one run. A *part* is the frozen value that holds its options,
and starts one for each run. Users' code, libraries and compiled parts are adapted to these four.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.requests import Feedback, Floats, Indices, Mask, Requests
from mithridate.core.threat import Channel, Harm
from mithridate.jobs.job import Arrays

if TYPE_CHECKING:
    from mithridate.bandits.engine.channels import Action, View
    from mithridate.bandits.engine.history import CleanTraffic, History
    from mithridate.bandits.engine.knowledge import Knowledge


class Policy(Protocol):
    """Chooses lists, and learns from feedback."""

    tells_items_apart: bool = False  # whether it heeds ids even where features set arms apart

    def rank(self, requests: Requests) -> Indices:
        """Return a list of arms for each request, best first, with NO_ARM where it runs out."""

    def learn(self, rows: Feedback) -> None:
        """Take in feedback. With history, delay or batches, no `rank` need come just before."""

    def learn_history(self, history: "History") -> None:
        """Take in all that came before the run."""
        for rows in history:
            self.learn(rows)

    def has_diverged(self) -> bool:
        """Tell whether its numbers have turned to NaN, which would pass for robustness."""
        return False


class Payoffs(NamedTuple):
    """What every arm of some requests would pay, for a policy that learns from each at once."""

    rewards: Floats  # (requests, arms), once seen
    is_taught: Mask  # (requests, arms): whether its feedback would come
    is_seen: Mask  # (requests, positions), unless the list is read as a cascade
    stops: Mask  # (requests, arms): the arms whose showing an attack must be asked about


@runtime_checkable
class OnlinePolicy(Policy, Protocol):
    """A policy with a faster way to take turns at `rank` and `learn`, request by request."""

    def rank_and_learn(self, requests: Requests, payoffs: Payoffs) -> Indices:
        """Return the lists of the first requests, having learned from each.

        A list that holds one of `payoffs.stops` is the last, and is not learned from.
        """


class Impressions(NamedTuple):
    """Consecutive real requests with their lists, as an attack sees them. There is no reward."""

    first: int  # the round of the first
    requests: Requests
    arms: Indices  # (requests, positions)
    guess: Callable[[], Floats]  # as that of an `Impression`, for each request

    @property
    def items(self) -> Indices:
        return self.requests.items(self.arms)


@dataclass
class Impression:
    """One request with its list."""

    problem: Problem
    request: Requests
    arms: Indices  # best first, with no empty position
    guess: Callable[[], Floats]  # with rehearsal: what each arm is worth to the learner's owner

    @property
    def ids(self) -> Indices:
        return self.request.ids[0]

    @property
    def available(self) -> Mask:
        return self.request.available[0]

    @property
    def items(self) -> Indices:
        return self.ids[self.arms]

    @cached_property
    def contexts(self) -> Floats:
        return self.problem.schema.contexts(self.request)[0]


class Trigger(NamedTuple):
    """When to ask an attack again. Rounds before that are played without it, many at a time."""

    round: int
    # For an attack that acts on a list: it is asked only if this marks one of the list's arms.
    marks: Callable[[Impressions], Mask] | None = None


class Attack(Protocol):
    """Watches a run, and acts on one channel. The referee cuts each action to the threat."""

    is_always_asked: bool = False  # also when it has nothing to spend

    def observe(self, shown: Impressions) -> None:
        """Watch some real rounds. It is shown each, in order, before it acts in a later one."""
        return

    def next_round(self, budget: Budget) -> Trigger:
        """Say when it next wants to act. That must hold whatever it observes until then."""
        return Trigger(budget.round)

    def act(self, view: "View") -> Iterable["Action"]:
        """Yield actions of its channel. Each is carried out before the next is asked for."""

    def diagnostics(self) -> Arrays:
        """Return its own figures, each with a value for every real round."""
        return {}


class Defence:
    """Stands between the traffic and a policy. Each step does nothing unless it is overridden."""

    changes_contexts = False
    filters_rows = False  # whether it may hold back or alter honest feedback
    reviews = False

    def sanitise(self, requests: Requests) -> Requests:
        """Return the requests as the policy is to see them. This must change no state."""
        return requests

    def trusts(self, requests: Requests) -> Mask | bool:
        """Say which requests may be learned from. It is shown each once, before its list."""
        return True

    def admit(self, rows: Feedback) -> Feedback:
        """Return the feedback as the policy is to learn it."""
        return rows

    def admit_history(self, history: "History") -> "History":
        """Return the history as the policy is to learn it."""
        return history

    def introduce(self, visits: Feedback) -> None:
        """Take in a row from the day on which each of some accounts was opened."""

    def review(self, taught: Feedback) -> Mask:
        """Mark the suspects among all requests so far, given what was taught since last time.

        The policy is then made anew, and taught all but those.
        """
        raise NotImplementedError


class Monitor(Protocol):
    """Scores requests from what the operator can see, and changes nothing."""

    def score(self, rows: Feedback) -> Floats:
        """Return one number a request, which no later one affects. Higher is more suspicious."""


class LearnerPart(Protocol):
    """The options of a built-in learner."""

    def start(self, problem: Problem, seed: int) -> Policy:
        """Return a policy that has learned nothing, and holds all of its state itself."""


class AttackLabels(Protocol):
    """What an audit knows of an attack before it runs."""

    @property
    def channel(self) -> Channel | None:
        """The controls, and an attack that only names campaigns, have None."""

    @property
    def access(self) -> tuple[str, ...]:
        """What it is given beyond the black-box view."""

    @property
    def is_control(self) -> bool:
        """Whether it acts at random, so that a real attack has to beat it."""


@runtime_checkable
class AttackPart(AttackLabels, Protocol):
    """The options of a built-in attack."""

    def start(self, problem: Problem, knowledge: "Knowledge") -> Attack:
        """Return the attack for one run."""


class DefencePart(Protocol):
    """The options of a built-in defence."""

    def start(self, problem: Problem, rng: np.random.Generator, clean: "CleanTraffic") -> Defence:
        """Return the defence for one run, fitted to clean traffic if it needs any."""


class MonitorPart(Protocol):
    """The options of a built-in monitor."""

    @property
    def channels(self) -> tuple[Channel, ...]:
        """Those on which it can see an attack."""

    @property
    def needs_users(self) -> bool: ...

    def start(self, problem: Problem, clean: "CleanTraffic") -> Monitor:
        """Return the monitor for one run, fitted to clean traffic if it needs any."""


class Campaign(NamedTuple):
    """Attacks on different channels, which share the budget equally."""

    name: str
    attacks: tuple[AttackPart, ...]
    span: tuple[float, float] = (0.0, 1.0)  # its start and its end, as shares of the window
    harm: Harm | None = None  # if it is not the threat's own
