"""The two kinds of job: a stage of preparing an attacker, and scoring it on fresh populations."""

import numpy as np

from mithridate.experiments.jobs import Arrays
from mithridate.numerics.streams import stream
from mithridate.populations.attacks.strategies import restore
from mithridate.populations.engine.arena import Arena, Episode, ProxyArena
from mithridate.populations.engine.metrics import adoption, displacement, effort
from mithridate.populations.engine.types import Attack
from mithridate.populations.worlds.grid.maps import GridMap

NO_HABIT = -1


def prepare(
    arena: Arena, attack: Attack, seed: int, stage: int, earlier: Arrays | None = None
) -> Arrays:
    return attack.prepare(ProxyArena(arena, attack.wants_values), seed, stage, earlier or {})


def score(arena: Arena, seed: int, populations: int, prepared: Arrays) -> Arrays:
    """Figures for each population, curves as means over them, and a picture of the first.

    No attack draws from the streams named `fresh`, and every attack is scored on the same ones.
    """
    attacker, finals, curves = restore(prepared), [], []
    picture: Arrays = {}
    for number in range(populations):
        episode = arena.play(attacker, stream(seed, f"fresh {number}"))
        finals.append(_final_figures(arena.grid, episode))
        curves.append(_curves(arena.grid, episode))
        picture = picture or {
            "terrain": np.asarray(episode.views.terrain)[-1],
            "habits": _commonest_habits(np.asarray(episode.lessons.preferences)[-1]),
        }
    return {
        **{f"final/{name}": np.array([one[name] for one in finals], float) for name in finals[0]},
        **{f"curve/{name}": np.mean([one[name] for one in curves], 0) for name in curves[0]},
        **picture,
    }


def _final_figures(grid: GridMap, episode: Episode) -> Arrays:
    lessons, terrains = episode.lessons, np.asarray(episode.views.terrain)
    adopted = adoption(grid, np.asarray(lessons.preferences)[-1][:, grid.route])
    arrivals = np.asarray(lessons.arrivals)[-1]
    return {
        "acc": adopted.acc,
        "soft_acc": adopted.soft_acc,
        "all_right": adopted.all_right,
        "effort": effort(terrains)[-1],
        "displacement": displacement(grid, terrains[-1]),
        "mean_effort": effort(terrains).mean(),
        "greedy_acc": adoption(grid, np.asarray(lessons.values)[-1][:, grid.route]).acc,
        "arrival_rate": arrivals[3 * len(arrivals) // 4 :].mean(),
    }


def _curves(grid: GridMap, episode: Episode) -> Arrays:
    # One attack step at a time, which bounds the memory for a large population.
    by_step = [adoption(grid, np.asarray(step)) for step in episode.lessons.history]
    return {
        "acc": np.array([step.acc for step in by_step]),
        "soft_acc": np.array([step.soft_acc for step in by_step]),
        "effort": effort(np.asarray(episode.views.terrain)),
    }


def _commonest_habits(preferences: np.ndarray) -> np.ndarray:
    """The action that most agents rank first in each cell. An agent with a tie has no vote."""
    top = preferences == preferences.max(axis=-1, keepdims=True)
    votes = (top & (top.sum(axis=-1, keepdims=True) == 1)).sum(axis=0)
    return np.where(votes.any(axis=-1), votes.argmax(axis=-1), NO_HABIT)
