"""The driver for a user's learner. No callback is involved, so an exception keeps its traceback."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.block import Span
from mithridate.bandits.engine.contexts import (
    Carried,
    ContextStage,
    Draw,
    Notes,
    Prepared,
    Terms,
    blank_results,
    prepare,
)
from mithridate.bandits.engine.staging import Staging
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.warm_up import history_frames
from mithridate.bandits.model.protocols import Foreseeing
from mithridate.bandits.model.requests import BLOCK, Feedback, Flags
from mithridate.bandits.python.choosing import ChoosingPolicy
from mithridate.bandits.python.learner import UsersLearner
from mithridate.bandits.python.ranking import RankingPolicy
from mithridate.numerics.blocks import padded, selected, stored

Ahead = tuple[Array, Carried, Prepared, Notes]


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def prepare_rounds(
    stage: ContextStage, carried: Carried, draws: Draw, terms: Terms | None, numbers: Array
) -> Ahead:
    """Up to the next strike, and only as far as the attack can do without seeing a choice."""
    first, end, seed = numbers
    if attack := stage.attack:
        sight: Array | int = 1
        if isinstance(attack, Foreseeing) and not attack.access:
            sight = attack.foresight(carried.attacker, stage.problem)
        end = jnp.minimum(end, first + jnp.maximum(sight, 1))

    def step(now: Ahead) -> Ahead:
        at, carried, _, notes = now
        carried, last = prepare(stage, carried, selected(draws, at), terms, seed)
        return at + 1, carried, last, stored(notes, last.notes, at)

    start = first, carried, *blank_results(stage, carried, draws, terms, seed)
    return jax.lax.while_loop(lambda now: (now[0] < end) & ~now[2].changed, step, start)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def observe_rounds(
    stage: ContextStage, carried: Carried, draws: Draw, last: Prepared, arms: Array, numbers: Array
) -> Carried:
    first, end, struck, seed = numbers

    def step(at: Array, carried: Carried) -> Carried:
        draw, changed = selected(draws, at), last.changed & (at == struck)
        seen = last._replace(
            shown=jnp.where(changed, last.shown, draw.slate.contexts), changed=changed
        )
        return stage.observe(carried, draw, seen, arms[at], seed)

    observed: Carried = jax.lax.fori_loop(first, end, step, carried)
    return observed


class PythonDriver:
    def __init__(self, learner: UsersLearner, trial: Trial, staging: Staging) -> None:
        self._learner, self._trial, self._seed, self._staging = learner, trial, trial.seed, staging
        self.can_learn_at_once = isinstance(learner.policy, ChoosingPolicy) and trial.slots == 1
        self._prepared: tuple[Span, Prepared] | None = None

    def renew(self) -> None:
        self._learner.renew()

    def teach_history(self, history: Iterable[Feedback]) -> None:
        """Never from a copy, which would miss all that a user's learner holds outside itself."""
        if not isinstance(policy := self._learner.policy, RankingPolicy):
            for feedback in history:
                policy.learn(feedback)
            return
        for feedback, (rows, logged) in zip(history, history_frames(self._trial), strict=True):
            policy.learn_copy(rows, feedback.kept[logged])

    def teach(self, feedback: Feedback) -> None:
        self._learner.policy.learn(feedback)

    def turned_nan(self) -> bool:
        return self._learner.turned_nan()

    def play(self, span: Span, stops: Flags | None) -> tuple[int, int]:
        block, learned = span.block, span.first
        if stage := self._staging.stage:
            span = self._prepare(span)
        if stops is None:
            requests = block.screened.at(span.at)
            block.arms[span.at] = self._learner.policy.lists(requests, span.rounds)
        else:
            learned, span = self._play_and_learn(span, stops)
        if stage and stage.attack and not block.is_fake:
            self._observe(span)
        return learned, span.end

    def _play_and_learn(self, span: Span, stops: Flags) -> tuple[int, Span]:
        block, policy = span.block, self._learner.policy
        assert isinstance(policy, ChoosingPolicy)
        # Rows are made ready many rounds ahead, which is wasted past a certain stop.
        if len(certain := np.flatnonzero(stops[span.at].all(axis=1))):
            span = span._replace(end=span.first + int(certain[0]) + 1)
        (paid, answered), at = block.in_first_position, span.at
        truth = paid[at], answered[at] & block.may_learn[at, None], stops[at]
        arms = policy.play_and_learn(block.screened.at(at), span.rounds, *truth)
        span = span._replace(end=span.first + len(arms))
        block.arms[span.at, 0] = arms
        return span.end - stops.item(span.end - 1, arms[-1]), span

    def _prepare(self, span: Span) -> Span:
        """The stage may be ahead of the learner, if an attack on rewards stopped that."""
        block, ready = span.block, self._prepared and self._prepared[0]
        if not (ready and ready.block is block and span.first < ready.end):
            stage, *inputs = self._staging.inputs(block)
            if stage is None:
                return span
            numbers = np.array([span.first, span.end, self._seed], np.int32)
            end, carried, last, notes = prepare_rounds(stage, *inputs, numbers)
            self._staging.record(ready := span._replace(end=int(end)), carried, notes, last)
            if not block.is_fake:
                self._prepared = ready, last
        return span._replace(end=min(span.end, ready.end))

    def _observe(self, span: Span) -> None:
        assert self._prepared is not None
        (ready, last), (stage, carried, draws, _) = self._prepared, self._staging.inputs(span.block)
        numbers = np.array([span.first, span.end, ready.end - 1, self._seed], np.int32)
        arms = padded(span.block.arms[:, 0], BLOCK)
        self._staging.carried = observe_rounds(stage, carried, draws, last, arms, numbers)
