"""Sampling and minimising in the unit box."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

_TOLERANCE = 1e-6


def latin_hypercube(key: Array, count: int, size: int) -> Array:
    """Along each axis, one of the points falls in each of `count` equal strips."""
    order_key, offset_key = jax.random.split(key)
    strips = jnp.argsort(jax.random.uniform(order_key, (count, size)), axis=0)
    return (strips + jax.random.uniform(offset_key, (count, size))) / count


def lowest_in_box(loss: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """L-BFGS with a line search. It moves angles, whose squared sines cannot leave the box."""

    def of_angles(angles: Array) -> Array:
        return loss(jnp.sin(angles) ** 2)

    search = optax.scale_by_backtracking_linesearch(max_backtracking_steps=8, decrease_factor=0.4)
    solver = optax.lbfgs(linesearch=search)

    def step(carry: Any) -> Any:
        taken, _, angles, memory = carry
        value, slope = jax.value_and_grad(of_angles)(angles)
        move, memory = solver.update(
            slope, memory, angles, value=value, grad=slope, value_fn=of_angles
        )
        gain = value - of_angles(angles + move)
        return taken + 1, gain, jnp.where(gain > 0, angles + move, angles), memory

    first = jnp.arcsin(jnp.sqrt(start))
    carry = 0, jnp.float32(jnp.inf), first, solver.init(first)
    carry = jax.lax.while_loop(lambda now: (now[0] < steps) & (now[1] > _TOLERANCE), step, carry)
    return jnp.sin(carry[2]) ** 2
