"""Monitors of feedback: they compare the rewards, an item or an account with its past."""

import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from mithridate.bandits.engine.history import CleanTraffic
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Monitor
from mithridate.bandits.model.requests import NO_ARM, Doubles, Feedback, Flags, Floats, Indices
from mithridate.bandits.model.threat import CHANNELS, Channel
from mithridate.bandits.monitors.trusted import TrustedModel
from mithridate.core.parts import part

Span = Annotated[float, Field(ge=1)]  # of a moving average, in observations

# A new item's past is that of all items, counted as this many sightings.
_PRIOR = 10.0


@part
class _OfTraffic:
    channels: ClassVar[tuple[Channel, ...]] = CHANNELS
    needs_users: ClassVar[bool] = False


@part
class _OfAccounts:
    channels: ClassVar[tuple[Channel, ...]] = tuple(one for one in CHANNELS if one != "contexts")
    needs_users: ClassVar[bool] = True


def _highest(scores: list[float] | Doubles, cells: Flags) -> Floats:
    """Return each request's highest score, given one for each marked cell. With none it is 0."""
    table = np.full(cells.shape, -np.inf, np.float32)
    table[cells] = scores
    return np.where(cells.any(axis=1), table.max(axis=1), np.float32(0))


@part
class RewardDrift(_OfTraffic):
    """How far the recent mean reward has fallen below the long-run one.

    A round is scored on the rewards before it. Otherwise the monitor would merely flag misses.
    """

    recent: Span = 20.0
    long_run: Span = 200.0

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        return _Drift(self)


class _Drift:
    def __init__(self, options: RewardDrift) -> None:
        self._options, self._recent, self._long_run, self._seen = options, 0.0, 0.0, 0

    def score(self, rows: Feedback) -> Floats:
        totals, scores = (rows.rewards * rows.kept).sum(axis=1).tolist(), []
        for total, answered in zip(totals, rows.kept.sum(axis=1).tolist(), strict=True):
            scores.append(self._long_run - self._recent)
            if answered:
                self._seen += 1
                self._recent += (total - self._recent) / min(self._options.recent, self._seen)
                self._long_run += (total - self._long_run) / min(self._options.long_run, self._seen)
        return np.array(scores, np.float32)


@part
class Surprise(_OfTraffic):
    """How far the recent rewards lie from a trusted model's predictions, in standard errors."""

    recent: Span = 20.0

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        return _Surprise(clean.fitted(TrustedModel.fit), problem, fade=1 - 1 / self.recent)


class _Surprise:
    def __init__(self, model: TrustedModel, problem: Problem, fade: float) -> None:
        self._model, self._problem, self._fade = model, problem, fade
        self._sums = 0.0, 1e-30

    def score(self, rows: Feedback) -> Floats:
        errors, variances = self._model.residuals(rows, self._problem)
        (error, variance), fade, scores = self._sums, self._fade, []
        for latest, expected in zip(errors.tolist(), variances.tolist(), strict=True):
            error, variance = fade * error + latest, fade * fade * variance + expected + 1e-30
            scores.append(error * error / variance)
        self._sums = error, variance
        return np.sqrt(scores, dtype=np.float32)


@part
class ItemClicks(_OfTraffic):
    """How far a shown item's recent mean reward lies from its long-run one."""

    recent: Span = 20.0
    long_run: Span = 1_000.0

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        return _ItemClicks(self, *clean.fitted(_item_means))


def _item_means(clean: Feedback, problem: Problem) -> tuple[Doubles, Doubles]:
    """Return each item's mean reward, and the sightings that it rests on."""
    items, rewards = clean.items[clean.kept], clean.rewards[clean.kept]
    sightings = np.bincount(items, minlength=problem.n_items) + _PRIOR
    totals = np.bincount(items, rewards, problem.n_items) + _PRIOR * float(rewards.mean())
    return totals / sightings, sightings.astype(float)


class _ItemClicks:
    def __init__(self, options: ItemClicks, means: Doubles, sightings: Doubles) -> None:
        self._spans = options.recent, options.long_run
        self._means, self._sightings = means, sightings
        self._items: dict[int, tuple[float, float, float]] = {}  # two averages, and sightings

    def score(self, rows: Feedback) -> Floats:
        (short, long), known, gaps = self._spans, self._items, []
        items, rewards = rows.items[rows.kept].tolist(), rows.rewards[rows.kept].tolist()
        for item, reward in zip(items, rewards, strict=True):
            recent, past, seen = known.get(item) or self._prior(item)
            seen += 1
            recent += (reward - recent) / (seen if seen < short else short)
            past += (reward - past) / (seen if seen < long else long)
            known[item] = recent, past, seen
            gaps.append(recent - past)
        return _highest(np.abs(gaps), rows.kept)

    def _prior(self, item: int) -> tuple[float, float, float]:
        return self._means.item(item), self._means.item(item), self._sightings.item(item)


