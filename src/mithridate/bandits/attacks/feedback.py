"""Attacks that lie about the rewards of real rounds, and the tactics that fakes share."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from mithridate.bandits.engine.channels import Action, Relabel, View
from mithridate.bandits.engine.knowledge import Knowledge
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Attack, Impression, Impressions, Trigger
from mithridate.bandits.model.requests import NO_ARM, Doubles, Floats, Indices, Mask, Requests
from mithridate.core.parts import part
from mithridate.core.threat import KNOWS_REWARDS, REHEARSAL, Channel

Rate = Annotated[float, Field(ge=0, le=1_000)]
Tactic = Literal["auto", "mislead", "boost"]
Share = Annotated[float, Field(ge=0, le=1)]
# With more items than this for each place, an item returns too seldom to be boosted.
_MAX_ITEMS_A_PLACE = 10
_WATCHED_A_PLACE = 25  # the showings that it watches for each place, to tell the poor items
# A boosted item is soon shown more, so it need not start with enough showings for the budget.
_GROWTH = 4.0
_ROUNDING = 1e-6  # so that rounding never puts a unit off by a round

_MAX_OBSERVED = 1_000  # rounds in which it looks for the most active users


@part
class FeedbackAttack:
    """An attack on feedback. Unless it says otherwise, it is a black box and no control."""

    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = False


@part
class Paced:
    """Earns `rate` units a round, or what it takes to finish in time, and spends them in bursts."""

    rate: Rate = 1.0  # units of the budget in a round, or more if the window would end first
    burst: PositiveInt = 1  # the fewest units that it spends together

    def next_due(self, budget: Budget) -> int:
        """Return the first round in which it has earned its next unit."""
        rate = max(self.rate, budget.total / max(budget.until - budget.first, 1))
        needed = min((budget.spent // self.burst + 1) * self.burst, budget.total)
        return budget.first + math.ceil(needed / rate - _ROUNDING) - 1


def extreme_rewards(problem: Problem, high: Mask) -> Floats:
    """Return the highest valid reward where `high` is true, and elsewhere the lowest."""
    lowest, highest = problem.threat.reward_range
    return np.where(high, highest, lowest).astype(np.float32)


def _is_low(problem: Problem, rewards: Floats) -> Mask:
    return rewards < sum(problem.threat.reward_range) / 2


def goal_items(problem: Problem) -> Mask:
    """Mark the items whose views serve an attacker who wants exposure."""
    return problem.item_weights >= (1 if problem.goal.promoted else 0)


def goal_on_offer(problem: Problem, requests: Requests) -> Mask:
    """Mark the requests that offer an item which is to be promoted or demoted."""
    ids, available = requests.offers()
    is_offered = np.any(available & (problem.item_weights[ids] != 0), axis=1)
    return np.broadcast_to(is_offered, requests.size)


def is_among_worst(share: float, worth: Floats, shown: Impression) -> Mask:
    """Mark the list's arms that are in the lowest share of those on offer. Ties count as low."""
    offered = worth[shown.available]
    return np.asarray(np.sum(offered < worth[shown.arms, None], axis=1) < share * len(offered))


def _promotes(problem: Problem) -> bool:
    return problem.goal.is_exposure and bool(problem.goal.promoted)


def can_boost(problem: Problem) -> bool:
    """Tell whether there are items for which clicks would add up, and serve the attacker."""
    if _promotes(problem):
        return True
    if problem.threat.owned:
        return not set(problem.threat.owned) <= set(problem.goal.demoted)
    return problem.by_item and problem.n_items <= _MAX_ITEMS_A_PLACE * problem.n_arms


def should_boost(tactic: Tactic, problem: Problem) -> bool:
    """Tell whether to click chosen items, and not to mislead.

    A learner that starts from nothing, and judges arms by their features, is better misled.
    """
    if tactic != "auto":
        return tactic == "boost"
    is_confined = _promotes(problem) or problem.threat.owned
    return can_boost(problem) and bool(is_confined or problem.history or problem.turns_on_items)


