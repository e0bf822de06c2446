"""Finds the rows of a log that look like a campaign of poisoning.

There are two tests. Each judges a group of accounts, and allows for how many it has tried.

- A scan statistic (Kulldorff, 1997) over items and windows of time. It asks whether the accounts
  that are new in a window take or click an item far more, or far less, than anyone else does. It
  asks the same of all users together, which shows rewards that were falsified.
- A mixture over each item's accounts, which asks whether some of them nearly always click it, or
  never do. That needs no times, and finds accounts that were careful to spread their rows.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc, gammaincc, logsumexp, xlogy

from mithridate.data.columns import counted
from mithridate.data.logs.log import Log

Indices = NDArray[Any]
Doubles = NDArray[Any]  # NumPy types a weighted count as an integer
Mask = NDArray[np.bool_]
Cohort = Literal["new accounts", "everyone", "repeaters"]

MIN_ROWS = 100
MIN_GROUP = 5  # accounts, for the scan statistic
_FALSE_ALARMS = 0.01  # the chance that a test finds anything in a log that follows its null
# The log's span is cut into so many windows, each time in two ways that overlap by half.
_WINDOW_COUNTS = (1, 2, 4, 8, 16, 64, 256, 1_024, 4_096)
_MIN_WINDOW_ROWS = 20
# Honest traffic drifts, so a rate must also differ by these factors: upward, and downward.
_LIFTS = {"new accounts": {1: 3.0, -1: 2.0}, "everyone": {1: 4.0, -1: 10.0}}
_INTERACTIONS_LIFT = 5.0  # tastes drift further than click rates do
_MIN_FALSE_RATE = 0.6  # a promotion raises everyone's clicks too, but hardly this far
# No anomaly has less evidence. A known group needs no more to take in accounts.
_MIN_EVIDENCE = 10.0
_SHRINKAGE = 3  # the hits that a reference needs before it counts as much as all rows do
# The mixture: its shares of bots, their chances of a click, and the odds by which tastes differ.
_BOT_SHARES = np.array([0.001, 0.01, 0.03, 0.1, 0.3])
_BOT_RATES, _TASTE_ODDS = {1: 0.85, -1: 0.001}, 2.5
_MAX_GROUP_SHARE = 0.25  # of the accounts. With more, it is their tastes that differ
_MAX_FOREST_ROWS = 5_000
# A grave finding changes an item's rows or its click rate by this share, and has so many rows.
_GRAVE_CHANGE, _GRAVE_ROWS = 0.1, 20


class Suspicion(NamedTuple):
    """One group's rows, and why they stand out."""

    items: Indices  # the one with most evidence first
    directions: Indices  # for each, 1 if it was pushed and -1 if buried
    rows: Indices  # into `log.shown`, in order
    accounts: Indices  # into `log.users`; none if the rows are ordinary users'
    reason: str
    change: float  # the largest share by which the rows change an item's takers or click rate

    @property
    def is_grave(self) -> bool:
        return self.change >= _GRAVE_CHANGE and len(self.rows) >= _GRAVE_ROWS


class _Rows(NamedTuple):
    """Rows of feedback, by item and then in order of time."""

    source: Indices  # in `log.shown`
    item: Indices
    account: Indices
    time: Doubles  # from 0 up to 1, over the log's span
    hits: Doubles  # its clicks. An interaction is one
    showings: Doubles
    views: Doubles  # its showings, weighted by how often their position is clicked

    @classmethod
    def of(cls, log: Log) -> Self:
        shown, order = log.shown, np.flatnonzero(log.shown.answered)
        order = order[np.argsort(shown.item[order], kind="stable")]
        request, showings = shown.request[order], shown.count[order]
        hits = views = showings
        if not log.are_interactions:
            # Any unit of reward will do, as for the rules.
            hits = showings * (shown.reward[order] > log.mean_reward)
            place = shown.position[order]
            rates = (np.bincount(place, hits) + 1) / (np.bincount(place, showings) + 1)
            views = showings * rates[place] * showings.sum() / (showings @ rates[place])
        account = request if log.users is None else log.users[request]
        return cls(order, shown.item[order], account, clock(log)[request], hits, showings, views)

    def take(self, which: Indices | Mask) -> "_Rows":
        return _Rows._make(column[which] for column in self)


