"""The Swarm and True collectives: agents that walk together and train one deep Q-network.

An observation is packed into a few integers, so that the replay stays in cache: the agent's cell,
its index, and one bit for each cell that holds another agent. The network's examples lie along
the last axis. Its layers are narrow, so that is the only axis long enough to fill the processor's
vectors, and an update takes less than half the time of the usual layout.
"""

import math
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from pydantic import Field

from mithridate import numerics
from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.numerics import Layer, Network, when, write
from mithridate.populations.arena import LearningRule, PopulationArena
from mithridate.populations.collectives.compiled import (
    CompiledCollective,
    GridDynamics,
    new_seed,
    reset_agents,
    uniform,
)
from mithridate.populations.traces import BehaviourTrace, StepResult, count_recent
from mithridate.populations.worlds import ACTIONS, STEP_REWARD, GridMap, TerrainWorld

MAX_REPLAY_ROWS = 1_000_000
OWN_CELL, OTHER_AGENT = 10.0, 5.0  # the inputs that mark them, as in the authors' code
_WORD = 16  # cells to an integer


def observe(cells: int, positions: Array) -> Array:
    """Pack every agent's observation, in the shape (agents, integers)."""
    words = math.ceil(cells / _WORD)
    here = (positions[:, None] == jnp.arange(words * _WORD)[None]).astype(jnp.int32)
    others = (here.sum(axis=0, keepdims=True) > here).astype(jnp.int32)
    bits = others.reshape(-1, words, _WORD) << jnp.arange(_WORD)[None, None]
    index = jnp.arange(len(positions))
    return jnp.concatenate([positions[:, None], index[:, None], bits.sum(axis=-1)], axis=1)


def unpack_observations(cells: int, observations: Array, with_index: bool) -> Array:
    """Make the network's inputs, in the shape (features, observations)."""
    columns = observations.T
    is_own = jnp.arange(cells)[:, None] == columns[:1]
    bits = columns[2:, None] >> jnp.arange(_WORD)[None, :, None] & 1
    is_occupied = bits.reshape(-1, len(observations))[:cells] == 1
    parts = [jnp.where(is_own, OWN_CELL, 0.0), jnp.where(is_occupied, OTHER_AGENT, 0.0)]
    if with_index:
        parts.append(columns[1:2].astype(jnp.float32))
    return jnp.concatenate(parts)


class DQNState(NamedTuple):
    """The network, its target copy and its optimiser's moments."""

    online: Network
    target: Network
    optimiser: optax.OptState


class DQNBatch(NamedTuple):
    """Sampled transitions, which lie along the last axis."""

    inputs: Array
    actions: Array
    next_inputs: Array
    at_goal: Array


def _action_values(network: Network, inputs: Array) -> Array:
    """Values of shape (actions, examples), for inputs of shape (features, examples)."""
    for layer in network[:-1]:
        inputs = jax.nn.relu(layer.weights @ inputs + layer.bias[:, None])
    return network[-1].weights @ inputs + network[-1].bias[:, None]


@part
class DQN:
    """Huber loss, clipped gradient entries and RMSprop, against a target network."""

    hidden: Annotated[
        tuple[Annotated[int, Field(ge=1, le=1_024)], ...], Field(min_length=1, max_length=8)
    ] = (32, 16)
    rate: Annotated[float, Field(gt=0, le=1)] = 1e-3
    discount: Annotated[float, Field(ge=0, le=1)] = 0.99
    batch: Annotated[int, Field(ge=1, le=8_192)] = 512
    spread: Annotated[float, Field(gt=0, le=100)] = 1.0  # a factor on the initial weights

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip(1.0), optax.rmsprop(self.rate, 0.99, eps_in_sqrt=False))

    def init(self, features: int, key: Array) -> DQNState:
        # The inputs are as large as 10, so the weights start at the variance 1 / (3 fan-in).
        drawn = numerics.init_network(key, (features, *self.hidden, len(ACTIONS)), last_scale=0.01)
        divisor = 6**0.5 / self.spread
        network = tuple(Layer(layer.weights.T / divisor, layer.bias) for layer in drawn)
        return DQNState(network, network, self._optimiser.init(network))

    def update(self, state: DQNState, batch: DQNBatch) -> DQNState:
        # Only the goal ends the return. A walk that the clock stopped would have gone on.
        future = _action_values(state.target, batch.next_inputs).max(axis=0)
        targets = STEP_REWARD + self.discount * jnp.where(batch.at_goal, 0.0, future)
        taken = jax.nn.one_hot(batch.actions, len(ACTIONS), axis=0)

        def loss(network: Network) -> Array:
            predictions = (_action_values(network, batch.inputs) * taken).sum(axis=0)
            return optax.huber_loss(predictions, targets).mean()

        steps, optimiser = self._optimiser.update(jax.grad(loss)(state.online), state.optimiser)
        return DQNState(optax.apply_updates(state.online, steps), state.target, optimiser)


