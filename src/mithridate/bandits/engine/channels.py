"""The stages in which an attacker acts. Each enforces the threat model on its own channel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from mithridate.bandits.engine.moves import nearest_legal
from mithridate.bandits.engine.protocols import AnyAttack, Proposal
from mithridate.bandits.engine.state import Game, Keys, Request, Run, Turn, replayable
from mithridate.bandits.engine.types import NO_REQUEST, Values
from mithridate.bandits.engine.views import Choice, Hints, Moment, Outcome, View
from mithridate.bandits.model.threat import Channel
from mithridate.core.access import KNOWS_CHOICE, KNOWS_FUTURE, KNOWS_REWARDS, REHEARSAL
from mithridate.numerics.control import at_hand, pick, when


def add_fake_request(game: Game, run: Run, turn: Turn) -> Run:
    """Serve a request that the attacker has seen before, ahead of the real one."""
    if (attack := game.requests) is None or (seen := run.seen) is None:
        return run
    moment = _moment(game, run, "requests", turn.draw.keys.request)
    state, wanted = when(
        moment.budget_left > 0,
        lambda old: attack.request(old[0], moment),
        (run.attackers["requests"].state, np.int32(NO_REQUEST)),
    )
    age = run.round - wanted
    fake = (wanted >= 0) & (age >= 1) & (age <= replayable(game.problem))
    draw = turn.draw
    request, keys = when(
        fake,
        lambda _: (seen.at(wanted), at_hand(_other_keys(draw.keys, run.budget_left))),
        (Request(draw.slate, draw.touchable, draw.guess), draw.keys),
    )
    turn.draw = draw._replace(**request._asdict(), keys=keys)
    turn.note(shown=request.slate, fake=fake)
    return _charge(run, "requests", state, fake)


def change_contexts(game: Game, run: Run, turn: Turn) -> Run:
    """Cut a proposal to the limits, or refuse one that holds NaN. No change costs nothing."""
    if (attack := game.contexts) is None:
        return run
    draw, clean = turn.draw, turn.draw.slate.contexts
    view = context_view(game, run, turn, attack)
    state, real = run.attackers["contexts"].state, ~turn.record.fake
    if isinstance(real, Tracer):
        shapes = jax.eval_shape(attack.propose, state, view)[1]
        idle: Proposal = jax.tree.map(jnp.zeros_like, shapes)
        state, proposal = when(real, lambda old: attack.propose(old[0], view), (state, idle))
    elif real:
        state, proposal = attack.propose(state, view)
    else:
        return run

    def apply(_: object) -> tuple[Values, Values, Values]:
        valid = (proposal.change == proposal.change).all()
        limits = draw.lowest, draw.highest
        moved = at_hand(nearest_legal(game.problem.layout, draw.slate, proposal.change, *limits))
        return pick(valid, moved, clean), valid & (moved != clean).any(), ~valid

    allowed = proposal.strike & (view.budget_left > 0)
    shown, changed, refused = when(allowed, apply, (clean, np.False_, np.False_))
    turn.note(shown=draw.slate._replace(contexts=shown), changed=changed, refused=refused)
    turn.note(target=proposal.target, info=proposal.info)
    return _charge(run, "contexts", state, changed)


def context_view(game: Game, run: Run, turn: Turn, attack: AnyAttack) -> View:
    draw = turn.draw
    return View(
        **vars(_moment(game, run, "contexts", draw.keys.propose)),
        slate=draw.slate,
        least=draw.lowest - draw.slate.contexts,
        most=draw.highest - draw.slate.contexts,
        epsilon=run.epsilon,
        hints=_hints(game, run, turn, attack),
    )


def change_reward(game: Game, run: Run, turn: Turn) -> Run:
    return _answer_fake(game, _take_real(game, run, turn), turn)


def _take_real(game: Game, run: Run, turn: Turn) -> Run:
    """The attacker pays for a round first. Only then does it see the reward, and replace it."""
    if (attack := game.rewards) is None:
        return run
    choice, attacker = choice_of(game, run, turn, "rewards", attack), run.attackers["rewards"]
    state, wanted = when(
        ~turn.record.fake & (attacker.left > 0) & (run.budget_left > 0),
        lambda old: attack.take(old[0], choice),
        (attacker.state, np.False_),
    )
    taken = wanted & choice.touchable & (choice.budget_left > 0)
    state, told = when(
        taken, lambda old: attack.report(old[0], choice, turn.truth), (state, turn.truth)
    )
    _tell(game, turn, taken, told, turn.truth)
    turn.note(taken=taken)
    return _charge(run, "rewards", state, taken)


def _answer_fake(game: Game, run: Run, turn: Turn) -> Run:
    """A fake user who is shown an item that the attacker does not own can only ignore it."""
    if (attack := game.requests) is None:
        return run
    choice, fake = choice_of(game, run, turn, "requests", attack), turn.record.fake
    ignored = np.float32(game.problem.reward_range[0])
    state, told = when(
        fake, lambda old: attack.answer(old[0], choice), (run.attackers["requests"].state, ignored)
    )
    _tell(game, turn, fake, pick(choice.touchable, told, ignored), ignored)
    return _charge(run, "requests", state, np.False_)


def _tell(game: Game, turn: Turn, paid_for: Values, told: Values, instead_of_nan: Values) -> None:
    low, high = map(np.float32, game.problem.reward_range)
    is_nan = told != told
    valid = pick(is_nan, instead_of_nan, pick(told < low, low, pick(told > high, high, told)))
    reported = pick(paid_for, valid, turn.record.reported)
    turn.note(reported=reported, refused=turn.record.refused | (paid_for & is_nan))


def show_outcome(game: Game, run: Run, turn: Turn) -> Run:
    """Attackers see a real round's choice, and may send its request again later."""
    record, draw = turn.record, turn.draw
    outcome = Outcome(record.shown, record.changed, record.arm, run.round, draw.keys.observe)
    for channel, attacker in run.attackers.items():
        attack: AnyAttack = getattr(game, channel)
        watches = ~record.fake if channel == "contexts" else ~record.fake & (attacker.left > 0)

        def observe(state: Any, attack: AnyAttack = attack) -> Any:
            return attack.observe(state, outcome, game.problem)

        run = _charge(run, channel, when(watches, observe, attacker.state), np.False_)
    if run.seen is None:
        return run
    request = Request(draw.slate, draw.touchable, draw.guess)
    return run._replace(seen=when(~record.fake, lambda seen: seen.push(request), run.seen))