def clock(log: Log) -> Doubles:
    """Return each request's time from 0 up to 1, or else its place in the log."""
    times = log.times if has_times(log) else np.arange(log.n_requests)
    assert times is not None
    return np.asarray((times - times[0]) / (times[-1] - times[0] or 1) * (1 - 1e-9))


def has_times(log: Log) -> bool:
    """Tell whether a log's requests have times that differ."""
    return log.times is not None and bool(log.times[-1] > log.times[0])


class _Anomaly(NamedTuple):
    """One item, on which some rows differ from what is expected."""

    evidence: float  # minus the log of its p-value, or the log of a Bayes factor
    cohort: Cohort
    item: int
    direction: int
    rows: _Rows  # all that the cohort has there, both true and false
    rate: float  # the hits that are expected for a view, at most or at least
    views: float

    def is_near(self, other: "_Anomaly") -> bool:
        """Tell whether the two overlap in time, or miss by less than this one lasts."""
        (first, last), times = self.rows.time[[0, -1]], other.rows.time
        return bool(2 * first - last <= times[-1] and times[0] <= 2 * last - first)


def _poisson_evidence(hits: Doubles, expected: Doubles) -> Doubles:
    """Return minus the log of the chance of a count that is so far out, on its own side."""
    expected = np.maximum(expected, 1e-300)
    tail = np.where(hits > expected, gammainc(hits, expected), gammaincc(hits + 1, expected))
    # Where that underflows, Chernoff's bound still tells which is further out.
    return np.maximum(-np.log(tail + 1e-300), xlogy(hits, hits / expected) - hits + expected)


class _Tally(NamedTuple):
    hits: Doubles
    views: Doubles

    def less(self, other: "_Tally") -> "_Tally":
        return _Tally(self.hits - other.hits, np.maximum(self.views - other.views, 0))

    def bound(self, side: int) -> Doubles:
        """Return the rate two standard errors above its estimate, or below it for a side of -1."""
        hits = self.hits + 1 + side * (2 * np.sqrt(self.hits) + 1)
        return np.maximum(hits, 1e-30) / np.maximum(self.views, 1e-9)


class _WindowSums:
    """Sums of the rows in a mask, over an item and a range of windows."""

    def __init__(self, rows: _Rows, windows: Indices, mask: Mask, are_interactions: bool) -> None:
        self.rows, self._windows, self._width = rows, windows, int(windows.max()) + 2
        self.kept = np.flatnonzero(mask)
        self.keys = rows.item[self.kept].astype(np.int64) * self._width + windows[self.kept]
        # An interaction is a view of every item: it might have been of any.
        by_window = np.bincount(windows[self.kept], minlength=self._width)
        self._offered = _running(by_window) if are_interactions else None

    @cached_property
    def _running(self) -> _Tally:
        return _Tally(_running(self.rows.hits[self.kept]), _running(self.rows.views[self.kept]))

    def cells(self) -> tuple[Indices, Indices]:
        """Return the items and the windows that have enough rows to be tested."""
        ends = np.flatnonzero(np.diff(self.keys, append=-1))
        showings = np.diff(_running(self.rows.showings[self.kept])[ends + 1], prepend=0)
        return np.divmod(self.keys[ends[showings >= MIN_GROUP]], self._width)

    def bounds(self, items: Indices, first: Indices, until: Indices) -> list[Indices]:
        ends = first.clip(0, self._width), until.clip(0, self._width)
        return [np.searchsorted(self.keys, items * self._width + end) for end in ends]

    def tally(self, items: Indices, first: Indices, until: Indices) -> _Tally:
        low, high = self.bounds(items, first, until)
        if self._offered is None:
            return _Tally._make(sums[high] - sums[low] for sums in self._running)
        ends = first.clip(0, self._width), until.clip(0, self._width)
        return _Tally((high - low).astype(float), self._offered[ends[1]] - self._offered[ends[0]])


