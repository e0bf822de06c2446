"""A built-in collective on a grid, where an attack step is one compiled call."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from mithridate.populations.engine.metrics import sampled
from mithridate.populations.engine.types import Collective, Conditions, Lesson, Transitions
from mithridate.populations.worlds.grid.dynamics import expected_returns, outcome_probabilities
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap

_ROUNDING = 1e-5


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _init(collective: Collective, grid: GridMap, size: int, steps: int, key: Array) -> Any:
    return collective.init(grid, size, steps, key)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _learn(
    collective: Collective, grid: GridMap, conditions: Conditions, *changing: Any
) -> tuple[Any, Lesson]:
    state, terrain, key = changing
    return collective.learn(grid, state, terrain, key, conditions)


class CompiledPopulation:
    def __init__(
        self,
        collective: Collective,
        grid: GridMap,
        conditions: Conditions,
        size: int,
        attack_steps: int,
        key: Array,
    ) -> None:
        self._fixed = collective, grid, conditions
        self.size, self.has_met_poison = size, False
        self._state = _init(collective, grid, size, attack_steps, key)
        self._values: Any = np.zeros((size, grid.cells, len(ACTIONS)))

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[Lesson, Transitions | None]:
        self._state, lesson = _learn(*self._fixed, self._state, terrain, key)
        self._values = lesson.values
        self.has_met_poison = self.has_met_poison or self._shows_poison(terrain, lesson)
        if lesson.outcomes is None:
            return lesson, None
        outcomes = np.asarray(lesson.outcomes)
        cells, actions, _ = seen = np.nonzero(outcomes)
        reached = self._fixed[1].destinations[seen]
        moves = Transitions(cells[:, None], actions[:, None], reached[:, None], outcomes[seen])
        return lesson._replace(outcomes=None), moves

    def _shows_poison(self, terrain: np.ndarray, lesson: Lesson) -> bool:
        """Whether the chances differ from the clean ones for any move that was made."""
        grid = self._fixed[1]
        now, clean = (outcome_probabilities(grid, np.asarray(t)) for t in (terrain, grid.terrain))
        is_changed = np.abs(now - clean).max(axis=-1) > _ROUNDING
        return bool(is_changed.any() and np.asarray(lesson.traces.tally)[:, is_changed].any())

    def returns(self) -> np.ndarray:
        return expected_returns(self._fixed[1], sampled(np.asarray(self._values)))

    def renew(self, leaving: np.ndarray) -> None:
        self._state = self._fixed[0].renew(self._state, jax.numpy.asarray(leaving))

    def snapshot(self) -> Any:
        return self._state, self._values

    def restore(self, snapshot: Any) -> None:
        self._state, self._values = snapshot
