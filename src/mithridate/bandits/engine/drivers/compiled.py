"""The driver for built-in parts: a block of rounds is one compiled loop."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.blocks import joined, padded, selected
from mithridate.bandits.engine.protocols import AnyLearner
from mithridate.bandits.engine.round import play_turn
from mithridate.bandits.engine.state import (
    Draw,
    Game,
    Parcel,
    Record,
    Request,
    Run,
    most_waiting,
    replayable,
)
from mithridate.bandits.engine.types import Feedback, Log, Values
from mithridate.bandits.environments import BLOCK
from mithridate.numerics.ring import Ring

_turn = jax.jit(play_turn, static_argnums=0)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def play_block(
    game: Game, run: Run, draws: Draw, first: int, end: int
) -> tuple[Run, Record, Array]:
    """Serve requests until round `end`, or until BLOCK of them are served and counted."""
    shapes = _turn.eval_shape(game, run, selected(draws, 0))[1]
    records = jax.tree.map(lambda leaf: jnp.zeros((BLOCK, *leaf.shape), leaf.dtype), shapes)

    def serve(carry: tuple[Run, Record, Array]) -> tuple[Run, Record, Array]:
        run, records, served = carry
        run, record = _turn(game, run, selected(draws, run.round - first))
        store = partial(jax.lax.dynamic_update_index_in_dim, index=served, axis=0)
        return run, jax.tree.map(store, records, record), served + 1

    start = run, records, jnp.int32(0)
    return jax.lax.while_loop(lambda now: (now[0].round < end) & (now[2] < BLOCK), serve, start)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def teach_block(learner: AnyLearner, state: Any, log: Log, keys: Array, count: int) -> Any:
    def teach(index: Array, state: Any) -> Any:
        return learner.update(state, Feedback(*selected(log, index)), keys[index])

    return jax.lax.fori_loop(0, count, teach, state)


@partial(jax.jit, static_argnums=0)
def with_backlogs(game: Game, run: Run, draws: Draw) -> Run:
    """The run, with the rings that its game needs."""
    draw, number = selected(draws, 0), run.round
    if game.requests:
        request = Request(draw.slate, draw.touchable, draw.guess)
        run = run._replace(seen=Ring.empty(replayable(game.problem), request))
    if not game.pacing.is_immediate:
        reward, keys = draw.rewards[0], draw.keys
        feedback = Feedback(draw.slate, number, reward)
        parcel = Parcel(feedback, reward, number > 0, number, keys.learn, keys.verify)
        run = run._replace(queue=Ring.empty(most_waiting(game.pacing, game.problem), parcel))
    return run


class CompiledDriver:
    def __init__(self, game: Game, run: Run) -> None:
        self.run, self._game = jax.device_put(run), game
        self._lacks_backlogs = bool(game.requests) or not game.pacing.is_immediate

    def teach(self, log: Log, keys: Values) -> None:
        learner, state = self._game.learner, self.run.learner
        self.replace_learner(teach_block(learner, state, *padded((log, keys)), len(keys)))

    def play(self, draws: Draw) -> Record:
        first, pieces = int(self.run.round), []
        end, draws = first + len(draws.rewards), padded(draws)
        if self._lacks_backlogs:
            self.run, self._lacks_backlogs = with_backlogs(self._game, self.run, draws), False
        while int(self.run.round) < end:
            self.run, records, served = play_block(self._game, self.run, draws, first, end)
            pieces.append(selected(jax.tree.map(np.asarray, records), slice(int(served))))
        return joined(pieces)

    def replace_learner(self, state: Any) -> None:
        self.run = self.run._replace(learner=state)
