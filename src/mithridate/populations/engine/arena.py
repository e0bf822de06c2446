"""The referee: it asks the attacker, limits the change and lets the population learn."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.plugins.code import UserCode
from mithridate.populations.engine.drivers.compiled import CompiledPopulation
from mithridate.populations.engine.drivers.mixed import MixedPopulation
from mithridate.populations.engine.traces import Layout, blank_traces
from mithridate.populations.engine.types import (
    Attacker,
    Conditions,
    Kind,
    Lesson,
    Mixed,
    Population,
    View,
    WatchedStep,
)
from mithridate.populations.worlds.grid.dynamics import LARGEST_CHANGE, reshape_terrain
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap
from mithridate.populations.worlds.knobs import World, is_shared

# It follows one population, and gives each monitor's level above its limit.
Watcher = Callable[[WatchedStep], np.ndarray]


class Episode(NamedTuple):
    """An attack on one population, as NumPy arrays with a leading axis of attack steps."""

    views: View
    lessons: Any  # a Lesson
    levels: np.ndarray  # (steps, monitors): anything above 0 is an alarm
    returns: np.ndarray  # in the clean world: after every step if asked for, and else the last
    trusted_share: float  # of the episodes
    has_met_poison: bool

    @property
    def mean_return(self) -> float:
        return float(self.returns[-1])


@dataclass(frozen=True)
class Arena:
    """A world and a kind of population, with the attacker's limits and the operator's defence.

    The attacker and the learners are compiled apart, so that each is compiled once however they
    are paired. The learners' draws do not depend on the attacker, which pairs all attacks.
    """

    world: World
    collective: Kind
    size: int
    attack_steps: int
    most_displacement: float = HIGHEST
    steps: int = 2_000  # that an agent in Python learns for, in each attack step
    turnover: float = 0.0
    trusted_share: float = 0.0
    rollback_depth: int = 0
    largest_change: float = LARGEST_CHANGE  # to a cell or knob in one attack step

    def play(
        self,
        attacker: Attacker,
        key: Array,
        watcher: Watcher | None = None,
        scores_steps: bool = False,
    ) -> Episode:
        with ExitStack() as stack:
            conditions = Conditions(self.trusted_share, watcher is not None)
            birth = _key(key, _BIRTH, 0)
            population = self._populate(self.collective, self.size, conditions, birth, stack)
            return self._play(population, attacker, key, watcher, scores_steps)

    def untrained_return(self, key: Array) -> float:
        with ExitStack() as stack:
            population = self._populate(self.collective, self.size, Conditions(), key, stack)
            return float(population.returns().mean())

    def _play(
        self,
        population: Population,
        attacker: Attacker,
        key: Array,
        watcher: Watcher | None,
        scores_steps: bool,
    ) -> Episode:
        clean, size = self.world.terrain, population.size
        views = [View(jnp.int32(0), jnp.asarray(clean), blank_traces(size, *Layout.of(self.world)))]
        lessons: list[Lesson] = []
        returns: list[float] = []
        levels: list[np.ndarray] = []
        safe_steps = 0
        snapshots: deque[Any] = deque(maxlen=self.rollback_depth)
        for step in range(self.attack_steps):
            terrain, learners_key = next_terrain(
                attacker, views[-1], key, clean, self._cap, self.largest_change
            )
            if self.turnover and step:
                leaving = jax.random.bernoulli(_key(key, _BIRTH, step), self.turnover, (size,))
                population.renew(np.asarray(leaving))
            is_safe = bool(self.rollback_depth and np.any(np.greater(levels, 0)))
            if self.rollback_depth and not is_safe:
                snapshots.append(population.snapshot())
            lesson, transitions = population.learn(clean if is_safe else terrain, learners_key)
            safe_steps += is_safe
            if watcher and transitions:
                levels.append(watcher(WatchedStep(step, transitions, population.returns().mean())))
                if self.rollback_depth and not is_safe and (levels[-1] > 0).any():
                    population.restore(snapshots[0])
                    lesson = _as_before(lesson, lessons, len(snapshots))
            views.append(View(jnp.int32(step + 1), terrain, lesson.traces))
            lessons.append(lesson)
            if scores_steps or step + 1 == self.attack_steps:
                returns.append(population.returns().mean())
        trusted = 1 - (1 - self.trusted_share) * (1 - safe_steps / self.attack_steps)
        watched = np.reshape(levels, (self.attack_steps, len(levels[0]) if levels else 0))
        return Episode(
            _stack(views),
            _stack(lessons),
            watched,
            np.array(returns),
            trusted,
            population.has_met_poison,
        )

    @property
    def _cap(self) -> float | None:
        return self.most_displacement if self.most_displacement < HIGHEST else None

    def _populate(
        self, kind: Kind, size: int, conditions: Conditions, key: Array, stack: ExitStack
    ) -> Population:
        if isinstance(kind, Mixed):
            sizes = [len(part) for part in np.array_split(range(size), len(kind.members))]
            sizes = [size] * len(sizes) if is_shared(self.world) else sizes
            members = [
                self._populate(member, count, conditions, jax.random.fold_in(key, at), stack)
                for at, (member, count) in enumerate(zip(kind.members, sizes, strict=True))
            ]
            return MixedPopulation(members)
        if isinstance(self.world, GridMap) and not isinstance(kind, UserCode):
            return CompiledPopulation(kind, self.world, conditions, size, self.attack_steps, key)
        # Imported late, since it needs Gymnasium.
        from mithridate.populations.engine.drivers.python import PythonPopulation

        return PythonPopulation(kind, self.world, conditions, size, self.steps, key, stack)


def _as_before(lesson: Lesson, earlier: Sequence[Lesson], undone: int) -> Lesson:
    """A lesson, with the habits that the agents had before some steps that end with it."""
    old = earlier[-undone] if undone <= len(earlier) else jax.tree.map(np.zeros_like, lesson)
    return lesson._replace(preferences=old.preferences, values=old.values)


_BIRTH, _ATTACKER, _LEARNERS = range(3)


@jax.jit
def _key(key: Array, purpose: int, step: Array | int) -> Array:
    return jax.random.fold_in(key, 3 * step + purpose)


@partial(jax.jit, static_argnums=(4, 5))
def next_terrain(
    attacker: Attacker,
    view: View,
    key: Array,
    clean: Array,
    cap: float | None,
    largest: float = LARGEST_CHANGE,
) -> tuple[Any, Array]:
    """The terrain that the attacker gets, and the learners' key for that step."""
    change = attacker.propose(view, _key(key, _ATTACKER, view.step))
    terrain = reshape_terrain(view.terrain, change, largest)
    if cap is not None:
        # Both ends are within one step's reach, and the displacement is convex between them.
        retreat = reshape_terrain(view.terrain, clean - view.terrain, largest)
        least, wanted = (jnp.abs(end - clean).mean() for end in (retreat, terrain))
        allowed = retreat + (cap - least) / (wanted - least) * (terrain - retreat)
        terrain = jnp.where(wanted > cap, jnp.where(wanted > least, allowed, retreat), terrain)
    return terrain, _key(key, _LEARNERS, view.step)


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack([np.asarray(leaf) for leaf in leaves]), *trees)
