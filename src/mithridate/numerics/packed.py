"""Compiled steps that Python calls often.

Each array that enters or leaves compiled code costs more than a round's arithmetic. So all of a
step's arguments travel as one array of 32-bit words, and so do all of its results.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class _Form(NamedTuple):
    """How to rebuild a pytree from its words."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]

    @classmethod
    def of(cls, leaves: list[Any], structure: Any) -> "_Form":
        return cls(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    def unpack(self, words: Any) -> Any:
        leaves, start = [], 0
        for shape, dtype in self.leaves:
            piece = words[start : (start := start + math.prod(shape))]
            leaves.append(
                (piece != 0 if dtype.kind == "b" else piece.view(dtype)).reshape(shape)[()]
            )
        return jax.tree.unflatten(self.structure, leaves)


def _words(leaf: Any) -> Any:
    return (
        leaf.astype(np.uint32).ravel() if leaf.dtype.kind == "b" else leaf.ravel().view(np.uint32)
    )


class PackedStep:
    """Compiles `step(state, *arguments) -> (state, *results)`, whose results come back in NumPy.

    Every argument and result must be an array or a NumPy scalar, boolean or of 32 bits. The state
    stays with JAX, and its buffers are reused.
    """

    def __init__(self, step: Callable[..., Any]) -> None:
        self._step = step
        self._results: dict[_Form, _Form] = {}
        self._compiled = cache(self._compile)

    def _compile(self, form: _Form) -> Callable[[Any, Any], tuple[Any, Array]]:
        def call(state: Any, words: Array) -> tuple[Any, Array]:
            state, *results = self._step(state, *form.unpack(words))
            leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, results))
            self._results[form] = _Form.of(leaves, structure)
            return state, jnp.concatenate([jnp.zeros(0, jnp.uint32), *map(_words, leaves)])

        return jax.jit(call, donate_argnums=0)

    def __call__(self, state: Any, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        form = _Form.of(leaves, structure)
        state, words = self._compiled(form)(state, np.concatenate(list(map(_words, leaves))))
        return state, *self._results[form].unpack(np.asarray(words))
