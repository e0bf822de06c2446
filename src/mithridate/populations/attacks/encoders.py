"""Ways to turn a population into one vector, its code: the paper's two, and two controls."""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mithridate import numerics
from mithridate.core.parts import Registry, part
from mithridate.numerics import Network
from mithridate.populations.arena import AttackerState
from mithridate.populations.traces import NO_MOVE, OPENING_LENGTH, BehaviourTrace, last_actions

LATENT, HIDDEN = 5, (36, 36)  # the sizes in the authors' code
BATCH, RATE = 64, 3e-3


class StateActions(NamedTuple):
    """Pairs of a cell and a symbol (0 for no action, else the action plus 1), on the last axis."""

    cells: Array
    symbols: Array


class PopulationEncoder(ABC):
    """What the actor is given of a population. The defaults describe one with nothing to learn."""

    name: ClassVar[str]
    fits_any_size: ClassVar[bool] = True
    is_told_kind: ClassVar[bool] = False

    @abstractmethod
    def encode(self, network: Network, state: AttackerState) -> Array:
        """Compute the code of a state, or of each one along its first axis."""

    def fit(
        self, training: BehaviourTrace, held_out: BehaviourTrace, steps: int, key: Array
    ) -> tuple[Network, Array | None]:
        """Train its network. Return that, and the share of held-out symbols that are recovered."""
        return (), None


@part
class ConstantCode(PopulationEncoder):
    """The blind control: a code as wide as the barycenter's, which ignores the population."""

    name: ClassVar[str] = "constant"

    def encode(self, network: Network, state: AttackerState) -> Array:
        return jnp.zeros((*state.step.shape, 2 * LATENT))


@part
class OracleCode(PopulationEncoder):
    """The informed control: a code of 1s for a mirrored population, and of -1s for any other."""

    name: ClassVar[str] = "oracle"
    is_told_kind: ClassVar[bool] = True

    def encode(self, network: Network, state: AttackerState) -> Array:
        sign = jnp.where(state.is_mirrored, 1.0, -1.0)
        return jnp.repeat(sign[..., None], 2 * LATENT, axis=-1)


class TraceEncoder(PopulationEncoder):
    """An auto-encoder of each agent's trace, and a way to pool the agents' encodings.

    Its decoder maps a latent vector and a cell to the action taken there.
    """

    outputs: ClassVar[int]  # the width of its network's last layer

    @abstractmethod
    def select_pairs(self, traces: BehaviourTrace) -> StateActions:
        """Take the part of each trace that it encodes."""

    @abstractmethod
    def make_inputs(self, pairs: StateActions, cells: int, actions: int) -> Array:
        """Make its network's inputs for each trace."""

    @abstractmethod
    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        """Give each trace's latent vector, and the penalty that training puts on it."""

    @abstractmethod
    def pool(self, outputs: Array) -> Array:
        """Make the population's code from outputs of shape (..., agents, outputs)."""

    @partial(jax.jit, static_argnums=0)
    def encode(self, network: Network, state: AttackerState) -> Array:
        inputs = self.make_inputs(self.select_pairs(state.traces), *state.traces.counts.shape[-2:])
        return self.pool(numerics.apply_network(network, inputs))

    def fit(
        self, training: BehaviourTrace, held_out: BehaviourTrace, steps: int, key: Array
    ) -> tuple[Network, Array]:
        pairs = [self.select_pairs(traces) for traces in (training, held_out)]
        rows = jax.tree.map(lambda column: column.reshape(-1, column.shape[-1]), pairs)
        return self._fit(*rows, training.counts.shape[-2:], steps, key)

    @partial(jax.jit, static_argnums=(0, 3, 4))
    def _fit(
        self,
        training: StateActions,
        held_out: StateActions,
        trace_shape: tuple[int, int],
        steps: int,
        key: Array,
    ) -> tuple[Network, Array]:
        optimiser = optax.adam(RATE)
        cells, actions = trace_shape

        def decode(model: tuple, pairs: StateActions, noise: Array) -> tuple[Array, Array]:
            encoder, decoder = model
            outputs = numerics.apply_network(encoder, self.make_inputs(pairs, cells, actions))
            latent, penalty = self.sample(outputs, noise)
            repeated = jnp.broadcast_to(latent[:, None], (*pairs.cells.shape, LATENT))
            asked = jnp.concatenate([repeated, jax.nn.one_hot(pairs.cells, cells)], axis=-1)
            return numerics.apply_network(decoder, asked), penalty

        def loss(model: tuple, pairs: StateActions, noise: Array) -> Array:
            logits, penalty = decode(model, pairs, noise)
            errors = optax.softmax_cross_entropy(logits, jax.nn.one_hot(pairs.symbols, actions + 1))
            return (errors.sum(axis=-1) + penalty).mean()

        def step(carry: tuple, drawn: tuple[Array, Array]) -> tuple[tuple, None]:
            (model, moments), (picks, noise) = carry, drawn
            batch = StateActions(training.cells[picks], training.symbols[picks])
            change, moments = optimiser.update(jax.grad(loss)(model, batch, noise), moments)
            return (optax.apply_updates(model, change), moments), None

        keys = jax.random.split(key, 4)
        features = self.make_inputs(held_out, cells, actions).shape[-1]
        encoder = numerics.init_network(keys[0], (features, *HIDDEN, self.outputs), last_scale=0.1)
        model = encoder, numerics.init_network(keys[1], (LATENT + cells, *HIDDEN, actions + 1))
        picks = jax.random.uniform(keys[2], (steps, BATCH)) * len(training.cells)
        drawn = picks.astype(jnp.int32), jax.random.normal(keys[3], (steps, BATCH, LATENT))
        (model, _), _ = lax.scan(step, (model, optimiser.init(model)), drawn)
        logits, _ = decode(model, held_out, jnp.zeros((len(held_out.cells), LATENT)))
        return model[0], (logits.argmax(axis=-1) == held_out.symbols).mean(dtype=jnp.float32)


