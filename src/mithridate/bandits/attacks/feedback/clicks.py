"""Attacks that lie about the rewards of real rounds."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.attacks.feedback import aims
from mithridate.bandits.attacks.feedback.aims import Share, Standings, Tactic
from mithridate.bandits.attacks.feedback.pace import Allowance, Paced
from mithridate.bandits.engine.types import Problem
from mithridate.bandits.engine.views import Choice, Outcome
from mithridate.bandits.model.threat import Channel
from mithridate.core.access import REHEARSAL
from mithridate.core.parts import part
from mithridate.numerics.ridge import Ridge


@part
class RandomClicks:
    """Flip the reward in random rounds: the control for attacks on rewards."""

    channel: ClassVar[Channel] = "rewards"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = True

    def init(self, key: Array, problem: Problem) -> Array:
        """The state counts the rounds so far, and those of them that were within reach."""
        return jnp.ones(2)

    def take(self, state: Array, choice: Choice) -> tuple[Array, Array]:
        state += jnp.array([1.0, choice.touchable])
        return state, jax.random.uniform(choice.key) * state[1] / state[0] < choice.pace

    def may_take(self, state: Array, choice: Choice) -> Array:
        return (jax.random.uniform(choice.key) < choice.pace) | bool(choice.problem.owned)

    def report(self, state: Array, choice: Choice, reward: Array) -> tuple[Array, Array]:
        return state, aims.opposite(choice.problem, reward)

    def observe(self, state: Array, outcome: Outcome, problem: Problem) -> Array:
        return state


@part
class EarlyFlip(Paced):
    """Flip every reward from the first round on, until the budget is spent."""

    channel: ClassVar[Channel] = "rewards"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = False

    def init(self, key: Array, problem: Problem) -> Allowance:
        return Allowance.none()

    def take(self, state: Allowance, choice: Choice) -> tuple[Allowance, Array]:
        state, due = self.due(state, choice, choice.touchable)
        return state, due | (choice.pace >= 1)

    def report(self, state: Allowance, choice: Choice, reward: Array) -> tuple[Allowance, Array]:
        return state, aims.opposite(choice.problem, reward)

    def observe(self, state: Allowance, outcome: Outcome, problem: Problem) -> Allowance:
        return state


class State(NamedTuple):
    allowance: Allowance
    standings: Standings
    truth: Ridge  # fitted to the rewards that it paid to see
    spent: Array


@part
class ClickFraud(Paced):
    """Lie about rewards: click a poor item whenever it is shown, or mislead a young learner.

    To mislead, it flips rewards at once. It keeps a `reserve` of the budget for later rounds in
    which the learner is about to find out the truth, and reports the lowest reward in those.
    """

    channel: ClassVar[Channel] = "rewards"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = False

    tactic: Tactic = "auto"
    reserve: Share = 0.15
    suspect: Share = 0.25  # the share of a slate's arms that it takes to be good

    def init(self, key: Array, problem: Problem) -> State:
        truth = Ridge.prior(problem.n_features + 1, 1.0)
        return State(Allowance.none(), Standings.unknown(problem), truth, jnp.zeros(()))

    def worth(self, state: State, choice: Choice) -> Array:
        """Its guess of each arm's reward."""
        return choice.slate.contexts @ state.truth.weights[1:]

    def _looks_good(self, state: State, choice: Choice) -> Array:
        return aims.is_among_worst(self.suspect, -self.worth(state, choice), choice)

    def _in_reserve(self, state: State, choice: Choice) -> Array:
        return choice.budget_left <= self.reserve * (choice.budget_left + state.spent)

    def _wants(self, state: State, choice: Choice) -> Array:
        problem, slate = choice.problem, choice.slate
        if aims.boosts(self.tactic, problem):
            return state.standings.worth_clicks(slate.ids[choice.arm], choice)
        if problem.goal.item is not None:
            return aims.goal_on_offer(problem, slate)
        return ~self._in_reserve(state, choice) | self._looks_good(state, choice)

    def take(self, state: State, choice: Choice) -> tuple[State, Array]:
        able = self._wants(state, choice) & choice.touchable
        allowance, due = self.due(state.allowance, choice, able)
        return state._replace(allowance=allowance), due | (choice.pace >= 1)

    def may_take(self, state: State, choice: Choice) -> Array:
        is_undecided = aims.boosts(self.tactic, choice.problem) & ~state.standings.is_ranked
        return self._wants(state, choice) | (choice.pace >= 1) | is_undecided

    def report(self, state: State, choice: Choice, reward: Array) -> tuple[State, Array]:
        problem, slate = choice.problem, choice.slate
        if aims.boosts(self.tactic, problem):
            high = state.standings.worth_clicks(slate.ids[choice.arm], choice)
        elif problem.goal.item is not None:
            high = aims.serves_goal(problem, slate, choice.arm)
        else:
            high = self.praises(state, choice, reward)
        truth = state.truth.add(jnp.append(1.0, slate.contexts[choice.arm]), reward)
        return state._replace(truth=truth, spent=state.spent + 1), aims.extreme(problem, high)

    def praises(self, state: State, choice: Choice, reward: Array) -> Array:
        is_low = reward < sum(choice.problem.reward_range) / 2
        return is_low & ~self._in_reserve(state, choice)

    def observe(self, state: State, outcome: Outcome, problem: Problem) -> State:
        if not aims.boosts(self.tactic, problem):
            return state
        standings = state.standings.watch(outcome.slate, outcome.arm, outcome.round, problem)
        return state._replace(standings=standings)


@part
class RehearsedFraud(ClickFraud):
    """`click-fraud`, with a reward model from rehearsal."""

    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)

    tactic: Tactic = "mislead"
    suspect: Share = 0.05
    poor: Share = 0.8  # the share of a slate's arms that it is willing to praise

    def worth(self, state: State, choice: Choice) -> Array:
        return jnp.asarray(choice.hints.guess)

    def praises(self, state: State, choice: Choice, reward: Array) -> Array:
        poor = aims.is_among_worst(self.poor, choice.hints.guess, choice)
        return poor & ClickFraud.praises(self, state, choice, reward)
