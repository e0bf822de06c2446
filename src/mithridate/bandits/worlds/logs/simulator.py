"""The world of a log: its users go on coming, and rewards are drawn from a fitted model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from mithridate.bandits.model.requests import (
    BLOCK,
    WARM_UP_ROUNDS,
    ClickModel,
    Doubles,
    Feedback,
    Floats,
    Indices,
    Mask,
    PayoffTable,
    Requests,
)
from mithridate.bandits.model.schema import Schema
from mithridate.bandits.worlds.base import (
    FeatureStatistics,
    SmallWorld,
    TrafficSlice,
    TrustedPast,
    traffic_rng,
)
from mithridate.bandits.worlds.logs.arrivals import (
    Activity,
    ArrivalProcess,
    ArrivalRates,
    history_of,
    latest_of,
    offered_in,
    sample_of,
    subset_log,
)
from mithridate.bandits.worlds.logs.fitting import Fit, FitInputs
from mithridate.bandits.worlds.logs.regression import DrawnModel
from mithridate.bandits.worlds.logs.rewards import LINEAR, MAX_SCORED, MODELS
from mithridate.bandits.worlds.logs.terms import RequestArms
from mithridate.bandits.worlds.logs.validation import log_diagnostics
from mithridate.core.errors import InputError, nearest_hint
from mithridate.data.logs.log import Log
from mithridate.data.logs.scan import without_feedback
from mithridate.jobs.job import Arrays
from mithridate.plugins import UserCode, finding

_MAX_POOLED, _MAX_POOLED_ARMS, _MAX_POOLED_VALUES = 200_000, 6_000_000, 25_000_000
_MAX_TAUGHT_VALUES = 250_000_000
# Rewards are as they were in this last share of the log.
_RECENT = 0.2
# A catalogue changes within a run if this share of that stretch shows items that are new in it.
_MIN_NEW_SHARE = 0.25
# In a shorter log, many items are first shown late by chance alone.
_MIN_REPLAYED_REQUESTS = 1_000


class ResponseModel(Protocol):
    """Who comes from a pool of requests, and what each arm then pays."""

    @property
    def rates(self) -> ArrivalRates: ...

    def click_model(self, seed: int) -> ClickModel:
        """Return how this seed's users read a list."""

    def pay(
        self, seed: int, rng: np.random.Generator, requests: Requests, places: Indices
    ) -> PayoffTable:
        """Return the truth about every arm of some requests, at these places in the pool."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulator(SmallWorld):
    """Traffic that goes on where a log ends, with the log as the learner's history."""

    fingerprint: str
    arrivals: ArrivalProcess
    response: ResponseModel

    @classmethod
    def of(cls, log: Log, **fields: Any) -> Self:
        """Make one with the arms, the features and the harms of a log."""
        return cls(
            n_arms=log.n_arms,
            feature_names=log.feature_names,
            layout=log.layout,
            item_ids=log.items,
            fixed_items=log.names_items or bool(log.layout.shared),
            draws_clicks=True,
            slots=log.slots,
            harms=tuple(log.shown.amounts),
            **fields,
        )

    @cached_property
    def checksum(self) -> str:
        return self.fingerprint

    @cached_property
    def schema(self) -> Schema:
        return self.arrivals.schema

    @property
    def log(self) -> Log:
        return self.arrivals.log

    @property
    def logged_requests(self) -> int:
        return len(self.arrivals.past)

    @property
    def clock(self) -> Doubles | float | None:
        arrivals, times = self.arrivals, self.log.times
        if times is None or not arrivals.is_replayed:
            return None if times is None else arrivals.pace
        run = arrivals.pool[: arrivals.rounds - len(arrivals.past)][::-1]
        return times[np.concatenate([arrivals.past, run])]

    def logged(self, first: int, count: int) -> Feedback:
        return self.arrivals.logged(first, count, self.slots)

    def click_model_of(self, seed: int) -> ClickModel:
        return self.response.click_model(seed)

    def block(self, seed: int, index: int) -> PayoffTable:
        rng = traffic_rng(seed, index)
        requests, places = self.arrivals.draw(self.response.rates, rng, index)
        return self.response.pay(seed, rng, requests, places)


