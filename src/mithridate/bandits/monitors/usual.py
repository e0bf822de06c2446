"""What clean rows look like. Where items recur, an item's own features are judged by its past."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Requests
from mithridate.bandits.model.slate import Slate
from mithridate.numerics.gaussian import Gaussian

SHRINKAGE = 1e-3

# An item that was seen less often is judged like any other.
_LEAST_SIGHTINGS = 30
# The least variance within an item, as a share of that over all items. It may truly be none.
_LEAST_VARIANCE = 1e-2


def known_items(slates: Slate | Requests, problem: Problem) -> np.ndarray:
    """Numbers the items that are judged by their own past from 1, and gives the others 0."""
    sightings = np.bincount(slates.ids[slates.available], minlength=problem.n_items)
    known = (sightings >= _LEAST_SIGHTINGS) & problem.by_item
    return (known.cumsum() * known).astype(np.int32)


class Usual(NamedTuple):
    pooled: Gaussian
    within: Gaussian | None = None  # of a known item's rows, less its offset
    offsets: np.ndarray | None = None  # how far each known item's mean lies from the mean of all
    slots: np.ndarray | None = None  # from `known_items`

    @classmethod
    def fit(cls, rows: Array, slates: Slate, slots: np.ndarray, per_item: np.ndarray) -> "Usual":
        """`rows` has one for each place. `per_item` marks the columns that have offsets."""
        rows, items = np.asarray(rows)[slates.available], slots[slates.ids[slates.available]]
        pooled = jax.jit(Gaussian.fit)(rows, SHRINKAGE)
        if not (slots.any() and per_item.any()):
            return cls(pooled)
        mean, offsets = rows.mean(axis=0, dtype=float), np.zeros((slots.max() + 1, rows.shape[1]))
        np.add.at(offsets, items, (rows - mean) * per_item)
        offsets[1:] /= np.bincount(items)[1:, None]
        offsets[0] = 0
        centred = (rows - mean - offsets[items])[items > 0]
        floor = np.diag(_LEAST_VARIANCE * rows.var(axis=0))
        covariance = centred.T @ centred / len(centred) + floor
        within = jax.jit(Gaussian.of)(np.float32(mean), np.float32(covariance), SHRINKAGE)
        return cls(pooled, within, offsets.astype(np.float32), slots)

    def offset(self, ids: Array) -> Array | float:
        if self.within is None:
            return 0.0
        return jnp.asarray(self.offsets)[jnp.asarray(self.slots)[ids]]

    def distance(self, rows: Array, ids: Array) -> Array:
        """The squared Mahalanobis distance over the dimension: about 1 for a typical row."""
        pooled = self.pooled.distance(rows)
        if self.within is None:
            return pooled
        is_known = jnp.asarray(self.slots)[ids] > 0
        return jnp.where(is_known, self.within.distance(rows - self.offset(ids)), pooled)


def usual_contexts(slates: Slate, problem: Problem, columns: np.ndarray | None = None) -> Usual:
    """Of some columns, or of all."""
    kept = slice(None) if columns is None else columns
    own = ~problem.layout.is_shared(problem.n_features)[kept]
    return Usual.fit(slates.contexts[..., kept], slates, known_items(slates, problem), own)


def most_unusual(scores: Array, slates: Slate) -> Array:
    """A request scores as the most unusual of its arms on offer."""
    return jnp.max(scores, axis=-1, where=slates.available, initial=-jnp.inf)
