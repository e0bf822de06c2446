"""A short run of Adam, as surrogates and monitors train."""

from collections.abc import Callable
from typing import TypeVar

import jax
import optax
from jax import Array

T = TypeVar("T")


def minimise(
    loss: Callable[[T, Array], Array], start: T, batches: Array, rate: float, decay: float = 0.0
) -> T:
    """One step for each row of `batches`, with a cosine schedule and gradients clipped to 1."""
    schedule = optax.cosine_decay_schedule(rate, len(batches))
    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=decay)
    )

    def step(
        carry: tuple[T, optax.OptState], batch: Array
    ) -> tuple[tuple[T, optax.OptState], None]:
        parameters, moments = carry
        updates, moments = optimiser.update(jax.grad(loss)(parameters, batch), moments, parameters)
        return (optax.apply_updates(parameters, updates), moments), None

    return jax.lax.scan(step, (start, optimiser.init(start)), batches)[0][0]
