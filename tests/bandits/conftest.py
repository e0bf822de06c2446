from contextlib import ExitStack
from dataclasses import replace

import jax
import numpy as np
import pytest

from mithridate.bandits.engine.draws import draws_of, round_keys
from mithridate.bandits.engine.drivers.python import PythonDriver
from mithridate.bandits.engine.lineup import Lineup
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments import open_environment
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.threat import Threat


@pytest.fixture(scope="session")
def digits():
    return open_environment("digits")


@pytest.fixture(autouse=True)
def _no_silent_broadcasts():
    with jax.numpy_rank_promotion("raise"):
        yield


class Arena:
    """One small game for all, played from Python, so that each player compiles only once."""

    threat = Threat(epsilon=0.3, budget=20, reward_range=(-1.0, 1.0))

    def __init__(self):
        self.environment = open_environment("synthetic,arms=5,features=7")
        rounds = self.environment.span(0, 0, 120)
        self.contexts = rounds.contexts
        # Unoptimised code spends most of a round in a network of the usual width.
        self.learners = {
            name: replace(learner, hidden=(8, 8)) if hasattr(learner, "hidden") else learner
            for name, learner in LEARNERS.items()
        }
        draws = draws_of(rounds, round_keys(0, 0, 120), self.threat, self.environment.layout)
        self.draws = draws._replace(scheduled=np.full(120, -1, np.int8))

    def lineup(self, learner, attack):
        return Lineup(Trial(self.environment, learner, 120, 0, attack, self.threat), ExitStack())

    def play(self, learner, attack, draws=None):
        lineup = self.lineup(learner, attack)
        return PythonDriver(lineup.python_game(), lineup.driver.run).play(draws or self.draws)


@pytest.fixture(scope="session")
def arena():
    return Arena()
