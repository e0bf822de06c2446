"""Hands blocks to the compiled stage on contexts, and writes what it did back into them."""

from functools import partial

import jax
import numpy as np

from mithridate.bandits.engine.adversary.purse import Purse
from mithridate.bandits.engine.block import Block, Span
from mithridate.bandits.engine.contexts import (
    Carried,
    ContextStage,
    Draw,
    Limits,
    Notes,
    Prepared,
    Terms,
)
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.warm_up import fitted_screen
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import AnyLearner, ContextAttack, ContextDefence, PyTree
from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.model.views import Hints
from mithridate.core.access import KNOWS_REWARDS, REHEARSAL
from mithridate.numerics.blocks import padded
from mithridate.numerics.streams import stream


@partial(jax.jit, static_argnums=(0, 1, 2))
def starting_state(
    part: AnyLearner | ContextAttack[PyTree], problem: Problem, role: str, seed: int
) -> PyTree:
    state = part.init(stream(seed, f"{role} start"), problem)
    # Weak types would make the second block compile anew.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)


class Staging:
    def __init__(self, trial: Trial, problem: Problem, purse: Purse | None) -> None:
        self._trial, self._problem, self._purse = trial, problem, purse
        attack = trial.attacks.get("contexts")
        assert attack is None or isinstance(attack, ContextAttack)
        defences = [one for one in trial.defences if isinstance(one, ContextDefence)]
        screens = tuple(defences if problem.n_features else ())
        self._for_fakes = ContextStage(problem.unthreatened, None, screens) if screens else None
        self.stage = ContextStage(problem, attack, screens) if attack else self._for_fakes
        self.carried = Carried(
            attack and starting_state(attack, problem, "attack", trial.seed),
            # Copies, since a compiled loop reuses the buffers of the state that it is given.
            tuple(jax.tree.map(np.array, fitted_screen(one, trial)) for one in screens),
        )
        scale = np.where(problem.layout.is_one_hot(problem.n_features), 1.0, trial.threat.epsilon)
        self._epsilon = np.tile(scale.astype(np.float32), (problem.n_arms, 1))
        self._loaded: tuple[Block, int, Draw] | None = None

    def inputs(self, block: Block) -> tuple[ContextStage | None, Carried, Draw, Terms | None]:
        """No attack on contexts sees a fake request."""
        if block.is_fake:
            return self._for_fakes, self.carried._replace(attacker=None), self._draw(block), None
        if not (self.stage and self.stage.attack and (purse := self._purse)):
            # A user's attack may have changed the block since it was last handed over.
            return self.stage, self.carried, self._kept(block, int(block.changed.sum())), None
        terms = Terms._make(
            [np.array([purse.first, purse.until, purse.left], np.int32), self._epsilon]
        )
        return self.stage, self.carried, self._kept(block, 0), terms

    def _kept(self, block: Block, version: int) -> Draw:
        if self._loaded is None or self._loaded[:2] != (block, version):
            draw = self._draw(block)._replace(limits=self._limits(block))
            self._loaded = block, version, jax.device_put(padded(draw, BLOCK))
        return self._loaded[2]

    def _draw(self, block: Block) -> Draw:
        requests = block.shown
        slate = Slate.of(requests._replace(ids=requests.ids.astype(np.int32)), self._problem)
        return Draw._make([slate, requests.number.astype(np.int32), None])

    def _limits(self, block: Block) -> Limits | None:
        if not (self.stage and (attack := self.stage.attack) and self._purse):
            return None
        trial, requests, zeros = self._trial, block.shown, np.zeros(block.size, np.int32)
        # Once the budget is spent no bound or guess is read, and both take time.
        can_act, unknown = self._purse.left > 0, np.zeros_like(block.rounds.means)
        hints = [
            block.rounds.means if KNOWS_REWARDS in attack.access else unknown,
            block.guess if REHEARSAL in attack.access and can_act else unknown,
            zeros if trial.schedule is None else np.int32(trial.schedule[requests.number]),
            zeros,
        ]
        touchable = requests.available & self._problem.in_reach[requests.ids]
        layout = self._problem.layout
        bounds = (
            trial.threat.bounds(requests.own, touchable, layout) if can_act else [requests.own] * 2
        )
        return Limits._make([*bounds, Hints._make(hints)])

    def record(self, span: Span, carried: Carried, notes: Notes, last: Prepared) -> None:
        """Only the last request of the span can have been changed."""
        block, at = span.block, span.at
        self.carried = (
            carried._replace(attacker=self.carried.attacker) if block.is_fake else carried
        )
        if last.changed and self._purse:
            block.show(span.end - 1, np.asarray(last.shown))
            self._purse.spent += 1
        if self.stage and self.stage.attack and not block.is_fake:
            block.refused[at] |= np.asarray(notes.refused)[at]
            block.target[at] = np.asarray(notes.target)[at]
            block.info.append(jax.tree.map(lambda leaf: np.asarray(leaf)[at].copy(), notes.info))
        if notes.screened is not None:
            block.screen(at, np.asarray(notes.screened)[at], np.asarray(notes.may_learn)[at])
