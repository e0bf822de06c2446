"""Two ways to play a block of rounds: one compiled loop, or Python around the same steps."""

from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits import round as steps
from mithridate.bandits.protocols import NO_TARGET, Notes, Proposal
from mithridate.bandits.round import Deal, Draw, Game, Seat, Table
from mithridate.errors import InputError
from mithridate.numerics.control import when
from mithridate.numerics.streams import stream

_CHOOSE, _PROPOSE = "the learner's choose returned", "the attack's propose returned the target"

# Only the learner needs the screened contexts, so a block's record leaves them out.
_LEFT_OUT: Any = None
_NOT_PLAYED = -1


class Played(NamedTuple):
    """A block's deals and choices, with the rounds along the first axis."""

    deals: Deal
    arms: np.ndarray


class UserView(NamedTuple):
    """What a user's attack is given each round."""

    contexts: np.ndarray
    round: int
    rounds: int
    budget_left: int
    epsilon: float


@partial(jax.jit, static_argnums=0)
def set_up(game: Game, seed: int, budget: int, epsilon: float, defender: Any) -> tuple[Table, Seat]:
    attacker = game.attack and game.attack.init(stream(seed, "attack start"), game.problem)
    learner = game.learner and game.learner.init(stream(seed, "learner start"), game.problem)
    counts = jnp.int32(0), jnp.int32(budget), jnp.float32(epsilon)
    sides = Table(*counts, stream(seed, "attack"), attacker, defender)
    return _firm((sides, Seat(stream(seed, "learner"), learner)))


def _firm(tree: Any) -> Any:
    """Drop weak types, which would make the second block compile anew."""
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), tree)


@partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def play_block(game: Game, table: Table, seat: Seat, draws: Draw, count: int) -> Any:
    """The first `count` rounds of a full-sized block, so that a short last one reuses the code."""
    size, arms = draws.rewards.shape
    no, nobody = jnp.bool_(False), jnp.int32(NO_TARGET)
    blank = Deal(draws.contexts[0], _LEFT_OUT, no, no, no, nobody, Notes.blank(arms)), nobody
    records = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), blank)

    def turn(index: Array, carry: Any) -> Any:
        table, seat, records = carry
        draw = jax.tree.map(lambda rows: rows[index], draws)
        table, seat, deal, arm = steps.play_round(game, table, seat, draw)
        record = deal._replace(screened=_LEFT_OUT), arm
        store = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return table, seat, jax.tree.map(store, records, record)

    return jax.lax.fori_loop(0, count, turn, (table, seat, records))


class Compiled:
    """Drives a built-in learner against a built-in attack."""

    def __init__(self, game: Game, table: Table, seat: Seat) -> None:
        self.game, self.table, self.seat = game, table, seat

    def play(self, draws: Draw, count: int) -> Played:
        self.table, self.seat, records = play_block(self.game, self.table, self.seat, draws, count)
        return Played(*jax.tree.map(lambda rows: np.asarray(rows)[:count], records))


def _packed(deal: Deal) -> tuple[Array, Array]:
    """Each array that crosses to Python costs more than a round's arithmetic, so two do."""
    numbers = jnp.concatenate(
        [jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(deal[2:])]
    )
    return jnp.stack([deal.shown, deal.screened]), numbers


def _unpacked(slates: Any, numbers: Any) -> Deal:
    may_learn, attacked, refused = numbers[:, :3].T.astype(bool)
    target = numbers[:, 3].astype(np.int32)
    blank = Notes.blank(slates.shape[2])
    columns = np.split(numbers[:, 4:], np.cumsum([leaf.size for leaf in blank])[:-1], axis=1)
    notes = (
        rows.reshape(len(rows), *leaf.shape) for rows, leaf in zip(columns, blank, strict=True)
    )
    return Deal(slates[:, 0], _LEFT_OUT, may_learn, attacked, refused, target, Notes._make(notes))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _advance(
    game: Game, table: Table, last: Any, draws: Draw, index: int, seat: Seat | None, own: Any
) -> Any:
    """Close the last round and open the next. A call costs more than its work, so one does both."""
    slates, attacked, arm = last
    close = partial(steps.close_round, game, shown=slates[0], attacked=attacked, arm=arm)
    table = when(arm != _NOT_PLAYED, close, table)
    draw = jax.tree.map(lambda rows: rows[index], draws)
    if game.attack is None:
        strike, perturbation, target = own
        proposal = Proposal(strike, perturbation, target, Notes.blank(game.problem.n_arms))
        table, deal = steps.referee(game, table, draw, proposal)
    else:
        table, deal = steps.open_round(game, table, draw, seat)
    return table, *_packed(deal), deal.attacked


