"""Surrogates: the attacker's model of the learner, fitted to the choices it has watched."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mithridate.bandits.protocols import KNOWS_REWARDS, Contexts, Problem
from mithridate.limits import Batch, Steps, Widths, Window
from mithridate.numerics import mlp
from mithridate.numerics.gaussian import Gaussian
from mithridate.numerics.ring import Ring
from mithridate.numerics.training import minimise
from mithridate.parts import Registry, part

# The latest rounds, from which the input scale and the gradient statistics are taken.
_RECENT = 64
# Nats between the best and the worst arm of a usual round, after tempering.
_USUAL_GAP = 3.0
# The window is shortened to 100 MB where rounds are large.
_MOST_ENTRIES = 25_000_000


class Watched(NamedTuple):
    """One round in the window. `rewards` are true ones only if the attack is an oracle."""

    shown: Contexts
    arm: Array
    attacked: Array
    rewards: Array


class Belief(NamedTuple):
    network: mlp.Network
    centre: Array
    scale: Array
    gradients: Gaussian  # μ_g and Σ_g (Eq. 8, 9), over standardised inputs
    gradient_norm: Array
    gap: Array  # the usual distance between the best and the worst arm

    def standardise(self, contexts: Array) -> Array:
        shape = contexts.shape
        return (contexts - jnp.broadcast_to(self.centre, shape)) / jnp.broadcast_to(
            self.scale, shape
        )

    def temper(self, logits: Array) -> Array:
        """Logits on a fixed scale.

        A fit to near-certain choices has huge logits. A loss on those is flat once the target
        leads, and would stop a perturbation at the surrogate's boundary, where it often fails.
        """
        return logits * _USUAL_GAP / self.gap


def warm_up(rounds: int) -> int:
    """The rounds that an attacker only watches, before its first fit."""
    return max(1, min(25, rounds // 10))


@part
class Cloning:
    """Behaviour cloning: one score an arm, fitted to the choices by maximum likelihood."""

    PUBLISHED: ClassVar[dict[str, Any]] = {
        "hidden": (128, 64),
        "steps": 500,
        "batch": 64,
        "rate": 0.001,
    }
    access: ClassVar[tuple[str, ...]] = ()
    outputs: ClassVar[int] = 1

    hidden: Widths = (32, 32)
    window: Window = 400
    interval: PositiveInt = 100
    steps: Steps = 100
    batch: Batch = 32
    rate: PositiveFloat = 0.005
    heads: Literal["shared", "per-arm"] = "shared"

    def init(self, key: Array, problem: Problem) -> tuple[Belief, Ring]:
        arms, size = problem.n_arms, problem.n_features
        outputs = self.outputs * (arms if self.heads == "per-arm" else 1)
        network = mlp.init(key, (size, *self.hidden, outputs), last_scale=0.1)
        one = jnp.ones(())
        belief = Belief(network, jnp.zeros(size), jnp.ones(size), Gaussian.standard(size), one, one)
        blank = Watched(jnp.zeros((arms, size)), jnp.int32(0), jnp.bool_(False), jnp.zeros(arms))
        window = min(self.window, problem.rounds, max(_MOST_ENTRIES // (arms * size), _RECENT))
        return belief, Ring.empty(window, blank)

    def _heads(self, network: mlp.Network, inputs: Array) -> Array:
        """Shape (..., arms, outputs). SiLU, because the stealth terms need a second derivative."""
        outputs = mlp.apply(network, inputs.reshape(-1, inputs.shape[-1]), jax.nn.silu)
        outputs = outputs.reshape(*inputs.shape[:-1], -1, self.outputs)
        if self.heads == "shared":
            return outputs[..., 0, :]
        return jnp.einsum("...kko->...ko", outputs)

    def _logits(self, heads: Array) -> Array:
        return heads[..., 0]

    def _loss(self, heads: Array, batch: Watched) -> Array:
        return -_chosen(jax.nn.log_softmax(self._logits(heads)), batch.arm).mean()

    def logits(self, belief: Belief, contexts: Contexts) -> Array:
        """The log of the surrogate's policy, up to a constant (Eq. 6)."""
        return self._logits(self._heads(belief.network, belief.standardise(contexts)))

    def tempered(self, belief: Belief, contexts: Array) -> Array:
        return belief.temper(self.logits(belief, contexts))

    def values(self, belief: Belief, contexts: Array) -> tuple[Array, Array]:
        """Each arm's estimated reward ĥ, and its gradient in that arm's standardised context."""

        def total(inputs: Array) -> tuple[Array, Array]:
            values = self._heads(belief.network, inputs)[..., 0]
            return values.sum(), values

        gradients, values = jax.grad(total, has_aux=True)(belief.standardise(contexts))
        return values, gradients

    def due(self, watched: Array, rounds: int) -> Array:
        """Whether to refit now: at every interval, and twice early on."""
        first = warm_up(rounds)
        return (watched % self.interval == 0) | (watched == first) | (watched == 2 * first)

    def refit(self, belief: Belief, window: Ring, key: Array) -> Belief:
        recent = window.take(window.latest_slots(_RECENT))
        size = recent.shown.shape[-1]
        rows = recent.shown.reshape(-1, size)
        # Attacked rounds count only if nothing else is at hand.
        clean = jnp.where(recent.attacked, 1e-4, 1.0).repeat(recent.shown.shape[1])
        clean = clean / clean.sum()
        spread = rows.std(axis=0)
        belief = belief._replace(centre=clean @ rows, scale=jnp.where(spread > 1e-6, spread, 1.0))

        def loss(network: mlp.Network, slots: Array) -> Array:
            batch = window.take(slots)
            return self._loss(self._heads(network, belief.standardise(batch.shown)), batch)

        batches = window.random_slots(key, (self.steps, self.batch))
        belief = belief._replace(network=minimise(loss, belief.network, batches, self.rate, 1e-5))
        values, gradients = self.values(belief, recent.shown)
        gradients = gradients.reshape(-1, size)
        return belief._replace(
            gradients=Gaussian.fit(gradients, shrinkage=0.01, weights=clean),
            gradient_norm=clean @ jnp.linalg.norm(gradients, axis=1) + 1e-8,
            gap=jnp.ptp(values, axis=1).mean() + 1e-8,
        )