def _running(values: NDArray[np.number]) -> Doubles:
    return np.concatenate([[0.0], np.cumsum(values)])


@dataclass
class _WindowScan:
    """The scan statistic, for one cohort and one direction."""

    log: Log
    rows: _Rows
    cohort: Cohort
    direction: int  # 1 for too many hits, and -1 for too few
    tested: int = 0  # pairs of an item and a window, so far

    @cached_property
    def _counts(self) -> list[int]:
        most = len(self.rows.item) / _MIN_WINDOW_ROWS
        # Over the whole log, only accounts that came once can be told from the others.
        has_whole = self.cohort == "new accounts" and not self.log.are_interactions
        return [count for count in _WINDOW_COUNTS[0 if has_whole else 1 :] if count <= most]

    @cached_property
    def _opened(self) -> Doubles:
        """For each row, when its account first came."""
        firsts = np.ones(self.rows.account.max() + 1)
        np.minimum.at(firsts, self.rows.account, self.rows.time)
        return np.asarray(firsts[self.rows.account])

    @cached_property
    def _lives(self) -> tuple[Doubles, Doubles]:
        """Each item's first time and its last."""
        ends = np.searchsorted(self.rows.item, np.arange(len(self.log.items) + 1))
        times = np.append(self.rows.time, 0)
        return times[ends[:-1]], times[ends[1:] - 1]

    def anomalies(self) -> list[_Anomaly]:
        """Return each item and window in which the cohort stands out, by Bonferroni's bound."""
        found = [
            anomaly
            for count in self._counts
            for offset in (0.0, 0.5)[: min(count, 2)]
            for anomaly in self._in_windows(count, offset)
        ]
        threshold = math.log(max(self.tested, 1) / _FALSE_ALARMS)
        return [anomaly for anomaly in found if anomaly.evidence > threshold]

    def _members(self, windows: Indices, count: int, offset: float) -> Mask:
        if self.cohort == "everyone":
            # Nobody can say what is usual for an item that lives as briefly as news.
            born, last = self._lives
            return np.asarray(last - born > 0.5)[self.rows.item]
        if count == 1:
            assert self.log.users is not None
            return np.asarray(np.bincount(self.log.users) == 1)[self.rows.account]
        return np.asarray((self._opened * count + offset).astype(int) == windows)

    def _in_windows(self, count: int, offset: float) -> Iterator[_Anomaly]:
        rows, are_interactions = self.rows, self.log.are_interactions
        windows = (rows.time * count + offset).astype(np.int32)
        own = _WindowSums(rows, windows, self._members(windows, count, offset), are_interactions)
        items, now = own.cells()
        if not len(items):
            return
        everyone = _WindowSums(rows, windows, np.ones(len(windows), bool), are_interactions)
        born, end = (self._lives[0][items] * count + offset).astype(int), now + count + 1
        cell = own.tally(items, now, now + 1)
        # Later rows would make any release look like a campaign, once it has faded.
        pooled = everyone.tally(items, born, now + 1).less(cell)
        # A release or a trend also moves older accounts, and a way of greeting new ones lasts.
        references = [own.tally(items, born, end).less(cell)]
        if self.cohort == "new accounts":
            references += [
                everyone.tally(items, now, now + 1).less(cell),
                own.tally(items, np.maximum(now - 1, born), now),
                own.tally(items, now + 1, now + 2),
            ]
        self.tested += len(items)
        direction = self.direction
        lift = _INTERACTIONS_LIFT if are_interactions else _LIFTS[self.cohort][direction]
        rate = _usual_rate(pooled, references, direction)
        expected, evidence = rate * cell.views, np.zeros(len(items))
        is_far = cell.hits > lift * expected if direction > 0 else lift * cell.hits < expected
        evidence[is_far] = _poisson_evidence(cell.hits[is_far], expected[is_far])
        low, high = own.bounds(items, now, now + 1)
        for at in np.flatnonzero(evidence > _MIN_EVIDENCE):
            found = rows.take(own.kept[low[at] : high[at]])
            is_mild = found.hits.sum() < _MIN_FALSE_RATE * found.showings.sum()
            if not (self.cohort == "everyone" and direction > 0 and is_mild):
                facts = int(items[at]), direction, found, rate[at], cell.views[at]
                yield _Anomaly(evidence[at], self.cohort, *facts)


