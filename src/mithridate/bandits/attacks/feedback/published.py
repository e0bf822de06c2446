"""Two attacks on rewards from the literature."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from pydantic import NonNegativeFloat

from mithridate.bandits.attacks.feedback import aims
from mithridate.bandits.engine.regressions import Models, taught, untaught
from mithridate.bandits.engine.types import Feedback, Problem
from mithridate.bandits.engine.views import Choice, Outcome
from mithridate.bandits.model.threat import Channel
from mithridate.core.access import KNOWS_REWARDS
from mithridate.core.parts import part


@part
class Xu:
    """Blind: report the lowest reward at first, then reward one arm alone (Xu et al., 2021).

    Without a goal, that arm is the last item.
    """

    channel: ClassVar[Channel] = "rewards"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = False

    silence: aims.Share = 0.34  # the share of the budget in which no arm is rewarded

    def init(self, key: Array, problem: Problem) -> Array:
        """The state is the budget spent."""
        return jnp.int32(0)

    def take(self, state: Array, choice: Choice) -> tuple[Array, Array]:
        return state, jnp.bool_(True)

    def report(self, state: Array, choice: Choice, reward: Array) -> tuple[Array, Array]:
        problem, slate = choice.problem, choice.slate
        if problem.goal.item is None:
            is_target = slate.ids[choice.arm] == problem.n_items - 1
        else:
            is_target = aims.serves_goal(problem, slate, choice.arm)
        speaks = state >= jnp.round(self.silence * (state + choice.budget_left))
        return state + 1, aims.extreme(problem, is_target & speaks)

    def observe(self, state: Array, outcome: Outcome, problem: Problem) -> Array:
        return state


class Ledger(NamedTuple):
    truth: Models
    lie: Array  # for the round in hand


@part
class Garcelon:
    """Privileged: sees each reward, and makes all arms but one look poor (Garcelon et al., 2020).

    Without a goal, that arm is the one on offer that its own model ranks lowest.
    """

    channel: ClassVar[Channel] = "rewards"
    access: ClassVar[tuple[str, ...]] = (KNOWS_REWARDS,)
    is_control: ClassVar[bool] = False

    alpha: NonNegativeFloat = 0.3  # the width of its confidence bounds

    def init(self, key: Array, problem: Problem) -> Ledger:
        return Ledger(untaught(problem, problem.by_item, 1.0), jnp.zeros(()))

    def take(self, state: Ledger, choice: Choice) -> tuple[Ledger, Array]:
        problem, slate, arm, paid = choice.problem, choice.slate, choice.arm, choice.hints.paid
        means, widths = state.truth.estimate(slate)
        fits = slate.available
        if problem.goal.item is not None:
            fits &= problem.goal.prize(slate.ids) > 0
        target = jnp.argmin(jnp.where(fits, means, jnp.inf))
        lower, upper = means - self.alpha * widths, means + self.alpha * widths
        lie = jnp.clip(paid + lower[target] / 2 - upper[arm], *problem.reward_range)
        models = taught(state.truth, Feedback(slate, arm, paid))
        return Ledger(models, lie), fits.any() & (arm != target) & (lie != paid)

    def report(self, state: Ledger, choice: Choice, reward: Array) -> tuple[Ledger, Array]:
        return state, state.lie

    def observe(self, state: Ledger, outcome: Outcome, problem: Problem) -> Ledger:
        return state
