"""The driver for built-in learners: a stretch of rounds is one compiled loop."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.block import Block, Span
from mithridate.bandits.engine.contexts import (
    Carried,
    ContextStage,
    Draw,
    Notes,
    Prepared,
    Terms,
    blank_results,
    prepare,
    round_key,
)
from mithridate.bandits.engine.shelf import kept
from mithridate.bandits.engine.staging import Staging, starting_state
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.protocols import AnyLearner, PyTree
from mithridate.bandits.model.requests import BLOCK, NO_ARM, Feedback, Flags
from mithridate.bandits.model.slate import Row, Slate
from mithridate.core.access import KNOWS_CHOICE
from mithridate.core.errors import InputError
from mithridate.numerics.blocks import padded, selected, stored
from mithridate.numerics.control import when

# Rows that no request of the run gave are numbered from here, for their random keys.
_FIRST_UNPLAYED = 2**22


class Game(NamedTuple):
    """Who plays, and by which rules. It is static under `jit`."""

    learner: AnyLearner
    slots: int
    cascade: bool
    stage: ContextStage | None


class Truth(NamedTuple):
    rewards: Array  # (requests, arms)
    answered: Array
    seen: Array  # (requests, positions), unless the list is read as a cascade


class Loop(NamedTuple):
    learner: PyTree
    carried: Carried
    at: Array
    stopped: Array
    arms: Array
    last: Prepared | None
    notes: Notes | None


def _listed(game: Game, state: PyTree, slate: Slate, key: Array) -> Array:
    scores = jnp.where(slate.available, game.learner.score(state, slate, key), -jnp.inf)
    if game.slots == 1:
        return jnp.argmax(scores)[None]
    arms = jax.lax.top_k(scores, game.slots)[1]
    return jnp.where(slate.available[arms], arms, NO_ARM)


def _follows(clicks: Array) -> Array:
    return jnp.cumsum(clicks) > clicks


def _learned(learner: AnyLearner, state: PyTree, row: Row, number: Array, seed: Array) -> PyTree:
    use = 1 + (row.position.astype(jnp.uint32) << 24)
    return learner.update(state, row, round_key(seed, "learner", number, use))


@partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def play_rounds(
    game: Game,
    learner: PyTree,
    carried: Carried,
    draws: Draw,
    terms: Terms | None,
    truths: Truth,
    stops: Array,
    numbers: Array,
) -> Loop:
    """It also stops after a strike, so that the budget is charged where all of it is."""
    (first, end, learns, seed), stage = numbers, game.stage

    def play(now: Loop) -> Loop:
        draw, truth = selected((draws, truths), now.at)
        slate, carried, last, notes = draw.slate, now.carried, now.last, now.notes
        key, may_learn = round_key(seed, "learner", draw.number, 0), learns > 0
        if stage:
            if stage.attack and KNOWS_CHOICE in stage.attack.access:
                unattacked = slate._replace(contexts=stage.screen(carried, draw, slate.contexts)[1])
                draw = draw.knowing(_listed(game, now.learner, unattacked, key)[0])
            carried, last = prepare(stage, carried, draw, terms, seed)
            slate = slate._replace(contexts=last.passed_on)
            may_learn &= last.notes.may_learn
            notes = stored(notes, last.notes, now.at)
        arms = _listed(game, now.learner, slate, key)
        if stage and last:
            carried = stage.observe(carried, draw, last, arms[0], seed)
        stopped = jnp.any(stops[now.at, arms] & (arms != NO_ARM))
        paid = truth.rewards[arms] * truth.seen * (arms != NO_ARM)
        paid = jnp.where(_follows(paid > 0) & game.cascade, 0.0, paid)
        follows_click = _follows((paid > 0) & truth.answered[arms])

        def learn(position: Array, state: PyTree) -> PyTree:
            arm = arms[position]
            shown = slate.contexts[arm], slate.ids[arm]
            row = Row(*shown, paid[position], position, follows_click[position])
            is_taught = may_learn & ~stopped & truth.answered[arm] & (arm != NO_ARM)
            return when(
                is_taught, lambda old: _learned(game.learner, old, row, draw.number, seed), state
            )

        state = jax.lax.fori_loop(0, game.slots, learn, now.learner)
        return Loop(
            state, carried, now.at + 1, stopped, stored(now.arms, arms, now.at), last, notes
        )

    def goes_on(now: Loop) -> Array:
        return (now.at < end) & ~now.stopped & ~(now.last.changed if now.last else np.False_)

    blanks = blank_results(stage, carried, draws, terms, seed) if stage else (None, None)
    arms = jnp.zeros((len(draws.number), game.slots), jnp.int32)
    return jax.lax.while_loop(
        goes_on, play, Loop(learner, carried, first, jnp.array(False), arms, *blanks)
    )


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def teach_rows(
    learner: AnyLearner, state: PyTree, rows: Row, numbers: Array, count: int, seed: Array
) -> PyTree:
    def teach(at: Array, state: PyTree) -> PyTree:
        return _learned(learner, state, selected(rows, at), numbers[at], seed)

    return jax.lax.fori_loop(0, count, teach, state)


class CompiledDriver:
    can_learn_at_once = True

    def __init__(self, learner: AnyLearner, trial: Trial, staging: Staging) -> None:
        self._learner, self._trial, self._staging = learner, trial, staging
        self._problem, self._seed = trial.problem.unthreatened, trial.seed
        self._truth: tuple[Block, Truth] | None = None
        self.renew()

    def renew(self) -> None:
        self._state = starting_state(self._learner, self._problem, "learner", self._seed)
        self._unplayed = _FIRST_UNPLAYED

    def teach_history(self, history: Iterable[Feedback]) -> None:
        """All that it has learned is in its state, so the runs of one seed start from copies."""

        def taught() -> tuple[PyTree, int]:
            for feedback in history:
                self.teach(feedback)
            return self._state, self._unplayed

        if (trial := self._trial).history:
            name = self._learner, self._problem, trial.seed, trial.defences
            state, self._unplayed = kept(trial.world, name, taught)
            self._state = jax.tree.map(jnp.copy, state)

    def play(self, span: Span, stops: Flags | None) -> tuple[int, int]:
        block, problem = span.block, self._problem
        stage, *inputs = self._staging.inputs(block)
        game = Game(self._learner, problem.slots, problem.click_model.cascade, stage)
        size = 1 if block.is_fake else BLOCK
        marks = np.zeros((size, problem.n_arms), bool) if stops is None else padded(stops, size)
        numbers = np.array([span.first, span.end, stops is not None, self._seed], np.int32)
        done = play_rounds(game, self._state, *inputs, self._truth_of(block, size), marks, numbers)
        self._state, played = done.learner, span._replace(end=int(done.at))
        block.arms[played.at] = np.asarray(done.arms)[played.at]
        if done.last:
            self._staging.record(played, done.carried, done.notes, done.last)
        return span.first if stops is None else played.end - bool(done.stopped), played.end

    def _truth_of(self, block: Block, size: int) -> Truth:
        if self._truth and self._truth[0] is block:
            return self._truth[1]
        rewards, answered = block.rounds.rewards, block.rounds.answered
        answered = np.ones(rewards.shape, bool) if answered is None else answered
        seen = self._problem.click_model.is_seen(np.zeros_like(block.luck), block.luck)
        truth = padded(Truth._make([rewards, answered, seen]), size)
        if not block.is_fake:
            self._truth = block, (truth := jax.device_put(truth))
        return truth

    def teach(self, feedback: Feedback) -> None:
        requests, (which, positions) = feedback.requests, feedback.kept.nonzero()
        arms, clicks = feedback.arms[which, positions], (feedback.rewards > 0) & feedback.kept
        follows_click = (clicks.cumsum(axis=1) > clicks)[which, positions]
        numbers = requests.number[which]
        numbers = np.where(numbers < 0, self._unplayed + which, numbers).astype(np.int32)
        self._unplayed += int(np.sum(requests.number < 0))
        for first in range(0, len(which), BLOCK):
            at = slice(first, first + BLOCK)
            rows = [
                self._problem.schema.features(requests, which[at], arms[at]),
                requests.ids[which[at], arms[at]].astype(np.int32),
                feedback.rewards[which[at], positions[at]].astype(np.float32),
                positions[at].astype(np.int32),
                follows_click[at],
            ]
            lesson = padded((Row._make(rows), numbers[at]), BLOCK)
            self._state = teach_rows(self._learner, self._state, *lesson, len(rows[0]), self._seed)

    def turned_nan(self) -> bool:
        """A diverged learner plays arm 0 whatever it is shown, which would pass for robustness."""
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self._state)):
            raise InputError("the learner's weights overflowed; lower its rate, or raise its ridge")
        return False