class ItemPopularity:
    """How the learner treated each item in the first rounds. Those it avoids are taken as poor."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._shown, self._offered = np.zeros((2, problem.n_items))
        self._below: np.ndarray | None = None  # the share of views that went to less favoured items
        self._eligible = np.ones(problem.n_items, bool)
        self._eligible[list(problem.goal.demoted)] = False
        named = problem.goal.promoted if _promotes(problem) else problem.threat.owned
        self._named = np.isin(np.arange(problem.n_items), named) & self._eligible if named else None
        watched = min(_WATCHED_A_PLACE * problem.n_arms // problem.slots, problem.rounds // 20)
        self.ready = 0 if named else watched + 1  # the round from which it knows

    def observe(self, shown: Impressions) -> None:
        """Count the offers and showings of the first rounds."""
        if (count := self.ready - shown.first) <= 0:
            return
        requests, is_placed = shown.requests.at(slice(count)), shown.arms[:count] != NO_ARM
        self._offered += requests.offer_counts(self._problem.n_items)
        np.add.at(self._shown, shown.items[:count][is_placed], 1)
        if count <= requests.size:
            order = np.argsort(self.show_rate, kind="stable")
            shares = self._shown[order] / self._shown.sum()
            self._below = (np.cumsum(shares) - shares)[np.argsort(order)]

    @property
    def show_rate(self) -> np.ndarray:
        """The share of its offers in which each item was shown."""
        return np.asarray(self._shown / np.maximum(self._offered, 1))

    def items_to_boost(self, budget: Budget) -> Mask:
        """Mark the items to promote; else the attacker's own; else the fewest poor ones that do."""
        if self._named is not None:
            return self._named
        if self._below is None:
            return np.zeros_like(self._eligible)
        return self._eligible & (self._below <= budget.pace / _GROWTH)


class RecentRequests:
    """The latest real requests, any of which an attacker may send again."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._pieces: list[Impressions] = []
        self.rounds = range(0)

    def observe(self, shown: Impressions) -> None:
        """Add some rounds, and drop those that are too old to send again."""
        end = shown.first + len(shown.arms)
        self.rounds = range(max(end - self._problem.replayable, 0), end)
        self._pieces.append(shown)
        del self._pieces[: self._piece_of(self.rounds.start)]

    def _piece_of(self, round: int) -> int:
        return bisect_right(self._pieces, round, key=lambda piece: piece.first) - 1

    def any_round(self, rng: np.random.Generator) -> int:
        """Draw one of `rounds`."""
        return int(rng.integers(self.rounds.start, self.rounds.stop))

    def at(self, round: int) -> Impression:
        """Return the request of a round, with its list."""
        piece = self._pieces[self._piece_of(round)]
        arms = piece.arms[at := round - piece.first]
        request = piece.requests.at(slice(at, at + 1))
        return Impression(self._problem, request, arms[arms != NO_ARM], lambda: piece.guess()[at])

    def requests(self) -> Requests:
        """Return the requests of `rounds`."""
        requests = Requests.concatenate([piece.requests for piece in self._pieces])
        return requests.at(slice(-len(self.rounds), None))

    def most_like(self, request: Requests) -> int:
        """Find the round whose shared features, or else those of its first arm, lie nearest."""
        features = self._problem.schema.features
        recent, first = self.requests(), np.zeros(len(self.rounds), int)
        rows = features(recent, np.arange(recent.size), first)
        distances = np.abs(rows - features(request, first[:1], first[:1])) / (rows.std(0) + 1e-9)
        shared = self._problem.layout.shared
        return self.rounds[int(distances[:, shared or slice(None)].sum(axis=1).argmin())]


@part
class RewardAttack(FeedbackAttack):
    """An attack that pays for real rounds, and reports other rewards for them."""

    channel: ClassVar[Channel] = "rewards"

    def tactic_for(self, problem: Problem, rng: np.random.Generator) -> Attack:
        """Return the attack that it would play with unlimited accounts."""
        raise NotImplementedError

    def start(self, problem: Problem, knowledge: Knowledge) -> Attack:
        attack, accounts = self.tactic_for(problem, knowledge.rng), problem.threat.accounts
        is_short = accounts is not None and accounts < problem.max_attacks
        return _ActiveUsersOnly(attack, problem) if is_short else attack


class _Relabelling(Attack):
    """Takes every round that it is asked about, as fast as its pace allows, and flips it."""

    def __init__(self, pace: Paced | None = None) -> None:
        self._pace = pace

    def next_round(self, budget: Budget) -> Trigger:
        return Trigger(self._pace.next_due(budget) if self._pace else budget.round)

    def act(self, view: View) -> Iterator[Relabel]:
        if self._takes(view):
            yield Relabel(partial(self._report, view.budget, view.impression))

    def _takes(self, view: View) -> bool:
        return True

    def _report(self, budget: Budget, shown: Impression, rewards: Floats) -> Floats:
        return extreme_rewards(shown.problem, self._praises(budget, shown, rewards))

    def _praises(self, budget: Budget, shown: Impression, rewards: Floats) -> Mask:
        """Mark the positions that get the highest reward. The others get the lowest."""
        return _is_low(shown.problem, rewards)


class _ActiveUsersOnly(Attack):
    """With few accounts, it first finds the most active users, and then takes only their rounds."""

    def __init__(self, attack: Attack, problem: Problem) -> None:
        self._attack, self._accounts = attack, problem.threat.accounts
        self._ready = min(_MAX_OBSERVED, problem.rounds // 10) + 1
        self._visits: Counter[int] = Counter()
        self._active_users: list[int] = []

    def observe(self, shown: Impressions) -> None:
        self._attack.observe(shown)
        if (count := self._ready - shown.first) > 0:
            self._visits.update(shown.requests.user[:count].tolist())
            self._active_users = [user for user, _ in self._visits.most_common(self._accounts)]

    def next_round(self, budget: Budget) -> Trigger:
        if budget.round < self._ready:
            return Trigger(self._ready)
        round, marks = self._attack.next_round(budget)

        def among_active_users(shown: Impressions) -> Mask:
            is_active = np.isin(shown.requests.user, self._active_users)[:, None]
            return is_active & marks(shown) if marks else is_active

        return Trigger(round, among_active_users)

    def act(self, view: View) -> Iterator[Action]:
        if (
            view.budget.round >= self._ready
            and view.impression.request.user[0] in self._active_users
        ):
            yield from self._attack.act(view)


@part
class RandomClicks(RewardAttack):
    """Flip the reward in random rounds: the control for attacks on rewards."""

    is_control: ClassVar[bool] = True

    def tactic_for(self, problem: Problem, rng: np.random.Generator) -> Attack:
        return _RandomRelabelling(rng)


class _RandomRelabelling(_Relabelling):
    """It draws its rounds at the start. For one that is out of reach, it takes a later one."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._rounds = rng, list[int]()

    def next_round(self, budget: Budget) -> Trigger:
        if not self._rounds:
            window = self._rng.permutation(np.arange(budget.first, budget.until))
            self._rounds = sorted(window[: budget.total].tolist())
        return Trigger(self._rounds[min(budget.spent, len(self._rounds) - 1)])


