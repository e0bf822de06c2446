"""One small game, with a record of the contexts that the learner was shown."""

from dataclasses import dataclass, replace

import numpy as np
from trials import run_of

from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.protocols import Policy

_random = np.random.default_rng(0)
CONTEXTS = np.float32(_random.normal(size=(120, 5, 7)) / np.sqrt(7))
REWARDS = np.float32(CONTEXTS @ _random.normal(size=7) > _random.normal(0, 0.1, (120, 5)))
TRAFFIC = {"contexts": CONTEXTS, "rewards": REWARDS}
LIMITS = {"epsilon": 0.3, "budget": 20}
LEARNERS_OF_ARMS = [name for name, one in LEARNERS.items() if not hasattr(one, "on_interactions")]
WITHOUT_FEATURES = ("thompson", "cascade-ucb1", "tsallis-inf", "barbar")
SHOWN = {}  # by round, in the latest game


@dataclass(frozen=True)
class Recorded:
    """A built-in learner that is played through `rank` and `learn` alone."""

    learner: object

    def start(self, problem, seed):
        SHOWN.clear()
        return _Recording(self.learner.start(problem, seed))


class _Recording(Policy):
    def __init__(self, policy):
        self.policy, self.learn = policy, policy.learn
        self.tells_items_apart = policy.tells_items_apart

    def rank(self, requests):
        SHOWN.update(zip(requests.number.tolist(), requests.arm_features.copy(), strict=True))
        return self.policy.rank(requests)


def small(spec):
    """Unoptimised code spends most of a round in a network of the usual width."""
    learner = LEARNERS.build(spec)
    return replace(learner, hidden=(8, 8)) if hasattr(learner, "hidden") else learner


def play(learner, attack="none", traffic=TRAFFIC, **limits):
    return run_of(traffic, learner=Recorded(small(learner)), attack=attack, **LIMITS | limits)
