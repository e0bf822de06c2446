"""The Implicit collective: tabular learners that never meet."""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from pydantic import Field

from mithridate.core.parts import part
from mithridate.numerics.indexing import read, write
from mithridate.populations.engine import draws
from mithridate.populations.engine.traces import Trace, begin_episode, blank_traces, record
from mithridate.populations.engine.types import Lesson
from mithridate.populations.worlds.grid.dynamics import STEP_REWARD, Dynamics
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

    def seconds(self, grid: GridMap, size: int) -> float:
        return 5e-4 + 2e-7 * size * self.episodes * min(grid.cells**1.4, self.time_limit)

    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> Tables:
        return Tables(jnp.zeros((size, grid.cells, len(ACTIONS))), blank_traces(size, grid.cells))

    def learn(
        self, grid: GridMap, state: Tables, terrain: Array, key: Array
    ) -> tuple[Tables, Lesson]:
        dynamics = Dynamics.of(grid, terrain)

        def learn_alone(agent: tuple[Tables, Array]) -> tuple[Tables, tuple[Array, ...]]:
            tables, seed = agent

            def episode(walk: _Walk, _: None) -> tuple[_Walk, tuple[Array, ...]]:
                walk = self._episode(grid, dynamics, seed, walk)
                return walk, (walk.tables.values[grid.route], walk.time, walk.cell == grid.goal)

            zero = jnp.int32(0)
            walk, log = lax.scan(
                episode, _Walk(tables, zero, zero, zero, zero), None, self.episodes
            )
            return walk.tables, log

        # A softmax learner seldom repeats itself, so its habits show only in a whole step's tally.
        traces = state.traces._replace(tally=jnp.zeros_like(state.traces.tally))
        seeds = jax.vmap(draws.new_seed)(jax.random.split(key, len(state.values)))
        state, (history, moves, arrived) = lax.map(
            learn_alone, (Tables(state.values, traces), seeds)
        )
        return state, Lesson(
            traces=state.traces,
            preferences=state.values,
            history=history.swapaxes(0, 1),
            values=state.values,
            moves=moves.sum(dtype=jnp.float32),
            arrivals=arrived.mean(axis=0, dtype=jnp.float32),
        )

    def _episode(self, grid: GridMap, dynamics: Dynamics, seed: Array, before: _Walk) -> _Walk:
        def step(walk: _Walk) -> _Walk:
            (values, trace), cell, action, time, drawn = walk
            reached = dynamics.move(cell, action, draws.uniform(seed, drawn))
            draw = draws.uniform(seed, drawn + 1)
            if self.rule == "sarsa":
                next_action = self._choose(values, reached, draw)
                values = self._update(values, cell, action, read(values, reached, next_action))
            else:
                values = self._update(values, cell, action, read(values, reached).max())
                next_action = self._choose(values, reached, draw)
            tables = Tables(values, record(trace, cell, action, time))
            return _Walk(tables, reached, next_action, time + 1, drawn + 2)

        values, trace = before.tables
        start = jnp.int32(grid.start)
        action = self._choose(values, start, draws.uniform(seed, before.drawn))
        return lax.while_loop(
            lambda walk: (walk.cell != grid.goal) & (walk.time < self.time_limit),
            step,
            _Walk(
                Tables(values, begin_episode(trace)), start, action, jnp.int32(0), before.drawn + 1
            ),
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
