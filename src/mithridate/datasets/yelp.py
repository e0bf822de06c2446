"""The Yelp features that Ban et al. published with EE-Net (ICLR 2022), which AdvBandit follows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mithridate.core.errors import InputError

REVIEWS = "yelp_2000users_10000items_entry.npy"
USERS = "yelp_2000users_10000items_features.npy"
ITEMS = "yelp_10000items_2000users_features.npy"
_MAX_ROWS = 65_536  # a pool numbers users and items in 16 bits


class YelpFeatures(NamedTuple):
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    users: np.ndarray  # of each review
    items: np.ndarray
    poor: np.ndarray


def holds_yelp_features(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in (REVIEWS, USERS, ITEMS))


def read_yelp_features(folder: Path) -> YelpFeatures:
    """A review is a row of user, item and label, where 1 marks a good one."""
    reviews, *vectors = (_matrix(folder / name) for name in (REVIEWS, USERS, ITEMS))
    if reviews.shape[1] != 3 or (reviews % 1).any():
        raise InputError(f"{REVIEWS} must have three whole numbers a row: user, item and label.")
    users, items, labels = reviews.astype(np.int64).T
    for name, numbers, rows in zip((USERS, ITEMS), (users, items), vectors, strict=True):
        if len(rows) > _MAX_ROWS:
            raise InputError(f"{name} has {len(rows):,} rows, and the limit is {_MAX_ROWS:,}.")
        if len(strays := numbers[(numbers < 0) | (numbers >= len(rows))]):
            raise InputError(f"{REVIEWS} names row {strays[0]} of {name}, which has {len(rows)}.")
    user_vectors, item_vectors = (rows.astype(np.float32) for rows in vectors)
    return YelpFeatures(user_vectors, item_vectors, users, items, labels != 1)


def _matrix(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"{path.parent} has some of EE-Net's Yelp files, but not {path.name}.")
    try:
        with path.open("rb") as file:
            matrix = np.lib.format.read_array(file)
    except ValueError as error:
        raise InputError(f"{path.name} is no NumPy array: {error}") from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "iuf" or not np.isfinite(matrix).all():
        raise InputError(f"{path.name} must be a table of finite numbers.")
    return matrix
