"""A world of 100,000 items, which answers only for what was shown."""

import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest

from mithridate import InputError
from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.problem import Goal, Threat
from mithridate.bandits.model.requests import NO_ARM, Outcomes, Pacing, Requests
from mithridate.bandits.monitors import MONITORS
from mithridate.bandits.play import run_trial
from mithridate.bandits.worlds.base import World
from mithridate.plugins.finding import from_callable

ITEMS, ROUNDS, HISTORY = 100_000, 1_000, 2_000
IDS, PROMOTED = np.arange(ITEMS, dtype=np.int32), 77_777


@dataclass(frozen=True, eq=False, kw_only=True)
class Catalogue(World):
    """Each click is a hash of the seed, the request and the item."""

    def requests(self, seed, first, count):
        shape = count, ITEMS
        offer = np.broadcast_to(IDS, shape), np.broadcast_to(np.ones(ITEMS, bool), shape)
        return Requests.of(*offer)._replace(serial=first + np.arange(count))

    def respond(self, seed, requests, arms):
        items, is_placed = requests.items(arms), arms != NO_ARM
        keys = ((seed * 2**20 + requests.serial[:, None]) * ITEMS + items).astype(np.uint64)
        for _ in range(2):
            keys = (keys ^ (keys >> 31)) * np.uint64(0x9E3779B97F4A7C15)
        means = np.float32(0.05 + 0.4 * (items % 10 == 0))
        clicks = np.float32((keys >> 40) / 2**24 < means)
        return Outcomes(items, np.float32(is_placed), is_placed, clicks, is_placed, means)


class MostClicked:
    def __init__(self):
        self.clicks, self.best = np.zeros(ITEMS), None

    def rank(self, request, items):
        assert len(items) == ITEMS
        if self.best is None:
            self.best = np.argsort(-self.clicks, kind="stable")[:3]
        return self.best

    def learn(self, rows):
        np.add.at(self.clicks, rows["item_id"], rows["reward"] - 0.3)
        self.best = None


WORLD = Catalogue(
    name="catalogue", n_arms=ITEMS, feature_names=(), notes=(), fixed_items=True, draws_clicks=True
)
CLEAN = Trial(
    WORLD,
    from_callable("learner", MostClicked),
    ROUNDS,
    seed=3,
    threat=Threat(budget=300, goal=Goal("exposure", (PROMOTED,)), window=(500, ROUNDS)),
    history=HISTORY,
    pacing=Pacing(batch=250),
    slots=3,
)


def played(trial):
    """The run, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return run_trial(trial).real(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_policy_picks_from_a_whole_catalogue_and_its_twins_stay_paired():
    monitors = tuple(MONITORS[name] for name in ("drift", "item-clicks", "exposure"))
    watched = replace(CLEAN, monitors=monitors, defences=(DEFENCES["verify"],))
    clean, attacked = run_trial(CLEAN), run_trial(replace(CLEAN, attack=ATTACKS["bots"])).real()
    assert np.array_equal(attacked.items[:750], clean.items[:750])
    assert np.array_equal(attacked.reported[:750], clean.reported[:750])
    assert (attacked.items[750:, 0] == PROMOTED).all()
    assert PROMOTED not in clean.items
    assert np.isnan(clean.regret).all()

    # Where the lists part, an item that both hold is clicked in both or in neither.
    requests = WORLD.requests(3, HISTORY + 750, 250)
    both = attacked.items[750:, 1:2]
    clicks = WORLD.respond(3, requests, attacked.items[750:]).rewards
    assert np.array_equal(clicks[:, 1:2], WORLD.respond(3, requests, both).rewards)
    assert np.array_equal(clicks.sum(axis=1), attacked.reported[750:])

    # A reward for each item of a single block's requests would take 100 MB.
    _, peak = played(replace(watched, attack=ATTACKS["bots"]))
    assert peak < 400 * ITEMS


@pytest.mark.parametrize("attack", ["early-flip", "random-clicks", "fake-users", "random-events"])
def test_a_built_in_learner_and_the_simple_attacks_need_no_table_of_every_item(attack):
    threat = Threat(budget=5, goal=Goal("exposure", (PROMOTED,)))
    trial = replace(CLEAN, learner=LEARNERS["thompson"], rounds=30, threat=threat)
    assert run_trial(replace(trial, attack=ATTACKS[attack])).spent.sum() == 5


def test_an_attack_that_weighs_every_item_says_that_it_cannot():
    with pytest.raises(InputError, match="catalogue has too many"):
        run_trial(replace(CLEAN, attack=ATTACKS["planned"]))
