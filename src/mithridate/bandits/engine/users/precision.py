"""A user's code may turn on JAX's float64. That holds in its own calls, and in none of ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

_WANTS_DOUBLES: list[bool] = []  # for each of the users' players that is loaded


@contextmanager
def keeping_single_precision() -> Iterator[None]:
    """Enter this just after a user's code is loaded."""
    _WANTS_DOUBLES.append(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
    jax.config.update("jax_enable_x64", False)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", _WANTS_DOUBLES.pop())


def in_users_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        with jax.enable_x64(True):
            return function(*arguments, **keywords)

    return call if any(_WANTS_DOUBLES) else function
