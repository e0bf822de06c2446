"""What the surrogate makes of one round's contexts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.attacks.surrogates import Belief, Surrogate
from mithridate.bandits.compiled import ContextView
from mithridate.bandits.model.diagnostics import FEATURE_NAMES

TRUST, GAP = FEATURE_NAMES.index("trust"), FEATURE_NAMES.index("gap")


class Assessment(NamedTuple):
    policy: Array
    values: Array
    best: Array
    target: Array
    inputs: Array  # the standardised contexts
    gradient_norms: Array
    features: Array  # ψ for each arm, in the order of FEATURE_NAMES


def suspicion(belief: Belief, gradients: Array, centred: bool) -> Array:
    """Trust is 1 / (1 + this). Eq. 25 measures it from zero, and not from the mean gradient."""
    mean = jnp.broadcast_to(belief.gradients.mean, gradients.shape)
    return belief.gradients.distance(gradients if centred else gradients + mean)


def assess(
    surrogate: Surrogate, belief: Belief, view: ContextView, centred: bool = True
) -> Assessment:
    """The five features of section 4.2.

    The target is the arm with the lowest estimated reward or, for exposure, the
    likeliest arm that serves it.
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
