"""The steepest changes to contexts that keep shared features equal and one-hot groups whole."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.compiled import ContextView
from mithridate.datasets.layout import OneHot


def downhill(slope: Array, view: ContextView) -> Array:
    """For each entry, the sign of the legal move that lowers a loss with this slope the most."""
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
    """The legal change that minimises a linear loss with this slope."""
    signs = downhill(slope, view)
    return jnp.where(signs > 0, view.most, jnp.where(signs < 0, view.least, 0.0))


def _category(group: OneHot, merit: Array, lowest: Array, highest: Array) -> Array:
    """Each row's best category within the bounds. Having none at all has a merit of 0."""
    merit = jnp.where(lowest > 0, jnp.inf, jnp.where(highest < 1, -jnp.inf, merit))
    best = jnp.arange(merit.shape[1])[None] == merit.argmax(axis=1)[:, None]
    return best & (merit > 0) if group.optional else best
