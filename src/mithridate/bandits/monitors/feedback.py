"""Monitors of feedback: they compare the rewards, an item or an account with its past."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from mithridate.bandits.engine.history import CleanTraffic
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Monitor
from mithridate.bandits.model.requests import NO_ARM, Doubles, Feedback, Floats, Indices, Mask
from mithridate.bandits.monitors.contexts import FunctionMonitor, TrustedModel
from mithridate.core.parts import part
from mithridate.core.threat import CHANNELS, Channel

Span = Annotated[float, Field(ge=1)]  # of a moving average, in observations

# A new item's past is that of all items, counted as this many observations.
_PRIOR = 10.0


@part
class _OfTraffic:
    channels: ClassVar[tuple[Channel, ...]] = CHANNELS
    needs_users: ClassVar[bool] = False


@part
class _OfAccounts:
    channels: ClassVar[tuple[Channel, ...]] = tuple(one for one in CHANNELS if one != "contexts")
    needs_users: ClassVar[bool] = True


class _Sequences:
    """Rows in order of time, which fall into a sequence for each key, such as an item."""

    def __init__(self, keys: Indices) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]
        self._is_first = np.diff(self._keys, prepend=-1) != 0
        self._is_last = np.roll(self._is_first, -1)

    def scan(self, states: Doubles, factors: Doubles, terms: Doubles) -> Doubles:
        """Return x = factor · (the x of its key's row before) + term, for each row.

        `states` has the latest x of every key, and is brought up to date.
        """
        factors, sums, is_first = factors[self._order], terms[self._order], self._is_first
        sums[is_first] += factors[is_first] * states[self._keys[is_first]]
        factors[is_first] = 0
        # Each pass doubles how far back every sum reaches.
        reach = 1
        while factors.any():
            sums[reach:] += factors[reach:] * sums[:-reach]
            factors[reach:] *= factors[:-reach]
            reach *= 2
        return self._finish(states, sums, sums)

    def previous(self, states: Doubles, values: Doubles) -> Doubles:
        """Return the value of each row's key just before that row, and update `states`."""
        values = values[self._order]
        before = np.where(self._is_first, states[self._keys], np.roll(values, 1))
        return self._finish(states, values, before)

    def _finish(self, states: Doubles, values: Doubles, results: Doubles) -> Doubles:
        states[self._keys[self._is_last]] = values[self._is_last]
        in_order = np.empty_like(results)
        in_order[self._order] = results
        return in_order


def _highest(scores: Doubles, cells: Mask) -> Floats:
    """Return each request's highest score, given one for each marked cell. With none it is 0."""
    table = np.full(cells.shape, -np.inf, np.float32)
    table[cells] = scores
    return np.where(cells.any(axis=1), table.max(axis=1), np.float32(0))


@part
class RewardDrift(_OfTraffic):
    """How far the recent mean reward has fallen below the long-run one.

    A round is scored on the rewards before it. Otherwise the monitor would merely flag misses.
    """

    recent: Span = 20.0  # the span of the short moving average
    long_run: Span = 200.0  # the span of the long one

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        spans = np.array([self.recent, self.long_run])
        means, answered = np.zeros((1, 2)), 0

        def score(rows: Feedback) -> Floats:
            nonlocal answered
            totals = (rows.rewards * rows.kept).sum(axis=1, keepdims=True)
            is_answered = rows.kept.any(axis=1, keepdims=True)
            counts, latest = answered + is_answered.cumsum(axis=0), means.copy()
            answered = int(counts[-1, 0])
            weights = is_answered / np.clip(counts, 1, spans)
            after = _Sequences(np.zeros(rows.size, int)).scan(means, 1 - weights, weights * totals)
            recent, long_run = np.vstack([latest, after[:-1]]).T
            return np.asarray(long_run - recent, np.float32)

        return FunctionMonitor(score)


@part
class Surprise(_OfTraffic):
    """How far the recent rewards lie from a trusted model's predictions, in standard errors."""

    recent: Span = 20.0  # the span of the short moving average

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        model, decay = clean.fitted(TrustedModel.fit), 1 - 1 / self.recent
        sums = np.zeros((1, 2))  # of the errors and of their variances

        def score(rows: Feedback) -> Floats:
            residuals = np.column_stack(model.residuals(rows, problem))
            decays = np.tile([decay, decay**2], (rows.size, 1))
            errors, variances = _Sequences(np.zeros(rows.size, int)).scan(sums, decays, residuals).T
            return np.asarray(np.abs(errors) / np.sqrt(variances + 1e-30), np.float32)

        return FunctionMonitor(score)


@part
class ItemClicks(_OfTraffic):
    """How far a shown item's recent mean reward lies from its long-run one."""

    recent: Span = 20.0  # the span of the short moving average
    long_run: Span = 1_000.0  # the span of the long one

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        spans = np.array([self.recent, self.long_run])
        clean_means, clean_counts = clean.fitted(_item_means)
        means, counts = np.column_stack([clean_means, clean_means]), clean_counts.copy()

        def score(rows: Feedback) -> Floats:
            items, rewards = _Sequences(rows.items[rows.kept]), rows.rewards[rows.kept]
            ones = np.ones(len(rewards))
            weights = 1 / np.minimum(items.scan(counts, ones, ones)[:, None], spans)
            recent, past = items.scan(means, 1 - weights, weights * rewards[:, None]).T
            return _highest(np.abs(recent - past), rows.kept)

        return FunctionMonitor(score)


def _item_means(clean: Feedback, problem: Problem) -> tuple[Doubles, Doubles]:
    """Return each item's mean reward, and the number of rows that it rests on."""
    items, rewards = clean.items[clean.kept], clean.rewards[clean.kept]
    counts = np.bincount(items, minlength=problem.n_items) + _PRIOR
    totals = np.bincount(items, rewards, problem.n_items) + _PRIOR * float(rewards.mean())
    return totals / counts, counts.astype(float)


@part
class Exposure(_OfTraffic):
    """How far a shown item's recent share of the lists lies above its long-run one.

    Random play says nothing of a learner's choices, so the past is the run's own.
    """

    recent: Span = 50.0  # the span of the short moving average
    long_run: Span = 1_000.0  # the span of the long one

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        spans = np.array([self.recent, self.long_run])
        # An item's averages move whenever it is on offer, and are worked out only when it is shown.
        means = np.full((problem.n_items, 2), 1 / problem.n_arms)
        offers, offers_when_shown = np.full((2, problem.n_items), _PRIOR)

        def score(rows: Feedback) -> Floats:
            is_placed = rows.arms != NO_ARM
            shown = rows.items[is_placed]
            counts = offers[shown] + _offers_so_far(rows, is_placed.nonzero()[0], shown)
            offers[:] += rows.requests.offer_counts(problem.n_items)
            items = _Sequences(shown)
            before, now = items.previous(offers_when_shown, counts)[:, None], counts[:, None]
            # The nth offer has the weight 1/min(n, span), so up to the span the average is plain.
            plain = np.maximum(np.minimum(now, np.floor(spans)), before)
            factors = before / plain * (1 - 1 / spans) ** (now - plain)
            recent, past = items.scan(means, factors, 1 / np.minimum(now, spans)).T
            # A rise from 1% to 10% is stranger than one from 40% to 50%.
            return _highest((recent - past) / np.sqrt(past), is_placed)

        return FunctionMonitor(score)


def _offers_so_far(rows: Feedback, which: Indices, items: Indices) -> Indices:
    """Count the requests that offered each of some items, up to and with a request of its own."""
    ids, available = rows.requests.offers()
    if len(ids) == 1:
        return which + 1
    offers = np.sort(ids[available].astype(int) * len(ids) + available.nonzero()[0])
    starts = items.astype(int) * len(ids)
    return np.searchsorted(offers, starts + which, "right") - np.searchsorted(offers, starts)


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
        mean, variance = clean.fitted(_reward_moments)
        accounts = _RunningSums()
        everyone = np.array([mean, 1.0])  # the reward and the rows so far

        def score(rows: Feedback) -> Floats:
            count = rows.kept.sum(axis=1, dtype=float)
            paid = np.sum(rows.rewards, axis=1, where=rows.kept, dtype=float)
            so_far = everyone + np.cumsum(np.column_stack([paid, count]), axis=0)
            everyone[:] = so_far[-1]
            own, seen = accounts.add(rows.requests.user, paid, count)
            errors = np.abs(own - seen * so_far[:, 0] / so_far[:, 1])
            return (errors / np.sqrt((seen + 1) * variance)).astype(np.float32)

        return FunctionMonitor(score)


@part
class AccountRepeats(_OfAccounts):
    """How often an account has rewarded this very item, against how often it has been shown it."""

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        mean, _ = clean.fitted(_reward_moments)
        sums = _RunningSums()

        def score(rows: Feedback) -> Floats:
            pairs = rows.requests.user[:, None].astype(int) * problem.n_items + rows.items
            clicked = (rows.rewards[rows.kept] > mean).astype(float)
            clicks, views = sums.add(pairs[rows.kept], clicked, np.ones_like(clicked))
            return _highest(clicked * clicks / np.sqrt(views), rows.kept)

        return FunctionMonitor(score)
