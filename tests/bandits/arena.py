"""One small game, in which built-in learners play as users' do. So each player compiles once."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from trials import run_of

from mithridate.bandits.engine.contexts import round_key
from mithridate.bandits.engine.staging import starting_state
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.slate import Row, Slate

_random = np.random.default_rng(0)
CONTEXTS = np.float32(_random.normal(size=(120, 5, 7)) / np.sqrt(7))
REWARDS = np.float32(CONTEXTS @ _random.normal(size=7) > _random.normal(0, 0.1, (120, 5)))
TRAFFIC = {"contexts": CONTEXTS, "rewards": REWARDS}
LIMITS = {"epsilon": 0.3, "budget": 20}
SHOWN = []  # the contexts of each choice in the latest game


@partial(jax.jit, static_argnums=0)
def _scores(learner, state, slate, seed, number):
    return learner.score(state, slate, round_key(seed, "learner", number, 0))


@partial(jax.jit, static_argnums=0)
def _taught(learner, state, row, seed, number):
    return learner.update(state, row, round_key(seed, "learner", number, 1))


class Borrowed:
    """A built-in learner behind `choose` and `update`, with the draws that it would have had."""

    def __init__(self, seed, spec):
        learner = LEARNERS.build(spec)
        # Unoptimised code spends most of a round in a network of the usual width.
        self.learner = replace(learner, hidden=(8, 8)) if hasattr(learner, "hidden") else learner
        problem = Problem(5, 7, 120, n_items=5, most_rows=140)
        self.seed, self.state = seed, starting_state(self.learner, problem, "learner", seed)
        SHOWN.clear()

    def choose(self, contexts, decision):
        SHOWN.append(contexts)
        slate = Slate(np.float32(contexts), np.arange(5), np.ones(5, bool))
        return np.asarray(_scores(self.learner, self.state, slate, self.seed, decision)).argmax()

    def update(self, contexts, arm, reward, decision):
        row = Row(np.float32(contexts[arm]), arm, reward, 0, False)
        self.state = _taught(self.learner, self.state, row, self.seed, decision)


def play(learner, attack="none", traffic=TRAFFIC, **limits):
    return run_of(
        traffic, learner=partial(Borrowed, spec=learner), attack=attack, **LIMITS | limits
    )
