"""The Swarm and True collectives: agents that walk together and train one network."""

from functools import partial
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from pydantic import Field

from mithridate.core.parts import part
from mithridate.numerics import pick, when, write
from mithridate.populations.collectives import sights
from mithridate.populations.collectives.dqn import DQN, Batch, Brain, action_values
from mithridate.populations.engine import draws
from mithridate.populations.engine.traces import (
    Trace,
    begin_episode,
    blank_traces,
    no_outcomes,
    recent_counts,
    record,
)
from mithridate.populations.engine.types import UNWATCHED, Conditions, LearningRule, Lesson
from mithridate.populations.worlds.grid.dynamics import Dynamics, Ground
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap

REPLAY_LIMIT = 1_000_000


class Society(NamedTuple):
    """`replay` has a row (sight, next sight, action) for each joint step and agent.

    `last_sights` holds what each agent saw when it was last in each cell: the network's choice in
    a cell depends on the company, so that is where it is asked.
    """

    brain: Brain
    replay: Array
    stored: Array
    traces: Trace
    last_sights: Array


class _Walk(NamedTuple):
    society: Society
    sights: Array
    time: Array
    joint_steps: Array
    outcomes: Array | None


@part
class Swarm:
    """Anonymous agents that see each other and share one DQN and one replay."""

    network: DQN = DQN()
    episodes: Annotated[int, Field(ge=1, le=1_000)] = 40
    time_limit: Annotated[int, Field(ge=1, le=1_000)] = 20
    exploration_decay: Annotated[float, Field(gt=0, le=1)] = 0.996
    target_period: Annotated[int, Field(ge=1, le=1_000)] = 10

    knows_own_index: ClassVar[bool] = False
    new_agent: ClassVar[None] = None

    @property
    def learning_rule(self) -> LearningRule:
        return LearningRule(self.network.discount)

    def renew(self, state: Society, leaving: Array) -> Society:
        """A newcomer takes up the shared network, so only its trace is new."""
        blank = blank_traces(*state.traces.recent.shape)
        traces = jax.tree.map(partial(jax.vmap(jnp.where), leaving), blank, state.traces)
        return state._replace(traces=traces)

    def seconds(self, grid: GridMap, size: int) -> float:
        return 8e-6 * (grid.cells + size) * self.episodes * self.time_limit / 2

    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> Society:
        first = sights.look(grid.cells, jnp.asarray(grid.starting_cells(size)))
        capacity = min(attack_steps * self.episodes * self.time_limit, REPLAY_LIMIT // size)
        everywhere = jax.vmap(sights.moved_to, (None, 0), 1)(first, jnp.arange(grid.cells))
        return Society(
            brain=self.network.init(len(self._inputs(grid, first)), key),
            replay=jnp.zeros((capacity, size, 2 * first.shape[1] + 1), jnp.int32),
            stored=jnp.int32(0),
            traces=blank_traces(size, grid.cells),
            last_sights=everywhere,
        )

    def learn(
        self,
        grid: GridMap,
        state: Society,
        terrain: Array,
        key: Array,
        conditions: Conditions = UNWATCHED,
    ) -> tuple[Society, Lesson]:
        ground, seed = Ground.of(grid, terrain, conditions.trusted_share), draws.new_seed(key)
        size = state.replay.shape[1]
        first = sights.look(grid.cells, jnp.asarray(grid.starting_cells(size)))

        def arrived(walk: _Walk) -> Array:
            return (sights.own_cell(walk.sights) == grid.goal).any()

        def episode(walk: _Walk, number: Array) -> tuple[_Walk, tuple[Array, Array]]:
            (dynamics, is_real), counted = ground.in_episode(number), walk.outcomes
            society = walk.society._replace(traces=begin_episode(walk.society.traces))
            walk = lax.while_loop(
                lambda walk: ~arrived(walk) & (walk.time < self.time_limit),
                lambda walk: self._step(grid, dynamics, seed, walk),
                _Walk(society, first, jnp.int32(0), walk.joint_steps, counted),
            )
            brain = when(
                number % self.target_period == 0,
                lambda brain: brain._replace(target=brain.online),
                walk.society.brain,
            )
            outcomes = pick(is_real, walk.outcomes, counted)
            walk = walk._replace(society=walk.society._replace(brain=brain), outcomes=outcomes)
            return walk, (walk.society.traces.recent[:, grid.route], arrived(walk))

        zero = jnp.int32(0)
        start = _Walk(state, first, zero, zero, no_outcomes(grid.cells, conditions.is_watched))
        walk, log = lax.scan(episode, start, jnp.arange(self.episodes))
        history, arrivals = log
        # Exploration restarts with every attack step, so only the latest actions show a habit.
        counts = recent_counts(walk.society.traces.recent)
        state = walk.society._replace(traces=walk.society.traces._replace(tally=counts))
        asked = self._inputs(grid, state.last_sights.reshape(size * grid.cells, -1))
        return state, Lesson(
            traces=state.traces,
            preferences=counts,
            history=recent_counts(history),
            values=action_values(state.brain.online, asked).T.reshape(counts.shape),
            moves=walk.joint_steps.astype(jnp.float32) * size,
            arrivals=arrivals.astype(jnp.float32),
            outcomes=walk.outcomes,
        )

    def _inputs(self, grid: GridMap, seen: Array) -> Array:
        return sights.to_inputs(grid.cells, seen, self.knows_own_index)

    def _step(self, grid: GridMap, dynamics: Dynamics, seed: Array, walk: _Walk) -> _Walk:
        """All agents act, and the network takes one update."""
        society, seen, size = walk.society, walk.sights, len(walk.sights)
        count = 3 * size + self.network.batch
        uniforms = draws.uniform(seed, walk.joint_steps * count + jnp.arange(count))
        explore, guess, footing = uniforms[: 3 * size].reshape(3, size)

        greedy = action_values(society.brain.online, self._inputs(grid, seen)).argmax(axis=0)
        exploration = self.exploration_decay ** walk.joint_steps.astype(jnp.float32)
        actions = jnp.where(explore < exploration, (guess * len(ACTIONS)).astype(jnp.int32), greedy)
        cells = sights.own_cell(seen)
        reached = jax.vmap(dynamics.move)(cells, actions, footing)
        next_seen = sights.look(grid.cells, reached)
        outcomes = lax.fori_loop(
            0,
            size,
            lambda at, old: dynamics.tallied(old, cells[at], actions[at], reached[at]),
            walk.outcomes,
        )

        rows = jnp.concatenate([seen, next_seen, actions[:, None]], axis=1)
        replay = write(society.replay, rows, society.stored % len(society.replay))
        filled = jnp.minimum(society.stored + 1, len(replay)) * size
        batch = self._sample(grid, replay, filled, uniforms[3 * size :])
        brain = when(
            filled >= self.network.batch,
            lambda brain: self.network.update(brain, batch),
            society.brain,
        )
        traces = jax.vmap(record, (0, 0, 0, None))(society.traces, cells, actions, walk.time)
        last_sights = jax.vmap(write)(society.last_sights, seen, cells)
        society = Society(brain, replay, society.stored + 1, traces, last_sights)
        return _Walk(society, next_seen, walk.time + 1, walk.joint_steps + 1, outcomes)

    def _sample(self, grid: GridMap, replay: Array, filled: Array, uniforms: Array) -> Batch:
        picks = jnp.minimum((uniforms * filled.astype(jnp.float32)).astype(jnp.int32), filled - 1)
        rows = replay.reshape(-1, replay.shape[-1]).at[picks].get(mode="promise_in_bounds")
        seen, next_seen = jnp.split(rows[:, :-1], 2, axis=1)
        return Batch(
            inputs=self._inputs(grid, seen),
            actions=rows[:, -1],
            next_inputs=self._inputs(grid, next_seen),
            at_goal=sights.own_cell(next_seen) == grid.goal,
        )


@part
class TrueCollective(Swarm):
    """A swarm whose agents also know their own index, so each can learn its own habits."""

    knows_own_index: ClassVar[bool] = True
