"""Control flow that runs both in compiled code and, on plain values, in Python."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike

T = TypeVar("T")


def when(condition: ArrayLike, change: Callable[[T], T], state: T) -> T:
    """`change(state)` if the condition holds, else `state`.

    A loop of zero or one turns updates in place; `lax.cond` would copy every buffer of the state,
    also when the condition is false.
    """
    if not isinstance(condition, Tracer):
        return change(state) if condition else state
    return jax.lax.fori_loop(0, condition.astype(jnp.int32), lambda _, old: change(old), state)


def repeat(condition: Callable[[T], ArrayLike], change: Callable[[T], T], state: T) -> T:
    """Apply `change` for as long as the condition holds."""
    while not isinstance(holds := condition(state), Tracer):
        if not holds:
            return state
        state = change(state)
    return jax.lax.while_loop(condition, change, state)


def pick(condition: ArrayLike, chosen: T, otherwise: T) -> T:
    """One of two pytrees of the same shape."""
    if not isinstance(condition, Tracer):
        return chosen if condition else otherwise
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def set_apart(value: T) -> T:
    """Keep the compiler from fusing what made a value with what uses it, which alters rounding."""
    traced = isinstance(value, Tracer)
    return jax.lax.optimization_barrier(value) if traced else value


def at_hand(tree: T) -> T:
    """In Python, JAX's arrays as NumPy's, on which small operations are far quicker."""
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, Tracer) else np.asarray(leaf), tree)
