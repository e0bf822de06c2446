"""Control flow for compiled loops."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def when(condition: Array, change: Callable[[T], T], state: T) -> T:
    """`change(state)` if the condition holds, else `state`.

    A loop of zero or one turns updates in place; `lax.cond` would copy every buffer of the state,
    also when the condition is false.
    """
    return jax.lax.fori_loop(0, condition.astype(jnp.int32), lambda _, old: change(old), state)
