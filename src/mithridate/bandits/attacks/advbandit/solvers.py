"""The loss that a perturbation minimises, and the solvers that search for it.

Step sizes and scales are shares of epsilon.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import PositiveFloat

from mithridate.bandits.attacks.advbandit.features import Assessment
from mithridate.bandits.attacks.surrogates import Belief, Surrogate, descent_signs, lowest_corner
from mithridate.bandits.compiled import ContextView
from mithridate.core.limits import Batch, Steps
from mithridate.core.parts import Registry, part


@dataclass(frozen=True)
class Objective:
    """The terms of the loss, with one method for each name in `WEIGHT_NAMES`."""

    surrogate: Surrogate
    belief: Belief
    seen: Assessment
    previous: Array
    view: ContextView
    tempered: bool = True

    def effect(self, change: Array) -> Array:
        """L_eff: the surrogate's surprise if the target were chosen."""
        logits = self.surrogate.logits(self.belief, self.view.slate.perturb(change))
        logits = self.belief.temper(logits) if self.tempered else logits
        is_target = jnp.arange(len(logits)) == self.seen.target
        # Equal to -log_softmax, whose slope in the target rounds to zero once the target leads.
        rivals = jax.nn.logsumexp(logits, where=~is_target)
        return jax.nn.softplus(rivals - logits[self.seen.target])

    def stealth(self, change: Array) -> Array:
        """R_s + R_n: how unusual the gradients are, and how far their lengths moved."""
        gradients = self.surrogate.values(self.belief, self.view.slate.perturb(change))[1]
        lengths = jnp.sqrt(jnp.sum(gradients**2, axis=1) + 1e-12)
        stretch = jnp.abs(lengths - self.seen.gradient_norms) / self.belief.gradient_norm
        return jnp.mean(
            self.belief.gradients.distance(gradients) + stretch, where=self.view.slate.available
        )

    def smoothness(self, change: Array) -> Array:
        """R_t: the distance from the previous attack's perturbation."""
        return self.size(change - self.previous)

    def size(self, change: Array) -> Array:
        """A fourth term: the perturbation's own mean square."""
        return jnp.mean(change**2 / (self.view.epsilon**2 + 1e-20))

    def typicality(self, change: Array) -> Array:
        """A fifth term: the mean square of the perturbed contexts in standard units."""
        return jnp.mean(self.belief.standardise(self.view.contexts + change) ** 2)

    def weighted(self, terms: tuple[str, ...], weights: Array, change: Array) -> Array:
        """Return the weighted sum of some terms."""
        return weights @ jnp.stack([getattr(self, term)(change) for term in terms])


Loss = Callable[[Array], Array]

# The paper gives its steps and scales at this epsilon.
_EPSILON = 0.3


class Solver:
    """Searches for the perturbation of one round."""

    is_random: ClassVar[bool] = False  # whether it ignores the loss

    def solve(self, loss: Loss, view: ContextView) -> Array:
        """Return a perturbation within the view's bounds that makes the loss small."""
        raise NotImplementedError


@part
class RandomChange(Solver):
    """The largest allowed change to every entry, up or down at random.

    Without `corners`, it is a point drawn uniformly within the allowed box.
    """

    is_random: ClassVar[bool] = True

    corners: bool = True  # whether it takes corners of the box, or draws uniformly within it

    def solve(self, loss: Loss, view: ContextView) -> Array:
        corner = _random_corners(view, ())
        return corner if self.corners else corner * _shares(view, 1)[0]


def _random_corners(view: ContextView, count: tuple[int, ...]) -> Array:
    up = jax.random.bernoulli(view.key, 0.5, (*count, *view.most.shape))
    # The sizes decide between a group's categories, and between the rows of a shared feature.
    sizes = 1 + jax.random.uniform(jax.random.fold_in(view.key, 1), up.shape)
    corner = partial(lowest_corner, view=view)
    return (jax.vmap(corner) if count else corner)(jnp.where(up, -sizes, sizes))


def _shares(view: ContextView, count: int) -> Array:
    """How far toward a corner each entry goes. Shared features agree; categories go all the way."""
    layout, size = view.problem.layout, view.problem.n_features
    shares = jax.random.uniform(jax.random.fold_in(view.key, 2), (count, *view.most.shape))
    shares = jnp.where(layout.is_shared(size)[None, None], shares[:, :1], shares)
    return jnp.where(layout.is_one_hot(size)[None, None], 1.0, shares)


@part
class RandomSearch(Solver):
    """The best of many random perturbations: corners of the allowed box, or points within it."""

    PAPER_METHOD: ClassVar[dict[str, Any]] = {"corners": False}

    samples: Batch = 500
    corners: bool = True  # whether it takes corners of the box, or draws uniformly within it

    def solve(self, loss: Loss, view: ContextView) -> Array:
        candidates = _random_corners(view, (self.samples,))
        if not self.corners:
            candidates *= _shares(view, self.samples)
        return candidates[jnp.argmin(jax.vmap(loss)(candidates))]


