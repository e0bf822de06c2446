"""Worlds other than the grid. An attacker sees their knobs as a terrain, each from 0 to 10."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import ExitStack

MAX_KNOBS = 1_000


class Knob(NamedTuple):
    name: str
    clean: float
    lowest: float
    highest: float

    def value_at(self, height: float) -> float:
        """Exactly the clean value at the clean height, though that is held as a float32."""
        if height == self.clean_height:
            return self.clean
        return min(
            self.lowest + (self.highest - self.lowest) * float(height) / HIGHEST, self.highest
        )

    @property
    def clean_height(self) -> np.float32:
        return np.float32(HIGHEST * (self.clean - self.lowest) / (self.highest - self.lowest))


class Builder(Protocol):
    @property
    def code(self) -> object:
        """The user's code behind it, if any."""

    def opened(self, stack: "ExitStack") -> "Callable[..., Any]":
        """A function from the knobs' values, by name, to a new Gymnasium environment."""


@dataclass(frozen=True)
class KnobWorld:
    builder: Builder
    knobs: tuple[Knob, ...]
    has_states: bool  # whether its observations and actions are few enough for a table

    @property
    def terrain(self) -> np.ndarray:
        return np.array([knob.clean_height for knob in self.knobs])

    def values_at(self, terrain: np.ndarray) -> dict[str, float]:
        return {knob.name: knob.value_at(at) for knob, at in zip(self.knobs, terrain, strict=True)}

    def as_table(self) -> dict[str, Any]:
        return {"knobs": {name: list(values) for name, *values in self.knobs}}


World: TypeAlias = GridMap | KnobWorld
