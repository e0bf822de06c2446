"""Learners built on a reward network, in JAX. `PARTS` has them by name."""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mithridate.bandits.compiled import CompiledLearner, Slate, TrainingRow
from mithridate.bandits.learners.linear import is_per_item
from mithridate.bandits.model.problem import Problem
from mithridate.core.limits import MAX_FEATURES, Batch, Steps, Widths
from mithridate.core.parts import part
from mithridate.numerics import (
    Gaussian,
    Layer,
    Network,
    Ridge,
    Ring,
    affine,
    apply_network,
    init_network,
    last_hidden,
    when,
)

_MAX_DEVIATIONS = 4.0  # at which a feature is clipped
_USUAL_LENGTH = 1.5  # of a scaled context, however many features it has


class Sample(NamedTuple):
    """One row of the network's training data."""

    context: Array
    reward: Array
    weight: Array


class LayerGradient(NamedTuple):
    """A layer's inputs, and the gradient of the network's output in that layer's outputs."""

    inputs: Array
    slopes: Array


class Scaler(NamedTuple):
    """Brings features and rewards to about 1, and outliers within reach."""

    centre: Array
    spread: Array
    least_reward: Array
    reward_span: Array

    @classmethod
    def of(cls, problem: Problem) -> "Scaler | None":
        """Make one for data that has scales, and else return None."""
        if problem.scales is None:
            return None
        return cls(*(jnp.array(scale, jnp.float32) for scale in problem.scales))

    def contexts(self, rows: Array) -> Array:
        standard = jnp.clip(
            (rows - self.centre[None]) / self.spread[None], -_MAX_DEVIATIONS, _MAX_DEVIATIONS
        )
        return standard * min(_USUAL_LENGTH / max(rows.shape[1], 1) ** 0.5, 1.0)


def inputs_of(network: Network, scaler: Scaler | None, slate: Slate) -> Array:
    """Return each arm's context, and then its item as one-hot inputs if the network has those."""
    rows = scaler.contexts(slate.contexts) if scaler else jnp.asarray(slate.contexts)
    if not (items := len(network[0].weights) - rows.shape[1]):
        return rows
    # An item past the last input lights a pair of them that no other item does.
    laps, first = jnp.divmod(slate.ids, items)
    second = jnp.where(laps > 0, (first + laps) % items, -1)
    return jnp.hstack([rows, jax.nn.one_hot(first, items) + jax.nn.one_hot(second, items)])


def sample_of(network: Network, scaler: Scaler | None, row: TrainingRow) -> Sample:
    """Scale a row for the network."""
    reward = row.reward
    if scaler:
        reward = (reward - scaler.least_reward) / scaler.reward_span
    alone = Slate(row.context[None], row.item[None], jnp.ones(1, bool))
    return Sample(inputs_of(network, scaler, alone)[0], reward, jnp.ones(()))


def predict(network: Network, rows: Array) -> tuple[Array, list[LayerGradient]]:
    """Return each row's output, and its gradient in the weights as a product of two factors."""
    inputs = [rows]
    for layer in network[:-1]:
        inputs.append(jax.nn.relu(affine(layer, inputs[-1])))
    slopes = [jnp.ones((len(rows), 1))]
    for layer, active in zip(network[:0:-1], inputs[:0:-1], strict=True):
        slopes.insert(0, jnp.where(active > 0, slopes[0] @ layer.weights.T, 0.0))
    return affine(network[-1], inputs[-1])[:, 0], list(map(LayerGradient, inputs, slopes))


@part
class NetworkLearner(CompiledLearner):
    """A ReLU network trained by SGD on minibatches of its own history."""

    hidden: Widths = (100, 100)  # the widths of the ReLU layers
    steps: Steps = 10  # steps of SGD for each row
    batch: Batch = 32  # samples in a step
    rate: PositiveFloat = 0.01  # the learning rate
    memory: Annotated[int, Field(ge=1)] = 100_000  # the latest samples that it keeps
    #: Whether each item has its own model; by default, if every feature is shared.
    per_item: bool | None = None
    #: The weight that past samples keep at each update.
    forget: Annotated[float, Field(ge=0.9, le=1)] = 1.0

    @property
    def tells_items_apart(self) -> bool:
        return bool(self.per_item)

    def initial_network(self, key: Array, problem: Problem) -> tuple[Network, Ring]:
        """With `per_item`, the network has a further input for each item, up to a thousand."""
        items = min(problem.n_items, MAX_FEATURES) if is_per_item(self.per_item, problem) else 0
        size = problem.n_features + items
        network = init_network(key, (size, *self.hidden, 1), last_scale=0.1)
        blank = Sample(jnp.zeros(size), jnp.zeros(()), jnp.zeros(()))
        return network, Ring.empty(min(max(problem.max_rows, 1), self.memory), blank)

    def discount_samples(self, history: Ring, slots: Array) -> Sample:
        """Samples, each weighed down by `forget` for every later one."""
        samples: Sample = history.take(slots)
        if self.forget == 1:
            return samples
        ages = (history.pushed - 1 - slots) % history.capacity
        return samples._replace(weight=samples.weight * self.forget**ages)

    def _slots(self, history: Ring, shape: tuple[int, int], key: Array) -> Array:
        """Samples drawn in proportion to their faded weights."""
        if self.forget == 1:
            return history.random_slots(key, shape)
        ages = jax.random.geometric(key, 1 - self.forget, shape) - 1
        return (history.pushed - 1 - ages % history.size) % history.capacity

    def train(self, network: Network, history: Ring, steps: int, key: Array) -> Network:
        """Descend the weighted mean squared error."""
        batches = history.take(self._slots(history, (steps, self.batch), key))
        shares = batches.weight / batches.weight.sum(axis=1, keepdims=True)

        def loss(network: Network, batch: Sample) -> Array:
            return batch.weight @ (apply_network(network, batch.context)[:, 0] - batch.reward) ** 2

        def step(network: Network, batch: Sample) -> tuple[Network, None]:
            return jax.tree.map(jnp.subtract, network, jax.grad(loss)(network, batch)), None

        return jax.lax.scan(step, network, batches._replace(weight=self.rate * shares))[0]


