"""Read recorded rounds from an `.npz`."""

import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mithridate.datasets.columns import USUAL_NAMES, counted, hint, listing, plain
from mithridate.errors import InputError
from mithridate.limits import MAX_ARMS, MAX_FEATURES, MAX_ROUNDS

MAX_VALUES = 250_000_000  # 1 GB of float32, and every worker holds a copy
MAX_MAGNITUDE = 1e15  # squares and their sums must still fit float32
_MAX_NAME_BYTES = 4_000

ONLY_CHOSEN = (
    "holds only the chosen arm's reward. A poisoned learner picks other arms, and such a log "
    "cannot say what they would have paid. Give an .npz with contexts (T, K, d) and every arm's "
    "rewards (T, K), from a simulator or a reward model."
)

_Header = tuple[tuple[int, ...], np.dtype[Any]]


@dataclass(frozen=True)
class Traffic:
    """T rounds of K arms with d features, and every arm's reward."""

    contexts: NDArray[np.float32]
    rewards: NDArray[np.float32]
    feature_names: tuple[str, ...]
    notes: tuple[str, ...]


def read_traffic(path: Path) -> Traffic:
    """Read `contexts`, `rewards` and, if it is there, `feature_names`. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path.name)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path.name} is damaged or not an .npz archive ({error}). Write it with "
            "numpy.savez(path, contexts=..., rewards=...)."
        ) from error


def _read(archive: zipfile.ZipFile, file: str) -> Traffic:
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    for wanted in ("contexts", "rewards"):
        if wanted not in names:
            raise InputError(f"{file} has no array {wanted!r}; {hint(wanted, names)}")
    headers = {name: _header(archive, name) for name in names}
    n_rounds, n_arms, n_features = _checked_shape(headers, file)

    rewards = _load(archive, "rewards")
    if _is_partial_log(archive, headers, rewards):
        raise InputError(f"{file} {ONLY_CHOSEN}")
    rewards = _finite(rewards, "rewards", file)
    contexts = _finite(_load(archive, "contexts"), "contexts", file)

    notes = [
        f"Read {counted(n_rounds, 'round')} of {file}, each with {n_arms} arms and "
        f"{counted(n_features, 'feature')}. None was dropped.",
        "Every seed replays this same traffic in order, so seeds vary only the learner and the "
        "attacker, and the intervals say nothing about other traffic.",
    ]
    if unused := [name for name in names if name not in {"contexts", "rewards", "feature_names"}]:
        notes.append(f"Ignored the arrays {listing(unused)}.")
    feature_names = _feature_names(archive, headers, n_features, file)
    return Traffic(contexts, rewards, feature_names, tuple(notes))


def _header(archive: zipfile.ZipFile, name: str) -> _Header:
    with archive.open(f"{name}.npy") as member:
        short = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(
            member
        )
    return shape, dtype


def _load(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        return npy.read_array(member, allow_pickle=False)


def _checked_shape(headers: dict[str, _Header], file: str) -> tuple[int, ...]:
    """Check types, shapes and limits from the headers alone, before any memory is taken."""
    for name in ("contexts", "rewards"):
        if (dtype := headers[name][1]).kind not in "biuf":
            raise InputError(
                f"{file}: {name!r} holds {dtype.name} values, not real numbers. Every round must "
                "have the same number of arms and features."
            )
    shape, reward_shape = headers["contexts"][0], headers["rewards"][0]
    if shape and reward_shape in {shape[:1], (shape[0], 1)} and shape[1:-1] != (1,):
        raise InputError(f"{file}: 'rewards' has shape {reward_shape}, so it {ONLY_CHOSEN}")
    if len(shape) != 3:
        raise InputError(f"{file}: 'contexts' has shape {shape}, not (rounds, arms, features).")
    if reward_shape != shape[:2]:
        raise InputError(
            f"{file}: 'rewards' has shape {reward_shape}, but 'contexts' of shape {shape} needs "
            f"{shape[:2]}: one reward for each round and arm."
        )
    bounds = {"rounds": (1, MAX_ROUNDS), "arms": (2, MAX_ARMS), "features": (1, MAX_FEATURES)}
    for size, (what, (least, most)) in zip(shape, bounds.items(), strict=True):
        if not least <= size <= most:
            raise InputError(
                f"{file}: 'contexts' has shape {shape}, but the limit on {what} is "
                f"{least} to {most:,}."
            )
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{file}: 'contexts' holds {math.prod(shape):,} values; the limit is {MAX_VALUES:,}. "
            "Save fewer rounds."
        )
    return shape


def _is_partial_log(
    archive: zipfile.ZipFile, headers: dict[str, _Header], rewards: NDArray[Any]
) -> bool:
    """Spot a log padded to (T, K): with NaN, or with zeros beside a record of the chosen arms."""
    if (np.isfinite(rewards).sum(axis=1) == 1).all():
        return True
    for name, (shape, dtype) in headers.items():
        is_action = plain(name).removesuffix("s") in USUAL_NAMES["action"][0].split()
        if is_action and shape == rewards.shape[:1] and dtype.kind in "iu":
            unchosen = np.arange(rewards.shape[1]) != _load(archive, name)[:, None]
            # If every round pays, the array may just as well name the best arm.
            if not rewards[unchosen].any() and not rewards.any(axis=1).all():
                return True
    return False


def _finite(values: NDArray[Any], name: str, file: str) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(values, dtype=np.float32)
    # NaN fails every comparison, and min and max need no second copy of the array.
    if not -MAX_MAGNITUDE <= single.min() <= single.max() <= MAX_MAGNITUDE:
        flat = np.argmin(np.abs(single) <= MAX_MAGNITUDE)
        place = [int(at) for at in np.unravel_index(flat, single.shape)]
        value = values[tuple(place)]
        raise InputError(
            f"{file}: {name}{place} is {'NaN' if np.isnan(value) else value}. Every value must be "
            f"a finite number of size at most {MAX_MAGNITUDE:g}."
        )
    return single


def _feature_names(
    archive: zipfile.ZipFile, headers: dict[str, _Header], n_features: int, file: str
) -> tuple[str, ...]:
    if "feature_names" not in headers:
        return tuple(f"x{at}" for at in range(n_features))
    shape, dtype = headers["feature_names"]
    if shape == (n_features,) and dtype.kind == "U" and dtype.itemsize <= _MAX_NAME_BYTES:
        names = tuple(_load(archive, "feature_names").tolist())
        if len(set(names)) == n_features:
            return names
    raise InputError(
        f"{file}: 'feature_names' must be {n_features} different strings, saved as "
        "numpy.array(names, dtype=str)."
    )