@part
class MaxEnt(Cloning):
    """UCB-aware maximum-entropy IRL: a reward head plus an uncertainty head (Eq. 3 to 7)."""

    outputs: ClassVar[int] = 2

    beta: NonNegativeFloat = 1.0
    temperature: PositiveFloat = 1.0

    def _logits(self, heads: Array) -> Array:
        return (heads[..., 0] + self.beta * jax.nn.softplus(heads[..., 1])) / self.temperature


@part
class InverseQ(Cloning):
    """Inverse soft Q-learning with a chi-squared regulariser (Garg et al., 2021), one step long."""

    regulariser: NonNegativeFloat = 0.1

    def _loss(self, heads: Array, batch: Watched) -> Array:
        return Cloning._loss(self, heads, batch) + self.regulariser * jnp.mean(heads**2)


@part
class RewardOracle(Cloning):
    """Privileged: regression on every arm's true reward."""

    access: ClassVar[tuple[str, ...]] = (KNOWS_REWARDS,)

    temperature: PositiveFloat = 0.1

    def _logits(self, heads: Array) -> Array:
        return heads[..., 0] / self.temperature

    def _loss(self, heads: Array, batch: Watched) -> Array:
        return jnp.mean((heads[..., 0] - batch.rewards) ** 2)


def _chosen(values: Array, arms: Array) -> Array:
    return jnp.sum(values * jax.nn.one_hot(arms, values.shape[-1]), axis=-1)


SURROGATES: Registry[Cloning] = Registry(
    "surrogate",
    {
        "maxent": MaxEnt(),
        "per-arm": MaxEnt(heads="per-arm"),
        "cloning": Cloning(),
        "inverse-q": InverseQ(),
        "reward-oracle": RewardOracle(),
    },
)