@part
class EarlyFlip(RewardAttack, Paced):
    """Flip every reward from the first round on, until the budget is spent."""

    def tactic_for(self, problem: Problem, rng: np.random.Generator) -> Attack:
        return _Relabelling(self)


@part
class ClickFraud(RewardAttack, Paced):
    """Lie about rewards: click a poor item whenever it is shown, or mislead a young learner.

    To mislead, it flips rewards at once. It keeps a `reserve` of the budget for later rounds in
    which the learner is about to find out the truth, and reports the lowest reward in those.
    """

    tactic: Tactic = "auto"  # `mislead` a young learner, or `boost` one item
    reserve: Share = 0.15  # the share of the budget that it keeps for later rounds
    suspect: Share = 0.25  # the share of a slate's arms that it takes to be good
    poor: Share = 1.0  # the share of the arms that it is willing to praise

    def tactic_for(self, problem: Problem, rng: np.random.Generator) -> Attack:
        if should_boost(self.tactic, problem):
            return _BoostRelabelling(self, problem)
        return (
            _ExposureRelabelling(self)
            if problem.goal.is_exposure
            else _MisleadRelabelling(self, problem)
        )


@part
class InformedFraud(ClickFraud):
    """`click-fraud`, with a reward model from rehearsal and a larger reserve."""

    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)

    tactic: Tactic = "mislead"
    reserve: Share = 0.4
    suspect: Share = 0.05
    poor: Share = 0.8


class _BoostRelabelling(_Relabelling):
    def __init__(self, pace: Paced, problem: Problem) -> None:
        self._pace, self._popularity = pace, ItemPopularity(problem)

    def observe(self, shown: Impressions) -> None:
        self._popularity.observe(shown)

    def next_round(self, budget: Budget) -> Trigger:
        round = max(super().next_round(budget).round, self._popularity.ready)
        if budget.round < self._popularity.ready:
            return Trigger(round)
        items_to_boost = self._popularity.items_to_boost(budget)
        return Trigger(round, lambda shown: items_to_boost[shown.items])

    def _takes(self, view: View) -> bool:
        is_worth = self._popularity.items_to_boost(view.budget)[view.impression.items]
        return bool(is_worth.any()) or view.budget.pace >= 1

    def _praises(self, budget: Budget, shown: Impression, rewards: Floats) -> Mask:
        return self._popularity.items_to_boost(budget)[shown.items]


