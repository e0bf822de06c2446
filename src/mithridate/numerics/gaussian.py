"""Mahalanobis distances that stay finite when the covariance is singular."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular


class Gaussian(NamedTuple):
    mean: Array
    whitener: Array

    @classmethod
    def standard(cls, size: int) -> "Gaussian":
        return cls(jnp.zeros(size), jnp.eye(size))

    @classmethod
    def of(cls, mean: Array, covariance: Array, shrinkage: float) -> "Gaussian":
        """Adds `shrinkage` times each variance to the diagonal, so units do not matter."""
        variances = jnp.diag(covariance)
        spread = jnp.sqrt(variances + 1e-8 * variances.mean() + 1e-20)
        identity = jnp.eye(len(mean))
        correlation = covariance / jnp.outer(spread, spread) + shrinkage * identity
        inverse = solve_triangular(jnp.linalg.cholesky(correlation), identity, lower=True)
        return cls(mean, inverse.T / spread[:, None])

    @classmethod
    def fit(cls, rows: Array, shrinkage: float, weights: Array | None = None) -> "Gaussian":
        shares = jnp.ones(len(rows)) if weights is None else weights
        shares = shares / shares.sum()
        mean = shares @ rows
        centred = rows - mean[None]
        return cls.of(mean, (centred * shares[:, None]).T @ centred, shrinkage)

    def whiten(self, rows: Array) -> Array:
        return (rows - jnp.broadcast_to(self.mean, rows.shape)) @ self.whitener

    def distance(self, rows: Array) -> Array:
        """The squared Mahalanobis distance over the dimension: about 1 for a typical row."""
        return jnp.mean(self.whiten(rows) ** 2, axis=-1)
