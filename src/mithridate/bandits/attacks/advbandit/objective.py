"""The terms of the attack's loss (Eq. 18), each scaled to be about 1 at a full perturbation."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.attacks.advbandit.assessment import Assessment
from mithridate.bandits.attacks.surrogates import Belief, Surrogate
from mithridate.bandits.compiled import ContextView


@dataclass(frozen=True)
class Objective:
    """One method for each name in WEIGHT_NAMES."""

    surrogate: Surrogate
    belief: Belief
    seen: Assessment
    previous: Array
    view: ContextView
    tempered: bool = True

    def effect(self, change: Array) -> Array:
        """L_eff: the surrogate's surprise if the target were chosen."""
        logits = self.surrogate.logits(self.belief, self.view.slate.moved(change))
        logits = self.belief.temper(logits) if self.tempered else logits
        is_target = jnp.arange(len(logits)) == self.seen.target
        # Equal to -log_softmax, whose slope in the target rounds to zero once the target leads.
        rivals = jax.nn.logsumexp(logits, where=~is_target)
        return jax.nn.softplus(rivals - logits[self.seen.target])

    def stealth(self, change: Array) -> Array:
        """R_s + R_n: how unusual the gradients are, and how far their lengths moved."""
        gradients = self.surrogate.values(self.belief, self.view.slate.moved(change))[1]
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
        return weights @ jnp.stack([getattr(self, term)(change) for term in terms])
