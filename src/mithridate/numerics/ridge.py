"""Online ridge regression in Potter's square-root form.

Rank-one updates of A⁻¹ itself lose definiteness in float32. Here A⁻¹ = WᵀW, which cannot.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular


class Ridge(NamedTuple):
    root: Array  # W
    weights: Array  # θ = A⁻¹b

    @classmethod
    def prior(cls, n_features: int, ridge: float) -> "Ridge":
        return cls(jnp.eye(n_features) / ridge**0.5, jnp.zeros(n_features))

    @classmethod
    def fit(cls, rows: Array, targets: Array, ridge: float) -> "Ridge":
        """The state after all these rows. A row of zeros changes nothing."""
        identity = jnp.eye(rows.shape[1])
        upper = jnp.linalg.qr(jnp.concatenate([rows, ridge**0.5 * identity]), mode="r")
        root = solve_triangular(upper, identity).T
        return cls(root, (root @ (targets @ rows)) @ root)

    def add(self, row: Array, target: Array) -> "Ridge":
        whitened = self.root @ row
        variance = 1 + whitened @ whitened
        direction = whitened @ self.root
        root = self.root - jnp.outer(whitened, direction) / (variance + jnp.sqrt(variance))
        return Ridge(root, self.weights + direction * (target - row @ self.weights) / variance)

    def width(self, rows: Array) -> Array:
        """|x| in the norm of A⁻¹."""
        return jnp.linalg.norm(rows @ self.root.T, axis=-1)
