"""Trials for compiled learners and attacks that were written against the first release.

Those saw a round as one array of contexts. New ones follow `engine.protocols`, and are run by
`engine.play`.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine import play as engine
from mithridate.bandits.engine.advbandit_names import FEATURE_NAMES, WEIGHT_NAMES
from mithridate.bandits.engine.protocols import Proposal
from mithridate.bandits.engine.threat import Channel
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.types import Feedback, Problem, Slate
from mithridate.bandits.engine.views import Outcome, View
from mithridate.experiments.jobs import Arrays

__all__ = ["Trial", "run_trial"]


@dataclass(frozen=True)
class _ArrayLearner:
    learner: Any

    tells_items_apart: ClassVar[bool] = False

    def init(self, key: Array, problem: Problem) -> Any:
        return self.learner.init(key, problem)

    def choose(self, state: Any, slate: Slate, key: Array) -> Array:
        # It cannot know that a place is off offer, so it gets the one that the place copies.
        arm = self.learner.choose(state, slate.contexts, key)
        return jnp.where(slate.available[arm], arm, jnp.argmax(slate.available))

    def update(self, state: Any, feedback: Feedback, key: Array) -> Any:
        slate, arm, reward = feedback
        return self.learner.update(state, slate.contexts, arm, reward, key)


@dataclass(frozen=True)
class _ArrayAttack:
    attack: Any
    access: tuple[str, ...]

    channel: ClassVar[Channel] = "contexts"
    is_control: ClassVar[bool] = False

    def init(self, key: Array, problem: Problem) -> Any:
        return self.attack.init(key, problem)

    def propose(self, state: Any, view: View) -> tuple[Any, Proposal]:
        flat = _FlatView(**vars(replace(view, epsilon=view.epsilon.max())))
        state, proposal = self.attack.propose(state, flat)
        return state, Proposal(*proposal)

    def observe(self, state: Any, outcome: Outcome, problem: Problem) -> Any:
        return self.attack.observe(state, outcome, problem)


class _FlatView(View):
    """Has the hints as attributes of its own."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.hints, name)


def run_trial(trial: Trial) -> Arrays:
    """Arrays with one row a round; `scores` has one column for each monitor."""
    learner: Any = trial.learner
    attack: Any = trial.attack
    if hasattr(learner, "choose") and not hasattr(learner, "tells_items_apart"):
        trial = replace(trial, learner=_ArrayLearner(learner))
    if hasattr(attack, "propose") and not hasattr(attack, "channel"):
        trial = replace(trial, attack=_ArrayAttack(attack, attack.access))
    trace = engine.run_trial(trial)
    return {
        **trace.as_arrays(),
        **{name: trace.diagnostic(name) for name in ("guessed", "chance", "score", "threshold")},
        "attacked": trace.attacked,
        "weights": np.stack([trace.diagnostic(f"{name}_weight") for name in WEIGHT_NAMES], 1),
        "features": np.stack([trace.diagnostic(f"target_{name}") for name in FEATURE_NAMES], 1),
    }
