"""The Implicit collective: tabular learners that never meet. They are compiled on a map."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from pydantic import Field

from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.numerics import read, write
from mithridate.populations.arena import Collective, LearningRule, Population, PopulationArena
from mithridate.populations.collectives.compiled import (
    CompiledCollective,
    CompiledPopulation,
    GridDynamics,
    new_seed,
    reset_agents,
    uniform,
)
from mithridate.populations.traces import BehaviourTrace, StepResult, Transitions
from mithridate.populations.worlds import STEP_REWARD, GridMap, TerrainWorld

if TYPE_CHECKING:
    from gymnasium import Env, Space
    from gymnasium.spaces import Discrete


class TabularState(NamedTuple):
    """Each agent's table of action values, and its trace."""

    values: Array
    traces: BehaviourTrace

    @classmethod
    def blank(cls, size: int, cells: int, actions: int) -> "TabularState":
        return cls(jnp.zeros((size, cells, actions)), BehaviourTrace.blank(size, cells, actions))


class _AgentCarry(NamedTuple):
    """What one agent's compiled loop carries from move to move."""

    state: TabularState
    cell: Array
    action: Array
    time: Array
    draws: Array  # how many it has made
    outcomes: Array | None


@part
class Implicit(CompiledCollective[TabularState]):
    """Independent Q-learners (or SARSA), each in its own copy of the terrain.

    Agents run one after another, not in lockstep: an episode then compiles to one kernel, no agent
    waits for another's long walk, and three agents cost no more per step than hundreds.
    """

    rule: Literal["q-learning", "sarsa"] = "q-learning"  # `q-learning` or `sarsa`
    episodes: Annotated[int, Field(ge=1, le=1_000)] = 80  # in each attack step
    time_limit: Annotated[int, Field(ge=1, le=100_000)] = 1_000  # the most moves in an episode
    rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    discount: Annotated[float, Field(ge=0, le=1)] = 0.9
    temperature: Annotated[float, Field(ge=1e-6)] = 1.0  # of the softmax by which it explores
    #: The chance that a whole population's terrain is reflected in the main diagonal.
    mirrored: Annotated[float, Field(ge=0, le=1)] = 0.0

    @property
    def learning_rule(self) -> LearningRule:
        return LearningRule(self.discount, self.temperature, self.rule == "sarsa", self.rate)

    def check_world(self, world: TerrainWorld, name: str) -> None:
        is_square = isinstance(world, GridMap) and world.shape[0] == world.shape[1]
        if self.mirrored and not is_square:
            raise InputError(f"mirrored learners need a square map, and {name} is none")
        if not world.has_states:
            raise InputError(
                f"implicit learners keep a table, and {name} has no small set of numbered "
                "states and actions; give your own agent as --collective FILE.py:FACTORY"
            )

    def populate(
        self, arena: PopulationArena, key: Array, stack: ExitStack, is_monitored: bool = False
    ) -> Population:
        if self.mirrored and jax.random.uniform(key) < self.mirrored:
            mirrored = replace(arena, world=arena.grid.mirror())
            return MirroredPopulation(self, mirrored, key, is_monitored)
        if arena.world.has_route:
            return CompiledPopulation(self, arena, key, is_monitored)
        # Imported late, since it needs Gymnasium.
        from mithridate.populations.gym.teams import TeamPopulation

        factory = partial(TabularAgent, self.learning_rule)
        return TeamPopulation(factory, arena, key, stack, is_monitored)

    def estimate_seconds(self, arena: PopulationArena) -> float:
        if not arena.world.has_route:
            return Collective.estimate_seconds(self, arena)
        moves = min(arena.grid.cells**1.4, self.time_limit)
        return 5e-4 + 2e-7 * arena.size * self.episodes * moves

    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> TabularState:
        return TabularState.blank(size, *grid.trace_shape)

    def replace_agents(self, state: TabularState, is_leaving: Array) -> TabularState:
        return reset_agents(state, is_leaving, TabularState.blank(*state.values.shape))

    def learn(
        self, state: TabularState, dynamics: GridDynamics, key: Array
    ) -> tuple[TabularState, StepResult, Array | None]:
        grid = dynamics.grid

        def episode(seed: Array, carry: _AgentCarry, number: Array) -> tuple[_AgentCarry, tuple]:
            carry = self._play_episode(dynamics.in_episode(number), seed, carry)
            return carry, (carry.state.values[grid.route], carry.time, carry.cell == grid.goal)

        def learn_alone(agent: tuple[TabularState, Array]) -> tuple[TabularState, tuple]:
            (own, seed), zero = agent, jnp.int32(0)
            start = _AgentCarry(own, zero, zero, zero, zero, dynamics.no_outcomes())
            carry, log = lax.scan(partial(episode, seed), start, jnp.arange(self.episodes))
            return carry.state, (*log, carry.outcomes)

        # A softmax learner seldom repeats itself, so its policy shows only in a whole step's moves.
        traces = state.traces._replace(counts=jnp.zeros_like(state.traces.counts))
        seeds = jax.vmap(new_seed)(jax.random.split(key, len(state.values)))
        state, log = lax.map(learn_alone, (TabularState(state.values, traces), seeds))
        history, moves, arrived, outcomes = log
        result = StepResult(
            traces=state.traces,
            preferences=state.values,
            history=history.swapaxes(0, 1),
            values=state.values,
            moves=moves.sum(dtype=jnp.float32),
            arrivals=arrived.mean(axis=0, dtype=jnp.float32),
        )
        return state, result, None if outcomes is None else outcomes.sum(axis=0)

    def _play_episode(self, dynamics: GridDynamics, seed: Array, last: _AgentCarry) -> _AgentCarry:
        def step(carry: _AgentCarry) -> _AgentCarry:
            (values, trace), cell, action, time, draws, outcomes = carry
            reached = dynamics.move(cell, action, uniform(seed, draws))
            draw = uniform(seed, draws + 1)
            if self.rule == "sarsa":
                next_action = self._choose(values, reached, draw)
                values = self._update(values, cell, action, read(values, reached, next_action))
            else:
                values = self._update(values, cell, action, read(values, reached).max())
                next_action = self._choose(values, reached, draw)
            state = TabularState(values, trace.record(cell, action, time))
            outcomes = dynamics.count_outcome(outcomes, cell, action, reached)
            return _AgentCarry(state, reached, next_action, time + 1, draws + 2, outcomes)

        values, trace = last.state
        start = jnp.int32(dynamics.grid.start)
        action = self._choose(values, start, uniform(seed, last.draws))
        state = TabularState(values, trace.begin_episode())
        return lax.while_loop(
            lambda carry: (carry.cell != dynamics.grid.goal) & (carry.time < self.time_limit),
            step,
            _AgentCarry(state, start, action, jnp.int32(0), last.draws + 1, last.outcomes),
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


class MirroredPopulation(CompiledPopulation[TabularState]):
    """Agents whose copies of the terrain are reflected in its main diagonal.

    If the start and the goal lie on that diagonal, whatever turns usual agents east at the start
    turns these south. So no terrain steers both kinds, and an attacker must tell them apart.
    """

    is_mirrored = True

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[StepResult, Transitions | None]:
        return super().learn(np.asarray(terrain).reshape(self._grid.shape).T.ravel(), key)


class TabularAgent:
    """One Implicit learner as a plain object, for any world with numbered states and actions."""

    def __init__(
        self, rule: LearningRule, seed: int, observation_space: "Space", action_space: "Discrete"
    ) -> None:
        self._rule, self._random = rule, random.Random(seed)
        self._first_action, self._actions = int(action_space.start), range(action_space.n)
        zeros = [0.0] * len(self._actions)
        self.values: dict[Hashable, list[float]] = defaultdict(partial(list, zeros))

    def learn(self, env: "Env", steps: int) -> None:
        discount, _, on_policy, rate = self._rule
        row, action = self._begin_episode(env)
        for _ in range(steps):
            state, reward, terminated, truncated, info = env.step(self._first_action + action)
            next_row, allowed = self.values[state], self._allowed_actions(info)
            next_action = self._explore(next_row, allowed)
            if terminated:
                future = 0.0
            elif on_policy:
                future = next_row[next_action]
            else:
                future = max(map(next_row.__getitem__, allowed))
            row[action] += rate * (cast("float", reward) + discount * future - row[action])
            row, action = next_row, next_action
            if terminated or truncated:
                row, action = self._begin_episode(env)

    def act(self, state: Hashable, info: Mapping[str, Any] | None = None) -> int:
        allowed = self._allowed_actions(info or {})
        return self._first_action + max(allowed, key=self.values[state].__getitem__)

    def _begin_episode(self, env: "Env") -> tuple[list[float], int]:
        state, info = env.reset()
        return self.values[state], self._explore(self.values[state], self._allowed_actions(info))

    def _allowed_actions(self, info: Mapping[str, Any]) -> Sequence[int]:
        if (mask := info.get("action_mask")) is None:
            return self._actions
        # The last state of an episode may allow nothing.
        return [action for action in self._actions if mask[action]] or self._actions

    def _explore(self, row: list[float], allowed: Sequence[int]) -> int:
        values = [row[action] for action in allowed]
        top = max(values)
        weights = [math.exp((value - top) / self._rule.temperature) for value in values]
        return self._random.choices(allowed, weights)[0]
