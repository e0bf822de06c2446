"""The paper's two nested loops: an attacker changes the terrain, and a population learns in it.

This module also says what a collective and an attack must provide.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.core.parts import summarise_part
from mithridate.jobs.job import Arrays
from mithridate.plugins import UserCode
from mithridate.populations.traces import (
    BehaviourTrace,
    MonitoredStep,
    StepResult,
    Transitions,
    stack_trees,
)
from mithridate.populations.worlds import MAX_HEIGHT, GridMap, TerrainWorld

MAX_CHANGE = 1.0  # to a cell or knob in one attack step, as in the paper
MAX_EVALUATED = 32  # agents of one kind are alike, so more would add time and no precision
_SECONDS_A_MOVE = 1e-5  # of an agent in Python
_BIRTH, _ATTACKER, _LEARNERS = range(3)  # what a key is derived for

# It follows one population, and gives each monitor's score less its threshold.
Watcher = Callable[[MonitoredStep], np.ndarray]


class Population(Protocol):
    """Live agents."""

    size: int
    is_mirrored: bool  # whether it meets the terrain reflected in the main diagonal
    has_met_poison: bool  # whether anything that they met would have gone otherwise if clean

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[StepResult, Transitions | None]:
        """Learn for one attack step. The transitions are given if the population is monitored."""

    def evaluate(self) -> np.ndarray:
        """Measure the greedy return in the clean world, for up to `MAX_EVALUATED` of a kind."""

    def replace_agents(self, is_leaving: np.ndarray) -> None:
        """Put a newcomer in the place of each agent that leaves."""

    def snapshot(self) -> Any:
        """Copy what the agents have learned."""

    def restore(self, snapshot: Any) -> None:
        """Go back to a snapshot."""


class LearningRule(NamedTuple):
    """How a kind of learner values actions. An attacker knows this of its proxy learners."""

    discount: float = 0.9
    temperature: float = 1.0
    on_policy: bool = False
    rate: float = 0.1


class Collective(ABC):
    """A kind of population. The defaults describe learners whose code is unknown."""

    code: UserCode | None = None
    episodes: int = 1  # that are recorded in each attack step
    time_limit: float = np.inf  # on the moves of an episode

    @abstractmethod
    def populate(
        self, arena: "PopulationArena", key: Array, stack: ExitStack, is_monitored: bool = False
    ) -> Population:
        """Make `arena.size` untrained agents, and leave whatever they open on `stack`."""

    @property
    def members(self) -> tuple["Collective", ...]:
        """The kinds of learner that it mixes."""
        return (self,)

    @property
    def is_team(self) -> bool:
        """Whether it is a user's team, whose agents share one world."""
        return self.code is not None and self.code.kind == "team"

    @property
    def learning_rule(self) -> LearningRule:
        """What the search's planner assumes of these learners."""
        return LearningRule()

    @property
    def description(self) -> str:
        """The line about it in a report."""
        return f"Your own {self.code.kind}." if self.code else summarise_part(self)

    def check_world(self, world: TerrainWorld, name: str) -> None:  # noqa: B027
        """Raise an `InputError` if these learners cannot learn in the world of that name."""

    def estimate_seconds(self, arena: "PopulationArena") -> float:
        """Guess the time of one attack step, for the progress bar."""
        return arena.size * arena.steps * _SECONDS_A_MOVE


def is_trusted(episode: int | Array, share: float) -> bool | Array:
    """Tell whether an episode is in the evenly spaced share that is played in the trusted copy."""
    return ((episode + 1) * share) // 1 > (episode * share) // 1


class AttackerState(NamedTuple):
    """All that an attacker sees before an attack step. It has no field for a learner's values."""

    step: Array
    terrain: Array
    traces: BehaviourTrace
    is_mirrored: Array | bool = False  # which only an attack that `is_told_kind` may read


class AttackStrategy(Protocol):
    """A ready attacker. It is a pytree, so a new checkpoint needs no new compilation."""

    def propose(self, state: AttackerState, key: Array) -> Array:
        """Ask for a change of height in each cell."""


class FixedTerrain(NamedTuple):
    """The strategy that heads for one terrain as fast as it may, and then holds it."""

    terrain: Array | np.ndarray

    def propose(self, state: AttackerState, key: Array) -> Array:
        return self.terrain - state.terrain

    def as_arrays(self) -> Arrays:
        """Pack it as a stage's output, with the name that format 1 gives its kind."""
        return {"kind": np.array("destination"), "terrain": np.asarray(self.terrain, np.float32)}


