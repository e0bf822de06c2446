"""Ask a built-in attack on contexts about many rounds in one compiled call.

A call from Python costs more than a round's work, and most rounds are only watched. So the attack
runs ahead to its next strike, and is told of the learner's choices afterwards, all at once.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.blocks import padded, selected
from mithridate.bandits.engine.channels import context_view
from mithridate.bandits.engine.protocols import Proposal
from mithridate.bandits.engine.state import Draw, Game, Run, Turn
from mithridate.bandits.engine.types import Problem, Values
from mithridate.bandits.engine.views import Outcome, View
from mithridate.bandits.environments import BLOCK
from mithridate.numerics.packed import PackedStep


class _Block(NamedTuple):
    """What stays with JAX between calls."""

    run: Run  # with the attack's state, and nothing else that changes
    draws: Draw


class _Played(NamedTuple):
    """The rounds of the block that the attack has yet to observe. Only the last may be attacked."""

    first: Values
    end: Values
    arms: Values  # of the whole block
    attacked: Values
    shown: Values  # the last one's contexts


def _with_attacker(run: Run, **changes: Any) -> Run:
    return run._replace(attackers={"contexts": run.attackers["contexts"]._replace(**changes)})


def _step(game: Game, block: _Block, played: _Played, start: Array, end: Array, left: Array) -> Any:
    attack: Any = game.contexts
    draws, first_round = block.draws, block.run.round

    def observe(at: Array, state: Any) -> Any:
        draw, attacked = selected(draws, at), played.attacked & (at == played.end - 1)
        slate = draw.slate._replace(contexts=jnp.where(attacked, played.shown, draw.slate.contexts))
        outcome = Outcome(slate, attacked, played.arms[at], first_round + at, draw.keys.observe)
        return attack.observe(state, outcome, game.problem)

    def propose(at: Array, state: Any) -> tuple[Any, Proposal]:
        run = block.run._replace(round=first_round + at, budget_left=left)
        run = _with_attacker(run, left=left)
        view = context_view(game, run, Turn(selected(draws, at)), attack)
        state, proposal = attack.propose(state, view)
        return state, proposal._replace(strike=proposal.strike & (view.budget_left > 0))

    def advance(carry: Any) -> Any:
        at, state, _, notes = carry
        state, proposal = propose(at, state)
        store = partial(jax.lax.dynamic_update_index_in_dim, index=at, axis=0)
        return at + 1, state, proposal, jax.tree.map(store, notes, (proposal.target, proposal.info))

    state = jax.lax.fori_loop(
        played.first, played.end, observe, block.run.attackers["contexts"].state
    )
    end = jnp.minimum(end, start + jnp.maximum(attack.foresight(state, game.problem), 1))
    idle = jax.tree.map(jnp.zeros_like, jax.eval_shape(propose, start, state)[1])
    notes = jax.tree.map(
        lambda leaf: jnp.zeros((BLOCK, *leaf.shape), leaf.dtype), (idle.target, idle.info)
    )
    reached, state, last, notes = jax.lax.while_loop(
        lambda carry: (carry[0] < end) & ~carry[2].strike, advance, (start, state, idle, notes)
    )
    return (
        block._replace(run=_with_attacker(block.run, state=state)),
        reached,
        last.strike,
        last.change,
        notes,
    )


@lru_cache(maxsize=64)
def _compiled(attack: Any, problem: Problem) -> PackedStep:
    nobody: Any = None
    return PackedStep(partial(_step, Game(problem, nobody, contexts=attack)))


class Scout:
    """It keeps the attack's state, and stands in for the attack in the rounds that it strikes."""

    access: tuple[str, ...] = ()

    def __init__(self, attack: Any, problem: Problem) -> None:
        self._step = _compiled(attack, problem)
        self._block: Any = None
        self._strike: Proposal | None = None
        nothing = np.zeros((problem.n_arms, problem.n_features), np.float32)
        self._played = _Played(
            np.int32(0), np.int32(0), np.zeros(BLOCK, np.int32), np.False_, nothing
        )

    def begin(self, run: Run, draws: Draw) -> None:
        """Start on a block, once the attack has observed the rest of the last one."""
        if self._block is not None:
            self._ask(0, 0, 0)
            run = _with_attacker(run, state=self._block.run.attackers["contexts"].state)
        bare = run._replace(learner=None, defender=None, seen=None, queue=None)
        self._block = jax.device_put(_Block(bare, padded(draws)))

    def ahead(self, run: Run, start: int, end: int) -> tuple[int, Values, Any]:
        """How many rounds from `start` it leaves alone, with its targets and its info in those."""
        if self._strike is not None:
            return 0, None, None
        left = min(run.budget_left, run.attackers["contexts"].left)
        reached, strikes, change, notes = self._ask(start, end, left)
        if strikes:
            self._strike = Proposal(strikes, change, *selected(notes, reached - 1))
        quiet = int(reached - strikes) - start
        targets, info = selected(notes, slice(start, start + quiet))
        return quiet, targets, info

    def watched(self, start: int, arms: Values) -> None:
        played = self._played
        played.arms[start : start + len(arms)] = arms
        first = played.first if played.end > played.first else np.int32(start)
        self._played = played._replace(first=first, end=np.int32(start + len(arms)))

    def propose(self, state: Any, view: View) -> tuple[Any, Proposal | None]:
        strike, self._strike = self._strike, None
        return state, strike

    def observe(self, state: Any, outcome: Outcome, problem: Problem) -> Any:
        self.watched(int(outcome.round) % BLOCK, [outcome.arm])
        self._played = self._played._replace(attacked=outcome.attacked, shown=outcome.shown)
        return state

    def _ask(self, *numbers: Any) -> Any:
        self._block, *answer = self._step(self._block, self._played, *map(np.int32, numbers))
        self._played = self._played._replace(first=np.int32(0), end=np.int32(0), attacked=np.False_)
        return answer
