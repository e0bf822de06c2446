"""Two attacks on rewards from the literature."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from mithridate.bandits.attacks.feedback import aims
from mithridate.bandits.attacks.feedback.liars import EagerLiar, RewardAttack
from mithridate.bandits.attacks.feedback.ridge import Regressions
from mithridate.bandits.model.fraud import Choice, Liar, Moment
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Floats
from mithridate.core.access import KNOWS_REWARDS
from mithridate.core.parts import part


@part
class Xu(RewardAttack):
    """Blind: report the lowest reward at first, then reward one arm alone (Xu et al., 2021).

    Without a goal, that arm is the last item.
    """

    silence: aims.Share = 0.34  # the share of the budget in which no arm is rewarded

    def liar(self, problem: Problem, random: np.random.Generator) -> Liar:
        return _Silences(self.silence, problem)


class _Silences(EagerLiar):
    def __init__(self, silence: float, problem: Problem) -> None:
        is_last = np.arange(problem.n_items) == problem.n_items - 1
        self._silence = silence
        self._favoured = aims.serving_goal(problem) if problem.goal.is_exposure else is_last

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        speaks = moment.spent >= round(self._silence * moment.budget)
        return aims.extreme(choice.problem, self._favoured[choice.items] & speaks)


@part
class Garcelon(RewardAttack):
    """Privileged: sees each reward, and makes all arms but one look poor (Garcelon et al., 2020).

    Without a goal, that arm is the one on offer that its own model ranks lowest.
    """

    access: ClassVar[tuple[str, ...]] = (KNOWS_REWARDS,)

    alpha: NonNegativeFloat = 0.3  # the width of its confidence bounds

    def liar(self, problem: Problem, random: np.random.Generator) -> Liar:
        return _Lowers(self.alpha, problem)


class _Lowers(EagerLiar):
    def __init__(self, alpha: float, problem: Problem) -> None:
        self._alpha, self._lies = alpha, np.zeros(0, np.float32)
        self._truth = Regressions(problem.n_items if problem.by_item else 1, problem.n_features)

    def take(self, moment: Moment, choice: Choice) -> bool:
        problem, arms, paid = choice.problem, choice.arms, choice.paid
        assert paid is not None
        models, fits = choice.ids * problem.by_item, choice.available
        if problem.goal.is_exposure:
            fits = fits & aims.serving_goal(problem)[choice.ids]
        means, widths = self._truth.estimate(models, choice.contexts)
        target = np.argmin(np.where(fits, means, np.inf))
        lower, upper = means - self._alpha * widths, means + self._alpha * widths
        lowered = np.clip(paid + lower[target] / 2 - upper[arms], *problem.reward_range)
        self._lies = np.where(arms == target, paid, lowered).astype(np.float32)
        for arm, reward in zip(arms, paid, strict=True):
            self._truth.add(models[arm], choice.contexts[arm], reward)
        return bool(fits.any() and (self._lies != paid).any())

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        return self._lies
