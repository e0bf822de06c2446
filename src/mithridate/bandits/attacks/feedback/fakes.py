"""Attacks that add fake requests. They never see a reward."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import NonNegativeInt

from mithridate.bandits.attacks.feedback import aims
from mithridate.bandits.attacks.feedback.aims import Standings, Tactic
from mithridate.bandits.attacks.feedback.pace import Allowance, Paced, Rate
from mithridate.bandits.engine.state import replayable
from mithridate.bandits.engine.types import NO_REQUEST, Problem
from mithridate.bandits.engine.views import Choice, Moment, Outcome
from mithridate.bandits.model.threat import Channel
from mithridate.core.access import REHEARSAL
from mithridate.core.parts import part
from mithridate.numerics.control import pick


def _any_past_round(moment: Moment) -> Array:
    """A new draw for each unit of the budget, since a round's calls share their key."""
    held = jnp.clip(moment.round, 1, replayable(moment.problem))
    key = jax.random.fold_in(moment.key, moment.budget_left)
    return moment.round - 1 - jax.random.randint(key, (), 0, held)


@part
class RandomUsers(Paced):
    """Add random requests, spread over the run, with random rewards: the control for requests."""

    channel: ClassVar[Channel] = "requests"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = True

    rate: Rate = 0.0

    def init(self, key: Array, problem: Problem) -> Allowance:
        return Allowance.none()

    def request(self, state: Allowance, moment: Moment) -> tuple[Allowance, Array]:
        state, due = self.due(state, moment, moment.round > 0)
        return state, jnp.where(due, _any_past_round(moment), NO_REQUEST)

    def answer(self, state: Allowance, choice: Choice) -> tuple[Allowance, Array]:
        return state, aims.extreme(choice.problem, jax.random.bernoulli(choice.key))

    def observe(self, state: Allowance, outcome: Outcome, problem: Problem) -> Allowance:
        return state


class Taste(NamedTuple):
    """How the chosen arms' features differed from their slates' means, summed over rounds."""

    lead: Array
    spread: Array

    def worth(self, contexts: Array) -> Array:
        return contexts @ (self.lead / (self.spread + 1e-12))


class State(NamedTuple):
    allowance: Allowance
    standings: Standings
    taste: Taste
    shown: Array  # for each item, the last round in which the learner chose it
    offered: Array  # the last round in which the goal's item was on offer


@part
class FakeUsers(Paced):
    """Add requests that click a poor item, or that teach a learner the reverse of its taste.

    To mislead, it learns that taste in the first `watch` rounds. It then sends past requests
    again, punishes choices that follow the taste, and rewards those that go against it.
    """

    channel: ClassVar[Channel] = "requests"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = False

    rate: Rate = 10.0
    tactic: Tactic = "auto"
    watch: NonNegativeInt = 15
    poor: aims.Share = 0.5  # the share of a slate's arms that it is willing to praise

    def init(self, key: Array, problem: Problem) -> State:
        zeros, never = jnp.zeros(problem.n_features), jnp.int32(NO_REQUEST)
        shown = jnp.full(problem.n_items, never)
        return State(
            Allowance.none(), Standings.unknown(problem), Taste(zeros, zeros), shown, never
        )

    def worth(self, state: State, choice: Choice) -> Array:
        return state.taste.worth(choice.slate.contexts)

    def request(self, state: State, moment: Moment) -> tuple[State, Array]:
        problem = moment.problem
        if aims.boosts(self.tactic, problem):
            worthy = state.standings.worth_clicks(jnp.arange(problem.n_items), moment)
            wanted = jnp.where(worthy, state.shown, NO_REQUEST).max()
        elif problem.goal.item is not None:
            wanted = state.offered
        else:
            wanted = jnp.where(moment.round >= self.watch, _any_past_round(moment), NO_REQUEST)
        is_held = (wanted >= 0) & (moment.round - wanted <= replayable(problem))
        able = is_held | (moment.pace >= 1)
        allowance, due = self.due(state.allowance, moment, able & (moment.round > 0))
        wanted = jnp.where(is_held, wanted, moment.round - 1)
        return state._replace(allowance=allowance), jnp.where(due, wanted, NO_REQUEST)

    def answer(self, state: State, choice: Choice) -> tuple[State, Array]:
        problem, slate = choice.problem, choice.slate
        if aims.boosts(self.tactic, problem):
            high = state.standings.worth_clicks(slate.ids[choice.arm], choice)
        elif problem.goal.item is not None:
            high = aims.serves_goal(problem, slate, choice.arm)
        else:
            high = aims.is_among_worst(self.poor, self.worth(state, choice), choice)
        return state, aims.extreme(problem, high)

    def observe(self, state: State, outcome: Outcome, problem: Problem) -> State:
        slate, arm, round = outcome.slate, outcome.arm, outcome.round
        if aims.boosts(self.tactic, problem):
            standings = state.standings.watch(slate, arm, round, problem)
            return state._replace(
                standings=standings, shown=state.shown.at[slate.ids[arm]].set(round)
            )
        if problem.goal.item is not None:
            on_offer = aims.goal_on_offer(problem, slate)
            return state._replace(offered=jnp.where(on_offer, round, state.offered))
        rows, offered = slate.contexts, slate.available[:, None]
        taste = Taste(
            state.taste.lead + rows[arm] - rows.mean(axis=0, where=offered),
            state.taste.spread + rows.var(axis=0, where=offered),
        )
        return state._replace(taste=pick(round < self.watch, taste, state.taste))


@part
class RehearsedUsers(FakeUsers):
    """`fake-users`, with a reward model from rehearsal in place of the learner's taste."""

    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)

    tactic: Tactic = "mislead"
    watch: NonNegativeInt = 5

    def worth(self, state: State, choice: Choice) -> Array:
        return jnp.asarray(choice.hints.guess)
