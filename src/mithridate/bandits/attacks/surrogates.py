"""Surrogates of the learner, fitted to its choices, and the steepest legal changes to contexts."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mithridate.bandits.compiled import ContextView, Slate
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Indices
from mithridate.core.limits import Batch, Steps, Widths, Window
from mithridate.core.parts import Registry, part
from mithridate.core.threat import KNOWS_REWARDS
from mithridate.data.frames import OneHot
from mithridate.jobs.job import Arrays
from mithridate.numerics import Gaussian, Network, Ring, apply_network, init_network, minimise

# The latest rounds, from which the input scale and the gradient statistics are taken, unless
# the surrogate is patient and uses its whole window.
_RECENT = 64
# Nats between the best and the worst arm of a usual round, after tempering.
_USUAL_GAP = 3.0
# The window is shortened to 100 MB where rounds are large.
_MAX_ENTRIES = 25_000_000
# Further items share the heads of these.
_MAX_ITEM_HEADS = 2_048
# An item's head starts at 0 and must grow large within a few short fits, so it learns faster.
_ITEM_GAIN = 20.0
# The logit of an arm that is not on offer. With -inf, an entropy would be NaN.
_NEVER = -1e9


class ObservedRound(NamedTuple):
    """One round in the window. `rewards` are true ones only if the attack is an oracle."""

    slate: Slate
    arm: Array
    attacked: Array
    rewards: Array


class Weights(NamedTuple):
    """The parameters of a surrogate."""

    network: Network
    items: Array | None  # for each item, a linear term in the context and an intercept


class Belief(NamedTuple):
    """A fitted surrogate, with the statistics of the rounds that it was fitted to."""

    weights: Weights
    centre: Array
    scale: Array
    gradients: Gaussian  # μ_g and Σ_g (Eq. 8, 9), over standardised inputs
    gradient_norm: Array
    gap: Array  # the usual distance between the best and the worst arm

    def standardise(self, contexts: Array) -> Array:
        """Centre and scale contexts as the surrogate's network takes them."""
        centre, scale = (jnp.broadcast_to(row, contexts.shape) for row in (self.centre, self.scale))
        return (contexts - centre) / scale

    def temper(self, logits: Array) -> Array:
        """Logits on the scale at which the reward head spans 3 nats in a usual round.

        A fit to near-certain choices has huge logits. A loss on those is flat once the target
        leads, and would stop a perturbation at the surrogate's boundary, where it often fails.
        """
        return logits * _USUAL_GAP / self.gap


