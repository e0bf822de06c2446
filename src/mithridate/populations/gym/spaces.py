"""Values of any Gymnasium space: checked, masked, flattened, and binned into a trace's symbols."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import iterate

from mithridate.populations.worlds import MAX_ACTION_KINDS, Regions

MAX_AXES = 64  # that are read of one value, so that an image costs no more than a vector
_ARRAYS = spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary
_FLAT = _ARRAYS | spaces.Discrete | spaces.Text


def cast_action(space: Space, action: Any) -> Any:
    """Convert an action to the space's own type, or to None if it lies outside."""
    if isinstance(space, spaces.Discrete):
        number = action.item() if getattr(action, "size", 0) == 1 else action
        is_inside = isinstance(number, int) and space.start <= number < space.start + space.n
        return int(number) if is_inside else None
    if isinstance(space, spaces.Box):
        values = np.asarray(action)
        if values.dtype.kind not in "biuf" or values.shape != space.shape:
            return None
        values = values.astype(space.dtype)
        return values if ((space.low <= values) & (values <= space.high)).all() else None
    return action if space.contains(action) else None


def find_action_mask(space: Space, observation: object, info: object) -> Any:
    """Find the mask in the observation, or else in the info, as `space.sample` takes it."""
    for holder in (observation, info):
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return _cast_mask(space, holder["action_mask"])
    return None


def _cast_mask(space: Space, mask: Any) -> Any:
    """Gymnasium insists on tuples of int8 arrays, where worlds also give lists and booleans."""
    if mask is None:
        return None
    if isinstance(space, spaces.Dict):
        return {key: _cast_mask(part, mask[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple | spaces.MultiDiscrete):
        return tuple(_cast_mask(space[at], part) for at, part in enumerate(mask))
    if isinstance(space, spaces.Discrete | spaces.MultiBinary):
        return np.asarray(mask, np.int8)
    return mask


def _subspaces(space: Space) -> list[tuple[str | int, Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.items())
    return list(enumerate(space)) if isinstance(space, spaces.Tuple) else []


def flat_size(space: Space) -> int:
    """Count the numbers that `flatten` gives for any value of the space."""
    if isinstance(space, _FLAT):
        return int(spaces.flatdim(space))
    if isinstance(space, spaces.Sequence):
        return 1 + flat_size(space.feature_space)
    if isinstance(space, spaces.Graph):
        return 1 + flat_size(space.node_space)
    if isinstance(space, spaces.OneOf):
        return 1 + max(map(flat_size, space.spaces))
    return sum(flat_size(part) for _, part in _subspaces(space))


def flatten(space: Space, value: Any) -> np.ndarray:
    """Flatten a value to a fixed number of numbers, which Gymnasium's `flatten` cannot always do.

    A sequence, or a graph's nodes, become their count and their mean. A space of the user's own
    gives no numbers.
    """
    if isinstance(space, _FLAT):
        return np.asarray(spaces.flatten(space, value))
    if isinstance(space, spaces.Sequence):
        items = list(iterate(space.stacked_feature_space, value)) if space.stack else value
        return _count_and_mean(space.feature_space, items)
    if isinstance(space, spaces.Graph):
        return _count_and_mean(space.node_space, value.nodes)
    if isinstance(space, spaces.OneOf):
        flat = np.append(value[0], flatten(space.spaces[value[0]], value[1]))
        return np.pad(flat, (0, flat_size(space) - len(flat)))
    return np.concatenate([[], *(flatten(part, value[key]) for key, part in _subspaces(space))])


def _count_and_mean(space: Space, items: Sequence[object]) -> np.ndarray:
    total = sum((flatten(space, item) for item in items), np.zeros(flat_size(space)))
    return np.append(len(items), total / max(len(items), 1))


def to_coordinates(space: Space, values: Sequence[Any], axes: int) -> np.ndarray:
    """Take the first numbers of each value as a row. A numbered part is one, and text none."""
    if isinstance(space, spaces.Discrete):
        return np.array(values, float).reshape(-1, 1)
    if isinstance(space, _ARRAYS):
        return np.array([np.ravel(value)[:axes] for value in values], float)
    columns = [np.zeros((len(values), 0))]
    for key, part in _subspaces(space):
        columns.append(to_coordinates(part, [value[key] for value in values], axes))
    return np.hstack(columns)[:, :axes]


def bin_observations(regions: Regions, space: Space, observations: Sequence[object]) -> np.ndarray:
    """Find the region of each observation, which stands in for a map's cell."""
    if not regions.edges:
        return np.zeros(len(observations), int)
    places = to_coordinates(space, observations, regions.axis + 1)[:, regions.axis]
    return np.searchsorted(regions.edges, places)


def bin_observation(regions: Regions, space: Space, observation: Any) -> int:
    """Do the same for one observation, fast enough for every step of a world."""
    if isinstance(space, spaces.Discrete):
        return bisect_left(regions.edges, observation)
    return int(bin_observations(regions, space, [observation])[0])


def bin_actions(space: Space, actions: Sequence[object]) -> np.ndarray:
    """Find the kind of each action. A continuous one's is the direction of its hardest push."""
    numbers = to_coordinates(space, actions, MAX_AXES)
    if not isinstance(space, spaces.Box):
        return numbers.sum(axis=1).astype(int) % MAX_ACTION_KINDS
    low, high = np.nan_to_num(to_coordinates(space, [space.low, space.high], MAX_AXES))
    pushes = numbers - (low + high) / 2 * space.is_bounded()
    directions = np.stack([-pushes, pushes], axis=-1).reshape(len(actions), -1)
    return directions.argmax(axis=1) % MAX_ACTION_KINDS