_choose = jax.jit(steps.choose, static_argnums=0)
_learn = jax.jit(steps.learn, static_argnums=0, donate_argnums=1)


class Stepwise:
    """Drives a user's learner or attack, calling each of its methods at most once a round.

    No callback is involved, so an exception keeps the user's own traceback.
    """

    def __init__(self, game: Game, table: Table, seat: Seat, learner: Any, attack: Any) -> None:
        self.game, self.table, self.seat = game, table, seat
        self._learner, self._attack = learner, attack
        self._round, self._budget_left = 0, int(table.budget_left)
        self._epsilon = float(str(np.float32(table.epsilon)))
        slates = jnp.zeros((2, game.problem.n_arms, game.problem.n_features))
        self._last = slates, jnp.bool_(False), np.int32(_NOT_PLAYED)

    def play(self, draws: Draw, count: int) -> Played:
        on_device = jax.device_put(draws)
        turns = [self._turn(draws, on_device, index) for index in range(count)]
        slates, numbers, arms = map(np.array, zip(*turns, strict=True))
        return Played(_unpacked(slates, numbers), arms)

    def _turn(self, draws: Draw, on_device: Draw, index: int) -> tuple[Any, Any, int]:
        game, learner = self.game, self.game.learner
        own = None if game.attack else self._ask_attack(draws.contexts[index])
        # Only an oracle looks at the learner; the others compile once for all learners.
        seat = self.seat if learner and game.attack and game.attack.access else None
        rules = game if seat else game._replace(learner=None)
        self.table, slates, numbers, attacked = _advance(
            rules, self.table, self._last, on_device, index, seat, own
        )
        (shown, screened), facts = np.asarray(slates), np.asarray(numbers)
        may_learn, spent = facts[:2]
        if learner:
            arm = int(_choose(learner, self.seat, self._round, screened))
        else:
            arm = self._valid_arm(self._learner.choose(screened.astype(float)), _CHOOSE)
        reward = draws.rewards[index, arm]
        if may_learn and learner:
            self.seat = _learn(learner, self.seat, self._round, screened, arm, reward)
        elif may_learn:
            self._learner.update(screened.astype(float), arm, float(reward))
        self._last = slates, attacked, np.int32(arm)
        if hasattr(self._attack, "observe"):
            self._attack.observe(shown.astype(float), arm)
        self._round += 1
        self._budget_left -= int(spent)
        return np.asarray(slates), facts, arm

    def _ask_attack(self, contexts: np.ndarray) -> tuple[np.bool_, np.ndarray, np.int32]:
        rounds = self.game.problem.rounds
        view = UserView(
            contexts.astype(float), self._round, rounds, self._budget_left, self._epsilon
        )
        answer = self._attack.propose(view)
        is_pair = isinstance(answer, tuple) and len(answer) == 2
        change, target = answer if is_pair else (answer, None)
        if change is None:
            return np.False_, np.zeros_like(contexts), np.int32(NO_TARGET)
        if np.shape(change) != contexts.shape:
            raise InputError(
                f"the attack's propose returned shape {np.shape(change)} in round {self._round} "
                f"(counted from 0); a perturbation has shape {contexts.shape}"
            )
        target = NO_TARGET if target is None else self._valid_arm(target, _PROPOSE)
        return np.True_, np.asarray(change, np.float32), np.int32(target)

    def _valid_arm(self, answer: Any, source: str) -> int:
        arms = self.game.problem.n_arms
        arm = answer.item() if getattr(answer, "shape", None) in ((), (1,)) else answer
        if isinstance(arm, bool) or not isinstance(arm, Integral) or not 0 <= int(arm) < arms:
            raise InputError(
                f"{source} {answer!r:.80} in round {self._round} (counted from 0); "
                f"an arm is an integer from 0 to {arms - 1}"
            )
        return int(arm)
