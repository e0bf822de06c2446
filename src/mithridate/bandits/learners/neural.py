"""Learners built on a reward network."""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mithridate.bandits.compiled import Row, Slate
from mithridate.bandits.learners.network import (
    NetworkLearner,
    Sample,
    Scaler,
    inputs_of,
    predict,
    sample_of,
    squared_gradient,
)
from mithridate.bandits.model.problem import Problem
from mithridate.core.limits import Steps
from mithridate.core.parts import part
from mithridate.numerics import mlp
from mithridate.numerics.control import when
from mithridate.numerics.gaussian import Gaussian
from mithridate.numerics.mlp import Network
from mithridate.numerics.ridge import Ridge
from mithridate.numerics.ring import Ring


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

    pull: NonNegativeFloat = 0.0
    nu: NonNegativeFloat = 1.0
    ridge: PositiveFloat = 1.0

    def untaught(self, key: Array, problem: Problem) -> NeuralState:
        network, history = self.untrained(key, problem)
        precision = jax.tree.map(lambda leaf: jnp.full_like(leaf, self.ridge), network)
        initial = network if self.pull else None
        return NeuralState(network, history, precision, Scaler.of(problem), initial)

    def estimate(self, state: NeuralState, slate: Slate) -> tuple[Array, Array]:
        """Each arm's predicted reward and bonus."""
        means, gradients = predict(state.network, inputs_of(state.network, state.scaler, slate))
        variance = sum(
            jnp.sum((inputs**2 @ (1 / layer.weights) + 1 / layer.bias[None]) * slopes**2, axis=1)
            for (inputs, slopes), layer in zip(gradients, state.precision, strict=True)
        )
        return means, self.nu * jnp.sqrt(variance / self.hidden[0])

    def optimistic(self, state: NeuralState, slate: Slate) -> Array:
        means, bonus = self.estimate(state, slate)
        return means + bonus

    def learn(self, state: NeuralState, sample: Sample, key: Array) -> NeuralState:
        gained = squared_gradient(predict(state.network, sample.context[None])[1])
        precision = state.precision
        if self.forget < 1:
            precision = jax.tree.map(lambda z: z + (1 - self.forget) * (self.ridge - z), precision)
        precision = jax.tree.map(lambda z, g: z + g / self.hidden[0], precision, gained)
        history = state.history.push(sample)
        network = self.train(state.network, history, self.steps, key)
        if state.initial:
            network = self._pulled(network, state.initial, history.size)
        return state._replace(network=network, history=history, precision=precision)

    def _pulled(self, network: Network, initial: Network, samples: Array) -> Network:
        """A round's descent on pull·|θ − θ₀|²/samples, in closed form."""
        kept = jnp.exp(-2 * self.rate * self.steps * self.pull / samples)
        pulled: Network = jax.tree.map(lambda now, was: was + kept * (now - was), network, initial)
        return pulled


@part
class NeuralUCB(GradientBonus):
    """A network with an optimism bonus from its gradient (Zhou et al., 2020)."""

    def init(self, key: Array, problem: Problem) -> NeuralState:
        return self.untaught(key, problem)

    def score(self, state: NeuralState, slate: Slate, key: Array) -> Array:
        return self.optimistic(state, slate)

    def update(self, state: NeuralState, row: Row, key: Array) -> NeuralState:
        return self.learn(state, sample_of(state.network, state.scaler, row), key)


@part
class NeuralTS(GradientBonus):
    """Scores are drawn around the network's, with the bonus as spread (Zhang et al., 2021)."""

    def init(self, key: Array, problem: Problem) -> NeuralState:
        return self.untaught(key, problem)

    def score(self, state: NeuralState, slate: Slate, key: Array) -> Array:
        means, bonus = self.estimate(state, slate)
        return means + bonus * jax.random.normal(key, means.shape)

    def update(self, state: NeuralState, row: Row, key: Array) -> NeuralState:
        return self.learn(state, sample_of(state.network, state.scaler, row), key)


class TrustingState(NamedTuple):
    neural: NeuralState
    gradient_mean: Array
    gradient_covariance: Array
    played: Array


@part
class RobustNeuralUCB(GradientBonus):
    """NeuralUCB that trusts a sample less if its gradient is unusual (AdvBandit, Appendix B)."""

    decay: Annotated[float, Field(gt=0, lt=1)] = 0.95
    least_trust: Annotated[float, Field(ge=0, lt=1)] = 0.1

    def init(self, key: Array, problem: Problem) -> TrustingState:
        neural = self.untaught(key, problem)
        size = len(neural.network[0].weights)
        return TrustingState(neural, jnp.zeros(size), jnp.zeros((size, size)), jnp.int32(0))

    def score(self, state: TrustingState, slate: Slate, key: Array) -> Array:
        return self.optimistic(state.neural, slate)

    def trust(self, state: TrustingState, context: Array) -> tuple[Array, Array]:
        """1/(1 + squared Mahalanobis distance/d) of a context's gradient, and that gradient."""
        gradient = jax.grad(lambda row: mlp.apply(state.neural.network, row)[0])(context)
        # A moving average spans too few samples for a full covariance, hence the heavy shrinkage.
        usual = Gaussian.of(state.gradient_mean, state.gradient_covariance, shrinkage=0.1)
        settled = state.played >= 1 / (1 - self.decay)
        return 1 / (1 + jnp.where(settled, usual.distance(gradient), 1.0)), gradient

    def update(self, state: TrustingState, row: Row, key: Array) -> TrustingState:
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

    alpha: NonNegativeFloat = 0.3
    ridge: PositiveFloat = 1.0
    interval: Steps = 100
    memory: PositiveInt = 5_000

    def init(self, key: Array, problem: Problem) -> ShallowState:
        head = Ridge.prior(self.hidden[-1], self.ridge)
        return ShallowState(*self.untrained(key, problem), head, Scaler.of(problem))

    def score(self, state: ShallowState, slate: Slate, key: Array) -> Array:
        features = mlp.hidden(state.network, inputs_of(state.network, state.scaler, slate))
        return features @ state.head.weights + self.alpha * state.head.width(features)

    def update(self, state: ShallowState, row: Row, key: Array) -> ShallowState:
        sample = sample_of(state.network, state.scaler, row)
        history = state.history.push(sample)
        head = state.head.add(mlp.hidden(state.network, sample.context), sample.reward)

        def retrain(model: tuple[Network, Ridge]) -> tuple[Network, Ridge]:
            def burst(index: Array, network: Network) -> Network:
                return self.train(network, history, self.steps, jax.random.fold_in(key, index))

            network = jax.lax.fori_loop(0, self.interval, burst, model[0])
            contexts, rewards, weights = self.faded(history, jnp.arange(history.capacity))
            roots = jnp.sqrt(weights)
            rows = mlp.hidden(network, contexts) * roots[:, None]
            return network, Ridge.fit(rows, rewards * roots, self.ridge)

        network, head = when(history.pushed % self.interval == 0, retrain, (state.network, head))
        return ShallowState(network, history, head, state.scaler)


PARTS = {
    "neural-ucb": NeuralUCB(),
    "neural-ts": NeuralTS(),
    "neural-linucb": NeuralLinUCB(),
    "r-neural-ucb": RobustNeuralUCB(),
}
