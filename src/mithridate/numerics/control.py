"""Control flow that runs both in compiled code and, on plain values, in Python."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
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


def pick(condition: ArrayLike, chosen: T, otherwise: T) -> T:
    """One of two pytrees of the same shape."""
    if not isinstance(condition, Tracer):
        return chosen if condition else otherwise
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