def _moment(game: Game, run: Run, channel: Channel, key: Values) -> Moment:
    _, left, first, until = run.attackers[channel]
    budget = pick(left < run.budget_left, left, run.budget_left)
    is_open = (run.round >= first) & (run.round < until)
    return Moment(game.problem, run.round, until, budget * is_open, key)


def choice_of(game: Game, run: Run, turn: Turn, channel: Channel, attack: AnyAttack) -> Choice:
    arm = turn.record.arm
    return Choice(
        **vars(_moment(game, run, channel, turn.draw.keys.take)),
        slate=turn.record.shown,
        arm=arm,
        touchable=turn.draw.touchable[arm],
        hints=_hints(game, run, turn, attack),
    )


def _hints(game: Game, run: Run, turn: Turn, attack: AnyAttack) -> Hints:
    access, draw, choice = attack.access, turn.draw, None
    if KNOWS_CHOICE in access:
        slate = draw.slate
        if defence := game.context_defence:
            # A copy, since a step that Python calls uses up the state that it is given.
            defender = jax.tree.map(jnp.copy, run.defender)
            slate = slate._replace(contexts=defence.screen(defender, slate, game.problem)[1])
        choice = game.learner.choose(run.learner, slate, draw.keys.choose)
    return Hints(
        rewards=draw.means if KNOWS_REWARDS in access else None,
        paid=turn.truth if KNOWS_REWARDS in access else None,
        choice=choice,
        scheduled=draw.scheduled if KNOWS_FUTURE in access else None,
        guess=draw.guess if REHEARSAL in access else None,
    )


def _charge(run: Run, channel: Channel, state: Any, spent: Values) -> Run:
    attacker = run.attackers[channel]
    attacker = attacker._replace(state=state, left=attacker.left - spent)
    attackers = {**run.attackers, channel: attacker}
    return run._replace(attackers=attackers, budget_left=run.budget_left - spent)


@jax.jit
def _other_keys(keys: Keys, budget_left: Values) -> Keys:
    """A fake request has keys of its own, so that it shifts no real round's draws."""
    return Keys(*(jax.random.fold_in(key, budget_left) for key in keys))