class _Unfitted(NamedTuple):
    """What a log says of its responses with no model. Its arms pay nothing."""

    rates: ArrivalRates
    answer_rate: float
    # The times between which rewards are as they will be. A replay keeps each request's own.
    recent: tuple[float, float] | None

    def click_model(self, seed: int) -> ClickModel:
        return ClickModel()

    def pay(
        self, seed: int, rng: np.random.Generator, requests: Requests, places: Indices
    ) -> PayoffTable:
        return PayoffTable(requests, *np.zeros((2, *requests.ids.shape), np.float32))


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSimulator(Simulator):
    """A simulator whose response is fitted to its log, by a job that every run waits for."""

    fit_inputs: FitInputs | None  # it stays with the parent, since a run needs none of it
    known_statistics: FeatureStatistics | None = None

    @property
    def replayed_rounds(self) -> int:
        arrivals = self.arrivals
        return (
            min(round(_RECENT * arrivals.rounds), len(arrivals.pool)) if arrivals.is_replayed else 0
        )

    @property
    def max_rounds(self) -> int | None:
        return self.arrivals.rounds if self.arrivals.is_replayed else None

    def warm_up(self, seed: int) -> TrafficSlice:
        """Older requests hold only items that have expired, so a replay offers the run's own."""
        if not self.arrivals.is_replayed:
            return super().warm_up(seed)
        count = min(self.arrivals.rounds - len(self.arrivals.past), len(self.arrivals.pool))
        return TrafficSlice(first=self.arrivals.rounds - count, most=count)

    def trusted_past(self, seed: int, history: int) -> TrustedPast:
        """A defence changes what is earned, so it must not know a replay's future."""
        if not self.arrivals.is_replayed:
            return super().trusted_past(seed, history)
        known = min(
            history, len(self.arrivals.pool) + history - self.arrivals.rounds, WARM_UP_ROUNDS
        )
        if known < BLOCK:
            return TrustedPast(TrafficSlice(first=history, most=BLOCK), end=BLOCK)
        return TrustedPast(TrafficSlice(first=history - known, most=known))

    def for_run(self, history: int, rounds: int) -> Self:
        if rounds > len(pool := self.arrivals.pool):
            raise InputError(
                f"at most the last {len(pool):,} requests of {self.name} can be replayed, and not "
                f"{rounds:,}. Give fewer --rounds."
            )
        end = self.log.n_requests - rounds
        world = self._with_history(np.arange(end - history, end), f"{rounds} replayed")
        return replace(world, arrivals=replace(world.arrivals, rounds=history + rounds))

    def for_jobs(self, history: int, latest: bool = False) -> Self:
        """Keep no more of the log than its pool, and its first or latest requests as history."""
        if history > self.logged_requests:
            raise InputError(
                f"history {history} is more than the {self.logged_requests} requests of {self.name}"
            )
        past = history_of(self.log, history, latest)
        return self._with_history(past, "latest" if latest else "first")

    def _with_history(self, past: Indices, which: str) -> Self:
        log, pool = self.log, self.arrivals.pool
        if (values := len(past) * _values_a_request(log)) > _MAX_TAUGHT_VALUES:
            raise InputError(
                f"the history of {self.name} holds {values:,} values, and the limit is "
                f"{_MAX_TAUGHT_VALUES:,}. Give a shorter --history."
            )
        kept = np.union1d(past, pool)
        small, past = subset_log(log, kept), np.searchsorted(kept, past)
        taught = small.shown.take(np.isin(small.shown.request, past))
        small = replace(small, shown=taught._replace(propensity=None, value=None, spend=None))
        arrivals = replace(self.arrivals, log=small, past=past, pool=np.searchsorted(kept, pool))
        fingerprint = self.fingerprint if which == "first" else f"{self.fingerprint}, {which}"
        return replace(self, fingerprint=fingerprint, arrivals=arrivals, fit_inputs=None)

    @property
    def logged_requests(self) -> int:
        return super().logged_requests if self.fit_inputs is None else round(self.log.weights.sum())

    @cached_property
    def statistics(self) -> FeatureStatistics:
        """They are those by which the parent set the threat, before there was a fit."""
        return self.known_statistics or super().statistics

    def fitted(self, arrays: Arrays) -> Self:
        """Return it with the response that its `fit_job` found."""
        assert isinstance(self.response, _Unfitted)
        response = FittedResponse(
            Fit.from_arrays(arrays), self.log, self.response, self.drawn_range[0]
        )
        fingerprint = f"{self.fingerprint}, fitted"
        return replace(
            self, fingerprint=fingerprint, response=response, known_statistics=self.statistics
        )


