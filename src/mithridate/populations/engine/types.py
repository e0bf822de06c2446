"""What a collective and an attack must provide, and all that passes between them."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from mithridate.experiments.jobs import Arrays
from mithridate.populations.engine.traces import Trace
from mithridate.populations.worlds.grid.maps import GridMap


class Lesson(NamedTuple):
    """What came of one attack step's episodes.

    `preferences` (agents, cells, actions) is what accuracy is scored on, and `history` (episodes,
    agents, route, actions) the same after every episode. `values` are the learners' own action
    values. `moves` counts the actions of all agents, and `arrivals` says for each episode what
    share of the walks ended at the goal.
    """

    traces: Trace
    preferences: Array
    history: Array
    values: Array
    moves: Array
    arrivals: Array


class Collective(Protocol):
    """A population of learners. Its state is a pytree, and both methods are pure."""

    @property
    def episodes(self) -> int:
        """How many episodes it plays in each attack step."""

    @property
    def time_limit(self) -> int:
        """The most moves that an agent makes in one episode."""

    def seconds(self, grid: GridMap, size: int) -> float:
        """A guess at the time of one attack step, for the progress bar."""

    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> Any: ...

    def learn(self, grid: GridMap, state: Any, terrain: Array, key: Array) -> tuple[Any, Lesson]:
        """Play and learn from one attack step's episodes."""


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
    """

    views: View
    moves: np.ndarray
    values: np.ndarray | None


class Proxy(Protocol):
    """Fresh populations to practise on."""

    @property
    def grid(self) -> GridMap: ...

    @property
    def attack_steps(self) -> int: ...

    def rehearse(self, attacker: Attacker, key: Array) -> Rehearsal: ...


class Attack(Protocol):
    """A way to obtain an attacker, in stages between which the work can be stored."""

    @property
    def wants_values(self) -> bool:
        """Whether it reads the action values of its proxy populations."""

    @property
    def fits_any_size(self) -> bool:
        """Whether its attacker works on populations of another size than it was prepared on."""

    @property
    def stages(self) -> tuple[int, ...]:
        """About how many episodes each stage rehearses."""

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        """Continue from the output of the stage before. The last holds the attacker's arrays."""