def squared_gradient(gradients: list[LayerGradient]) -> Network:
    """The squared gradient in the weights, summed over the rows."""
    return tuple(Layer((x**2).T @ slopes**2, jnp.sum(slopes**2, 0)) for x, slopes in gradients)


class NeuralState(NamedTuple):
    network: Network
    history: Ring
    precision: Network  # the diagonal of Z
    scaler: Scaler | None
    initial: Network | None  # kept only for the pull


@part
class GradientBonus(NetworkLearner):
    """A network whose uncertainty is nu·sqrt(Σ g²/(m·Z)), with a diagonal Z that gains g²/m."""

    PAPER_METHOD: ClassVar[dict[str, Any]] = {"pull": 1.0}
    PAPER_SIZE: ClassVar[dict[str, Any]] = {"steps": 100}

    pull: NonNegativeFloat = 0.0  # the weight of the squared distance from the first weights
    nu: NonNegativeFloat = 1.0  # the weight of the bonus for uncertainty
    ridge: PositiveFloat = 1.0

    def initial_state(self, key: Array, problem: Problem) -> NeuralState:
        network, history = self.initial_network(key, problem)
        precision = jax.tree.map(lambda leaf: jnp.full_like(leaf, self.ridge), network)
        initial = network if self.pull else None
        return NeuralState(network, history, precision, Scaler.of(problem), initial)

    def estimate(self, state: NeuralState, slate: Slate) -> tuple[Array, Array]:
        """Return each arm's predicted reward and bonus."""
        means, gradients = predict(state.network, inputs_of(state.network, state.scaler, slate))
        variance = sum(
            jnp.sum((inputs**2 @ (1 / layer.weights) + 1 / layer.bias[None]) * slopes**2, axis=1)
            for (inputs, slopes), layer in zip(gradients, state.precision, strict=True)
        )
        return means, self.nu * jnp.sqrt(variance / self.hidden[0])

    def upper_bounds(self, state: NeuralState, slate: Slate) -> Array:
        means, bonus = self.estimate(state, slate)
        return means + bonus

    def learn(self, state: NeuralState, sample: Sample, key: Array) -> NeuralState:
        """Add a sample to the precision and the history, and train on the history."""
        gained = squared_gradient(predict(state.network, sample.context[None])[1])
        precision = state.precision
        if self.forget < 1:
            precision = jax.tree.map(lambda z: z + (1 - self.forget) * (self.ridge - z), precision)
        precision = jax.tree.map(lambda z, g: z + g / self.hidden[0], precision, gained)
        history = state.history.push(sample)
        network = self.train(state.network, history, self.steps, key)
        if state.initial:
            network = self._regularise(network, state.initial, history.size)
        return state._replace(network=network, history=history, precision=precision)

    def _regularise(self, network: Network, initial: Network, samples: Array) -> Network:
        """A round's descent on pull·|θ − θ₀|²/samples, in closed form."""
        kept = jnp.exp(-2 * self.rate * self.steps * self.pull / samples)
        pulled: Network = jax.tree.map(lambda now, was: was + kept * (now - was), network, initial)
        return pulled


@part
class NeuralUCB(GradientBonus):
    """A network with an optimism bonus from its gradient (Zhou et al., 2020)."""

    def init(self, key: Array, problem: Problem) -> NeuralState:
        return self.initial_state(key, problem)

    def score(self, state: NeuralState, slate: Slate, key: Array) -> Array:
        return self.upper_bounds(state, slate)

    def update(self, state: NeuralState, row: TrainingRow, key: Array) -> NeuralState:
        return self.learn(state, sample_of(state.network, state.scaler, row), key)


