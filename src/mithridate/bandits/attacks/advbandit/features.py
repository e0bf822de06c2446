"""What AdvBandit makes of a round, and the features that describe it to its tuner."""

from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from mithridate.bandits.attacks.surrogates import Belief, Surrogate, warm_up
from mithridate.bandits.compiled import ContextView, PyTree
from mithridate.bandits.engine.trace import FEATURE_NAMES
from mithridate.bandits.model.problem import Problem
from mithridate.core.parts import Registry, part
from mithridate.numerics import Gaussian, Network, Ring, apply_network, init_network, minimise, when

TRUST, GAP = FEATURE_NAMES.index("trust"), FEATURE_NAMES.index("gap")


class Assessment(NamedTuple):
    """What the surrogate makes of a clean round, and the arm to aim at."""

    policy: Array
    values: Array
    best: Array
    target: Array
    inputs: Array  # the standardised contexts
    gradient_norms: Array
    features: Array  # ψ for each arm, in the order of FEATURE_NAMES


def suspicion(belief: Belief, gradients: Array, centred: bool) -> Array:
    """Return the s of trust = 1 / (1 + s). Eq. 25 measures it from zero, not from the mean."""
    mean = jnp.broadcast_to(belief.gradients.mean, gradients.shape)
    return belief.gradients.distance(gradients if centred else gradients + mean)


def assess(
    surrogate: Surrogate, belief: Belief, view: ContextView, centred: bool = True
) -> Assessment:
    """Choose a round's target, and work out the five features of section 4.2 for every arm.

    The target is the arm with the lowest estimated reward or, for exposure, the likeliest arm that
    serves it.
    """
    log_policy = jax.nn.log_softmax(surrogate.logits(belief, view.slate))
    policy = jnp.exp(log_policy)
    values, gradients = surrogate.values(belief, view.slate)
    offered, goal = view.slate.available, view.problem.goal
    best = jnp.argmax(jnp.where(offered, values, -jnp.inf))
    gaps, merits = (values[best] - values) / belief.gap, -values
    if goal.is_exposure:
        item_weights = view.item_weights
        gaps, merits = item_weights - policy @ item_weights, 2 * item_weights + policy
    features = jnp.broadcast_arrays(
        -policy @ log_policy,
        1 / (1 + suspicion(belief, gradients, centred)),
        jnp.sqrt(belief.gradients.distance(gradients)),
        gaps,
        view.round / view.rounds,
    )
    return Assessment(
        policy=policy,
        values=values,
        best=best,
        target=jnp.argmax(jnp.where(offered, merits, -jnp.inf)),
        inputs=belief.standardise(view.contexts),
        gradient_norms=jnp.linalg.norm(gradients, axis=1),
        features=jnp.stack(features, axis=1),
    )


class Features:
    """Describes a round to the tuner."""

    use: tuple[str, ...] = ()  # those of the paper's five features that are among its own

    def size(self, problem: Problem) -> int:
        """Return the number of features an arm."""
        raise NotImplementedError

    def init(self, key: Array, problem: Problem) -> PyTree:
        """Return its state before the first round."""
        return None

    def describe(self, state: PyTree, seen: Assessment, view: ContextView) -> tuple[PyTree, Array]:
        """Return its state, and the standardised features of the target and of the best arm."""
        raise NotImplementedError


class Moments(NamedTuple):
    mean: Array
    variance: Array


@part
class GradientFeatures(Features):
    """The paper's five: policy entropy, trust, gradient distance, regret gap and time."""

    #: Which of the paper's five features it has.
    use: Annotated[
        tuple[Literal["entropy", "trust", "distance", "gap", "time"], ...], Field(min_length=1)
    ] = ("entropy", "trust", "distance", "gap", "time")

    def size(self, problem: Problem) -> int:
        return len(self.use)

    def init(self, key: Array, problem: Problem) -> Moments:
        return Moments(jnp.zeros((2, len(FEATURE_NAMES))), jnp.ones((2, len(FEATURE_NAMES))))

    def describe(
        self, state: Moments, seen: Assessment, view: ContextView
    ) -> tuple[Moments, Array]:
        rows = seen.features[jnp.stack([seen.target, seen.best])]
        rate = jnp.maximum(1 / (view.round + 1.0), 0.01)
        shift = rows - state.mean
        state = Moments(state.mean + rate * shift, (1 - rate) * (state.variance + rate * shift**2))
        standard = (rows - state.mean) / jnp.sqrt(state.variance + 1e-8)
        # Against its own running mean, time would always look equally late.
        standard = standard.at[:, FEATURE_NAMES.index("time")].set(
            (view.round / view.rounds - 0.5) * 12**0.5
        )
        return state, standard[:, jnp.array([FEATURE_NAMES.index(name) for name in self.use])]


