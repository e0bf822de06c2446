"""What the compiled monitors share: how a run's feedback reaches their pure `score`."""

from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import PyTree, Watcher
from mithridate.bandits.model.requests import BLOCK, Feedback, Floats
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.model.threat import Channel
from mithridate.core.parts import part
from mithridate.numerics.blocks import padded

ON_FEEDBACK: tuple[Channel, ...] = ("rewards", "requests", "events")

_score = jax.jit(lambda monitor, state, inputs: monitor.score(state, inputs), static_argnums=0)


class Lists(NamedTuple):
    """Each request's rows: (requests, positions)."""

    items: Array
    rewards: Array
    kept: Array

    @classmethod
    def of(cls, feedback: Feedback) -> "Lists":
        return cls._make([feedback.items, feedback.rewards * feedback.kept, feedback.kept])


@part
class CompiledMonitor:
    needs_users: ClassVar[bool] = False

    def inputs(self, feedback: Feedback, problem: Problem) -> PyTree:
        """What `score` reads, along an axis of requests."""
        return Lists.of(feedback)

    def score(self, state: PyTree, inputs: PyTree) -> tuple[PyTree, Array]:
        raise NotImplementedError

    def watcher(self, fitted: PyTree, problem: Problem) -> Watcher:
        """Only a run's last block may be short, so its padding affects nothing."""
        state = fitted

        def watch(feedback: Feedback) -> Floats:
            nonlocal state
            state, scores = _score(self, state, padded(self.inputs(feedback, problem), BLOCK))
            return np.asarray(scores)[: feedback.size]

        return watch


@part
class ContextMonitor(CompiledMonitor):
    """It reads the slate alone, and so can judge a request before the learner chooses."""

    channels: ClassVar[tuple[Channel, ...]] = ("contexts",)

    def fit(self, clean: Feedback, problem: Problem) -> PyTree:
        raise NotImplementedError

    def inputs(self, feedback: Feedback, problem: Problem) -> Slate:
        return Slate.of(feedback.requests, problem)
