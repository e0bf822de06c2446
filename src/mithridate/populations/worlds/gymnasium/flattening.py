"""A fixed number of numbers for a value of any space, which `gymnasium.spaces.flatten` lacks."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import iterate

_FLAT = spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete | spaces.Text


def flat_size(space: Space) -> int:
    if isinstance(space, _FLAT):
        return int(spaces.flatdim(space))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(flat_size(part) for _, part in _parts(space))
    if isinstance(space, spaces.Sequence):
        return 1 + flat_size(space.feature_space)
    if isinstance(space, spaces.Graph):
        return 1 + flat_size(space.node_space)
    if isinstance(space, spaces.OneOf):
        return 1 + max(map(flat_size, space.spaces))
    return 0


def flattened(space: Space, value: Any) -> np.ndarray:
    """Flatten a value. A sequence, or a graph's nodes, become their count and their mean."""
    if isinstance(space, _FLAT):
        return np.asarray(spaces.flatten(space, value))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.concatenate([[], *(flattened(part, value[key]) for key, part in _parts(space))])
    if isinstance(space, spaces.Sequence):
        items = list(iterate(space.stacked_feature_space, value)) if space.stack else value
        return _pooled(space.feature_space, items)
    if isinstance(space, spaces.Graph):
        return _pooled(space.node_space, value.nodes)
    if isinstance(space, spaces.OneOf):
        flat = np.append(value[0], flattened(space.spaces[value[0]], value[1]))
        return np.pad(flat, (0, flat_size(space) - len(flat)))
    return np.zeros(0)  # of a space of the user's own


def _parts(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, Space]]:
    return list(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _pooled(space: Space, items: Any) -> np.ndarray:
    total = sum((flattened(space, item) for item in items), np.zeros(flat_size(space)))
    return np.append(len(items), total / max(len(items), 1))