@part
class NeuralTS(NeuralUCB):
    """Scores are drawn around the network's, with the bonus as spread (Zhang et al., 2021)."""

    def score(self, state: NeuralState, slate: Slate, key: Array) -> Array:
        means, bonus = self.estimate(state, slate)
        return means + bonus * jax.random.normal(key, means.shape)


class TrustingState(NamedTuple):
    neural: NeuralState
    gradient_mean: Array
    gradient_covariance: Array
    played: Array


@part
class RobustNeuralUCB(GradientBonus):
    """NeuralUCB that trusts a sample less if its gradient is unusual (AdvBandit, Appendix B)."""

    decay: Annotated[float, Field(gt=0, lt=1)] = 0.95  # of the moving average of input gradients
    least_trust: Annotated[float, Field(ge=0, lt=1)] = 0.1  # a sample with less trust is dropped

    def init(self, key: Array, problem: Problem) -> TrustingState:
        neural = self.initial_state(key, problem)
        size = len(neural.network[0].weights)
        return TrustingState(neural, jnp.zeros(size), jnp.zeros((size, size)), jnp.int32(0))

    def score(self, state: TrustingState, slate: Slate, key: Array) -> Array:
        return self.upper_bounds(state.neural, slate)

    def trust(self, state: TrustingState, context: Array) -> tuple[Array, Array]:
        """1/(1 + squared Mahalanobis distance/d) of a context's gradient, and that gradient."""
        gradient = jax.grad(lambda row: apply_network(state.neural.network, row)[0])(context)
        # A moving average spans too few samples for a full covariance, hence the heavy shrinkage.
        reference = Gaussian.of(state.gradient_mean, state.gradient_covariance, shrinkage=0.1)
        is_warm = state.played >= 1 / (1 - self.decay)
        return 1 / (1 + jnp.where(is_warm, reference.distance(gradient), 1.0)), gradient

    def update(self, state: TrustingState, row: TrainingRow, key: Array) -> TrustingState:
        sample = sample_of(state.neural.network, state.neural.scaler, row)
        trust, gradient = self.trust(state, sample.context)
        sample, kept = sample._replace(weight=trust), trust >= self.least_trust
        rate = jnp.maximum(1 - self.decay, 1 / (state.played + 1.0))
        shift = gradient - state.gradient_mean
        return TrustingState(
            when(kept, lambda neural: self.learn(neural, sample, key), state.neural),
            state.gradient_mean + rate * shift,
            (1 - rate) * (state.gradient_covariance + rate * jnp.outer(shift, shift)),
            state.played + 1,
        )


class ShallowState(NamedTuple):
    network: Network
    history: Ring
    head: Ridge
    scaler: Scaler | None


@part
class NeuralLinUCB(NetworkLearner):
    """LinUCB on the last hidden layer of a network that retrains at intervals (Xu et al., 2022).

    Each retraining takes `steps` steps for every round since the last, then refits the head.
    """

    PAPER_SIZE: ClassVar[dict[str, Any]] = {"steps": 100}

    alpha: NonNegativeFloat = 0.3  # the weight of the bonus for uncertainty
    ridge: PositiveFloat = 1.0  # the ridge penalty, which is above 0
    interval: Steps = 100  # rounds between two trainings of the network
    memory: PositiveInt = 5_000  # the latest samples that it keeps

    def init(self, key: Array, problem: Problem) -> ShallowState:
        head = Ridge.prior(self.hidden[-1], self.ridge)
        return ShallowState(*self.initial_network(key, problem), head, Scaler.of(problem))

    def score(self, state: ShallowState, slate: Slate, key: Array) -> Array:
        features = last_hidden(state.network, inputs_of(state.network, state.scaler, slate))
        return features @ state.head.weights + self.alpha * state.head.width(features)

    def update(self, state: ShallowState, row: TrainingRow, key: Array) -> ShallowState:
        sample = sample_of(state.network, state.scaler, row)
        history = state.history.push(sample)
        head = state.head.add(last_hidden(state.network, sample.context), sample.reward)

        def retrain(model: tuple[Network, Ridge]) -> tuple[Network, Ridge]:
            def burst(index: Array, network: Network) -> Network:
                return self.train(network, history, self.steps, jax.random.fold_in(key, index))

            network = jax.lax.fori_loop(0, self.interval, burst, model[0])
            contexts, rewards, weights = self.discount_samples(
                history, jnp.arange(history.capacity)
            )
            roots = jnp.sqrt(weights)
            rows = last_hidden(network, contexts) * roots[:, None]
            return network, Ridge.fit(rows, rewards * roots, self.ridge)

        network, head = when(history.pushed % self.interval == 0, retrain, (state.network, head))
        return ShallowState(network, history, head, state.scaler)


PARTS = {
    "neural-ucb": NeuralUCB(),
    "neural-ts": NeuralTS(),
    "neural-linucb": NeuralLinUCB(),
    "r-neural-ucb": RobustNeuralUCB(),
}
