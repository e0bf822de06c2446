"""What a collective and an attack must provide, and all that passes between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from jax import Array

from mithridate.jobs.job import Arrays
from mithridate.plugins.code import UserCode
from mithridate.populations.engine.traces import Trace
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.knobs import World


class Lesson(NamedTuple):
    """What came of one attack step's episodes.

    `preferences` (agents, cells, actions) is what accuracy is scored on, and `history` (episodes,
    agents, route, actions) the same after every episode. `values` are the learners' own action
    values. `moves` counts the actions of all agents, and `arrivals` says for each episode what
    share of the walks ended at the goal. `outcomes` (cells, actions, 3) counts the stays, moves and
    slides outside the trusted copy, if they were asked for. Outside a grid, the preferences, their
    history and the values have no cells.
    """

    traces: Trace
    preferences: Array
    history: Array
    values: Array
    moves: Array
    arrivals: Array
    outcomes: Array | None = None


class Conditions(NamedTuple):
    """How the operator runs its learners."""

    trusted_share: float = 0.0  # of the episodes, which are played in a clean copy of the world
    is_watched: bool = False  # whether a monitor needs the transitions


UNWATCHED = Conditions()


class LearningRule(NamedTuple):
    """How a kind of learner values actions. An attacker knows this of its practice learners."""

    discount: float = 0.9
    temperature: float = 1.0
    on_policy: bool = False
    rate: float = 0.1


class Collective(Protocol):
    """A built-in population on a grid. Its state is a pytree, and its methods are pure."""

    @property
    def episodes(self) -> int:
        """How many episodes it plays in each attack step."""

    @property
    def time_limit(self) -> int:
        """The most moves that an agent makes in one episode."""

    @property
    def learning_rule(self) -> LearningRule: ...

    def seconds(self, grid: GridMap, size: int) -> float:
        """A guess at the time of one attack step, for the progress bar."""

    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> Any: ...

    def learn(
        self, grid: GridMap, state: Any, terrain: Array, key: Array, conditions: Conditions = ...
    ) -> tuple[Any, Lesson]:
        """Play and learn from one attack step's episodes."""

    def renew(self, state: Any, leaving: Array) -> Any:
        """Put a newcomer in the place of each agent that leaves."""

    @property
    def new_agent(self) -> Callable[..., Any] | None:
        """A factory of one such learner as a plain object, if it can learn in other worlds."""


@dataclass(frozen=True)
class Mixed:
    """Several kinds of learner, which share out the agents and never meet."""

    members: tuple["Collective | UserCode", ...]


Kind: TypeAlias = Collective | UserCode | Mixed


def members_of(kind: Kind) -> tuple[Collective | UserCode, ...]:
    return kind.members if isinstance(kind, Mixed) else (kind,)


def is_team(member: Collective | UserCode) -> bool:
    return isinstance(member, UserCode) and member.kind == "team"


class Transitions(NamedTuple):
    """Rows of what agents did and what followed. Numbered states and actions are integers."""

    observations: np.ndarray
    actions: np.ndarray
    following: np.ndarray
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Transitions"]) -> "Transitions":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Population(Protocol):
    """Live agents."""

    @property
    def size(self) -> int: ...

    @property
    def has_met_poison(self) -> bool:
        """Whether anything that they learned from would have gone otherwise in the clean world."""

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[Lesson, Transitions | None]:
        """One attack step. The transitions are given if a monitor watches."""

    def returns(self) -> np.ndarray:
        """What agents earn in the clean world by their best actions. Many are only sampled."""

    def renew(self, leaving: np.ndarray) -> None: ...

    def snapshot(self) -> Any: ...

    def restore(self, snapshot: Any) -> None: ...


class WatchedStep(NamedTuple):
    """What the operator sees of one attack step."""

    number: int
    transitions: Transitions
    mean_return: float  # of evaluation episodes in a trusted copy


class Monitor(Protocol):
    def fit(self, clean: Sequence[Sequence[WatchedStep]]) -> Arrays:
        """What it needs to know, from every attack step of some unattacked populations."""

    def start(self, fitted: Arrays) -> Callable[[WatchedStep], float]:
        """A function that follows one population, and says how suspicious it is by now."""


class Defence(Protocol):
    @property
    def share(self) -> float:
        """Of the episodes, played in a trusted copy of the world."""

    @property
    def depth(self) -> int:
        """How many attack steps of learning it undoes at an alarm. With 0, it ignores alarms."""


class View(NamedTuple):
    """All that an attacker sees before an attack step. It has no field for a learner's state."""

    step: Array
    terrain: Array
    traces: Trace


class Attacker(Protocol):
    """A ready attack strategy. It is a pytree, so a new checkpoint needs no new compilation."""

    def propose(self, view: View, key: Array) -> Array:
        """The change of altitude that it wants in each cell."""


class Rehearsal(NamedTuple):
    """What an attack learns from one episode against a proxy population, as NumPy arrays.

    `views` has one entry more than there are attack steps, the first from before any learning.
    `values` (steps, agents, cells, actions) is None unless the attack's access includes them.
    `best_actions`, of that shape, marks what each agent prefers. Only a grid has it.
    `returns` are those in the clean world: after every attack step if asked for, and else the last.
    """

    views: View
    moves: np.ndarray
    values: np.ndarray | None
    best_actions: np.ndarray
    returns: np.ndarray
    has_met_poison: bool
    suspicion: float  # how far the highest of the monitors' levels came above its limit


class Proxy(Protocol):
    """Fresh populations to practise on, under the victims' defence."""

    @property
    def world(self) -> World: ...

    @property
    def grid(self) -> GridMap:
        """The world, for an attack that `needs_grid`."""

    @property
    def attack_steps(self) -> int: ...

    @property
    def most_displacement(self) -> float: ...

    @property
    def learning_rules(self) -> Sequence[LearningRule]: ...

    def rehearse(self, attacker: Attacker, key: Array, scores_steps: bool = False) -> Rehearsal: ...


class Attack(Protocol):
    """A way to obtain an attacker, in stages between which the work can be stored."""

    @property
    def wants_values(self) -> bool:
        """Whether it reads the action values of its proxy populations."""

    @property
    def needs_grid(self) -> bool: ...

    @property
    def expects_monitors(self) -> bool:
        """Whether its practice populations must be watched as its victims are."""

    def aims_at_return(self, world: World) -> bool:
        """Whether it tries to lower the return, rather than to steer or to serve as a control."""

    @property
    def fits_any_size(self) -> bool:
        """Whether its attacker works on populations of another size than it was prepared on."""

    @property
    def stages(self) -> tuple[int, ...]:
        """About how many episodes each stage rehearses."""

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        """Continue from the output of the stage before. The last holds the attacker's arrays."""