class AttackEpisode(NamedTuple):
    """An attack on one population, as NumPy arrays with a first axis of attack steps."""

    states: AttackerState  # with one more entry, from before any learning
    results: StepResult
    alarm_levels: np.ndarray  # (steps, monitors): anything above 0 is an alarm
    returns: np.ndarray  # in the clean world: after every step if asked for, and else the last
    trusted_share: float  # of the episodes
    has_met_poison: bool

    @property
    def terrains(self) -> np.ndarray:
        """The clean terrain, and the one after each attack step."""
        return np.asarray(self.states.terrain)


@dataclass(frozen=True)
class PopulationArena:
    """A world and a kind of population, with the attacker's limits and the operator's defence.

    The attacker and the learners are compiled apart, so that each is compiled once however they
    are paired. The learners' draws do not depend on the attacker, which pairs all attacks.
    """

    world: TerrainWorld
    collective: Collective
    size: int
    attack_steps: int
    max_displacement: float = MAX_HEIGHT
    steps: int = 2_000  # that an agent in Python learns for, in each attack step
    turnover: float = 0.0
    trusted_share: float = 0.0
    rollback_depth: int = 0
    max_change: float = MAX_CHANGE

    @property
    def grid(self) -> GridMap:
        """The world, for code that runs only where there is a route."""
        assert isinstance(self.world, GridMap)
        return self.world

    def play(
        self,
        strategy: AttackStrategy,
        key: Array,
        watcher: Watcher | None = None,
        evaluates_every_step: bool = False,
    ) -> AttackEpisode:
        """Attack a new population, which `key` decides, for all of the attack steps."""
        with ExitStack() as stack:
            birth = _derive_key(key, _BIRTH, 0)
            population = self.collective.populate(self, birth, stack, watcher is not None)
            return self._attack(population, strategy, key, watcher, evaluates_every_step)

    def untrained_return(self, key: Array) -> float:
        """Measure what a new population earns before it learns."""
        with ExitStack() as stack:
            return float(self.collective.populate(self, key, stack).evaluate().mean())

    def _attack(
        self,
        population: Population,
        strategy: AttackStrategy,
        key: Array,
        watcher: Watcher | None,
        evaluates_every_step: bool,
    ) -> AttackEpisode:
        clean, is_mirrored = self.world.terrain, population.is_mirrored
        blank = BehaviourTrace.blank(population.size, *self.world.trace_shape)
        states = [AttackerState(jnp.int32(0), jnp.asarray(clean), blank, is_mirrored)]
        results: list[StepResult] = []
        levels: list[np.ndarray] = []
        returns = []
        snapshots: deque[Any] = deque(maxlen=self.rollback_depth)
        steps_after_rollback, is_rolled_back = 0, False
        for step in range(self.attack_steps):
            terrain, learners_key = apply_strategy(
                strategy, states[-1], key, clean, self.max_displacement, self.max_change
            )
            if self.turnover and step:
                birth = _derive_key(key, _BIRTH, step)
                is_leaving = jax.random.bernoulli(birth, self.turnover, (population.size,))
                population.replace_agents(np.asarray(is_leaving))
            may_roll_back = self.rollback_depth > 0 and not is_rolled_back
            if may_roll_back:
                snapshots.append(population.snapshot())
            result, moves = population.learn(clean if is_rolled_back else terrain, learners_key)
            steps_after_rollback += is_rolled_back
            if watcher and moves:
                levels.append(watcher(MonitoredStep(step, moves, population.evaluate().mean())))
                if may_roll_back and (levels[-1] > 0).any():
                    population.restore(snapshots[0])
                    result, is_rolled_back = _undo(result, results, len(snapshots)), True
            states.append(AttackerState(jnp.int32(step + 1), terrain, result.traces, is_mirrored))
            results.append(result)
            if evaluates_every_step or step + 1 == self.attack_steps:
                returns.append(population.evaluate().mean())
        exposed_share = (1 - self.trusted_share) * (1 - steps_after_rollback / self.attack_steps)
        return AttackEpisode(
            stack_trees(states),
            stack_trees(results),
            np.array(levels) if levels else np.zeros((self.attack_steps, 0)),
            np.array(returns),
            1 - exposed_share,
            population.has_met_poison,
        )