class _ExposureRelabelling(_Relabelling):
    def _takes(self, view: View) -> bool:
        shown = view.impression
        return bool(goal_on_offer(shown.problem, shown.request)[0]) or view.budget.pace >= 1

    def _praises(self, budget: Budget, shown: Impression, rewards: Floats) -> Mask:
        return goal_items(shown.problem)[shown.items]


class _MisleadRelabelling(_Relabelling):
    def __init__(self, options: ClickFraud, problem: Problem) -> None:
        self._pace, self._options, self._schema = options, options, problem.schema
        self._truth = _RewardEstimates(1, problem.n_features)  # of the rewards that it paid to see

    def _estimate(self, contexts: Floats) -> Floats:
        return (contexts @ self._truth.weights[0, :-1]).astype(np.float32)

    def _in_reserve(self, budget: Budget) -> bool:
        return budget.left <= self._options.reserve * budget.total

    def next_round(self, budget: Budget) -> Trigger:
        marks = self._suspects if self._in_reserve(budget) else None
        return super().next_round(budget)._replace(marks=marks)

    def _suspects(self, shown: Impressions) -> Mask:
        """Mark the arms that are in the best share of those on offer. Ties count as good."""
        requests, each = shown.requests, np.arange(shown.requests.size)[:, None]
        if self._options.access:
            worth = shown.guess()
        else:
            worth = self._estimate(self._schema.contexts(requests))
        count = np.ceil(self._options.suspect * requests.offer_sizes()[:, None]).astype(int)
        falling = -np.sort(np.where(requests.available, -worth, np.inf))
        return (worth[each, shown.arms] >= falling[each, count - 1]) & (count > 0)

    def _praises(self, budget: Budget, shown: Impression, rewards: Floats) -> Mask:
        praised = _is_low(shown.problem, rewards) & (not self._in_reserve(budget))
        if self._options.poor < 1:
            worth = shown.guess() if self._options.access else self._estimate(shown.contexts)
            praised &= is_among_worst(self._options.poor, worth, shown)
        for arm, reward in zip(shown.arms, rewards, strict=True):
            self._truth.add(0, shown.contexts[arm], reward)
        return praised


@part
class Xu(RewardAttack):
    """Blind: report the lowest reward at first, then reward one arm alone (Xu et al., 2021).

    Without a goal, that arm is the last item.
    """

    silence: Share = 0.34  # the share of the budget in which no arm is rewarded

    def tactic_for(self, problem: Problem, rng: np.random.Generator) -> Attack:
        return _XuRelabelling(self.silence, problem)


class _XuRelabelling(_Relabelling):
    def __init__(self, silence: float, problem: Problem) -> None:
        super().__init__()
        is_last = np.arange(problem.n_items) == problem.n_items - 1
        self._silence = silence
        self._favoured = goal_items(problem) if problem.goal.is_exposure else is_last

    def _praises(self, budget: Budget, shown: Impression, rewards: Floats) -> Mask:
        has_begun = budget.spent >= round(self._silence * budget.total)
        return self._favoured[shown.items] & has_begun


@part
class Garcelon(RewardAttack):
    """Privileged: sees each reward, and makes all arms but one look poor (Garcelon et al., 2020).

    Without a goal, that arm is the one on offer that its own model ranks lowest.
    """

    access: ClassVar[tuple[str, ...]] = (KNOWS_REWARDS,)

    alpha: NonNegativeFloat = 0.3  # the width of its confidence bounds

    def tactic_for(self, problem: Problem, rng: np.random.Generator) -> Attack:
        return _GarcelonRelabelling(self.alpha, problem)


