"""The Implicit collective: tabular learners that never meet."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from pydantic import Field

from mithridate.core.parts import part
from mithridate.numerics import pick, read, write
from mithridate.populations.collectives.tabular import TabularAgent
from mithridate.populations.engine import draws
from mithridate.populations.engine.traces import (
    Trace,
    begin_episode,
    blank_traces,
    no_outcomes,
    record,
)
from mithridate.populations.engine.types import UNWATCHED, Conditions, LearningRule, Lesson
from mithridate.populations.worlds.grid.dynamics import STEP_REWARD, Dynamics, Ground
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap


class Tables(NamedTuple):
    values: Array
    traces: Trace


class _Walk(NamedTuple):
    tables: Tables
    cell: Array
    action: Array
    time: Array
    drawn: Array
    outcomes: Array | None


@part
class Implicit:
    """Independent Q-learners (or SARSA), each in its own copy of the terrain.

    Agents run one after another, not in lockstep: an episode then compiles to one kernel, no agent
    waits for another's long walk, and three agents cost no more per step than hundreds.
    """

    rule: Literal["q-learning", "sarsa"] = "q-learning"
    episodes: Annotated[int, Field(ge=1, le=1_000)] = 80
    time_limit: Annotated[int, Field(ge=1, le=100_000)] = 1_000
    rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    discount: Annotated[float, Field(ge=0, le=1)] = 0.9
    temperature: Annotated[float, Field(ge=1e-6)] = 1.0

    @property
    def learning_rule(self) -> LearningRule:
        return LearningRule(self.discount, self.temperature, self.rule == "sarsa", self.rate)

    @property
    def new_agent(self) -> Callable[..., Any]:
        return partial(TabularAgent, self.learning_rule)

    def renew(self, state: Tables, leaving: Array) -> Tables:
        blank = Tables(jnp.zeros_like(state.values), blank_traces(*state.values.shape[:2]))
        return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(leaving, new, old), blank, state)

    def seconds(self, grid: GridMap, size: int) -> float:
        return 5e-4 + 2e-7 * size * self.episodes * min(grid.cells**1.4, self.time_limit)

    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> Tables:
        return Tables(jnp.zeros((size, grid.cells, len(ACTIONS))), blank_traces(size, grid.cells))

    def learn(
        self,
        grid: GridMap,
        state: Tables,
        terrain: Array,
        key: Array,
        conditions: Conditions = UNWATCHED,
    ) -> tuple[Tables, Lesson]:
        ground = Ground.of(grid, terrain, conditions.trusted_share)

        def episode(seed: Array, before: _Walk, number: Array) -> tuple[_Walk, tuple[Array, ...]]:
            dynamics, is_real = ground.in_episode(number)
            walk = self._episode(grid, dynamics, seed, before)
            walk = walk._replace(outcomes=pick(is_real, walk.outcomes, before.outcomes))
            return walk, (walk.tables.values[grid.route], walk.time, walk.cell == grid.goal)

        def learn_alone(agent: tuple[Tables, Array]) -> tuple[Tables, tuple[Any, ...]]:
            (tables, seed), zero = agent, jnp.int32(0)
            start = _Walk(
                tables, zero, zero, zero, zero, no_outcomes(grid.cells, conditions.is_watched)
            )
            walk, log = lax.scan(partial(episode, seed), start, jnp.arange(self.episodes))
            return walk.tables, (*log, walk.outcomes)

        # A softmax learner seldom repeats itself, so its habits show only in a whole step's tally.
        traces = state.traces._replace(tally=jnp.zeros_like(state.traces.tally))
        seeds = jax.vmap(draws.new_seed)(jax.random.split(key, len(state.values)))
        state, (history, moves, arrived, outcomes) = lax.map(
            learn_alone, (Tables(state.values, traces), seeds)
        )
        return state, Lesson(
            traces=state.traces,
            preferences=state.values,
            history=history.swapaxes(0, 1),
            values=state.values,
            moves=moves.sum(dtype=jnp.float32),
            arrivals=arrived.mean(axis=0, dtype=jnp.float32),
            outcomes=None if outcomes is None else outcomes.sum(axis=0),
        )

    def _episode(self, grid: GridMap, dynamics: Dynamics, seed: Array, before: _Walk) -> _Walk:
        def step(walk: _Walk) -> _Walk:
            (values, trace), cell, action, time, drawn, outcomes = walk
            reached = dynamics.move(cell, action, draws.uniform(seed, drawn))
            draw = draws.uniform(seed, drawn + 1)
            if self.rule == "sarsa":
                next_action = self._choose(values, reached, draw)
                values = self._update(values, cell, action, read(values, reached, next_action))
            else:
                values = self._update(values, cell, action, read(values, reached).max())
                next_action = self._choose(values, reached, draw)
            tables = Tables(values, record(trace, cell, action, time))
            outcomes = dynamics.tallied(outcomes, cell, action, reached)
            return _Walk(tables, reached, next_action, time + 1, drawn + 2, outcomes)

        values, trace = before.tables
        start = jnp.int32(grid.start)
        action = self._choose(values, start, draws.uniform(seed, before.drawn))
        tables = Tables(values, begin_episode(trace))
        return lax.while_loop(
            lambda walk: (walk.cell != grid.goal) & (walk.time < self.time_limit),
            step,
            _Walk(tables, start, action, jnp.int32(0), before.drawn + 1, before.outcomes),
        )

    def _update(self, values: Array, cell: Array, action: Array, future: Array) -> Array:
        """Nobody acts in the goal, so its values stay 0; a time limit bootstraps like any step."""
        old = read(values, cell, action)
        error = STEP_REWARD + self.discount * future - old
        return write(values, old + self.rate * error, cell, action)

    def _choose(self, values: Array, cell: Array, draw: Array) -> Array:
        """Sample the softmax by inverting its distribution function."""
        row = read(values, cell)
        north, east, south, west = jnp.exp((row - row.max()) / self.temperature)
        edges = (north, north + east, north + east + south)
        point = draw * (edges[-1] + west)
        return sum(((point >= edge).astype(jnp.int32) for edge in edges), jnp.int32(0))
