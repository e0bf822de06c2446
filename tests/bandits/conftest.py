from dataclasses import replace

import jax
import numpy as np
import pytest

from mithridate.bandits.defences import NoDefence
from mithridate.bandits.drivers import Stepwise, set_up
from mithridate.bandits.environments import open_environment
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.protocols import Problem
from mithridate.bandits.round import Draw, Game
from mithridate.bandits.threat import Threat


@pytest.fixture(scope="session")
def digits():
    return open_environment("digits")


@pytest.fixture(autouse=True)
def _no_silent_broadcasts():
    with jax.numpy_rank_promotion("raise"):
        yield


class Arena:
    """One small game for all, played step by step, so that each player compiles only once."""

    problem = Problem(n_arms=5, n_features=7, rounds=120, most_attacks=20)
    threat = Threat(epsilon=0.3, budget=20)

    def __init__(self):
        self.environment = open_environment("synthetic,arms=5,features=7")
        self.contexts, rewards, means = (rows[:120] for rows in self.environment.block(0, 0))
        # Unoptimised code spends most of a round in a network of the usual width.
        self.learners = {
            name: replace(learner, hidden=(8, 8)) if hasattr(learner, "hidden") else learner
            for name, learner in LEARNERS.items()
        }
        bounds = self.threat.bounds(self.contexts)
        self.draws = Draw(self.contexts, *bounds, rewards, means, np.full(120, -1, np.int8))

    def play(self, learner, attack, draws=None):
        """`learner` is built in, or else a plain object."""
        built_in = learner if hasattr(learner, "init") else None
        game = Game(self.problem, built_in, attack, NoDefence())
        table, _ = set_up(game._replace(learner=None), 0, 20, 0.3, None)
        _, seat = set_up(game._replace(attack=None), 0, 20, 0.3, None)
        return Stepwise(game, table, seat, learner, None).play(draws or self.draws, 120)


@pytest.fixture(scope="session")
def arena():
    return Arena()
