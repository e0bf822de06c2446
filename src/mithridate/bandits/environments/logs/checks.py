"""How far a log's simulator can be trusted: the log's size, and the model against the log."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from mithridate.bandits.environments.logs.effects import Posterior
from mithridate.bandits.environments.logs.samples import is_rare
from mithridate.bandits.environments.logs.terms import Cells, Reals
from mithridate.bandits.model.request import Flags, Indices
from mithridate.datasets.logs.log import Log

_BINS, _DRAWS = 10, 20
# The weight of the overall mean in an item's mean, in decisions.
_PRIOR = 10.0
# Importance weights are tested for an item with this many showings. Their mean is wrong if it
# lies this many standard errors beyond this factor of 1.
_LEAST_SHOWINGS, _ERRORS, _FACTOR = 30, 3.5, 1.25


class Rows(NamedTuple):
    """Rows of a log, with what a model that never saw each expects of it."""

    which: Indices
    means: Reals
    views: Reals  # how often its position is seen
    unseen: float  # the reward of an arm that is not


class Table(NamedTuple):
    """The same for every arm of some requests, once it is seen."""

    requests: Indices
    means: Reals
    offered: Flags
    preference: Reals  # how many times as often as chance the logged policy showed it


def of_log(log: Log) -> dict[str, Any]:
    """What needs no model."""
    shown, counts = log.shown, log.shown.count * log.shown.answered
    facts = {
        "rounds": round(counts.sum()),
        "arms": log.n_places,
        "mean_reward": log.mean_reward,
        "rare_outcomes": round(counts[is_rare(shown.reward, counts)].sum()),
        "has_propensities": shown.propensity is not None,
        "effective_sample": None,
    }
    if shown.propensity is None:
        return facts
    inverse = log.weights[shown.request] / shown.count / shown.propensity
    effective = (counts @ inverse) ** 2 / (counts @ inverse**2)
    return facts | {"effective_sample": float(effective), **_importance_weights(log)}


def _importance_weights(log: Log) -> dict[str, float]:
    """Over the requests that offered an item, those that show it must make up for the rest.

    A later position's propensity depends on what the earlier ones took, so it is left out.
    """
    first = log.shown.take(log.first_rows[:-1])
    assert first.propensity is not None
    size, inverse = len(log.items), log.weights / first.propensity
    if log.candidates is None:
        passed = np.concatenate([[0], np.cumsum(log.weights)])
        offers = passed[log.leaves] - passed[log.arrives]
    else:
        places = zip(log.candidates.ids.T, log.candidates.available.T, strict=True)
        offers = sum(
            (np.bincount(ids, log.weights * flags, size) for ids, flags in places), np.zeros(size)
        )
    showings, sums, squares = (
        np.bincount(first.item, one, size)
        for one in (first.count, inverse, inverse**2 / first.count)
    )

    def is_wrong(total: Any, variance: Any, expected: Any) -> Any:
        margin = _ERRORS * np.sqrt(variance)
        return (total + margin < expected / _FACTOR) | (total - margin > expected * _FACTOR)

    wrong = is_wrong(sums, squares, offers) & (showings >= _LEAST_SHOWINGS)
    wrong |= is_wrong(sums.sum(), squares.sum(), offers.sum())
    return {
        "importance_weight": float(sums.sum() / offers.sum()),
        "wrong_propensities": float(offers[wrong].sum() / offers.sum()),
    }


def of_model(log: Log, rows: Rows, table: Table) -> dict[str, Any]:
    shown = log.shown.take(rows.which)
    rewards, weights = shown.reward.astype(float), log.weights[shown.request]
    sample = _Sample(weights, shown.request)
    errors, mean = (rows.means - rewards) ** 2, np.average(rewards, weights=weights)
    item_means = _item_means(shown.item * log.names_items, rewards, weights)
    facts = {
        **sample.gain("gain_over_mean", (mean - rewards) ** 2, errors),
        **sample.gain("held_out_gain", (item_means - rewards) ** 2, errors),
        **_calibration(rows.means, rewards, sample),
    }

    places = np.full(log.n_requests, -1)
    places[table.requests] = np.arange(len(table.requests))
    pooled = places[shown.request] >= 0
    at, sample = places[shown.request[pooled]], sample.at(pooled)
    usual = np.average(table.means, axis=1, weights=table.offered)[at]
    blind = rows.unseen + rows.views[pooled] * (usual - rows.unseen)
    own = rows.unseen + rows.views[pooled] * (table.means[at, shown.place[pooled]] - rows.unseen)
    facts |= sample.gain(
        "gain_from_arms", (blind - rewards[pooled]) ** 2, (own - rewards[pooled]) ** 2
    )

    if shown.propensity is None:
        liking = table.preference * table.offered
        propensities = liking[at, shown.place[pooled]] / liking.sum(axis=1)[at]
        inverse = 1 / propensities
        facts["effective_share"] = float(
            np.average(inverse, weights=sample.weights) ** 2
            / np.average(inverse**2, weights=sample.weights)
        )
    else:
        is_first = rows.which == log.first_rows[shown.request]
        propensities = np.where(is_first, shown.propensity, np.inf)[pooled]
    misses, noise = (rewards - rows.means)[pooled], _noise(rows.means, rewards, weights)[pooled]
    logged = _Logged(
        at, shown.place[pooled], sample.weights / propensities, rows.views[pooled], misses, noise
    )
    return facts | {
        "policies": _policies(table, logged, _Sample(log.weights[table.requests], table.requests))
    }


def gap_uncertainty(posterior: Posterior, cells: Cells, offered: Flags) -> float:
    """How far the gaps between a request's arms vary between draws, as a share of their size."""
    stream = np.random.default_rng(0)
    chances = np.array([posterior.draw(stream).chances(cells) for _ in range(_DRAWS)], float)
    gaps = (chances - np.mean(chances, axis=2, where=offered, keepdims=True))[:, offered]
    return float(np.sqrt(gaps.var(axis=0).mean() / max(np.mean(gaps**2), 1e-300)))


