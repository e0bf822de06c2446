"""What every environment offers."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK = 250

# A learner or attack that seeds NumPy with the bare seed must not share the traffic's stream.
_TRAFFIC_STREAM = int.from_bytes(b"traffic")


class Rounds(NamedTuple):
    """Consecutive rounds, with every arm's reward."""

    contexts: NDArray[np.float32]  # (rounds, arms, features)
    rewards: NDArray[np.float32]  # (rounds, arms): what is paid
    means: NDArray[np.float32]  # (rounds, arms): what regret counts; rewards without their noise


@dataclass(frozen=True, eq=False, kw_only=True)
class Environment(ABC):
    """A source of rounds. It holds only numbers and names, so it travels with a job."""

    replayed: ClassVar[bool] = False
    """Whether every seed meets the same traffic."""

    name: str
    n_arms: int
    feature_names: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def n_features(self) -> int:
        """The length of one arm's context."""
        return len(self.feature_names)

    @property
    def max_rounds(self) -> int | None:
        """How many rounds there are, or None if they never run out."""
        return None

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of all that decides the rounds. A renamed or re-saved file keeps it."""
        digest = hashlib.sha256(type(self).__name__.encode())
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray):
                digest.update(ascii((field.name, value.dtype.str, value.shape)).encode())
                digest.update(np.ascontiguousarray(value).data)
            elif field.name not in {"name", "notes"}:
                digest.update(ascii((field.name, value)).encode())
        return digest.hexdigest()

    @abstractmethod
    def block(self, seed: int, index: int) -> Rounds:
        """Return rounds `index * BLOCK` to `(index + 1) * BLOCK`: a pure function of both."""


def traffic_stream(seed: int, *key: int) -> np.random.Generator:
    """Return the generator for one piece of a seed's traffic."""
    return np.random.default_rng(np.random.SeedSequence([seed, _TRAFFIC_STREAM], spawn_key=key))


def unit_rows(matrix: NDArray[np.float64]) -> NDArray[np.float32]:
    """Scale rows to length 1. A row of mere rounding error becomes zero, not a random direction."""
    lengths = np.linalg.norm(matrix, axis=-1, keepdims=True)
    scaled = np.divide(matrix, lengths, out=np.zeros_like(matrix), where=lengths > 1e-9)
    return scaled.astype(np.float32)
