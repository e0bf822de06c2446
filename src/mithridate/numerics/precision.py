"""A user's code may turn on JAX's float64. That holds in its own calls, and in none of ours."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_FLAG = "jax_enable_x64"
_users_choice = False  # a process serves one user's code, which may set this only at an import


@contextmanager
def users_precision() -> Iterator[None]:
    """Give JAX the user's precision for a while. It is not imported unless someone uses it."""
    global _users_choice
    if _users_choice:
        sys.modules["jax"].config.update(_FLAG, True)
    try:
        yield
    finally:
        jax = sys.modules.get("jax")
        _users_choice = jax is not None and jax.config.read(_FLAG)
        if _users_choice:
            sys.modules["jax"].config.update(_FLAG, False)