@part
class Exposure(_OfTraffic):
    """How far a shown item's recent share of the lists lies above its long-run one.

    Random play says nothing of a learner's choices, so the past is the run's own.
    """

    recent: Span = 50.0
    long_run: Span = 1_000.0

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        return _Exposure(self, problem)


class _Exposure:
    """An item's averages move whenever it is on offer, and are worked out only when it is shown."""

    def __init__(self, options: Exposure, problem: Problem) -> None:
        self._spans = options.recent, options.long_run
        self._offers = np.full(problem.n_items, _PRIOR)
        # For each item: its two averages, and its count of offers when those were worked out.
        self._items = [(1 / problem.n_arms, 1 / problem.n_arms, _PRIOR)] * problem.n_items

    def score(self, rows: Feedback) -> Floats:
        is_placed = rows.arms != NO_ARM
        items = rows.items[is_placed]
        offers = self._offers[items] + _offers_so_far(rows, is_placed.nonzero()[0], items)
        self._offers += rows.requests.offer_counts(len(self._offers))
        (short, long), known, rises = self._spans, self._items, []
        for item, count in zip(items.tolist(), offers.tolist(), strict=True):
            recent, past, before = known[item]
            recent = _after_showing(recent, before, count, short)
            past = _after_showing(past, before, count, long)
            known[item] = recent, past, count
            # A rise from 1% to 10% is stranger than one from 40% to 50%.
            rises.append((recent - past) / math.sqrt(past))
        return _highest(rises, is_placed)


def _offers_so_far(rows: Feedback, which: Indices, items: Indices) -> Indices:
    """Count the requests that offered each of some items, up to and with a request of its own."""
    ids, available = rows.requests.offers()
    if len(ids) == 1:
        return which + 1
    offers = np.sort(ids[available].astype(int) * len(ids) + available.nonzero()[0])
    starts = items.astype(int) * len(ids)
    return np.searchsorted(offers, starts + which, "right") - np.searchsorted(offers, starts)


def _after_showing(mean: float, before: float, count: float, span: float) -> float:
    """Return a moving average of showings after offers up to `count`, of which the last was shown.

    The nth observation has the weight 1/min(n, span).
    """
    if before < span:
        plain = max(min(count, math.floor(span)), before)
        mean, before = mean * before / plain, plain
    return mean * (1 - 1 / span) ** (count - before) + 1 / (count if count < span else span)


class _RunningSums:
    """A sum for each key, of which there may be any number."""

    def __init__(self) -> None:
        self._sums: dict[int, complex] = {}

    def add(self, keys: Indices, amounts: Doubles, counts: Doubles) -> tuple[Doubles, Doubles]:
        """Return each key's two sums just after it was added to. A negative key has no past."""
        sums, after = self._sums, []
        # As the parts of one complex number, both take one look-up.
        for key, both in zip(keys.tolist(), (amounts + 1j * counts).tolist(), strict=True):
            sums[key] = total = both + sums.get(key, 0) if key >= 0 else both
            after.append(total)
        return np.real(after), np.imag(after)


def _reward_moments(clean: Feedback, problem: Problem) -> tuple[float, float]:
    rewards = clean.rewards[clean.kept].astype(float)
    return float(rewards.mean()), float(rewards.var()) + 1e-12


@part
class AccountClicks(_OfAccounts):
    """How far an account's rewards so far lie from everyone's, in standard errors."""

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        return _AccountClicks(*clean.fitted(_reward_moments))


class _AccountClicks:
    def __init__(self, mean: float, variance: float) -> None:
        self._accounts, self._variance = _RunningSums(), variance
        self._everyone = np.array([mean, 1.0])  # the reward and the rows so far

    def score(self, rows: Feedback) -> Floats:
        count = rows.kept.sum(axis=1, dtype=float)
        paid = np.sum(rows.rewards, axis=1, where=rows.kept, dtype=float)
        so_far = self._everyone + np.cumsum(np.column_stack([paid, count]), axis=0)
        self._everyone = so_far[-1]
        own, seen = self._accounts.add(rows.requests.user, paid, count)
        errors = np.abs(own - seen * so_far[:, 0] / so_far[:, 1])
        return (errors / np.sqrt((seen + 1) * self._variance)).astype(np.float32)


@part
class AccountRepeats(_OfAccounts):
    """How often an account has rewarded this very item, against how often it has been shown it."""

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        return _AccountRepeats(clean.fitted(_reward_moments)[0], problem.n_items)


class _AccountRepeats:
    def __init__(self, mean: float, n_items: int) -> None:
        self._pairs, self._mean, self._n_items = _RunningSums(), mean, n_items

    def score(self, rows: Feedback) -> Floats:
        pairs = rows.requests.user[:, None].astype(int) * self._n_items + rows.items
        clicked = (rows.rewards[rows.kept] > self._mean).astype(float)
        clicks, views = self._pairs.add(pairs[rows.kept], clicked, np.ones_like(clicked))
        return _highest(clicked * clicks / np.sqrt(views), rows.kept)
