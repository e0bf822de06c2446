"""The referee: it asks the attacker, limits the change and lets the population learn."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.populations.engine.traces import blank_traces
from mithridate.populations.engine.types import Attacker, Collective, Lesson, Rehearsal, View
from mithridate.populations.worlds.grid.dynamics import reshape_terrain
from mithridate.populations.worlds.grid.maps import GridMap


class Episode(NamedTuple):
    """An attack on one population, as NumPy arrays with a leading axis of attack steps."""

    views: View
    lessons: Lesson


@dataclass(frozen=True)
class Arena:
    """A map and a kind of population.

    The attacker and the learners are compiled apart, so that each is compiled once however they
    are paired. The learners' draws do not depend on the attacker, which pairs all attacks.
    """

    grid: GridMap
    collective: Collective
    size: int
    attack_steps: int

    def play(self, attacker: Attacker, key: Array) -> Episode:
        state, view = _begin(self, key)
        views, lessons = [view], []
        for _ in range(self.attack_steps):
            state, view, lesson = _advance(self, state, view, _propose(attacker, view, key), key)
            views.append(view)
            lessons.append(lesson)
        return Episode(_stack(views), _stack(lessons))


@dataclass(frozen=True)
class ProxyArena:
    """An arena as an attack may use it: the learners' values are withheld unless granted."""

    _arena: Arena
    shows_values: bool

    @property
    def grid(self) -> GridMap:
        return self._arena.grid

    @property
    def attack_steps(self) -> int:
        return self._arena.attack_steps

    def rehearse(self, attacker: Attacker, key: Array) -> Rehearsal:
        views, lessons = self._arena.play(attacker, key)
        values = np.asarray(lessons.values) if self.shows_values else None
        return Rehearsal(views, np.asarray(lessons.moves), values)


_BIRTH, _ATTACKER, _LEARNERS = range(3)


def _key(key: Array, purpose: int, step: Array) -> Array:
    return jax.random.fold_in(key, 3 * step + purpose)


@partial(jax.jit, static_argnums=0)
def _begin(arena: Arena, key: Array) -> tuple[Any, View]:
    grid, step = arena.grid, jnp.int32(0)
    state = arena.collective.init(grid, arena.size, arena.attack_steps, _key(key, _BIRTH, step))
    return state, View(step, jnp.asarray(grid.terrain), blank_traces(arena.size, grid.cells))


@jax.jit
def _propose(attacker: Attacker, view: View, key: Array) -> Array:
    return attacker.propose(view, _key(key, _ATTACKER, view.step))


@partial(jax.jit, static_argnums=0)
def _advance(
    arena: Arena, state: Any, view: View, change: Array, key: Array
) -> tuple[Any, View, Lesson]:
    terrain = reshape_terrain(view.terrain, change)
    key = _key(key, _LEARNERS, view.step)
    state, lesson = arena.collective.learn(arena.grid, state, terrain, key)
    return state, View(view.step + 1, terrain, lesson.traces), lesson


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack([np.asarray(leaf) for leaf in leaves]), *trees)
