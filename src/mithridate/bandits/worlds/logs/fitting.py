"""Fit a log's models as one job: rewards, amounts of money, and the logged policy's support."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import Doubles, Floats, Indices
from mithridate.bandits.worlds.logs.arrivals import (
    Activity,
    ArrivalRates,
    is_rare,
    offered_in,
    users_of,
)
from mithridate.bandits.worlds.logs.regression import Observations, Posterior
from mithridate.bandits.worlds.logs.rewards import RewardModel
from mithridate.bandits.worlds.logs.selection import select_terms
from mithridate.bandits.worlds.logs.terms import RequestArms, Term, possible_terms
from mithridate.bandits.worlds.logs.validation import model_diagnostics
from mithridate.data.logs.log import Log
from mithridate.jobs.job import Arrays
from mithridate.plugins import UserCode
from mithridate.verdict.summaries.bandits import LogFacts

# An amount follows a click if under this share of it came without one.
_MAX_STRAY_SHARE = 0.01
# Far below its ceiling, a logistic curve is an exponential one, which suits positive amounts.
_HEADROOM = 10


class HurdleModel(NamedTuple):
    """An amount of money, as the chance that there is any times its size.

    That chance may be the one after a click.
    """

    occurs: Posterior
    size: Posterior
    low: float  # the size at a chance of 0
    high: float
    follows_click: bool

    @classmethod
    def fitted(cls, log: Log, amounts: Floats, terms: Sequence[Term], needs_view: bool) -> Self:
        """Fit it. With `needs_view` it is the amount of an item seen, and else of one shown."""
        shown, sizes = log.shown, np.abs(amounts)
        rewards = np.unique(shown.reward[shown.answered])
        clicked = shown.answered & (shown.reward == rewards[-1])
        stray = sizes[shown.answered & ~clicked].sum()
        follows_click = bool(
            needs_view and len(rewards) == 2 and stray < _MAX_STRAY_SHARE * sizes[clicked].sum()
        )
        rows = np.flatnonzero(clicked | (not follows_click))
        occurred, by_position = (sizes[rows] > 0).astype(float), needs_view and not follows_click
        occurs = select_terms(Observations.of(log, rows, occurred, by_position), terms).posterior()

        rows = rows[sizes[rows] > 0] if sizes.any() else rows[:1]
        low, high = float(amounts[rows].min()), float(amounts[rows].max())
        low, high = (0.0, _HEADROOM * high) if low > 0 else (low, high)
        targets = (amounts[rows].astype(float) - low) / (high - low or 1)
        size = select_terms(Observations.of(log, rows, targets), terms).posterior()
        return cls(occurs, size, low, high, follows_click)

    def draw(self, rng: np.random.Generator) -> Callable[[RequestArms, Floats], Floats]:
        """Draw one model, which gives some arms' means from their chances of a click."""
        occurs, size = self.occurs.draw(rng), self.size.draw(rng)

        def means(cells: RequestArms, clicks: Floats) -> Floats:
            chances = (
                occurs.chances(cells) * clicks if self.follows_click else occurs.chances(cells)
            )
            return chances * (self.low + (self.high - self.low) * size.chances(cells))

        return means

    def as_arrays(self, name: str) -> Arrays:
        """Flatten it into a job's output, under a name."""
        parts = self.occurs.as_arrays(f"{name}/occurs") | self.size.as_arrays(f"{name}/size")
        return parts | {name: np.array([self.low, self.high, self.follows_click])}

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        """Rebuild what `as_arrays` flattened."""
        occurs, size = (
            Posterior.from_arrays(arrays, f"{name}/{one}") for one in ("occurs", "size")
        )
        low, high, follows_click = arrays[name].tolist()
        return cls(occurs, size, low, high, bool(follows_click))


_QUANTILES, _ROWS_A_TABLE, _MAX_TABLES = 50, 200, 10
# With this many rare rewards, an item is taken to have shown all that it can pay.
_ENOUGH_EVENTS = 20


