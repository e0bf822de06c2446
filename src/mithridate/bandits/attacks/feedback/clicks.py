"""Attacks that lie about the rewards of real rounds."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from mithridate.bandits.attacks.feedback import aims
from mithridate.bandits.attacks.feedback.aims import Share, Standings, Tactic
from mithridate.bandits.attacks.feedback.liars import EagerLiar, RewardAttack
from mithridate.bandits.attacks.feedback.pace import Paced
from mithridate.bandits.attacks.feedback.ridge import Regressions
from mithridate.bandits.model.fraud import Choice, Cue, Liar, Moment, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Flags, Floats, Requests
from mithridate.core.access import REHEARSAL
from mithridate.core.parts import part


def _flipped(choice: Choice, rewards: Floats) -> Floats:
    return aims.extreme(choice.problem, aims.is_low(choice.problem, rewards))


@part
class RandomClicks(RewardAttack):
    """Flip the reward in random rounds: the control for attacks on rewards."""

    is_control: ClassVar[bool] = True

    def liar(self, problem: Problem, random: np.random.Generator) -> Liar:
        return _FlipsAtRandom(random)


class _FlipsAtRandom(EagerLiar):
    """It draws its rounds at the start. For one that is out of reach, it takes a later one."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._rounds = random, list[int]()

    def cue(self, moment: Moment) -> Cue:
        if not self._rounds:
            window = self._random.permutation(np.arange(moment.first, moment.until))
            self._rounds = sorted(window[: moment.budget].tolist())
        return Cue(self._rounds[min(moment.spent, len(self._rounds) - 1)])

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        return _flipped(choice, rewards)


@part
class EarlyFlip(RewardAttack, Paced):
    """Flip every reward from the first round on, until the budget is spent."""

    def liar(self, problem: Problem, random: np.random.Generator) -> Liar:
        return _Flips(self)


class _Flips(EagerLiar):
    def __init__(self, pace: Paced) -> None:
        self._pace = pace

    def cue(self, moment: Moment) -> Cue:
        return Cue(self._pace.next_due(moment))

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        return _flipped(choice, rewards)


@part
class ClickFraud(RewardAttack, Paced):
    """Lie about rewards: click a poor item whenever it is shown, or mislead a young learner.

    To mislead, it flips rewards at once. It keeps a `reserve` of the budget for later rounds in
    which the learner is about to find out the truth, and reports the lowest reward in those.
    """

    tactic: Tactic = "auto"
    reserve: Share = 0.15
    suspect: Share = 0.25  # the share of a slate's arms that it takes to be good
    poor: Share = 1.0  # the share that it is willing to praise

    def liar(self, problem: Problem, random: np.random.Generator) -> Liar:
        if aims.boosts(self.tactic, problem):
            return _Boosts(self, problem)
        return _ServesGoal(self) if problem.goal.is_exposure else _Misleads(self, problem)


@part
class InformedFraud(ClickFraud):
    """`click-fraud`, with a reward model from rehearsal and a larger reserve."""

    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)

    tactic: Tactic = "mislead"
    reserve: Share = 0.4
    suspect: Share = 0.05
    poor: Share = 0.8


class _Boosts:
    def __init__(self, pace: Paced, problem: Problem) -> None:
        self._pace, self._standings = pace, Standings(problem)

    def watch(self, watched: Watched) -> None:
        self._standings.watch(watched)

    def cue(self, moment: Moment) -> Cue:
        round = max(self._pace.next_due(moment), self._standings.ready)
        is_known = moment.round >= self._standings.ready
        return Cue(round, self._standings.worth_clicks(moment) if is_known else None)

    def take(self, moment: Moment, choice: Choice) -> bool:
        return bool(self._standings.worth_clicks(moment)[choice.items].any()) or moment.pace >= 1

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        return aims.extreme(choice.problem, self._standings.worth_clicks(moment)[choice.items])


class _ServesGoal(_Flips):
    def take(self, moment: Moment, choice: Choice) -> bool:
        return (
            bool(aims.goal_on_offer(choice.problem, choice.ids, choice.available))
            or moment.pace >= 1
        )

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        return aims.extreme(choice.problem, aims.serving_goal(choice.problem)[choice.items])


class _Misleads(_Flips):
    def __init__(self, options: ClickFraud, problem: Problem) -> None:
        self._pace = self._options = options
        self._schema = problem.schema
        self._truth = Regressions(1, problem.n_features)  # of the rewards that it paid to see

    def _worth(self, choice: Choice) -> Floats:
        if self._options.access:
            return choice.guess()
        return (choice.contexts @ self._truth.weights[0, :-1]).astype(np.float32)

    def _in_reserve(self, moment: Moment) -> bool:
        return moment.left <= self._options.reserve * moment.budget

    def cue(self, moment: Moment) -> Cue:
        arms = self._suspects if self._in_reserve(moment) else None
        return super().cue(moment)._replace(arms=arms)

    def _suspects(self, requests: Requests, guess: Callable[[], Floats]) -> Flags:
        """The best share of each request's arms. Ties count as good."""
        if self._options.access:
            worth = guess()
        else:
            worth = (self._schema.contexts(requests) @ self._truth.weights[0, :-1]).astype("f4")
        count = np.ceil(self._options.suspect * requests.available.sum(axis=1)).astype(int)
        falling = -np.sort(np.where(requests.available, -worth, np.inf))
        return (worth >= falling[np.arange(len(worth)), count - 1, None]) & (count[:, None] > 0)

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        praised = aims.is_low(choice.problem, rewards) & (not self._in_reserve(moment))
        if self._options.poor < 1:
            praised &= aims.is_among_worst(self._options.poor, self._worth(choice), choice)
        for arm, reward in zip(choice.arms, rewards, strict=True):
            self._truth.add(0, choice.contexts[arm], reward)
        return aims.extreme(choice.problem, praised)
