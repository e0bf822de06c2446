"""A user's code may turn on JAX's float64. That holds in its own calls, and in none of ours."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

_FLAG = "jax_enable_x64"
_users_choice = False  # a process serves one user's code, which may set this only at an import


@contextmanager
def users_precision() -> Iterator[None]:
    global _users_choice
    if _users_choice:
        jax.config.update(_FLAG, True)
    try:
        yield
    finally:
        if _users_choice := jax.config.read(_FLAG):
            jax.config.update(_FLAG, False)