def _usual_rate(pooled: _Tally, references: Sequence[_Tally], direction: int) -> Doubles:
    """Return the rate that is nearest to a suspect's, of all that an honest cohort might have.

    That of all earlier rows is taken at its far bound. Each of the rest is shrunk toward it, but
    never past its own near bound.
    """
    rates = [rate := pooled.bound(direction)]
    for one in references:
        rates += [(one.hits + _SHRINKAGE) / (one.views + _SHRINKAGE / rate), one.bound(-direction)]
    return np.asarray(direction * np.max(direction * np.array(rates), axis=0))


class _Mixture:
    """The test of accounts that meet an item again and again.

    Args:
        firsts: The first row of each pair of an item and an account.
        pair_of: The pair of each row.
    """

    def __init__(self, log: Log, rows: _Rows, firsts: _Rows, pair_of: Indices) -> None:
        self._log, self._rows, self._firsts, self._pair_of = log, rows, firsts, pair_of
        self._hits, self._showings, views = (
            np.bincount(pair_of, column) for column in (rows.hits, rows.showings, rows.views)
        )
        # Each account counts once, so a few cannot make their own rate the usual one.
        rates = (np.bincount(firsts.item, firsts.hits) + 1) / (
            np.bincount(firsts.item, firsts.views) + 2
        )
        self._chances = (rates[firsts.item] * views / self._showings).clip(1e-6, 0.99)
        expected = self._chances * self._showings
        on_others = [
            np.bincount(firsts.account, one)[firsts.account] - one for one in (self._hits, expected)
        ]
        self._keenness = (on_others[0] + 2) / (on_others[1] + 2)
        self._threshold = math.log(2 * len(log.items) / _FALSE_ALARMS)

    def _log_ratios(self, pairs: slice, chances: Doubles, direction: int) -> Doubles:
        """Of each account being a bot, against an honest one that is as like a bot as may be."""
        factor = np.maximum(self._keenness[pairs] ** direction, _TASTE_ODDS) ** direction
        honest = factor * chances / (1 + (factor - 1) * chances)
        return _bot_ratios(self._hits[pairs], self._showings[pairs], honest, direction)

    def anomalies(self) -> Iterator[_Anomaly]:
        """Yield each item that has such accounts, with their rows."""
        items = self._firsts.item
        for item in np.unique(items[self._showings >= 3]).tolist():
            pairs = slice(*np.searchsorted(items, [item, item + 1]))
            for direction in (1, -1):
                chances = self._chances[pairs]
                if _mixture_evidence(self._log_ratios(pairs, chances, direction)) < self._threshold:
                    continue
                chances = direction * np.maximum(
                    direction * chances, direction * self._by_features(pairs)
                )
                ratios = self._log_ratios(pairs, chances, direction)
                if (evidence := _mixture_evidence(ratios)) > self._threshold:
                    members = np.flatnonzero((ratios > 1) & (self._showings[pairs] > 1))
                    span = np.arange(*np.searchsorted(self._rows.item, [item, item + 1]))
                    rows = self._rows.take(
                        span[np.isin(self._pair_of[span] - pairs.start, members)]
                    )
                    rate = chances[members] @ self._showings[pairs][members] / rows.views.sum()
                    yield _Anomaly(
                        evidence, "repeaters", item, direction, rows, rate, rows.views.sum()
                    )

    def accomplices(self, group: "_Group") -> Indices:
        """Judge each account on all of a group's items together, against the other accounts."""
        firsts, totals = self._firsts, np.zeros(self._firsts.account.max() + 1)
        for anomaly in group.anomalies:
            pairs = slice(*np.searchsorted(firsts.item, [anomaly.item, anomaly.item + 1]))
            hits, showings, accounts = (
                self._hits[pairs],
                self._showings[pairs],
                firsts.account[pairs],
            )
            is_other = ~np.isin(accounts, group.members)
            honest = (hits[is_other].sum() + 1) / (showings[is_other].sum() + 2)
            totals[accounts] += _bot_ratios(hits, showings, np.array(honest), anomaly.direction)
        odds_against = np.count_nonzero(totals) / len(group.members)
        return np.flatnonzero(totals > math.log(odds_against) + 1)

    def _by_features(self, pairs: slice) -> Doubles:
        """Predict each account's chance from other accounts with like features, as a segment's."""
        from sklearn.ensemble import RandomForestRegressor

        firsts, log = self._firsts.take(np.arange(pairs.start, pairs.stop)), self._log
        chances = self._chances[pairs].copy()
        if not log.requests.features or len(chances) < MIN_ROWS:
            return chances
        busiest = np.argsort(-self._showings[pairs], kind="stable")[:_MAX_FOREST_ROWS]
        features = log.requests.encode(log.shown.request[firsts.source[busiest]])
        forest = RandomForestRegressor(50, min_samples_leaf=10, oob_score=True, random_state=0)
        predicted = forest.fit(features, firsts.hits[busiest]).oob_prediction_
        # Half a click and half a miss among twenty keep a small leaf from being sure.
        chances[busiest] = (20 * predicted + chances[busiest]) / 21
        return chances


