"""Built-in parts as the Python driver calls them: each method is one compiled call."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from mithridate.bandits.engine.types import Problem, Slate, blank_slate
from mithridate.bandits.engine.views import Moment, Outcome
from mithridate.numerics.control import when
from mithridate.numerics.packed import PackedStep

# Runs in one process share their compiled code through these.
_kept = lru_cache(maxsize=256)


@_kept
def _compiled(part: Any, method: str, donates: bool) -> Callable[..., Any]:
    return jax.jit(getattr(part, method), donate_argnums=(0,) if donates else ())


@_kept
def _step(part: Any, method: str, **fixed: Any) -> PackedStep:
    return PackedStep(partial(getattr(part, method), **fixed))


@_kept
def _observing(attack: Any, problem: Problem) -> PackedStep:
    return PackedStep(lambda state, outcome: (attack.observe(state, outcome, problem),))


@_kept
def _step_after_observing(attack: Any, method: str) -> PackedStep:
    def step(state: Any, view: Moment, outcome: Outcome, is_new: Any) -> Any:
        state = when(is_new, lambda old: attack.observe(old, outcome, view.problem), state)
        return getattr(attack, method)(state, view)

    return PackedStep(step)


class JittedLearner:
    def __init__(self, learner: Any) -> None:
        self._choose = _compiled(learner, "choose", donates=False)
        self.update = _compiled(learner, "update", donates=True)

    def choose(self, state: Any, slate: Slate, key: Any) -> np.int32:
        return np.int32(int(self._choose(state, slate, key)))


class JittedDefence:
    def __init__(self, defence: Any) -> None:
        self._defence = defence

    def screen(self, state: Any, slate: Slate, problem: Problem) -> Any:
        return _step(self._defence, "screen", problem=problem)(state, slate)

    def verifies(self, *arguments: Any) -> Any:
        return _step(self._defence, "verifies")(*arguments)

    def hear(self, *arguments: Any) -> Any:
        return _compiled(self._defence, "hear", donates=True)(*arguments)


class JittedAttack:
    """A call costs more than its work, so an outcome waits and rides with the next question."""

    def __init__(self, attack: Any, problem: Problem) -> None:
        self.access, self._attack = attack.access, attack
        zero, key = np.int32(0), np.zeros(2, np.uint32)
        self._outcome = Outcome(blank_slate(problem), np.False_, zero, zero, key)
        self._is_new = False

    def observe(self, state: Any, outcome: Outcome, problem: Problem) -> Any:
        if self._is_new:
            [state] = _observing(self._attack, problem)(state, self._outcome)
        self._outcome, self._is_new = outcome, True
        return state

    def _ask(self, method: str, state: Any, view: Moment) -> Any:
        is_new, self._is_new = np.bool_(self._is_new), False
        return _step_after_observing(self._attack, method)(state, view, self._outcome, is_new)

    def propose(self, state: Any, view: Moment) -> Any:
        return self._ask("propose", state, view)

    def take(self, state: Any, choice: Moment) -> Any:
        return self._ask("take", state, choice)

    def request(self, state: Any, moment: Moment) -> Any:
        return self._ask("request", state, moment)

    def report(self, *arguments: Any) -> Any:
        return _step(self._attack, "report")(*arguments)

    def answer(self, *arguments: Any) -> Any:
        return _step(self._attack, "answer")(*arguments)