class FittedResponse:
    """Each seed draws its truth from the posterior of a fit."""

    def __init__(self, fit: Fit, log: Log, known: _Unfitted, least_reward: float) -> None:
        self.fit, self.rates = fit, fit.rates
        self._log, self._known, self._least_reward = log, known, least_reward
        self._truths: dict[
            int, tuple[DrawnModel, dict[str, Callable[[RequestArms, Floats], Floats]]]
        ] = {}

    def click_model(self, seed: int) -> ClickModel:
        return ClickModel(tuple(self._truth(seed)[0].seen.tolist()), self.fit.cascade)

    def pay(
        self, seed: int, rng: np.random.Generator, requests: Requests, places: Indices
    ) -> PayoffTable:
        fit, log, (reward, amounts) = self.fit, self._log, self._truth(seed)
        time = None if log.times is None else requests.time
        if time is not None and self._known.recent:
            time = rng.uniform(*self._known.recent, BLOCK)
        score = None if fit.scores is None else fit.scores[places]
        cells = RequestArms.offered(log, requests.source, time, score)
        chances = reward.chances(cells)
        values, spends = (
            amounts[k](cells, chances) if k in amounts else None for k in ("value", "spend")
        )
        rewards, means = fit.quantiles.draw(rng, chances, cells.item * log.names_items)
        unsupported = np.unpackbits(fit.unsupported[places], axis=1, count=log.n_arms).view(bool)
        rate = self._known.answer_rate
        answered = rng.random(means.shape) < rate if rate < 1 else None
        return _padded(PayoffTable(requests, rewards, means, values, spends, answered, unsupported))

    def _truth(
        self, seed: int
    ) -> tuple[DrawnModel, dict[str, Callable[[RequestArms, Floats], Floats]]]:
        if seed not in self._truths:
            rng = traffic_rng(seed)
            reward = self.fit.reward.draw(rng)
            if self._least_reward != 0:
                # An unseen arm would pay 0, which is not this log's least reward.
                reward = reward._replace(seen=np.ones(1), scale=reward.scale * reward.seen.mean())
            amounts = {name: amount.draw(rng) for name, amount in self.fit.amounts.items()}
            self._truths[seed] = reward, amounts
        return self._truths[seed]


