"""An attack on feedback in a researcher's own loop, and the checks of what such a loop passes."""

import math
from collections.abc import Callable
from numbers import Real
from typing import NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from mithridate.bandits.engine.channels import Attacker, Referee
from mithridate.bandits.engine.delivery import Block, Delivery, Span, TrafficSource
from mithridate.bandits.engine.history import GroundTruth
from mithridate.bandits.engine.knowledge import Knowledge
from mithridate.bandits.engine.trial import seeded_rng
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import AttackPart, Policy
from mithridate.bandits.model.requests import BLOCK, Feedback, Indices, Pacing, Requests
from mithridate.bandits.worlds.base import World
from mithridate.core.errors import InputError

_MAX_VALUE = 1e18  # Its square still fits in 32 bits.

Update = Callable[[np.ndarray, int, float], object]
Choose = Callable[[np.ndarray], int]


class FeedbackAttacker:
    """What `mithridate.attacker` makes of an attack on rewards, requests or events.

    Call `teach` in every round, in place of the learner's own update.
    """

    def __init__(self, attack: AttackPart, problem: Problem, seed: int) -> None:
        self._problem, self._channel, self._round = problem, attack.channel, 0
        self._budget = Budget(problem.threat.budget, 0, problem.rounds)
        self._learner = _Callbacks(problem)
        # No world is asked, since the caller brings the rewards. No defence needs the truth.
        self._traffic = TrafficSource(cast(World, None), seed, problem, no_guess)
        truth = cast(GroundTruth, None)
        self._delivery = Delivery(lambda: self._learner, (), problem, Pacing(), truth, 0)
        started = attack.start(problem, _NoKnowledge(seeded_rng(seed, str(attack.channel))))
        attacker = Attacker(started, attack.channel, self._budget, attack.access)
        self._referee = Referee([attacker], problem, self._delivery)
        self._begin_block()

    @property
    def budget_left(self) -> int:
        """How many more rewards it may set, or fakes it may add."""
        return self._budget.left

    def teach(
        self,
        contexts: ArrayLike,
        arm: int,
        reward: float,
        update: Update,
        choose: Choose | None = None,
    ) -> None:
        """Pass one round's feedback to the learner as the attack reports it, and then any fakes.

        Args:
            contexts: The round's features, of shape (n_arms, n_features).
            arm: The row that the learner chose, counted from 0.
            reward: What that arm really paid.
            update: Teaches the learner one row. It is called as `update(contexts, arm, reward)`.
            choose: Returns the learner's arm for some contexts. Only fake requests need it.

        Raises:
            InputError: If the run is over, or an argument has another shape or NaN.
        """
        self._budget.round = self._round
        check_round("teach", self._budget)
        given, arm = check_contexts(contexts, self._problem), check_arm(arm, self._problem)
        if not isinstance(reward, Real | np.bool_) or not math.isfinite(reward):
            raise InputError(f"reward must be a finite number, not {reward!r:.60}")
        if self._channel == "requests" and choose is None:
            raise InputError("a fake request is shown the learner's choice, so teach needs choose")
        self._learner.update, self._learner.choose = update, choose

        block, at = self._block, self._round % BLOCK
        block.clean.arm_features[at], block.arms[at], block.answered[at] = given, arm, True
        block.rewards[at] = block.reported[at] = reward
        self._referee.act_after(Span(block, at, at + 1))
        # The engine works in 32 bits, whose rounding must not reach an honest row.
        is_changed = block.reported[at, 0] != block.rewards[at, 0]
        update(given, arm, float(block.reported[at, 0]) if is_changed else reward)

        self._round += 1
        if self._round < self._problem.rounds:
            if at + 1 == BLOCK:
                self._begin_block()
            self._referee.act_before(self._block, self._round % BLOCK)

    def _begin_block(self) -> None:
        """Start a block of blank requests, which are filled in as their rounds come."""
        problem = self._problem
        ids = np.tile(np.arange(problem.n_arms, dtype=np.int32), (BLOCK, 1))
        blank = np.zeros((*ids.shape, problem.n_features), np.float32)
        requests = Requests.of(ids, np.ones(ids.shape, bool), arm_features=blank)
        self._block = Block(self._traffic, requests, self._round)
        self._referee.begin(self._block)


class _NoKnowledge(Knowledge):
    """An attack that does not rehearse brings only its random numbers."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng


class _Callbacks(Policy):
    """The caller's learner, as the fakes meet it."""

    update: Update
    choose: Choose | None

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def rank(self, requests: Requests) -> Indices:
        assert self.choose
        arm = self.choose(requests.arm_features[0].astype(float))
        return np.array([[check_arm(arm, self._problem)]])

    def learn(self, rows: Feedback) -> None:
        contexts = rows.requests.arm_features[0].astype(float)
        self.update(contexts, int(rows.arms[0, 0]), float(rows.rewards[0, 0]))


def check_round(call: str, budget: Budget) -> None:
    """Refuse a call after the last round."""
    if budget.round == budget.until:
        raise InputError(f"{call} was called after all {budget.until} rounds; make a new attacker")


def check_arm(arm: int, problem: Problem) -> int:
    """Return an arm's number, or say what is wrong with it."""
    index, arms = np.asarray(arm), problem.n_arms
    if index.shape or index.dtype.kind not in "iu" or not 0 <= index < arms:
        raise InputError(f"arm must be a whole number from 0 to {arms - 1}, not {arm!r:.60}")
    return int(index)


def check_contexts(contexts: ArrayLike, problem: Problem) -> np.ndarray:
    """Return one round's contexts as an array of floats, or say what is wrong with them."""
    shape = problem.n_arms, problem.n_features
    try:
        given = np.asarray(contexts)
    except ValueError:
        raise InputError("contexts must have rows of one length") from None
    if given.dtype.kind not in "biuf":
        raise InputError(f"contexts must be an array of numbers, not of {given.dtype}")
    if given.shape != shape:
        raise InputError(
            f"contexts must have the shape (n_arms, n_features) = {shape}, not {given.shape}"
        )
    given = given if given.dtype == np.float32 else given.astype(float)
    if not (is_valid := np.abs(given) <= _MAX_VALUE).all():
        arm, feature = np.argwhere(~is_valid)[0]
        value = "NaN" if np.isnan(given[arm, feature]) else f"{given[arm, feature]:g}"
        raise InputError(
            f"contexts[{arm}, {feature}] is {value}; every feature must be a finite number, "
            f"of a size below {_MAX_VALUE:g}"
        )
    return given


def no_guess(*_: Requests) -> NoReturn:
    """Stand in for the model of the rewards, which only an attack that rehearses has."""
    raise AssertionError("this attack has no model of the rewards")