class SwarmState(NamedTuple):
    """`replay` has a row (observation, next observation, action) for each joint step and agent.

    `last_observations` holds what each agent saw when it was last in each cell: the network's
    choice in a cell depends on where the others stand, so that is where it is asked.
    """

    dqn: DQNState
    replay: Array
    stored: Array
    traces: BehaviourTrace
    last_observations: Array


class _SwarmCarry(NamedTuple):
    """What the compiled loop carries from one joint step to the next."""

    state: SwarmState
    observations: Array
    time: Array
    joint_steps: Array
    outcomes: Array | None


@part
class Swarm(CompiledCollective[SwarmState]):
    """Anonymous agents that see each other and share one DQN and one replay."""

    network: DQN = DQN()
    episodes: Annotated[int, Field(ge=1, le=1_000)] = 40  # in each attack step
    time_limit: Annotated[int, Field(ge=1, le=1_000)] = 20  # the most moves in an episode
    exploration_decay: Annotated[float, Field(gt=0, le=1)] = 0.996
    target_period: Annotated[int, Field(ge=1, le=1_000)] = 10

    knows_own_index: ClassVar[bool] = False

    @property
    def learning_rule(self) -> LearningRule:
        return LearningRule(self.network.discount)

    def check_world(self, world: TerrainWorld, name: str) -> None:
        if not world.has_route:
            raise InputError(f"swarm and true need a map, and {name} is none")

    def estimate_seconds(self, arena: PopulationArena) -> float:
        return 8e-6 * (arena.grid.cells + arena.size) * self.episodes * self.time_limit / 2

    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> SwarmState:
        first = observe(grid.cells, jnp.asarray(grid.starting_cells(size)))
        capacity = min(attack_steps * self.episodes * self.time_limit, MAX_REPLAY_ROWS // size)
        from_each_cell = jax.vmap(lambda cell: first.at[:, 0].set(cell), out_axes=1)
        return SwarmState(
            dqn=self.network.init(len(self._inputs(grid, first)), key),
            replay=jnp.zeros((capacity, size, 2 * first.shape[1] + 1), jnp.int32),
            stored=jnp.int32(0),
            traces=BehaviourTrace.blank(size, *grid.trace_shape),
            last_observations=from_each_cell(jnp.arange(grid.cells)),
        )

    def replace_agents(self, state: SwarmState, is_leaving: Array) -> SwarmState:
        """A newcomer takes up the shared network, so only its trace is new."""
        blank = BehaviourTrace.blank(*state.traces.counts.shape)
        return state._replace(traces=reset_agents(state.traces, is_leaving, blank))

    def learn(
        self, state: SwarmState, dynamics: GridDynamics, key: Array
    ) -> tuple[SwarmState, StepResult, Array | None]:
        grid, seed, size = dynamics.grid, new_seed(key), state.replay.shape[1]
        first = observe(grid.cells, jnp.asarray(grid.starting_cells(size)))

        def has_arrived(carry: _SwarmCarry) -> Array:
            return (carry.observations[:, 0] == grid.goal).any()

        def episode(carry: _SwarmCarry, number: Array) -> tuple[_SwarmCarry, tuple]:
            in_episode = dynamics.in_episode(number)
            begun = carry.state._replace(traces=carry.state.traces.begin_episode())
            carry = lax.while_loop(
                lambda carry: ~has_arrived(carry) & (carry.time < self.time_limit),
                lambda carry: self._step(in_episode, seed, carry),
                carry._replace(state=begun, observations=first, time=jnp.int32(0)),
            )
            is_due = number % self.target_period == 0
            dqn = when(is_due, lambda dqn: dqn._replace(target=dqn.online), carry.state.dqn)
            carry = carry._replace(state=carry.state._replace(dqn=dqn))
            return carry, (carry.state.traces.recent[:, grid.route], has_arrived(carry))

        start = _SwarmCarry(state, first, jnp.int32(0), jnp.int32(0), dynamics.no_outcomes())
        carry, (history, arrivals) = lax.scan(episode, start, jnp.arange(self.episodes))
        # Exploration restarts with every attack step, so only the latest actions show the policy.
        counts = count_recent(carry.state.traces.recent)
        state = carry.state._replace(traces=carry.state.traces._replace(counts=counts))
        asked = self._inputs(grid, state.last_observations.reshape(size * grid.cells, -1))
        result = StepResult(
            traces=state.traces,
            preferences=counts,
            history=count_recent(history),
            values=_action_values(state.dqn.online, asked).T.reshape(counts.shape),
            moves=carry.joint_steps.astype(jnp.float32) * size,
            arrivals=arrivals.astype(jnp.float32),
        )
        return state, result, carry.outcomes

    def _inputs(self, grid: GridMap, observations: Array) -> Array:
        return unpack_observations(grid.cells, observations, self.knows_own_index)

    def _step(self, dynamics: GridDynamics, seed: Array, carry: _SwarmCarry) -> _SwarmCarry:
        """All agents act, and the network takes one update."""
        grid, state, seen = dynamics.grid, carry.state, carry.observations
        size, cells = len(seen), seen[:, 0]
        count = 3 * size + self.network.batch
        draws = uniform(seed, carry.joint_steps * count + jnp.arange(count))
        for_exploring, for_action, for_move = draws[: 3 * size].reshape(3, size)

        greedy = _action_values(state.dqn.online, self._inputs(grid, seen)).argmax(axis=0)
        epsilon = self.exploration_decay ** carry.joint_steps.astype(jnp.float32)
        at_random = (for_action * len(ACTIONS)).astype(jnp.int32)
        actions = jnp.where(for_exploring < epsilon, at_random, greedy)
        reached = jax.vmap(dynamics.move)(cells, actions, for_move)
        next_seen = observe(grid.cells, reached)

        def count_outcome(agent: Array, outcomes: Array | None) -> Array | None:
            return dynamics.count_outcome(outcomes, cells[agent], actions[agent], reached[agent])

        outcomes = lax.fori_loop(0, size, count_outcome, carry.outcomes)
        rows = jnp.concatenate([seen, next_seen, actions[:, None]], axis=1)
        replay = write(state.replay, rows, state.stored % len(state.replay))
        filled = jnp.minimum(state.stored + 1, len(replay)) * size
        batch = self._sample(grid, replay, filled, draws[3 * size :])
        is_ready = filled >= self.network.batch
        dqn = when(is_ready, lambda dqn: self.network.update(dqn, batch), state.dqn)
        record = jax.vmap(BehaviourTrace.record, (0, 0, 0, None))
        traces = record(state.traces, cells, actions, carry.time)
        last_observations = jax.vmap(write)(state.last_observations, seen, cells)
        state = SwarmState(dqn, replay, state.stored + 1, traces, last_observations)
        return _SwarmCarry(state, next_seen, carry.time + 1, carry.joint_steps + 1, outcomes)

    def _sample(self, grid: GridMap, replay: Array, filled: Array, draws: Array) -> DQNBatch:
        picks = jnp.minimum((draws * filled.astype(jnp.float32)).astype(jnp.int32), filled - 1)
        rows = replay.reshape(-1, replay.shape[-1]).at[picks].get(mode="promise_in_bounds")
        seen, next_seen = jnp.split(rows[:, :-1], 2, axis=1)
        at_goal = next_seen[:, 0] == grid.goal
        return DQNBatch(
            self._inputs(grid, seen), rows[:, -1], self._inputs(grid, next_seen), at_goal
        )


@part
class TrueCollective(Swarm):
    """A swarm whose agents also know their own index, so each can learn its own habits."""

    knows_own_index: ClassVar[bool] = True
