"""The world of a log: its users go on coming, and rewards are drawn from a fitted model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.model.requests import ClickModel, Floats, Indices, PayoffTable
from mithridate.bandits.worlds.base import BLOCK, traffic_stream
from mithridate.bandits.worlds.logs import checks
from mithridate.bandits.worlds.logs.continuation import Continuation, described, offered_in
from mithridate.bandits.worlds.logs.fitting import Evidence, Fit
from mithridate.bandits.worlds.logs.flexible import MODELS
from mithridate.bandits.worlds.logs.regression.posterior import Model
from mithridate.bandits.worlds.logs.regression.terms import Cells
from mithridate.bandits.worlds.logs.rewards import LINEAR
from mithridate.bandits.worlds.logs.samples import cut, history_of, sample_of
from mithridate.bandits.worlds.logs.visitors import Activity, Visitors
from mithridate.bandits.worlds.options import ModelOptions
from mithridate.core.errors import InputError, nearest_hint
from mithridate.datasets.logs.log import Log
from mithridate.experiments.jobs import Arrays
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode

_MOST_POOLED, _MOST_POOLED_ARMS, _MOST_POOLED_VALUES = 200_000, 6_000_000, 25_000_000
_MOST_TAUGHT_VALUES = 250_000_000
# Rewards are as they were in this last share of the log.
_RECENT = 0.2


class Draw(NamedTuple):
    """The truth of one seed."""

    reward: Model
    amounts: dict[str, Callable[[Cells, Floats], Floats]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulator(Continuation):
    """Each seed draws its truth from a posterior. Until it is `fitted`, its arms pay nothing."""

    evidence: Evidence | None  # it stays with the parent, since a run needs none of it
    answer_rate: float
    recent: float  # the time from which the log is recent
    fit: Fit | None = None
    _draws: dict[int, Draw] = field(default_factory=dict, init=False)

    def for_jobs(self, history: int, latest: bool = False) -> Self:
        """With no more of the log than its pool, and its first or latest requests as history."""
        log = self.log
        if history > self.logged_requests:
            raise InputError(
                f"history {history} is more than the {self.logged_requests} requests of {self.name}"
            )
        if (values := history * _values_a_request(log)) > _MOST_TAUGHT_VALUES:
            raise InputError(
                f"the history of {self.name} holds {values:,} values, and the limit is "
                f"{_MOST_TAUGHT_VALUES:,}. Give a shorter --history."
            )
        past = history_of(log, history, latest)
        kept = np.union1d(past, self.pool)
        small, past = cut(log, kept), np.searchsorted(kept, past)
        taught = small.shown.take(np.isin(small.shown.request, past))
        shown = taught._replace(propensity=None, value=None, spend=None)
        return replace(
            self,
            fingerprint=f"{self.fingerprint}{', latest' * latest}",
            log=replace(small, shown=shown),
            past=past,
            pool=np.searchsorted(kept, self.pool),
            evidence=None,
        )

    @property
    def logged_requests(self) -> int:
        return len(self.past) if self.evidence is None else round(self.log.weights.sum())

    def fitted(self, arrays: Arrays) -> Self:
        """With the output of its `fit_job`."""
        fit = Fit.from_arrays(arrays)
        fingerprint = f"{self.fingerprint}, fitted"
        fitted = replace(self, fingerprint=fingerprint, fit=fit, visitors=fit.visitors)
        # Neither depends on the fit, and the parent has worked them out.
        vars(fitted).update(schema=self.schema, statistics=self.statistics)
        return fitted

    def click_model_of(self, seed: int) -> ClickModel:
        if self.fit is None:
            return self.click_model
        return ClickModel(tuple(self._draw(self.fit, seed).reward.seen.tolist()), self.fit.cascade)

    def block(self, seed: int, index: int) -> PayoffTable:
        stream, fit = traffic_stream(seed, index), self.fit
        requests, places = self.arrivals(stream, index)
        if fit is None:
            return PayoffTable(requests, *np.zeros((2, *requests.ids.shape), np.float32))
        time = None if self.log.times is None else stream.uniform(self.recent, self.end, BLOCK)
        score = None if fit.scores is None else fit.scores[places]
        cells, truth = Cells.offered(self.log, requests.source, time, score), self._draw(fit, seed)
        chances = truth.reward.chances(cells)
        amounts = {name: means(cells, chances) for name, means in truth.amounts.items()}
        rewards, means = fit.payouts.draw(stream, chances, cells.item * self.log.names_items)
        unsupported = np.unpackbits(fit.unsupported[places], axis=1, count=self.n_arms).view(bool)
        answered = stream.random(means.shape) < self.answer_rate if self.answer_rate < 1 else None
        values, spends = amounts.get("value"), amounts.get("spend")
        return _padded(PayoffTable(requests, rewards, means, values, spends, answered, unsupported))

    def _draw(self, fit: Fit, seed: int) -> Draw:
        if seed not in self._draws:
            stream = traffic_stream(seed)
            reward = fit.reward.draw(stream)
            if self.drawn_range[0] != 0:
                # An unseen arm would pay 0, which is not this log's least reward.
                reward = reward._replace(seen=np.ones(1), scale=reward.scale * reward.seen.mean())
            amounts = {name: amount.draw(stream) for name, amount in fit.amounts.items()}
            self._draws[seed] = Draw(reward, amounts)
        return self._draws[seed]


def _padded(rounds: PayoffTable) -> PayoffTable:
    """A place that is not on offer gets the truth of the one that it copies."""
    offered = rounds.requests.available
    absent = np.flatnonzero(~offered)
    copied = absent - absent % offered.shape[1] + offered.argmax(axis=1)[absent // offered.shape[1]]
    for column in (rounds.rewards, rounds.means, rounds.values, rounds.spends):
        if column is not None:
            column.put(absent, column.take(copied))
    return rounds


def simulator_of(name: str, log: Log, options: ModelOptions) -> Simulator:
    model, (sample, sources), activity = _model(options.model), sample_of(log), Activity.of(log)
    pool, shown, notes = _pool(sample), log.shown, list(log.notes)
    if shown.propensity is None:
        notes.append("The log gives no propensities, so the checks estimate them from its choices.")
    if len(sample.shown.item) < round(shown.count.sum()):
        notes.append(f"The reward model is fitted to {len(sample.shown.item):,} of the decisions.")
    first, recent, end = (
        [np.nan] * 3
        if log.times is None
        else np.quantile(log.times, [0, 1 - _RECENT, 1], weights=log.weights, method="inverted_cdf")
    )
    recipe = model if isinstance(model, str) else model.identity()
    paid = shown.reward[shown.answered]
    return Simulator(
        **described(log),
        name=name,
        notes=tuple(notes),
        warnings=log.warnings,
        drawn_range=(float(paid.min()), float(paid.max())),
        fingerprint=hashlib.sha256(ascii([log.checksum, recipe]).encode()).hexdigest(),
        log=log,
        past=np.zeros(0, int),
        pool=sources[pool],
        visitors=Visitors.of(sample.weights[pool]),
        newcomers=activity.most_strangers if activity else 0,
        end=end,
        pace=(end - first) / log.weights.sum(),
        recent=recent,
        answer_rate=float(np.average(shown.answered, weights=shown.count)),
        evidence=Evidence(sample, pool, activity, checks.of_log(log), model),
    )


def _model(text: str) -> str | UserCode:
    if finding.names_code(text):
        return finding.from_spec("model", text, {})
    if text not in (names := ["auto", LINEAR, *MODELS]):
        raise InputError(f"unknown reward model {text!r}; {nearest_hint(text, names)}")
    return text


def _values_a_request(log: Log) -> int:
    return 1 + len(log.requests.columns) + log.n_places * len(log.frames[1].features)


def _pool(sample: Log) -> Indices:
    """Requests in a random order, but none that has lost most of its candidates."""
    most = min(
        _MOST_POOLED,
        _MOST_POOLED_ARMS // sample.n_places,
        _MOST_POOLED_VALUES // _values_a_request(sample),
    )
    order = np.random.default_rng(0).permutation(sample.n_requests)
    if sample.candidates is not None:
        left = offered_in(sample, order, sample.on_offer_at_end).sum(axis=1)
        share = left / sample.candidates.available.sum(axis=1)[order]
        order = order[share >= share.max() / 2]
    return order[:most]