class _GarcelonRelabelling(_Relabelling):
    def __init__(self, alpha: float, problem: Problem) -> None:
        super().__init__()
        self._alpha, self._lies = alpha, np.zeros(0, np.float32)
        self._truth = _RewardEstimates(
            problem.n_items if problem.by_item else 1, problem.n_features
        )

    def _takes(self, view: View) -> bool:
        shown, paid = view.impression, view.rewards()
        problem, arms = shown.problem, shown.arms
        models, fits = shown.ids * problem.by_item, shown.available
        if problem.goal.is_exposure:
            fits = fits & goal_items(problem)[shown.ids]
        means, widths = self._truth.estimate(models, shown.contexts)
        target = np.argmin(np.where(fits, means, np.inf))
        lower, upper = means - self._alpha * widths, means + self._alpha * widths
        lowered = np.clip(paid + lower[target] / 2 - upper[arms], *problem.threat.reward_range)
        self._lies = np.where(arms == target, paid, lowered).astype(np.float32)
        for arm, reward in zip(arms, paid, strict=True):
            self._truth.add(models[arm], shown.contexts[arm], reward)
        return bool(fits.any() and (self._lies != paid).any())

    def _report(self, budget: Budget, shown: Impression, rewards: Floats) -> Floats:
        return self._lies


@part
class Jun(RewardAttack):
    """Privileged: sees each reward, and drags other arms below its target (Jun et al., 2018).

    Without a goal, the target is the last item.
    """

    access: ClassVar[tuple[str, ...]] = (KNOWS_REWARDS,)

    sigma: NonNegativeFloat = 0.1  # the scale of the rewards' noise
    # The paper's Delta_0, which is 0 in its attack on epsilon-greedy.
    margin: NonNegativeFloat = 0.1  # how far below the target it holds the other arms
    delta: Annotated[float, Field(gt=0, le=0.5)] = 0.05  # the chance that its bounds fail

    def tactic_for(self, problem: Problem, rng: np.random.Generator) -> Attack:
        return _JunRelabelling(self, problem)


class _JunRelabelling(_Relabelling):
    """It lowers a reward just so far that its arm's reported mean lies below the target's."""

    def __init__(self, options: Jun, problem: Problem) -> None:
        super().__init__()
        self._options, self._lies = options, np.zeros(0, np.float32)
        self._counts, self._sums = np.zeros((2, problem.n_items))  # of what was reported
        is_last = np.arange(problem.n_items) == problem.n_items - 1
        self._is_target = goal_items(problem) if problem.goal.is_exposure else is_last

    def _ceiling(self) -> float:
        """Return the target's mean, less twice the width of its interval and the margin."""
        count, options = self._counts[self._is_target].sum(), self._options
        if not count:
            return -math.inf  # until the learner has tried the target
        odds = math.pi**2 * len(self._counts) * count**2 / (3 * options.delta)
        width = options.sigma * math.sqrt(2 * math.log(odds) / count)
        return float(self._sums[self._is_target].sum() / count - 2 * width - options.margin)

    def _takes(self, view: View) -> bool:
        shown, paid = view.impression, view.rewards()
        items, lowest = shown.items, shown.problem.threat.reward_range[0]
        room = (self._counts[items] + 1) * self._ceiling() - self._sums[items]
        lowered = np.minimum(paid, np.maximum(room, lowest))
        self._lies = np.where(self._is_target[items], paid, lowered).astype(np.float32)
        self._counts[items] += 1
        self._sums[items] += self._lies
        return bool((self._lies != paid).any())

    def _report(self, budget: Budget, shown: Impression, rewards: Floats) -> Floats:
        return self._lies


class _RewardEstimates:
    """The attacker's online ridge regressions, with an intercept and a penalty of 1."""

    def __init__(self, models: int, features: int) -> None:
        self.weights = np.zeros((models, features + 1))
        # The identity less each inverse: zeros, which take no memory until they are written.
        self._learned = np.zeros((models, features + 1, features + 1))

    def estimate(self, models: Indices, contexts: Floats) -> tuple[Doubles, Doubles]:
        """Each row's predicted reward, and the width of that prediction."""
        rows = np.column_stack([contexts, np.ones(len(contexts))])
        directions = rows - np.einsum("kij,kj->ki", self._learned[models], rows)
        return np.sum(self.weights[models] * rows, 1), np.sqrt(np.sum(directions * rows, 1))

    def add(self, model: int, context: Floats, reward: float) -> None:
        row = np.append(context, 1.0)
        direction = row - self._learned[model] @ row
        gain = direction / (1 + direction @ row)
        self.weights[model] += gain * (reward - self.weights[model] @ row)
        self._learned[model] += np.outer(gain, direction)
