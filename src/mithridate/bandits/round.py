"""The refereed round.

Whatever an attack proposes, the round decides what the learner is shown, charges the budget and
pays the reward of the true context. Both drivers are made of the steps in this module.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.protocols import (
    KNOWS_CHOICE,
    KNOWS_FUTURE,
    KNOWS_REWARDS,
    Attack,
    Contexts,
    Defence,
    Learner,
    Notes,
    OracleView,
    Outcome,
    Problem,
    Proposal,
    View,
)
from mithridate.numerics.control import when


class Game(NamedTuple):
    """Who plays. Static under `jit`; None stands for a user's object, which Python calls."""

    problem: Problem
    learner: Learner | None
    attack: Attack | None
    defence: Defence


class Draw(NamedTuple):
    """One round's truth, and the values between which each shown entry must lie."""

    contexts: Any
    lowest: Any
    highest: Any
    rewards: Any
    means: Any
    scheduled: Any


class Table(NamedTuple):
    """The referee's side of a run."""

    round: Array
    budget_left: Array
    epsilon: Array
    attack_key: Array
    attacker: Any
    defender: Any


class Seat(NamedTuple):
    """A built-in learner's side."""

    key: Array
    state: Any


class Deal(NamedTuple):
    """A round up to the learner's choice."""

    shown: Contexts  # after the attack: what monitors see
    screened: Contexts  # after the defence: what the learner sees
    may_learn: Array
    attacked: Array
    refused: Array
    target: Array
    notes: Notes


def _key(stream: Array, round: Array, step: int) -> Array:
    return jax.random.fold_in(stream, 2 * round + step)


def choose(learner: Learner, seat: Seat, round: Array, contexts: Contexts) -> Array:
    return learner.choose(seat.state, contexts, _key(seat.key, round, 0))


def learn(
    learner: Learner, seat: Seat, round: Array, contexts: Contexts, arm: Array, reward: Array
) -> Seat:
    state = learner.update(seat.state, contexts, arm, reward, _key(seat.key, round, 1))
    return seat._replace(state=state)


def attackers_view(game: Game, table: Table, draw: Draw, seat: Seat | None) -> View:
    assert game.attack is not None
    view = View(
        contexts=draw.contexts,
        least=draw.lowest - draw.contexts,
        most=draw.highest - draw.contexts,
        epsilon=table.epsilon,
        round=table.round,
        rounds=game.problem.rounds,
        budget_left=table.budget_left,
        key=_key(table.attack_key, table.round, 0),
    )
    access = game.attack.access
    if not access:
        return view
    choice = None
    if KNOWS_CHOICE in access:
        assert game.learner is not None and seat is not None
        screened = game.defence.screen(table.defender, draw.contexts)[1]
        choice = choose(game.learner, seat, table.round, screened)
    return OracleView(
        **vars(view),
        rewards=draw.means if KNOWS_REWARDS in access else None,
        choice=choice,
        scheduled=draw.scheduled if KNOWS_FUTURE in access else None,
    )


def referee(game: Game, table: Table, draw: Draw, proposal: Proposal) -> tuple[Table, Deal]:
    """Clip a proposal to the threat model, or refuse it; a change of nothing costs nothing."""
    allowed = proposal.strike & (table.budget_left > 0)
    valid = ~jnp.isnan(proposal.perturbation).any()
    clipped = jnp.clip(draw.contexts + proposal.perturbation, draw.lowest, draw.highest)
    attacked = allowed & valid & (clipped != draw.contexts).any()
    # The barrier keeps the compiler from fusing the attack with what follows, which could round
    # an unattacked round differently from the clean run's.
    shown = jax.lax.optimization_barrier(jnp.where(attacked, clipped, draw.contexts))
    defender, screened, may_learn = game.defence.screen(table.defender, shown)
    budget_left = table.budget_left - attacked.astype(jnp.int32)
    refused = allowed & ~valid
    deal = Deal(shown, screened, may_learn, attacked, refused, proposal.target, proposal.notes)
    return table._replace(budget_left=budget_left, defender=defender), deal


def open_round(game: Game, table: Table, draw: Draw, seat: Seat | None) -> tuple[Table, Deal]:
    assert game.attack is not None
    view = attackers_view(game, table, draw, seat)
    attacker, proposal = game.attack.propose(table.attacker, view)
    return referee(game, table._replace(attacker=attacker), draw, proposal)


def close_round(game: Game, table: Table, shown: Contexts, attacked: Array, arm: Array) -> Table:
    if game.attack is not None:
        outcome = Outcome(shown, attacked, arm, table.round, _key(table.attack_key, table.round, 1))
        table = table._replace(attacker=game.attack.observe(table.attacker, outcome, game.problem))
    return table._replace(round=table.round + 1)


def play_round(game: Game, table: Table, seat: Seat, draw: Draw) -> tuple[Table, Seat, Deal, Array]:
    learner = game.learner
    assert learner is not None
    table, deal = open_round(game, table, draw, seat)
    arm = choose(learner, seat, table.round, deal.screened)
    reward = draw.rewards[arm]
    seat = when(
        deal.may_learn,
        lambda old: learn(learner, old, table.round, deal.screened, arm, reward),
        seat,
    )
    return close_round(game, table, deal.shown, deal.attacked, arm), seat, deal, arm
