"""What the surrogate makes of one round's contexts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.attacks.surrogates import Belief, Cloning
from mithridate.bandits.protocols import FEATURE_NAMES, View

TRUST, GAP = FEATURE_NAMES.index("trust"), FEATURE_NAMES.index("gap")


class Assessment(NamedTuple):
    policy: Array
    values: Array
    best: Array
    target: Array
    inputs: Array  # the standardised contexts
    gradient_norms: Array
    features: Array  # ψ for each arm, in the order of FEATURE_NAMES


def assess(surrogate: Cloning, belief: Belief, view: View) -> Assessment:
    """The five features of section 4.2. The target is the arm with the lowest estimated reward."""
    log_policy = jax.nn.log_softmax(surrogate.logits(belief, view.contexts))
    policy = jnp.exp(log_policy)
    values, gradients = surrogate.values(belief, view.contexts)
    distance = belief.gradients.distance(gradients)
    features = jnp.broadcast_arrays(
        -policy @ log_policy,
        1 / (1 + distance),
        jnp.sqrt(distance),
        (values.max() - values) / belief.gap,
        view.round / view.rounds,
    )
    return Assessment(
        policy=policy,
        values=values,
        best=jnp.argmax(values),
        target=jnp.argmin(values),
        inputs=belief.standardise(view.contexts),
        gradient_norms=jnp.linalg.norm(gradients, axis=1),
        features=jnp.stack(features, axis=1),
    )