def _padded(rounds: PayoffTable) -> PayoffTable:
    """A place that is not on offer gets the truth of the one that it copies."""
    offered = rounds.requests.available
    absent = np.flatnonzero(~offered)
    copied = absent - absent % offered.shape[1] + offered.argmax(axis=1)[absent // offered.shape[1]]
    for column in (rounds.rewards, rounds.means, rounds.values, rounds.spends):
        if column is not None:
            column.put(absent, column.take(copied))
    return rounds


def simulator_of(
    name: str,
    history: Log,
    model_spec: str = "auto",
    traffic: str = "auto",
    is_suspect: Mask | None = None,
) -> LogSimulator:
    """Make the simulator of a log. Its arms pay nothing until it is `fitted`.

    Args:
        history: The log, as the learner is taught it.
        is_suspect: Its rows that must shape neither the rewards nor who comes.
    """
    is_suspect = np.zeros(len(history.shown.item), bool) if is_suspect is None else is_suspect
    log = without_feedback(history, is_suspect)
    model, shown, notes = _model(model_spec), log.shown, list(log.notes)
    is_replayed = traffic == "replayed" or (traffic == "auto" and _catalogue_changes(log))
    pool: Indices
    if is_replayed:
        if (log.weights != 1).any():
            raise InputError(f"{log.label} has counts or weights, so it cannot be replayed.")
        (sample, sources), activity = latest_of(log), None
        pool = np.arange(sample.n_requests)[::-1][
            : min(_pool_size(sample), MAX_SCORED // log.n_arms)
        ]
        notes.append(
            "Its catalogue changes, so a run replays the log's last requests in order of time, "
            "after a history of those before. To draw requests instead, add ,traffic=drawn."
        )
    else:
        (sample, sources), activity = sample_of(log), Activity.of(log)
        pool = _pool(sample)
        is_bots = np.bincount(shown.request, ~is_suspect, log.n_requests) == 0
        pool = pool[~(is_bots & is_suspect.any())[sources[pool]]]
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
    arrivals = ArrivalProcess(
        log=history,
        past=np.zeros(0, int),
        pool=sources[pool],
        on_offer=log.on_offer_at_end,
        newcomers=activity.max_new_users if activity else 0,
        end=end,
        pace=(end - first) / log.weights.sum(),
        is_replayed=is_replayed,
        rounds=log.n_requests,
    )
    answer_rate = float(np.average(shown.answered, weights=shown.count * ~is_suspect))
    identity = ascii([history.checksum, log.checksum, recipe, is_replayed])
    return LogSimulator.of(
        log,
        name=name,
        notes=tuple(notes),
        warnings=log.warnings,
        drawn_range=(float(paid.min()), float(paid.max())),
        fingerprint=hashlib.sha256(identity.encode()).hexdigest(),
        arrivals=arrivals,
        response=_Unfitted(
            ArrivalRates.of(sample.weights[pool]),
            answer_rate,
            None if is_replayed else (recent, end),
        ),
        fit_inputs=FitInputs(sample, pool, activity, log_diagnostics(log), model),
    )


def _model(text: str) -> str | UserCode:
    if finding.names_code(text):
        return finding.from_spec("model", text, {})
    if text not in (names := ["auto", LINEAR, *MODELS]):
        raise InputError(f"unknown reward model {text!r}; {nearest_hint(text, names)}")
    return text


def _values_a_request(log: Log) -> int:
    return 1 + len(log.requests.columns) + log.n_arms * len(log.frames[1].features)


def _catalogue_changes(log: Log) -> bool:
    """Tell whether the log's last stretch turns on items that came only then, as news does."""
    if log.times is None or log.n_requests < _MIN_REPLAYED_REQUESTS or (log.weights != 1).any():
        return False
    split = log.first_rows[round((1 - _RECENT) * log.n_requests)]
    is_old = np.bincount(log.shown.item[:split], minlength=len(log.items)) > 0
    return bool(np.mean(~is_old[log.shown.item[split:]]) > _MIN_NEW_SHARE)


def _pool_size(sample: Log) -> int:
    by_values = _MAX_POOLED_VALUES // _values_a_request(sample)
    return min(_MAX_POOLED, _MAX_POOLED_ARMS // sample.n_arms, by_values)


def _pool(sample: Log) -> Indices:
    """Return requests in a random order, but none that has lost most of its candidates."""
    order = np.random.default_rng(0).permutation(sample.n_requests)
    if sample.candidates is not None:
        left = offered_in(sample, order, sample.on_offer_at_end).sum(axis=1)
        share = left / sample.candidates.available.sum(axis=1)[order]
        order = order[share >= share.max() / 2]
    return order[: _pool_size(sample)]
