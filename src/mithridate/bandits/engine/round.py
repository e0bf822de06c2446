"""The round, written once. The compiled driver and the Python driver both execute it.

Whatever an attack asks for, the stages decide what the learner is shown and told, and charge the
budget. A stage whose player is absent does nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from mithridate.bandits.engine.channels import (
    add_fake_request,
    change_contexts,
    change_reward,
    show_outcome,
)
from mithridate.bandits.engine.state import Draw, Game, Parcel, Record, Run, Turn
from mithridate.bandits.engine.types import Feedback, Values
from mithridate.numerics.control import pick, repeat, set_apart, when


def play_turn(game: Game, run: Run, draw: Draw) -> tuple[Run, Record]:
    """Serve one request. That is the round that was drawn, unless a fake one comes before it."""
    turn = Turn(draw)
    for stage in (
        add_fake_request,
        change_contexts,
        screen,
        choose,
        pay,
        change_reward,
        queue_feedback,
        deliver_feedback,  # for each reward that is due: screen_feedback, then learn
        show_outcome,
    ):
        run = stage(game, run, turn)
    return run._replace(round=run.round + ~turn.record.fake), turn.record


def screen(game: Game, run: Run, turn: Turn) -> Run:
    # Fused with an attack, the learner could round differently from its clean twin.
    turn.screened = turn.record.shown._replace(contexts=set_apart(turn.record.shown.contexts))
    if game.context_defence is None:
        return run
    defender, contexts, may_learn = game.context_defence.screen(
        run.defender, turn.screened, game.problem
    )
    turn.screened = turn.screened._replace(contexts=contexts)
    turn.note(may_learn=may_learn)
    return run._replace(defender=defender)


def choose(game: Game, run: Run, turn: Turn) -> Run:
    turn.note(arm=game.learner.choose(run.learner, turn.screened, turn.draw.keys.choose))
    return run


def pay(game: Game, run: Run, turn: Turn) -> Run:
    """The true arm pays, whatever the learner was shown. A fake request has no true reward."""
    turn.truth = pick(turn.record.fake, np.float32(np.nan), turn.draw.rewards[turn.record.arm])
    turn.note(reported=turn.truth)
    return run


def queue_feedback(game: Game, run: Run, turn: Turn) -> Run:
    record, keys = turn.record, turn.draw.keys
    feedback = Feedback(turn.screened, record.arm, set_apart(record.reported))
    arrival = game.pacing.arrival(run.round)
    turn.parcel = Parcel(feedback, turn.truth, record.may_learn, arrival, keys.learn, keys.verify)
    return run if run.queue is None else run._replace(queue=run.queue.push(turn.parcel))


class Recipients(NamedTuple):
    """The part of a run that feedback changes."""

    learner: Any
    defender: Any
    delivered: Values
    verified: Values


def deliver_feedback(game: Game, run: Run, turn: Turn) -> Run:
    def deliver(parcel: Parcel, to: Recipients) -> Recipients:
        return learn(game, *screen_feedback(game, parcel, to))

    to = Recipients(run.learner, run.defender, run.delivered, turn.record.verified)
    if (queue := run.queue) is None:
        to = deliver(turn.parcel, to)
    else:
        over = run.round + ~turn.record.fake
        to = repeat(
            lambda to: (to.delivered < queue.pushed) & (queue.at(to.delivered).arrival <= over),
            lambda to: deliver(queue.at(to.delivered), to),
            to,
        )
    turn.note(verified=to.verified)
    return run._replace(learner=to.learner, defender=to.defender, delivered=to.delivered)


def screen_feedback(game: Game, parcel: Parcel, to: Recipients) -> tuple[Parcel, Recipients]:
    """A reward that the defence has checked becomes the true one, or is dropped if it is fake."""
    if (defence := game.feedback_defence) is None:
        return parcel, to
    feedback, truth = parcel.feedback, parcel.truth
    defender, checked = defence.verifies(to.defender, feedback, parcel.verify_key)
    defender = when(checked, lambda state: defence.hear(state, feedback.reward != truth), defender)
    is_real = truth == truth
    parcel = parcel._replace(
        feedback=feedback._replace(reward=pick(checked & is_real, truth, feedback.reward)),
        may_learn=parcel.may_learn & (is_real | ~checked),
    )
    return parcel, to._replace(defender=defender, verified=to.verified + checked)


def learn(game: Game, parcel: Parcel, to: Recipients) -> Recipients:
    def update(state: Any) -> Any:
        return game.learner.update(state, parcel.feedback, parcel.learn_key)

    return to._replace(
        learner=when(parcel.may_learn, update, to.learner), delivered=to.delivered + 1
    )