@part
class RawFeatures(Features):
    """The standardised context itself."""

    def size(self, problem: Problem) -> int:
        return problem.n_features

    def describe(self, state: None, seen: Assessment, view: ContextView) -> tuple[None, Array]:
        return None, seen.inputs[jnp.stack([seen.target, seen.best])]


class EmbeddingState(NamedTuple):
    first_rounds: Ring
    inputs: Gaussian
    encoder: Network
    outputs: Gaussian


@part
class Embedding(Features):
    """A few components of the context, from an encoder that starts at random."""

    components: Annotated[int, Field(ge=1, le=100)] = 5

    def size(self, problem: Problem) -> int:
        return min(self.components, problem.n_features)

    def _hidden(self) -> tuple[int, ...]:
        return ()

    def _fit(self, encoder: Network, rows: Array, key: Array) -> Network:
        return encoder

    def init(self, key: Array, problem: Problem) -> EmbeddingState:
        arms, inputs, outputs = problem.n_arms, problem.n_features, self.size(problem)
        return EmbeddingState(
            Ring.empty(warm_up(problem.rounds), jnp.zeros((arms, inputs))),
            Gaussian.standard(inputs),
            init_network(key, (inputs, *self._hidden(), outputs)),
            Gaussian.standard(outputs),
        )

    def describe(
        self, state: EmbeddingState, seen: Assessment, view: ContextView
    ) -> tuple[EmbeddingState, Array]:
        """Fitted once, on the warm-up, so that the tuner's old points keep their meaning."""

        def fit(state: EmbeddingState) -> EmbeddingState:
            rows = state.first_rounds.items.reshape(-1, view.contexts.shape[1])
            overall = jnp.sqrt(rows.var(axis=0).mean() + 1e-12)
            inputs = Gaussian(rows.mean(axis=0), jnp.eye(rows.shape[1]) / overall)
            encoder = self._fit(state.encoder, inputs.whiten(rows), view.key)
            codes = apply_network(encoder, inputs.whiten(rows), jax.nn.silu)
            return EmbeddingState(state.first_rounds, inputs, encoder, Gaussian.fit(codes, 0.01))

        state = state._replace(first_rounds=state.first_rounds.push(view.contexts))
        state = when(state.first_rounds.pushed == state.first_rounds.capacity, fit, state)
        rows = state.inputs.whiten(view.contexts[jnp.stack([seen.target, seen.best])])
        return state, state.outputs.whiten(apply_network(state.encoder, rows, jax.nn.silu))


@part
class RandomProjection(Embedding):
    """A fixed Gaussian projection of the context."""


@part
class PrincipalComponents(Embedding):
    """The leading principal components of the context."""

    def _fit(self, encoder: Network, rows: Array, key: Array) -> Network:
        directions = jnp.linalg.eigh(rows.T @ rows)[1][:, ::-1]
        return (encoder[0]._replace(weights=directions[:, : len(encoder[0].bias)]),)


@part
class AutoEncoder(Embedding):
    """The code of a small auto-encoder."""

    def _hidden(self) -> tuple[int, ...]:
        return (32,)

    def _fit(self, encoder: Network, rows: Array, key: Array) -> Network:
        def loss(halves: tuple[Network, Network], _: Array) -> Array:
            codes = apply_network(halves[0], rows, jax.nn.silu)
            return jnp.mean((apply_network(halves[1], codes, jax.nn.silu) - rows) ** 2)

        decoder = init_network(key, (len(encoder[-1].bias), *self._hidden(), rows.shape[1]))
        return minimise(loss, (encoder, decoder), jnp.arange(300), rate=0.01)[0]


FEATURES: Registry[Features] = Registry(
    "features",
    {
        "gradient": GradientFeatures(),
        "raw": RawFeatures(),
        "pca": PrincipalComponents(),
        "projection": RandomProjection(),
        "auto-encoder": AutoEncoder(),
    },
)
