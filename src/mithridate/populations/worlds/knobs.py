"""Worlds other than the grid. An attacker sees their knobs as a terrain, each from 0 to 10."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from mithridate.plugins.code import UserCode
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap

MAX_KNOBS = 1_000
KINDS_OF_ACTION = 7  # as many as a trace can tell apart

# From the knobs' values by name and a number of agents, to a new environment.
Maker: TypeAlias = Callable[[dict[str, float], int], Any]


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


@dataclass(frozen=True)
class Regions:
    """Strips along one axis of the observations. Each edge is the highest value of its strip."""

    axis: int = 0
    edges: tuple[float, ...] = ()

    @classmethod
    def of_states(cls, states: int, count: int | None = None, first: int = 0) -> "Regions":
        """Even runs of numbered states, or one region for each."""
        count = count or states
        return cls(0, tuple(first + (run * states - 1) // count for run in range(1, count)))

    @property
    def count(self) -> int:
        return len(self.edges) + 1

    def identity(self) -> list[int]:
        """The edges follow from the world, but for chance in one that ignores its seed."""
        return [self.axis, self.count]


class Builder(Protocol):
    @property
    def code(self) -> object:
        """The user's code behind it, if any."""

    def opened(self, stack: ExitStack, regions: Regions) -> Maker: ...


@dataclass(frozen=True)
class KnobWorld:
    builder: Builder
    knobs: tuple[Knob, ...]
    regions: Regions
    has_states: bool  # whether its observations and actions are few enough for a table
    agents: int | None = None  # that shared it when it was surveyed; None if it is one agent's own
    is_resizable: bool = False  # whether it is told how many agents to hold

    @property
    def terrain(self) -> np.ndarray:
        return np.array([knob.clean_height for knob in self.knobs])

    def values_at(self, terrain: np.ndarray) -> dict[str, float]:
        return {knob.name: knob.value_at(at) for knob, at in zip(self.knobs, terrain, strict=True)}

    def as_table(self) -> dict[str, Any]:
        return {"knobs": {name: list(values) for name, *values in self.knobs}}


World: TypeAlias = GridMap | KnobWorld


def is_shared(world: World) -> bool:
    """Whether only a team can learn in it. A map has both a shared form and one for an agent."""
    return isinstance(world, KnobWorld) and world.agents is not None


def has_own_knobs(world: World) -> bool:
    """Whether a user wrote the code that applies them."""
    return isinstance(world, KnobWorld) and isinstance(world.builder.code, UserCode)


def fixed_size(world: World) -> int | None:
    """The number of agents, if the world decides it."""
    return world.agents if isinstance(world, KnobWorld) and not world.is_resizable else None