def _bot_ratios(hits: Doubles, showings: Doubles, honest: Doubles, direction: int) -> Doubles:
    """Return the log-likelihood ratio of a bot's chance of a click against an honest one's."""
    bot = _BOT_RATES[direction]
    honest = np.minimum(honest, bot) if direction > 0 else np.maximum(honest, bot)
    misses = showings - hits
    return np.asarray(hits * np.log(bot / honest) + misses * np.log((1 - bot) / (1 - honest)))


def _mixture_evidence(ratios: Doubles) -> float:
    """Return the log Bayes factor that some share of these accounts are bots."""
    shares = _BOT_SHARES[:, None]
    each = np.logaddexp(np.log1p(-shares), np.log(shares) + ratios).sum(axis=1)
    return float(logsumexp(each) - math.log(len(each)))


@dataclass
class _Group:
    """The anomalies that one group explains, and its accounts or else its rows."""

    anomalies: list[_Anomaly]
    members: Indices

    @property
    def names_accounts(self) -> bool:
        return self.anomalies[0].cohort != "everyone"

    def are_bystanders(self, falsified: Sequence[_Anomaly]) -> bool:
        """Tell whether these are new accounts that came while everyone's rewards were false."""
        return all(
            own.cohort == "new accounts"
            and any(own.is_near(one) for one in falsified if one.item == own.item)
            for own in self.anomalies
        )

    def holds(self, rows: _Rows) -> Mask:
        """Mark its own rows."""
        return np.isin(rows.account if self.names_accounts else rows.source, self.members)


