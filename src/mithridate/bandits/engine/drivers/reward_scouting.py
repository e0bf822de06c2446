"""Play a user's learner against a built-in attack on rewards, with few calls into compiled code.

The attack says ahead for which choices it might take a round. Only at such a choice, and now and
then to look further, are the stages that follow a choice run, for all the rounds since at once.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.blocks import length, padded, selected
from mithridate.bandits.engine.channels import change_reward, choice_of, show_outcome
from mithridate.bandits.engine.protocols import Choosy
from mithridate.bandits.engine.round import pay
from mithridate.bandits.engine.state import Draw, Game, Record, Run, Turn
from mithridate.bandits.engine.types import Problem, Values
from mithridate.bandits.engine.users.learner import OwnLearner
from mithridate.bandits.environments import BLOCK
from mithridate.numerics.packed import PackedStep

_ROUNDS_AHEAD = 50


class _Told(NamedTuple):
    """The part of a round's record that an attack on rewards decides."""

    reported: Values
    taken: Values
    refused: Values


def _turn(draws: Draw, at: Array, arm: Array) -> Turn:
    turn = Turn(selected(draws, at))
    turn.note(arm=arm)
    return turn


def _step(game: Game, block: tuple[Run, Draw], arms: Array, first: Array, end: Array) -> Any:
    """Finish the block's rounds from `first` to `end`. Say how the last went, and what may come."""
    (run, draws), attack = block, game.rewards
    assert attack is not None

    def finish(at: Array, carry: tuple[Run, _Told]) -> tuple[Run, _Told]:
        run, turn = carry[0], _turn(draws, at, arms[at])
        for stage in (pay, change_reward, show_outcome):
            run = stage(game, run, turn)
        told = _Told(turn.record.reported, turn.record.taken, turn.record.refused)
        return run._replace(round=run.round + 1), told

    nothing = _Told(np.float32(0), np.False_, np.False_)
    run, told = jax.lax.fori_loop(first, end, finish, (run, nothing))

    def may_take(later: Array, arm: Array) -> Array:
        then = run._replace(round=run.round + later)
        choice = choice_of(game, then, _turn(draws, end + later, arm), "rewards", attack)
        is_able = jnp.asarray(choice.touchable & (choice.budget_left > 0))
        if not isinstance(attack, Choosy):
            return is_able
        return is_able & jnp.asarray(attack.may_take(run.attackers["rewards"].state, choice))

    each = jax.vmap(jax.vmap(may_take, (None, 0)), (0, None))
    return (run, draws), told, each(jnp.arange(_ROUNDS_AHEAD), jnp.arange(game.problem.n_arms))


@lru_cache(maxsize=64)
def _compiled(attack: Any, problem: Problem) -> PackedStep:
    nobody: Any = None
    return PackedStep(partial(_step, Game(problem, nobody, rewards=attack)))


class RewardScout:
    def __init__(self, attack: Any, problem: Problem) -> None:
        self._step = _compiled(attack, problem)

    def play(self, learner: OwnLearner, run: Run, draws: Draw) -> tuple[Run, Record]:
        count, arms, finished = length(draws), np.zeros(BLOCK, np.int32), 0
        block = run, padded(draws)
        asked: dict[int, _Told] = {}
        may_take: Values = None

        def finish_until(end: int) -> _Told:
            nonlocal block, may_take, finished
            told: _Told
            block, told, may_take = self._step(block, arms, np.int32(finished), np.int32(end))
            finished = end
            return told

        def report(at: int, arm: int, truth: float) -> float:
            arms[at] = arm
            if at - finished < _ROUNDS_AHEAD and not may_take[at - finished, arm]:
                return truth
            asked[at] = finish_until(at + 1)
            return float(asked[at].reported)

        finish_until(0)
        chosen = learner.play(draws.slate, draws.rewards, int(run.round), report)
        finish_until(count)
        records = Record.unattacked(draws.slate, chosen, draws.rewards[np.arange(count), chosen])
        for at, told in asked.items():
            records.reported[at], records.taken[at], records.refused[at] = told
        return jax.device_get(block[0])._replace(delivered=run.delivered + count), records
