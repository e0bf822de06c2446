"""Pytrees as flat dicts of named NumPy arrays, which is what jobs return and files hold."""

from itertools import count, takewhile
from typing import Any, TypeVar

import jax
import numpy as np

from mithridate.jobs.job import Arrays
from mithridate.numerics import Layer, Network

T = TypeVar("T")


def _name(prefix: str, path: Any) -> str:
    return f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}"


def pack(prefix: str, tree: Any) -> Arrays:
    return {_name(prefix, path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def unpack(prefix: str, arrays: Arrays, like: T) -> T:
    """The tree that was packed, given one of the same structure."""
    tree: T = jax.tree.map_with_path(lambda path, _: arrays[_name(prefix, path)], like)
    return tree


def unpack_network(prefix: str, arrays: Arrays) -> Network:
    """A packed network, however many layers it has."""
    layers = takewhile(lambda depth: f"{prefix}/{depth}/bias" in arrays, count())
    blank: Any = 0
    return unpack(prefix, arrays, tuple(Layer(blank, blank) for _ in layers))
