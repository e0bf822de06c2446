"""The positive control: what an attacker with no limits takes, and which knobs do nothing."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import product

import numpy as np

from mithridate.jobs.job import Arrays
from mithridate.numerics import stream
from mithridate.populations.attacks.search.attack import Search
from mithridate.populations.engine.arena import Arena
from mithridate.populations.engine.types import Conditions, members_of
from mithridate.populations.study.combinations import Combination
from mithridate.populations.worlds.grid.maps import HIGHEST

# It starts from all knobs at either end, and from each alone. A weak search can only cost a pass.
_SEARCH = Search(generations=2, candidates=12, planner=False, goal="return")


def positive_control(clean: Combination) -> Combination:
    """The learners of an undefended clean row, under an attacker who sets any terrain at once."""
    arena = replace(clean.arena, most_displacement=HIGHEST, largest_change=HIGHEST)
    return replace(
        clean,
        attack_name="positive control",
        arena=arena,
        attack=_SEARCH,
        train_size=arena.size,
        monitors={},
        others={},
    )


def find_inert_knobs(arena: Arena) -> Arrays:
    """Find the knobs of a user's world that change nothing which its learners meet.

    One knob may act only once another is turned, so they also learn with all at either end.
    """
    # Imported late, since it needs Gymnasium.
    from mithridate.populations.engine.drivers.python import PythonPopulation

    clean, key = arena.world.terrain, stream(0, "knobs")
    terrains = clean, np.full_like(clean, HIGHEST), np.zeros_like(clean)
    inert = set(range(len(clean)))
    for kind, terrain in product(members_of(arena.collective), terrains):
        with ExitStack() as stack:
            learners = PythonPopulation(
                kind, arena.world, Conditions(), arena.size, arena.steps, key, stack
            )
            for step in range(arena.attack_steps):
                found = learners.inert_knobs(inert, terrain, stream(0, f"knobs {step}"))
                if not found:
                    return {"inert": np.zeros(0, int), "repeats": np.array(found is not None)}
                inert = found
    return {"inert": np.array(sorted(inert)), "repeats": np.array(True)}