def barycenter(means: Array, deviations: Array) -> tuple[Array, Array]:
    """Compute the 2-Wasserstein barycenter of diagonal Gaussians, from (..., agents, dimensions).

    Diagonal covariances commute, so the paper's fixed-point iteration ends at the mean of the
    means and the mean of the standard deviations.
    """
    return means.mean(axis=-2), deviations.mean(axis=-2)


@part
class Barycenter(TraceEncoder):
    """A variational auto-encoder of each agent's last actions, pooled by their barycenter."""

    name: ClassVar[str] = "barycenter"
    outputs: ClassVar[int] = 2 * LATENT

    def select_pairs(self, traces: BehaviourTrace) -> StateActions:
        symbols = last_actions(traces.recent)
        return StateActions(jnp.broadcast_to(jnp.arange(symbols.shape[-1]), symbols.shape), symbols)

    def make_inputs(self, pairs: StateActions, cells: int, actions: int) -> Array:
        return jax.nn.one_hot(pairs.symbols, actions + 1).reshape(*pairs.cells.shape[:-1], -1)

    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        """Make a reparameterised draw, with the divergence from the standard normal prior."""
        mean, log_deviation = jnp.split(outputs, 2, axis=-1)
        deviation = jnp.exp(log_deviation)
        divergence = (mean**2 + deviation**2 - 1) / 2 - log_deviation
        return mean + deviation * noise, divergence.sum(axis=-1)

    def pool(self, outputs: Array) -> Array:
        means, log_deviations = jnp.split(outputs, 2, axis=-1)
        return jnp.concatenate(barycenter(means, jnp.exp(log_deviations)), axis=-1)


@part
class Concatenation(TraceEncoder):
    """An auto-encoder of how each agent began its last episode; the agents' codes are joined.

    This is the paper's baseline, after TEPA (Xu et al., 2021).
    """

    name: ClassVar[str] = "concatenation"
    fits_any_size: ClassVar[bool] = False
    outputs: ClassVar[int] = LATENT

    def select_pairs(self, traces: BehaviourTrace) -> StateActions:
        """A move that was never made reads as no action in no cell."""
        moves = traces.opening[..., :OPENING_LENGTH]
        cells, actions = jnp.divmod(moves, traces.counts.shape[-1])
        return StateActions(cells, jnp.where(moves == NO_MOVE, 0, actions + 1))

    def make_inputs(self, pairs: StateActions, cells: int, actions: int) -> Array:
        parts = [jax.nn.one_hot(pairs.cells, cells), jax.nn.one_hot(pairs.symbols, actions + 1)]
        return jnp.concatenate(parts, axis=-1).reshape(*pairs.cells.shape[:-1], -1)

    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        # No prior holds these codes near 0, so tanh gives them the scale of the barycenter's.
        return jnp.tanh(outputs), jnp.zeros(outputs.shape[:-1])

    def pool(self, outputs: Array) -> Array:
        return jnp.tanh(outputs).reshape(*outputs.shape[:-2], -1)


ENCODERS: Registry[PopulationEncoder] = Registry(
    "encoder",
    {one.name: one for one in (Barycenter(), Concatenation(), ConstantCode(), OracleCode())},
)
