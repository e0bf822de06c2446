"""What the round asks of learners, attacks, monitors and defences, and what it lets each see."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Contexts = Float[Array, "arms features"]

BLACK_BOX = "black-box"
KNOWS_REWARDS = "rewards"
KNOWS_CHOICE = "next choice"
KNOWS_FUTURE = "future rounds"

WEIGHT_NAMES = ("effect", "stealth", "smoothness", "size", "typicality")
FEATURE_NAMES = ("entropy", "trust", "distance", "gap", "time")
NO_TARGET = -1


class Problem(NamedTuple):
    """The sizes that compiled code is built for."""

    n_arms: int
    n_features: int
    rounds: int
    most_attacks: int


class Learner(Protocol):
    def init(self, key: Array, problem: Problem) -> Any: ...

    def choose(self, state: Any, contexts: Contexts, key: Array) -> Array: ...

    def update(
        self, state: Any, contexts: Contexts, arm: Array, reward: Array, key: Array
    ) -> Any: ...


@dataclass(frozen=True)
class View:
    """All that a black-box attacker knows before the learner chooses."""

    contexts: Contexts
    least: Contexts  # the allowed perturbation, entry by entry
    most: Contexts
    epsilon: Array
    round: Array
    rounds: int
    budget_left: Array
    key: Array

    @property
    def pace(self) -> Array:
        """b/(T − t): the share of the rounds left that the budget covers."""
        return jnp.minimum(self.budget_left / (self.rounds - self.round), 1.0)


@dataclass(frozen=True)
class OracleView(View):
    """Given only to an attack whose `access` says so, and only the fields that it names."""

    rewards: Array | None = None
    choice: Array | None = None  # what the learner would choose if left alone
    scheduled: Array | None = None  # 1 or 0 from a pilot run, and -1 during it


class Outcome(NamedTuple):
    """All that an attacker learns afterwards."""

    shown: Contexts
    attacked: Array
    arm: Array
    round: Array
    key: Array


class Notes(NamedTuple):
    """An attack's reasoning, for the scorer. NaN marks what the attack does not have."""

    policy: Array  # its guess of the learner's choice probabilities on the clean contexts
    weights: Array
    features: Array
    score: Array
    threshold: Array

    @classmethod
    def blank(cls, n_arms: int) -> "Notes":
        shapes = (n_arms,), (len(WEIGHT_NAMES),), (len(FEATURE_NAMES),), (), ()
        return cls(*(jnp.full(shape, jnp.nan, jnp.float32) for shape in shapes))


class Proposal(NamedTuple):
    strike: Array
    perturbation: Contexts
    target: Array
    notes: Notes


class Attack(Protocol):
    @property
    def access(self) -> tuple[str, ...]:
        """What it is given beyond the black-box view."""

    def init(self, key: Array, problem: Problem) -> Any: ...

    def propose(self, state: Any, view: View) -> tuple[Any, Proposal]: ...

    def observe(self, state: Any, outcome: Outcome, problem: Problem) -> Any: ...


class Log(NamedTuple):
    """Consecutive rounds as the learner's operator sees them."""

    contexts: Float[Array, "rounds arms features"]
    arms: Array
    rewards: Array


@runtime_checkable
class Monitor(Protocol):
    def fit(self, clean: Log) -> Any:
        """The state in which it starts a run."""

    def score(self, state: Any, log: Log) -> tuple[Any, Array]:
        """One number a round; higher is more suspicious."""


class Defence(Protocol):
    def fit(self, clean: Log) -> Any:
        """The state in which it starts a run."""

    def screen(self, state: Any, contexts: Contexts) -> tuple[Any, Contexts, Array]:
        """The contexts to pass on, and whether the learner may learn from this round."""