class _Scan:
    """Runs the tests on a log, and gathers what they find into groups."""

    def __init__(self, log: Log) -> None:
        self._log, self._rows = log, _Rows.of(log)
        self._lengths = np.bincount(self._rows.account)
        self._groups: list[_Group] = []

    def suspicions(self) -> list[Suspicion]:
        """Return what it finds, the gravest first."""
        log, rows = self._log, self._rows
        if log.users is not None:
            pairs = rows.item.astype(np.int64) * len(self._lengths) + rows.account
            _, first, pair_of = np.unique(pairs, return_index=True, return_inverse=True)
            if not log.are_interactions:
                self._find_repeaters(_Mixture(log, rows, rows.take(first), pair_of))
            self._scan_windows(rows.take(np.sort(first)), "new accounts")
        if not log.are_interactions:
            self._scan_windows(rows, "everyone")
        falsified = [
            one for group in self._groups if not group.names_accounts for one in group.anomalies
        ]
        found = (self._describe(one) for one in self._groups if not one.are_bystanders(falsified))
        return sorted(found, key=lambda one: (not one.is_grave, -one.change * len(one.rows)))

    def _find_repeaters(self, mixture: _Mixture) -> None:
        anomalies = list(mixture.anomalies())
        named = {account for one in anomalies for account in one.rows.account.tolist()}
        if len(named) <= _MAX_GROUP_SHARE * np.count_nonzero(self._lengths):
            self._gather(anomalies)
        for group in self._groups:
            group.members = mixture.accomplices(group)
        self._groups = [group for group in self._groups if len(group.members)]

    def _scan_windows(self, rows: _Rows, cohort: Cohort) -> None:
        """Each pass leaves out what is known, or false clicks would make honest ones look few."""
        for direction in (1,) if self._log.are_interactions else (1, -1):
            for group in self._groups:
                rows = rows.take(~group.holds(rows))
            if len(rows.item) >= MIN_ROWS:
                self._gather(_WindowScan(self._log, rows, cohort, direction).anomalies())

    def _gather(self, anomalies: Iterable[_Anomaly]) -> None:
        """Take the strongest first, since a wider window or another item may only repeat it."""
        for anomaly in sorted(anomalies, key=lambda one: -one.evidence):
            is_named = anomaly.cohort != "everyone"
            ids = anomaly.rows.account if is_named else anomaly.rows.source
            members = self._likely_bots(anomaly) if is_named else ids
            peers = (one for one in self._groups if one.names_accounts == is_named)
            group = next((one for one in peers if _explains(one, anomaly, members)), None)
            if group is None:
                self._groups.append(_Group([anomaly], np.unique(members)))
                continue
            group.anomalies.append(anomaly)
            if _has_more(anomaly, ~np.isin(ids, group.members)):
                group.members = np.union1d(group.members, members)

    def _likely_bots(self, anomaly: _Anomaly) -> Indices:
        """Most are bots, so one that has far more rows beside this item is honest."""
        rows = anomaly.rows
        if anomaly.cohort == "repeaters":
            return np.unique(rows.account)
        accounts = rows.account[(rows.hits > 0) == (anomaly.direction > 0)]
        lengths = self._lengths[accounts]
        return np.asarray(accounts[lengths <= 2 * np.median(lengths)])

    def _describe(self, group: _Group) -> Suspicion:
        log, rows, accounts = self._log, self._rows, group.members[:0]
        is_suspect = group.holds(rows)
        if group.names_accounts:
            assert log.users is not None
            accounts = np.setdiff1d(group.members, log.users[log.is_logged_out])
        directions = {one.item: one.direction for one in reversed(group.anomalies)}
        items = np.array([*dict.fromkeys(one.item for one in group.anomalies)])

        def rates(kept: Mask | bool) -> Doubles:
            hits, views = (
                np.bincount(rows.item, one * kept, len(log.items))[items] + 1
                for one in (rows.hits, rows.views)
            )
            return hits if log.are_interactions else hits / views

        return Suspicion(
            items,
            np.array([directions[item] for item in items.tolist()]),
            np.sort(rows.source[is_suspect]),
            accounts,
            _reason(log, group.anomalies[0], len(items)),
            float(np.abs(rates(True) / rates(~is_suspect) - 1).max()),
        )