@part
class SignedDescent(Solver):
    """Projected descent along the sign of a slope, which each subclass finds in its own way."""

    PAPER_SIZE: ClassVar[dict[str, Any]] = {"steps": 100, "step": 0.02 / _EPSILON}

    steps: Steps = 20
    step: PositiveFloat = 0.125  # as a share of epsilon

    def slope(self, loss: Loss, at: Array, previous: Array, view: ContextView, key: Array) -> Array:
        """The gradient, or an estimate of it that may build on the previous step's."""
        raise NotImplementedError

    def solve(self, loss: Loss, view: ContextView) -> Array:
        def descend(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            slope = self.slope(loss, *carry, view, jax.random.fold_in(view.key, index))
            moved = carry[0] + self.step * view.epsilon * descent_signs(slope, view)
            return jnp.clip(moved, view.least, view.most), slope

        zero = jnp.zeros_like(view.contexts)
        perturbation: Array = jax.lax.fori_loop(0, self.steps, descend, (zero, zero))[0]
        return perturbation


@part
class PGD(SignedDescent):
    """Projected descent along the sign of the gradient."""

    def slope(self, loss: Loss, at: Array, previous: Array, view: ContextView, key: Array) -> Array:
        gradient: Array = jax.grad(loss)(at)
        return gradient


@part
class GreedySteps(PGD):
    """Signed gradient steps of 0.05 at epsilon 0.3."""

    PAPER_SIZE: ClassVar[dict[str, Any]] = {}

    step: PositiveFloat = 0.05 / _EPSILON


@part
class NES(SignedDescent):
    """Natural evolution strategies: the gradient from mirrored Gaussian samples."""

    samples: Batch = 50
    scale: PositiveFloat = 0.01 / _EPSILON

    def slope(self, loss: Loss, at: Array, previous: Array, view: ContextView, key: Array) -> Array:
        probes = self.scale * view.epsilon[None] * _normal(key, (self.samples + 1) // 2, at)
        losses = jax.vmap(loss)(at[None] + jnp.concatenate([probes, -probes]))
        return jnp.tensordot(losses[: len(probes)] - losses[len(probes) :], probes, 1)


@part
class FiniteDifferences(SignedDescent):
    """The gradient from forward differences along Gaussian directions."""

    samples: Batch = 20
    scale: PositiveFloat = 0.1 / _EPSILON

    def slope(self, loss: Loss, at: Array, previous: Array, view: ContextView, key: Array) -> Array:
        probes = self.scale * view.epsilon[None] * _normal(key, self.samples, at)
        return jnp.tensordot(jax.vmap(loss)(at[None] + probes) - loss(at), probes, 1)


@part
class OnePoint(SignedDescent):
    """The gradient from single evaluations on a sphere, less their mean."""

    samples: Batch = 10
    scale: PositiveFloat = 0.1 / _EPSILON

    def slope(self, loss: Loss, at: Array, previous: Array, view: ContextView, key: Array) -> Array:
        directions = _normal(key, self.samples, at)
        lengths = jnp.sqrt(jnp.mean(directions**2, axis=(1, 2), keepdims=True))
        probes = self.scale * view.epsilon[None] * directions / lengths
        losses = jax.vmap(loss)(at[None] + probes)
        return jnp.tensordot(losses - losses.mean(), probes, 1)


@part
class BanditPrior(SignedDescent):
    """Two-query estimates move a gradient guess by exponentiated gradient (Ilyas et al., 2019)."""

    PAPER_SIZE: ClassVar[dict[str, Any]] = {"samples": 20}

    samples: Batch = 1
    steps: Steps = 100
    step: PositiveFloat = 0.03 / _EPSILON
    scale: PositiveFloat = 0.1 / _EPSILON
    rate: PositiveFloat = 0.1

    def slope(self, loss: Loss, at: Array, previous: Array, view: ContextView, key: Array) -> Array:
        """The guess lies in (−1, 1); exponentiated gradient adds in its log-odds, carried here."""

        def estimate(nudge: Array) -> Array:
            probes = jnp.tanh(previous)[None] + jnp.stack([nudge, -nudge])
            probes = probes / jnp.sqrt(jnp.mean(probes**2, axis=(1, 2), keepdims=True))
            above, below = jax.vmap(loss)(at[None] + self.scale * view.epsilon[None] * probes)
            return self.rate * jnp.sign(above - below) * nudge

        return previous + jax.vmap(estimate)(_normal(key, self.samples, at)).mean(axis=0)


def _normal(key: Array, count: int, like: Array) -> Array:
    return jax.random.normal(key, (count, *like.shape))


SOLVERS: Registry[Solver] = Registry(
    "solver",
    {
        "pgd": PGD(),
        "nes": NES(),
        "random-search": RandomSearch(),
        "random": RandomChange(),
        "greedy": GreedySteps(),
        "finite-differences": FiniteDifferences(),
        "one-point": OnePoint(),
        "bandit-prior": BanditPrior(),
    },
)