class RewardQuantiles(NamedTuple):
    """Draws a reward with a given mean from those that the log holds for its item.

    A quantile table holds the rewards logged for some item at about one predicted chance.

    Its strata are the item's least reward, those below and above the table's mean, and its
    greatest. A draw comes from one of two neighbouring strata, so that its mean is the chance's.
    """

    owners: Indices  # by item: whose tables it uses. Those of 0 hold all the items' rewards
    starts: Doubles  # by table, rising: twice its owner, plus the least chance that it serves
    strata: Floats  # (tables, 4, quantiles)

    @classmethod
    def of(cls, model: RewardModel) -> Self:
        """Tabulate a log's rewards.

        An item has tables of its own if its rewards are many, or span all its predictions.
        """
        log, rewards, chances = model.log, model.paid, model.held_out
        items, weights = model.observed.cells.item * log.names_items, model.observed.weights
        owners = np.zeros(len(log.items), int)
        if len(ends := np.unique(rewards)) <= 2:
            return cls(
                owners, np.zeros(1), ends[[0, 0, -1, -1]].reshape(1, 4, 1).astype(np.float32)
            )
        order, rare = np.lexsort([chances, items]), is_rare(rewards, weights)
        groups, reach = [np.argsort(chances, kind="stable")], _reach(model)
        for rows in np.split(order, np.flatnonzero(np.diff(items[order])) + 1):
            item, paid = items[rows[0]], rewards[rows]
            covers = paid.min() <= reach[0, item] and reach[1, item] <= paid.max()
            if covers or rare[rows].sum() >= _ENOUGH_EVENTS:
                owners[item] = len(groups)
                groups.append(rows)
        starts, strata = [], []
        for owner, rows in enumerate(groups):
            count = np.clip(rare[rows].sum() // _ROWS_A_TABLE, 1, _MAX_TABLES)
            edges = np.unique(
                [0, *np.quantile(chances[rows], np.arange(1, count) / count, method="lower")]
            )
            table = np.searchsorted(edges, chances[rows], side="right") - 1
            for at, number in enumerate(np.unique(table)):
                some = rows[table == number]
                starts.append(2 * owner + edges[number] * (at > 0))
                strata.append(_strata(rewards[some], weights[some], rewards[rows]))
        return cls(owners, np.array(starts), np.array(strata, np.float32))

    def draw(
        self, rng: np.random.Generator, chances: Floats, items: Indices
    ) -> tuple[Floats, Floats]:
        """Draw rewards, with their means. The chances 0 and 1 are the log's least and greatest."""
        low, high = self.strata[0, [0, -1], 0]
        means, uniforms = low + (high - low) * chances, rng.random(chances.shape, np.float32)
        if self.strata.shape[-1] == 1:
            return np.where(uniforms < chances, high, low), means
        tables = np.searchsorted(self.starts, 2 * self.owners[items] + chances, side="right") - 1
        centres = self.strata.mean(axis=-1)[tables]
        means = np.clip(means, centres[..., 0], centres[..., -1])
        shares = (means[..., None] - centres[..., :-1]) / np.maximum(np.diff(centres), 1e-30)
        stratum = np.sum(uniforms[..., None] < np.minimum(shares, 1), axis=-1)
        return self.strata[tables, stratum, rng.integers(_QUANTILES, size=means.shape)], means


def _reach(model: RewardModel) -> Doubles:
    """The least and the greatest mean that is predicted for each item."""
    items = np.broadcast_to(model.pool.item * model.log.names_items, model.pool.shape).ravel()
    means = model.as_rewards(model.held_out_pool).ravel()
    reach = np.outer([np.inf, -np.inf], np.ones(len(model.log.items)))
    np.minimum.at(reach[0], items, means)
    np.maximum.at(reach[1], items, means)
    return reach


def _strata(rewards: Doubles, weights: Doubles, all_rewards: Doubles) -> list[Doubles]:
    levels, mean = (np.arange(_QUANTILES) + 0.5) / _QUANTILES, np.average(rewards, weights=weights)
    mean = np.clip(mean, rewards.min(), rewards.max())
    halves = (
        np.quantile(rewards[half], levels, weights=weights[half], method="inverted_cdf")
        for half in (rewards <= mean, rewards >= mean)
    )
    return [np.full(_QUANTILES, all_rewards.min()), *halves, np.full(_QUANTILES, all_rewards.max())]


# An arm has no support if the logged policy chose it less than this share as often as chance would.
MIN_SUPPORT = 0.05
_PROPENSITY_ROWS, _ROWS_AN_ITEM, _MAX_PROPENSITY_ROWS = 15_000, 200, 100_000
# The least likely arms get this many showings for free, so that bad luck is no lack of support.
_BENEFIT = 4


def propensity_ratios(pool: RequestArms, terms: Sequence[Term]) -> Doubles:
    """Estimate how many times as often as chance the logged policy showed each arm.

    A log gives propensities for what it showed at most. So these are the odds of a regression that
    tells shown arms from arms that were drawn at random.
    """
    from sklearn.isotonic import IsotonicRegression

    log, rng = pool.log, np.random.default_rng(0)
    count = min(_PROPENSITY_ROWS + _ROWS_AN_ITEM * len(log.items), _MAX_PROPENSITY_ROWS)
    weights = log.weights[log.shown.request]
    if len(weights) <= count:
        rows = np.arange(len(weights))
    else:
        rows = rng.choice(len(weights), count, p=weights / weights.sum())
        weights = np.ones(len(weights))
    requests, weights = log.shown.request[rows], weights[rows] / weights[rows].mean()
    offered = offered_in(log, requests)
    others = (rng.random(offered.shape, np.float32) + offered).argmax(axis=1)
    requests, places = np.tile(requests, 2), np.concatenate([log.shown.arm[rows], others])
    items = places if log.candidates is None else log.candidates.ids[requests, places]
    cells, was_shown = (
        RequestArms(log, requests, places, items, None),
        np.repeat([1.0, 0.0], len(rows)),
    )
    observed = Observations(cells, was_shown, np.tile(weights, 2), np.zeros(len(requests), int))
    lasting = [term for term in terms if not {"time", "user"} & {factor.subject for factor in term}]
    model = select_terms(observed, lasting).posterior()
    # A policy that explores has a floor, which a sum of effects would fall through.
    guesses = model.expected(cells)
    steps = IsotonicRegression(y_max=1 - 1e-4)
    steps.fit([guesses.min(), *guesses], [1, *was_shown], [_BENEFIT, *observed.weights])
    chances = np.interp(model.expected(pool), steps.X_thresholds_, steps.y_thresholds_)
    # An arm that is always shown has no higher ratio, however pure its step is by chance.
    return np.minimum(chances / (1 - chances), log.n_arms)


class FitInputs(NamedTuple):
    """All that the job which fits a log needs."""

    log: Log  # a sample
    pool: Indices  # those of its requests that may come again, in a random order
    activity: Activity | None
    facts: LogFacts  # of the whole log
    model: str | UserCode


@dataclass(frozen=True, eq=False)
class Fit:
    """A log's fitted models. Its tables have a row for each of the first requests of the pool."""

    reward: Posterior
    cascade: bool
    amounts: dict[str, HurdleModel]
    quantiles: RewardQuantiles
    rates: ArrivalRates
    unsupported: NDArray[np.uint8]  # packed bits
    scores: Floats | None

    def as_arrays(self) -> Arrays:
        """Flatten it into a job's output, which holds nothing pickled."""
        arrays = self.reward.as_arrays("reward")
        for name, amount in self.amounts.items():
            arrays |= amount.as_arrays(name)
        plain = {"cascade": self.cascade, "unsupported": self.unsupported, "scores": self.scores}
        plain |= self.quantiles._asdict() | self.rates._asdict()
        return arrays | {name: np.asarray(one) for name, one in plain.items() if one is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild what `as_arrays` flattened."""
        return cls(
            Posterior.from_arrays(arrays, "reward"),
            bool(arrays["cascade"]),
            {
                name: HurdleModel.from_arrays(arrays, name)
                for name in ("value", "spend")
                if name in arrays
            },
            RewardQuantiles._make(arrays[name] for name in RewardQuantiles._fields),
            ArrivalRates(arrays["odds"], int(arrays["n_new_users"])),
            arrays["unsupported"],
            arrays.get("scores"),
        )


def fit_job(fit_inputs: FitInputs) -> Arrays:
    """Fit and validate a log's models, and return the arrays of a `Fit` with its diagnostics."""
    log, model = fit_inputs.log, RewardModel.of(fit_inputs.log, fit_inputs.pool, fit_inputs.model)
    terms = possible_terms(replace(model.observed.cells, score=None))
    ratios, pool = propensity_ratios(model.pool, terms), model.requests
    amounts = {
        name: HurdleModel.fitted(log, amounts, terms, needs_view=name == "value")
        for name, amounts in (("value", log.shown.value), ("spend", log.shown.spend))
        if amounts is not None
    }
    fit = Fit(
        reward=model.posterior,
        cascade=model.cascade,
        amounts=amounts,
        quantiles=RewardQuantiles.of(model),
        rates=ArrivalRates.of(log.weights[pool], users_of(log, pool), fit_inputs.activity),
        unsupported=np.packbits(ratios < MIN_SUPPORT, axis=1),
        scores=model.pool.score,
    )
    facts = model_diagnostics(fit_inputs.facts, model, ratios)
    return fit.as_arrays() | {"facts": np.array(json.dumps(facts.as_json()))}


def facts_of(fit: Arrays) -> LogFacts:
    """Read the diagnostics from the output of `fit_job`."""
    return LogFacts.model_validate(json.loads(str(fit["facts"])))