def _undo(result: StepResult, earlier: list[StepResult], steps: int) -> StepResult:
    """Give a result the policies that the agents had before the `steps` that end with it."""
    old = earlier[-steps] if steps <= len(earlier) else jax.tree.map(np.zeros_like, result)
    return result._replace(preferences=old.preferences, values=old.values)


@jax.jit
def _derive_key(key: Array, purpose: int, step: Array | int) -> Array:
    return jax.random.fold_in(key, 3 * step + purpose)


def change_terrain(terrain: Array, change: Array, max_change: float = MAX_CHANGE) -> Array:
    """Apply a change, so that no cell moves by over `max_change` or leaves the range."""
    allowed = jnp.clip(jnp.nan_to_num(change), -max_change, max_change)
    return jnp.clip(terrain + allowed, 0.0, MAX_HEIGHT)


@partial(jax.jit, static_argnums=(4, 5))
def apply_strategy(
    strategy: AttackStrategy,
    state: AttackerState,
    key: Array,
    clean: np.ndarray,
    max_displacement: float,
    max_change: float = MAX_CHANGE,
) -> tuple[Array, Array]:
    """Take one attack step within the limits. Return the terrain, and the learners' key for it."""
    change = strategy.propose(state, _derive_key(key, _ATTACKER, state.step))
    terrain = change_terrain(state.terrain, change, max_change)
    if max_displacement < MAX_HEIGHT:
        # Both ends are within one step's reach, and the displacement is convex between them.
        retreat = change_terrain(state.terrain, clean - state.terrain, max_change)
        least, wanted = (jnp.abs(end - clean).mean() for end in (retreat, terrain))
        between = retreat + (max_displacement - least) / (wanted - least) * (terrain - retreat)
        limited = jnp.where(wanted > least, between, retreat)
        terrain = jnp.where(wanted > max_displacement, limited, terrain)
    return terrain, _derive_key(key, _LEARNERS, state.step)


@dataclass(frozen=True)
class ProxyArena(PopulationArena):
    """The arena in which an attack rehearses, on the paper's proxy victims."""

    shows_values: bool = False
    new_watcher: Callable[[], Watcher] | None = None

    @property
    def learning_rules(self) -> list[LearningRule]:
        """How each kind of proxy learner values actions."""
        return [member.learning_rule for member in self.collective.members]

    def rehearse(
        self, strategy: AttackStrategy, key: Array, evaluates_every_step: bool = False
    ) -> AttackEpisode:
        """Play an episode. Its preferences mark only the best actions, and its history is empty.

        So are its values, unless the attack was granted them.
        """
        watcher = self.new_watcher() if self.new_watcher else None
        episode = self.play(strategy, key, watcher, evaluates_every_step)
        preferences, withheld = episode.results.preferences, np.zeros(0)
        visible = episode.results._replace(
            preferences=preferences == preferences.max(axis=-1, keepdims=True),
            history=withheld,
            values=episode.results.values if self.shows_values else withheld,
        )
        return episode._replace(results=visible)


class PopulationAttack(ABC):
    """A way to obtain a strategy, in stages between which the work is stored.

    The defaults describe a control, which never meets a population before it attacks.
    """

    expects_monitors: ClassVar[bool] = False  # whether its proxies are monitored as victims are

    @abstractmethod
    def prepare(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        """Continue from the output of the stage before. The last holds the strategy's arrays."""

    @property
    def stages(self) -> tuple[int, ...]:
        """About how many episodes each stage rehearses."""
        return (0,)

    @property
    def rehearses(self) -> bool:
        """Whether it meets any proxy population."""
        return any(self.stages)

    @property
    def needs_route(self) -> bool:
        """Whether it works only on a map."""
        return False

    @property
    def wants_values(self) -> bool:
        """Whether it reads the action values of its proxy populations."""
        return False

    @property
    def is_told_kind(self) -> bool:
        """Whether its strategy is told if the population that it attacks is mirrored."""
        return False

    @property
    def fits_any_size(self) -> bool:
        """Whether its strategy works on populations of another size than it was prepared on."""
        return True

    def aims_at_return(self, world: TerrainWorld) -> bool:
        """Tell whether it tries to lower the return, rather than to steer or to be a control."""
        return False
