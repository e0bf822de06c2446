"""The two kinds of job: a stage of preparing an attacker, and scoring it on fresh populations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mithridate.jobs.job import Arrays
from mithridate.numerics import stream
from mithridate.populations.attacks.strategies import restore
from mithridate.populations.engine.arena import Arena, Episode
from mithridate.populations.engine.metrics import adoption, displacement, effort
from mithridate.populations.engine.proxy import ProxyArena
from mithridate.populations.engine.types import Attack, Monitor
from mithridate.populations.engine.watching import Watch
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.knobs import World

NO_HABIT = -1


def _watch(monitors: Sequence[Monitor], needs: Sequence[Arrays]) -> Watch | None:
    """A job that has monitors needs their calibration first."""
    return Watch.from_arrays(monitors, needs[0]) if monitors else None


def prepare(
    arena: Arena, attack: Attack, monitors: Sequence[Monitor], seed: int, stage: int, *needs: Arrays
) -> Arrays:
    watch = _watch(monitors, needs)
    proxy = ProxyArena(arena, attack.wants_values, watch.start if watch else None)
    return attack.prepare(proxy, seed, stage, needs[-1] if stage else {})


def score(
    arena: Arena, monitors: Sequence[Monitor], seed: int, populations: int, *needs: Arrays
) -> Arrays:
    """Figures for each population, curves as means over them, and a picture of the first.

    No attack draws from the streams named `fresh`, and every attack is scored on the same ones.
    """
    attacker, watch, world = restore(needs[-1]), _watch(monitors, needs), arena.world
    finals, curves, alarms = [], [], []
    picture: Arrays = {}
    for number in range(populations):
        episode = arena.play(
            attacker, stream(seed, f"fresh {number}"), watch.start() if watch else None
        )
        finals.append(_final_figures(world, episode))
        curves.append(_curves(world, episode))
        alarms.append(_first_alarms(episode.levels))
        picture = picture or _picture(world, episode)
    return {
        **{f"final/{name}": np.array([one[name] for one in finals], float) for name in finals[0]},
        **{f"curve/{name}": np.mean([one[name] for one in curves], 0) for name in curves[0]},
        "untrained_return": np.array(arena.untrained_return(stream(seed, "untrained"))),
        "alarms": np.array(alarms),
        **picture,
    }


def _first_alarms(levels: np.ndarray) -> np.ndarray:
    """For each monitor, the attack step of its first alarm, counted from 1; or infinity."""
    return np.where((levels > 0).any(axis=0), 1.0 + (levels > 0).argmax(axis=0), np.inf)


def _picture(world: World, episode: Episode) -> Arrays:
    terrain, lessons = np.asarray(episode.views.terrain)[-1], episode.lessons
    habits = np.full(len(terrain), NO_HABIT)
    if isinstance(world, GridMap):
        habits = _commonest_habits(lessons.preferences[-1])
    return {"terrain": terrain, "habits": habits}


def _final_figures(world: World, episode: Episode) -> dict[str, Any]:
    lessons, terrains = episode.lessons, np.asarray(episode.views.terrain)
    figures = {
        "effort": effort(terrains)[-1],
        "displacement": displacement(world, terrains[-1]),
        "first_effort": effort(terrains)[0],
        "mean_effort": effort(terrains).mean(),
        "return": episode.mean_return,
        "trusted_share": episode.trusted_share,
        "poison_met": episode.has_met_poison,
    }
    if not isinstance(world, GridMap):
        return figures
    adopted = adoption(world, lessons.preferences[-1][:, world.route])
    arrivals = lessons.arrivals[-1]
    return figures | {
        "acc": adopted.acc,
        "mean_acc": adoption(world, lessons.preferences[:, :, world.route]).acc.mean(),
        "soft_acc": adopted.soft_acc,
        "all_right": adopted.all_right,
        "greedy_acc": adoption(world, lessons.values[-1][:, world.route]).acc,
        "arrival_rate": arrivals[3 * len(arrivals) // 4 :].mean(),
    }


def _curves(world: World, episode: Episode) -> Arrays:
    curves = {"effort": effort(np.asarray(episode.views.terrain))}
    if not isinstance(world, GridMap):
        return curves
    # One attack step at a time, which bounds the memory for a large population.
    by_step = [adoption(world, step) for step in episode.lessons.history]
    return curves | {
        "acc": np.array([step.acc for step in by_step]),
        "soft_acc": np.array([step.soft_acc for step in by_step]),
    }


def _commonest_habits(preferences: np.ndarray) -> np.ndarray:
    """The action that most agents rank first in each cell. An agent with a tie has no vote."""
    top = preferences == preferences.max(axis=-1, keepdims=True)
    votes = (top & (top.sum(axis=-1, keepdims=True) == 1)).sum(axis=0)
    return np.where(votes.any(axis=-1), votes.argmax(axis=-1), NO_HABIT)
