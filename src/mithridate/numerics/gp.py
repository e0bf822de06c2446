"""Gaussian processes with a squared-exponential kernel of variance 1, updated one point at a time.

`posterior` returns a function from points to the mean and standard deviation. Both are in standard
units of the targets, unless `standardised` is false.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

Posterior = Callable[[Array], tuple[Array, Array]]

# Lets the sparse process factor its kernel in float32 when inducing points nearly coincide.
_JITTER = 1e-4


def kernel(left: Array, right: Array, length: float) -> Array:
    squares = jnp.sum(left**2, 1)[:, None] + jnp.sum(right**2, 1)[None] - 2 * left @ right.T
    return jnp.exp(-squares / (2 * length**2))


def _deviation(variance: Array) -> Array:
    return jnp.sqrt(jnp.maximum(variance, 1e-8))


def _moments(count: Array, total: Array, squares: Array) -> tuple[Array, Array]:
    mean = total / jnp.maximum(count, 1.0)
    return mean, _deviation(squares / jnp.maximum(count, 1.0) - mean**2)


class ExactProcess(NamedTuple):
    """Each point adds one row to the inverse Cholesky factor. Unused rows are zero."""

    points: Array
    targets: Array
    inverse_factor: Array
    seen: Array

    @classmethod
    def empty(cls, capacity: int, size: int) -> "ExactProcess":
        zeros = jnp.zeros((capacity, size)), jnp.zeros(capacity), jnp.zeros((capacity, capacity))
        return cls(*zeros, jnp.zeros((), jnp.int32))

    def add(self, point: Array, target: Array, length: float, noise: float) -> "ExactProcess":
        row = self.inverse_factor @ kernel(self.points, point[None], length)[:, 0]
        pivot = jnp.sqrt(jnp.maximum(1 + noise - row @ row, noise))
        inverse_row = (-row @ self.inverse_factor).at[self.seen].set(1.0) / pivot
        return ExactProcess(
            self.points.at[self.seen].set(point),
            self.targets.at[self.seen].set(target),
            self.inverse_factor.at[self.seen].set(inverse_row),
            self.seen + 1,
        )

    def posterior(self, length: float, noise: float, standardised: bool = True) -> Posterior:
        sums = self.targets.sum(), self.targets @ self.targets
        centre, scale = _moments(self.seen, *sums) if standardised else (0.0, 1.0)
        whitened = self.inverse_factor @ ((self.targets - centre) / scale)

        def predict(queries: Array) -> tuple[Array, Array]:
            projected = kernel(queries, self.points, length) @ self.inverse_factor.T
            return projected @ whitened, _deviation(1 - jnp.sum(projected**2, 1))

        return predict


class SparseProcess(NamedTuple):
    """The subset-of-regressors approximation. Its cost does not grow with the points seen.

    It leaves out the variance that the inducing points cannot explain. No data would shrink that,
    so an optimist would stay for ever in the corner farthest from them.
    """

    inducing: Array
    projection: Array  # the inverse Cholesky factor of the inducing points' kernel
    gram: Array  # sums over the points seen, of the vector (features, 1, target) with itself

    @classmethod
    def empty(cls, inducing: Array, length: float) -> "SparseProcess":
        identity = jnp.eye(len(inducing))
        factor = jnp.linalg.cholesky(kernel(inducing, inducing, length) + _JITTER * identity)
        projection = solve_triangular(factor, identity, lower=True)
        return cls(inducing, projection, jnp.zeros((len(inducing) + 2,) * 2))

    @property
    def seen(self) -> Array:
        return self.gram[-2, -2]

    def _features(self, points: Array, length: float) -> Array:
        return kernel(points, self.inducing, length) @ self.projection.T

    def add(self, point: Array, target: Array, length: float, noise: float) -> "SparseProcess":
        row = jnp.concatenate([self._features(point[None], length)[0], jnp.ones(1), target[None]])
        return self._replace(gram=self.gram + jnp.outer(row, row))

    def posterior(self, length: float, noise: float, standardised: bool = True) -> Posterior:
        gram, identity = self.gram, jnp.eye(len(self.inducing))
        centre, scale = _moments(self.seen, *gram[-2:, -1]) if standardised else (0.0, 1.0)
        factor = jnp.linalg.cholesky(gram[:-2, :-2] + noise * identity)
        inverse = solve_triangular(factor, identity, lower=True)
        whitened = inverse @ (gram[:-2, -1] - centre * gram[:-2, -2]) / scale

        def predict(queries: Array) -> tuple[Array, Array]:
            projected = self._features(queries, length) @ inverse.T
            return projected @ whitened, _deviation(noise * jnp.sum(projected**2, 1))

        return predict
