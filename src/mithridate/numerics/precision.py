"""A user's code may turn on JAX's float64. That holds in its own calls, and in none of ours."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

P, T = ParamSpec("P"), TypeVar("T")

# Remembered, because a package sets the option only the first time that a process imports it.
_WANTS_DOUBLES: set[Hashable] = set()


def note_precision(owner: Hashable) -> None:
    """Call this after loading a user's code, and after its factory. It turns float64 off again."""
    if jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        _WANTS_DOUBLES.add(owner)
        jax.config.update("jax_enable_x64", False)


def in_precision_of(owner: Hashable, function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*arguments, **keywords)

    return call if owner in _WANTS_DOUBLES else function