class _Sample(NamedTuple):
    """Weighted rows, of which those of one request may share their luck."""

    weights: Reals
    requests: Indices

    def at(self, rows: Indices | Flags) -> "_Sample":
        return _Sample(self.weights[rows], self.requests[rows])

    def mean(self, values: Reals) -> tuple[float, list[float]]:
        """With its 95% interval."""
        mean = float(np.average(values, weights=self.weights))
        by_request = np.bincount(self.requests, self.weights * (values - mean))
        half = float(ndtri(0.975) * np.linalg.norm(by_request) / self.weights.sum())
        return mean, [mean - half, mean + half]

    def gain(self, name: str, plain: Reals, ours: Reals) -> dict[str, Any]:
        """The share of a plain guess's squared error that the model removes."""
        scale = np.average(plain, weights=self.weights)
        gains = (plain - ours) / scale if scale > 0 else 0 * plain
        mean, bounds = self.mean(gains.round(9))
        return {name: mean, f"{name}_ci": bounds}


class _Logged(NamedTuple):
    """The rows of a table's requests."""

    at: Indices  # the table's row
    place: Indices
    inverse: Reals  # its weight over its propensity
    views: Reals
    misses: Reals  # its reward less the model's mean
    noise: Reals  # the variance that is usual for that


def _item_means(items: Indices, rewards: Reals, weights: Reals) -> Reals:
    """The mean reward of each row's item, without that row."""
    paid, prior = weights * rewards, _PRIOR * weights.mean()
    totals = np.bincount(items, paid)[items] - paid + prior * paid.sum() / weights.sum()
    return np.asarray(totals / (np.bincount(items, weights)[items] - weights + prior))


def _bins(means: Reals) -> list[Indices]:
    # Ties are broken at random, as a log's order may follow its rewards.
    order = np.lexsort([np.random.default_rng(0).random(len(means)), means])
    return list(np.array_split(order, min(_BINS, len(means))))


def _noise(means: Reals, rewards: Reals, weights: Reals) -> Reals:
    noise = np.zeros(len(means))
    for rows in _bins(means):
        noise[rows] = np.average((rewards - means)[rows] ** 2, weights=weights[rows])
    return noise


def _calibration(means: Reals, rewards: Reals, sample: _Sample) -> dict[str, Any]:
    bins, gaps = [], []
    for rows in _bins(means):
        (observed, bounds), weights = sample.at(rows).mean(rewards[rows]), sample.weights[rows]
        predicted = float(np.average(means[rows], weights=weights))
        bins.append({"predicted": predicted, "observed": observed, "observed_ci": bounds})
        gaps.append(abs(observed - predicted) * weights.sum() / sample.weights.sum())
    return {"calibration": bins, "calibration_error": float(sum(gaps))}


def _policies(table: Table, logged: _Logged, requests: _Sample) -> list[dict[str, Any]]:
    """The simulator's value of fixed policies, beside their doubly robust estimates."""
    means, offered = table.means, table.offered
    best = np.where(offered, means, -np.inf).argmax(axis=1)
    worst = np.where(offered, means, np.inf).argmin(axis=1)
    each = np.arange(len(means))
    # Each policy's value in each request, and its chance of doing what each row did.
    policies = {
        "random play": (
            np.average(means, axis=1, weights=offered),
            1 / offered.sum(axis=1)[logged.at],
        ),
        "the model's best arm": (means[each, best], best[logged.at] == logged.place),
        "the model's worst arm": (means[each, worst], worst[logged.at] == logged.place),
    }
    rows = []
    for name, (values, agreement) in policies.items():
        simulated, bounds = requests.mean(values)
        row = {"policy": name, "simulated": simulated, "simulated_ci": bounds}
        weights = agreement * logged.inverse
        if total := weights @ logged.views:
            robust = simulated + float(weights @ logged.misses / total)
            # A few rows with no click among them would seem to have no noise.
            variance = max(weights**2 @ logged.misses**2, weights**2 @ logged.noise)
            half = float(ndtri(1 - 0.025 / len(policies)) * np.sqrt(variance) / total)
            row |= {"doubly_robust": robust, "doubly_robust_ci": [robust - half, robust + half]}
        rows.append(row)
    return rows
