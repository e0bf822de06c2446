"""The jobs that learn what is usual in a world: for the monitors, and under random play."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mithridate.jobs.job import Arrays
from mithridate.numerics import stream
from mithridate.populations.attacks.strategies import Destination
from mithridate.populations.engine.arena import Arena
from mithridate.populations.engine.types import Monitor, WatchedStep
from mithridate.populations.engine.watching import Watch
from mithridate.populations.worlds.grid.dynamics import expected_returns
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap
from mithridate.populations.worlds.knobs import World
from mithridate.verdict.records import FALSE_ALARMS

REFERENCE_POPULATIONS = 10


def limit_populations(monitors: int) -> int:
    """A new clean population outdoes so many with a chance of 5% shared among the monitors."""
    return round(monitors / FALSE_ALARMS) - 1


def calibrate(arena: Arena, monitors: Sequence[Monitor]) -> Arrays:
    """Fit the monitors to clean populations, and set each limit at its peak over further ones."""
    arena, nothing = replace(arena, rollback_depth=0), Destination(arena.world.terrain)

    def watched_steps(name: str) -> list[WatchedStep]:
        seen: list[WatchedStep] = []

        def note(step: WatchedStep) -> np.ndarray:
            seen.append(step)
            return np.zeros(0)

        arena.play(nothing, stream(0, name), note)
        return seen

    reference = [watched_steps(f"reference {number}") for number in range(REFERENCE_POPULATIONS)]
    watch = Watch(
        monitors, [monitor.fit(reference) for monitor in monitors], np.zeros(len(monitors))
    )
    levels = [
        arena.play(nothing, stream(0, f"limit {number}"), watch.start()).levels
        for number in range(limit_populations(len(monitors)))
    ]
    # The margin keeps rounding from deciding a tie.
    return watch._replace(limits=np.max(levels, axis=(0, 1)) + 1e-9).as_arrays()


def random_play(world: World, size: int) -> Arrays:
    """Its return in the clean world."""
    if isinstance(world, GridMap):
        return {"return": expected_returns(world, np.zeros((1, world.cells, len(ACTIONS))))[0]}
    # Imported late, since it needs Gymnasium.
    from mithridate.populations.engine.drivers.python import random_return

    return {"return": np.array(random_return(world, size))}