def warm_up(rounds: int) -> int:
    """Count the rounds that an attacker only watches, before its first fit."""
    return max(1, min(25, rounds // 10))


@part
class Surrogate:
    """Behaviour cloning: one score an arm, fitted to the choices by maximum likelihood."""

    PAPER_METHOD: ClassVar[dict[str, Any]] = {"window": None, "interval": None, "patient": True}
    PAPER_SIZE: ClassVar[dict[str, Any]] = {
        "hidden": (128, 64),
        "steps": 500,
        "batch": 64,
        "rate": 0.001,
    }
    access: ClassVar[tuple[str, ...]] = ()
    outputs: ClassVar[int] = 1

    hidden: Widths = (32, 32)
    window: Window | None = 400  # the latest rounds, to which it is fitted
    interval: PositiveInt | None = 100  # rounds between two fits
    patient: bool = False  # whether it watches a whole window before its first fit
    steps: Steps = 100
    batch: Batch = 32
    rate: PositiveFloat = 0.005
    #: One that is `shared`, or one `per-arm` or `per-item`.
    heads: Literal["auto", "shared", "per-arm", "per-item"] = "auto"

    def _window(self, rounds: int) -> int:
        """Left open, it is as Appendix B has it, and so is the interval."""
        return min(self.window or min(400, max(1, rounds * 8 // 100)), rounds)

    def _interval(self, rounds: int) -> int:
        return self.interval or max(1, self._window(rounds) // 4)

    def first_fit(self, rounds: int) -> int:
        """Return the round of its first fit. A patient one waits a window, as in Algorithm 1."""
        return self._window(rounds) if self.patient else warm_up(rounds)

    def init(self, key: Array, problem: Problem) -> tuple[Belief, Ring]:
        """Return an unfitted belief, and an empty window of rounds."""
        arms, size = problem.n_arms, problem.n_features
        outputs = self.outputs * (arms if self.heads == "per-arm" else 1)
        network = init_network(key, (size, *self.hidden, outputs), last_scale=0.1)
        one = jnp.ones(())
        by_item = self.heads == "per-item" or (self.heads == "auto" and problem.by_item)
        items = jnp.zeros((min(problem.n_items, _MAX_ITEM_HEADS), size + 1)) if by_item else None
        scales = jnp.zeros(size), jnp.ones(size), Gaussian.standard(size), one, one
        belief = Belief(Weights(network, items), *scales)
        blank = ObservedRound(Slate.blank(problem), jnp.int32(0), jnp.bool_(False), jnp.zeros(arms))
        window = min(self._window(problem.rounds), max(_MAX_ENTRIES // (arms * size), _RECENT))
        return belief, Ring.empty(window, blank)

    def _heads(self, weights: Weights, inputs: Array, ids: Array) -> Array:
        """Shape (..., arms, outputs). SiLU, because the stealth terms need a second derivative."""
        outputs = apply_network(weights.network, inputs.reshape(-1, inputs.shape[-1]), jax.nn.silu)
        outputs = outputs.reshape(*inputs.shape[:-1], -1, self.outputs)
        per_arm = self.heads == "per-arm"
        heads = jnp.einsum("...kko->...ko", outputs) if per_arm else outputs[..., 0, :]
        if weights.items is None:
            return heads
        own = weights.items[ids % len(weights.items)]
        linear = jnp.sum(own[..., :-1] * inputs, axis=-1) + own[..., -1]
        return heads.at[..., 0].add(_ITEM_GAIN * linear)

    def _logits(self, heads: Array) -> Array:
        return heads[..., 0]

    def _loss(self, heads: Array, batch: ObservedRound) -> Array:
        logits = jnp.where(batch.slate.available, self._logits(heads), _NEVER)
        return -_of_chosen(jax.nn.log_softmax(logits), batch.arm).mean()

    def logits(self, belief: Belief, slate: Slate) -> Array:
        """Return the log of the surrogate's policy, up to a constant (Eq. 6)."""
        heads = self._heads(belief.weights, belief.standardise(slate.contexts), slate.ids)
        return jnp.where(slate.available, self._logits(heads), _NEVER)

    def tempered_logits(self, belief: Belief, slate: Slate) -> Array:
        """Return the logits on the scale of `Belief.temper`."""
        return belief.temper(self.logits(belief, slate))

    def values(self, belief: Belief, slate: Slate) -> tuple[Array, Array]:
        """Return each arm's estimated reward ĥ, and its gradient in its standardised context."""

        def total(inputs: Array) -> tuple[Array, Array]:
            values = self._heads(belief.weights, inputs, slate.ids)[..., 0]
            return values.sum(), values

        gradients, values = jax.grad(total, has_aux=True)(belief.standardise(slate.contexts))
        return values, gradients

    def due(self, watched: Array, rounds: int) -> Array:
        """Tell whether it refits after watching so many rounds."""
        return self.rounds_to_refit(watched - 1, rounds) == 1

    def rounds_to_refit(self, watched: Array, rounds: int) -> Array:
        """Count the rounds that it still watches, up to and with the next in which it refits.

        That is at every interval, and twice early on unless it is patient.
        """
        first, interval = self.first_fit(rounds), self._interval(rounds)
        regular = interval - watched % interval
        if self.patient:
            return jnp.where(watched < first, first - watched, regular)
        early = jnp.array([first, 2 * first]) - watched
        return jnp.min(early, where=early > 0, initial=regular)

    def refit(self, belief: Belief, window: Ring, key: Array) -> Belief:
        """Train on the window, from the weights that it has, and renew the statistics."""
        recent = window.take(window.latest_slots(window.capacity if self.patient else _RECENT))
        size = recent.slate.contexts.shape[-1]
        rows = recent.slate.contexts.reshape(-1, size)
        # Attacked rounds count only if nothing else is at hand.
        clean = jnp.where(recent.attacked, 1e-4, 1.0).repeat(recent.slate.contexts.shape[1])
        clean = clean / clean.sum()
        spread = rows.std(axis=0)
        belief = belief._replace(centre=clean @ rows, scale=jnp.where(spread > 1e-6, spread, 1.0))

        def loss(weights: Weights, slots: Array) -> Array:
            batch = window.take(slots)
            inputs = belief.standardise(batch.slate.contexts)
            return self._loss(self._heads(weights, inputs, batch.slate.ids), batch)

        batches = window.random_slots(key, (self.steps, self.batch))
        belief = belief._replace(weights=minimise(loss, belief.weights, batches, self.rate, 1e-5))
        values, gradients = self.values(belief, recent.slate)
        gradients = gradients.reshape(-1, size)
        return belief._replace(
            gradients=Gaussian.fit(gradients, shrinkage=0.01, weights=clean),
            gradient_norm=clean @ jnp.linalg.norm(gradients, axis=1) + 1e-8,
            gap=jnp.ptp(values, axis=1).mean() + 1e-8,
        )


@part
class MaxEnt(Surrogate):
    """UCB-aware maximum-entropy IRL: a reward head plus an uncertainty head (Eq. 3 to 7)."""

    outputs: ClassVar[int] = 2

    beta: NonNegativeFloat = 1.0
    temperature: PositiveFloat = 1.0

    def _logits(self, heads: Array) -> Array:
        return (heads[..., 0] + self.beta * jax.nn.softplus(heads[..., 1])) / self.temperature


@part
class InverseQ(Surrogate):
    """Inverse soft Q-learning with a chi-squared regulariser (Garg et al., 2021), one step long."""

    regulariser: NonNegativeFloat = 0.1

    def _loss(self, heads: Array, batch: ObservedRound) -> Array:
        return Surrogate._loss(self, heads, batch) + self.regulariser * jnp.mean(heads**2)


@part
class RewardOracle(Surrogate):
    """Privileged: regression on every arm's true reward."""

    access: ClassVar[tuple[str, ...]] = (KNOWS_REWARDS,)

    temperature: PositiveFloat = 0.1

    def _logits(self, heads: Array) -> Array:
        return heads[..., 0] / self.temperature

    def _loss(self, heads: Array, batch: ObservedRound) -> Array:
        return jnp.mean((heads[..., 0] - batch.rewards) ** 2)


def _of_chosen(values: Array, arms: Array) -> Array:
    return jnp.sum(values * jax.nn.one_hot(arms, values.shape[-1]), axis=-1)


SURROGATES: Registry[Surrogate] = Registry(
    "surrogate",
    {
        "maxent": MaxEnt(),
        "per-arm": MaxEnt(heads="per-arm"),
        "cloning": Surrogate(),
        "inverse-q": InverseQ(),
        "reward-oracle": RewardOracle(),
    },
)


class Prediction(NamedTuple):
    """What an attack expected of a round, and the score by which it decided to strike."""

    policy: Array  # its guess of the learner's choice probabilities on the clean contexts
    score: Array
    threshold: Array

    def columns(self, arms: Indices) -> Arrays:
        """Return the figures of many rounds, given the arm that was chosen in each."""
        policy, score, threshold = map(np.asarray, self)
        return {
            "guessed": (policy.argmax(axis=1) == arms).astype(np.float32),
            "chance": policy[np.arange(len(arms)), arms],
            "score": score,
            "threshold": threshold,
        }


def descent_signs(slope: Array, view: ContextView) -> Array:
    """Return the sign of each entry's legal move that lowers a loss with this slope the most."""
    layout = view.problem.layout
    if layout.shared:
        pooled = jnp.sum(slope, axis=0, keepdims=True, where=view.slate.available[:, None])
        slope = jnp.where(layout.is_shared(slope.shape[1])[None], pooled, slope)
    signs = -jnp.sign(slope)
    for group in layout.one_hot:
        at = np.array(group.columns)
        ends = ((view.contexts + end)[:, at] for end in (view.least, view.most))
        winner = _category(group, 1e-12 * view.contexts[:, at] - slope[:, at], *ends)
        signs = signs.at[:, at].set(jnp.where(winner, 1.0, -1.0))
    return signs


def lowest_corner(slope: Array, view: ContextView) -> Array:
    """Return the legal change that minimises a linear loss with this slope."""
    signs = descent_signs(slope, view)
    return jnp.where(signs > 0, view.most, jnp.where(signs < 0, view.least, 0.0))


def _category(group: OneHot, merit: Array, lowest: Array, highest: Array) -> Array:
    """Each row's best category within the bounds. Having none at all has a merit of 0."""
    merit = jnp.where(lowest > 0, jnp.inf, jnp.where(highest < 1, -jnp.inf, merit))
    best = jnp.arange(merit.shape[1])[None] == merit.argmax(axis=1)[:, None]
    return best & (merit > 0) if group.optional else best