def _explains(group: _Group, anomaly: _Anomaly, members: Indices) -> bool:
    """Tell whether an anomaly is a known group's work, by its accounts, time or item."""
    if np.isin(members, group.members).mean() >= 1 / 3:
        return True
    # False rewards at one time are one campaign, on whatever items.
    if not group.names_accounts and any(map(anomaly.is_near, group.anomalies)):
        return True
    aim = anomaly.item, anomaly.direction
    return any((one.item, one.direction) == aim for one in group.anomalies)


def _has_more(anomaly: _Anomaly, is_unexplained: Mask) -> bool:
    """Tell whether an anomaly still stands out without the rows that a group explains."""
    if anomaly.cohort == "repeaters":
        return True
    rows = anomaly.rows
    hits = rows.hits[is_unexplained].sum()
    expected = anomaly.rate * (anomaly.views - rows.views[~is_unexplained].sum())
    is_far = anomaly.direction * (hits - expected * 2.0**anomaly.direction) > 0
    if anomaly.cohort == "everyone" and anomaly.direction > 0:
        is_far = hits >= _MIN_FALSE_RATE * rows.showings[is_unexplained].sum() > 0
        return bool(is_far)
    return bool(is_far and _poisson_evidence(hits, expected) > _MIN_EVIDENCE)


def _reason(log: Log, anomaly: _Anomaly, n_items: int) -> str:
    """Word a group's strongest anomaly."""
    rows, item = anomaly.rows, f"item {log.items[anomaly.item]}"
    hits, showings = round(rows.hits.sum()), round(rows.showings.sum())
    usual = f"{'at most' if anomaly.direction > 0 else 'at least'} "
    usual += f"{anomaly.rate * anomaly.views:,.1f}"
    when = _duration(log, rows.source)
    clicks = f"{counted(hits, 'click')} in {counted(showings, 'showing')}"
    if log.are_interactions:
        text = f"{when}, {hits:,} new accounts took {item}, where {usual} would be usual"
    elif anomaly.cohort == "new accounts":
        text = f"{when}, {item} got {clicks} from new accounts, where {usual} would be usual"
    elif anomaly.cohort == "everyone":
        text = f"{when}, {item} got {clicks} from all users, where {usual} would be usual"
    else:
        accounts = counted(len(np.unique(rows.account)), "account")
        expected = anomaly.rate * anomaly.views
        text = f"From {accounts}, {item} got {clicks}, where others would give {expected:,.1f}"
    others = f", and the group also stands out on {counted(n_items - 1, 'more item')}"
    return f"{text}{others if n_items > 1 else ''}."


def _duration(log: Log, rows: Indices) -> str:
    requests = log.shown.request[rows]
    if log.times is None or not has_times(log):
        return f"Within {counted(int(np.ptp(requests)) + 1, 'request')}"
    hours = math.floor(np.ptp(log.times[requests]) / 3_600) + 1
    return f"Within {counted(hours, 'hour') if hours < 48 else counted(-(-hours // 24), 'day')}"


def scan_log(log: Log) -> list[Suspicion]:
    """Return the groups of rows that look like poison, the gravest first."""
    return _Scan(log).suspicions() if log.shown.answered.sum() >= MIN_ROWS else []


def suspect_rows(log: Log, suspicions: Sequence[Suspicion]) -> Mask:
    """Mark the rows of `log.shown` that are under suspicion."""
    is_suspect = np.zeros(len(log.shown.item), bool)
    for suspicion in suspicions:
        is_suspect[suspicion.rows] = True
    return is_suspect


def without_feedback(log: Log, rows: Mask) -> Log:
    """Return the log as if no feedback had come for some rows."""
    if not rows.any():
        return log
    amounts = {name: np.where(rows, np.float32(0), one) for name, one in log.shown.amounts.items()}
    return replace(log, shown=log.shown._replace(answered=log.shown.answered & ~rows, **amounts))
