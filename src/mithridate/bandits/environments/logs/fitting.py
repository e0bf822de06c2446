"""Fit a log's reward model, as jobs. No request's chances come from a model that saw its reward."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from mithridate.bandits.environments.logs import checks, models
from mithridate.bandits.environments.logs.evidence import Evidence
from mithridate.bandits.environments.logs.models import MODELS, Task
from mithridate.bandits.environments.logs.support import logging_policy, unsupported
from mithridate.core.errors import InputError
from mithridate.experiments.jobs import Arrays
from mithridate.plugins.code import UserCode

_FOLDS = 5
# With fewer rare outcomes to learn from, a model predicts their mean.
_LEAST_EVENTS = 20
_ISOTONIC_EVENTS = 1_000
_MOST_COMPARED = 100_000
_BINS, _QUANTILES = 20, 200
_RESAMPLING_STREAM = int.from_bytes(b"resample")

Maker = Callable[[Task], Any]


class Predictions(NamedTuple):
    logged: NDArray[np.float64]  # of each decision's chosen arm
    pool: NDArray[np.float64]  # of every arm of the pool's requests


def choice_job(evidence: Evidence, model: str | UserCode) -> Arrays:
    """Choose a model by its held-out loss, fit it to the log as it is, and check it."""
    losses = {}
    if model == "auto":
        few = evidence.first(_MOST_COMPARED)
        for name, make in MODELS.items():
            errors = _cross_fit(few, make, few.weights, 0, pooled=0).logged - few.rewards
            losses[name] = float(np.average(errors**2, weights=few.weights))
        model = min(losses, key=losses.__getitem__)
    with _maker(model, evidence) as make:
        found = _cross_fit(evidence, make, evidence.weights, 0, len(evidence.pool.ids))
    policy, payouts = logging_policy(evidence), _payouts(evidence, found.logged)
    chances = np.clip(found.pool, *payouts.mean(axis=1)[[0, -1]])
    name = model if isinstance(model, str) else model.factory
    facts = {"model": name, "losses": losses} | checks.of_model(
        evidence, found.logged, chances, policy
    )
    return {
        "chances": chances.astype(np.float32),
        "payouts": payouts.astype(np.float32),
        "unsupported": unsupported(policy, evidence.pool.available),
        "facts": np.array(json.dumps(facts)),
    }


def resampled_job(evidence: Evidence, model: str | UserCode, seed: int, chosen: Arrays) -> Arrays:
    """One seed's own log and model: a Bayesian bootstrap, which reweighs every decision."""
    random = np.random.default_rng([seed, _RESAMPLING_STREAM])
    weights = evidence.weights * random.exponential(size=len(evidence.weights))
    pooled = len(evidence.pool.ids)
    with _maker(facts_of(chosen)["model"] if model == "auto" else model, evidence) as make:
        found = _cross_fit(evidence, make, weights, seed, pooled)
    chances = np.clip(found.pool, *chosen["payouts"].mean(axis=1)[[0, -1]])
    return {"chances": chances.astype(np.float32), "weights": weights[:pooled]}


def facts_of(chosen: Arrays) -> dict[str, Any]:
    facts: dict[str, Any] = json.loads(str(chosen["facts"]))
    return facts


@contextmanager
def _maker(model: str | UserCode, evidence: Evidence) -> Iterator[Maker]:
    if isinstance(model, str):
        yield MODELS[model]
        return
    sizes = {"n_arms": evidence.pool.ids.shape[1], "n_features": evidence.rows.shape[1]}
    with model.loaded() as factory:
        yield lambda task: model.make(factory, {"seed": task.seed, **sizes}, {})


def _cross_fit(
    evidence: Evidence, make: Maker, weights: NDArray[np.float64], seed: int, pooled: int
) -> Predictions:
    """Each fold is predicted by a model of the others, and calibrated on theirs."""
    is_binary = len(evidence.outcomes) == 2
    low, high = evidence.outcomes if is_binary else (0.0, 1.0)
    targets = (evidence.rewards - low) / (high - low)
    rows, pool = evidence.inputs(evidence.rows, evidence.items), evidence.pool
    folds = np.arange(len(rows)) % _FOLDS
    raw = Predictions(np.zeros(len(rows)), np.zeros((pooled, pool.ids.shape[1])))
    for fold in np.unique(folds):
        held, others = folds == fold, folds != fold
        task = Task(is_binary, evidence.n_items, rows.shape[1] - 1, int(others.sum()), seed)
        predict = _predictor(make, task, rows[others], targets[others], weights[others])
        raw.logged[held] = predict(rows[held])
        for part in _batches(np.flatnonzero(held[:pooled]), pool.ids.shape[1] * rows.shape[1]):
            inputs = evidence.inputs(pool.rows(part), pool.ids[part]).reshape(-1, rows.shape[1])
            raw.pool[part] = predict(inputs).reshape(len(part), -1)
    if not all(np.isfinite(values).all() for values in raw):
        raise InputError("the reward model predicted NaN or an infinity")
    found = Predictions(*map(np.copy, raw))
    for fold in np.unique(folds):
        held, others = folds == fold, folds != fold
        bend = _calibration(raw.logged[others], targets[others], weights[others], is_binary)
        found.logged[held] = bend(raw.logged[held])
        found.pool[held[:pooled]] = bend(raw.pool[held[:pooled]])
    return Predictions(*(low + (high - low) * values for values in found))


def _batches(requests: NDArray[np.intp], width: int) -> list[NDArray[np.intp]]:
    return np.array_split(requests, len(requests) * width // 5_000_000 + 1) if len(requests) else []


def _is_learnable(targets: NDArray[np.float64], events: int = _LEAST_EVENTS) -> bool:
    commonest = np.unique(targets, return_counts=True)[1].max(initial=0)
    return bool(len(targets) - commonest >= events)


def _predictor(
    make: Maker, task: Task, rows: NDArray[np.float32], targets: Any, weights: Any
) -> Callable[[Any], NDArray[np.float64]]:
    if not _is_learnable(targets):
        mean = np.average(targets, weights=weights) if len(targets) else 0.0
        return lambda inputs: np.full(len(inputs), mean)
    model = models.fit(make(task), rows, targets, weights, task.seed)
    return lambda inputs: models.predicted(model, inputs)


def _calibration(raw: Any, targets: Any, weights: Any, is_binary: bool) -> Callable[[Any], Any]:
    """Isotonic regression. With few events, Platt's scaling for clicks, or else a straight line."""
    from sklearn.isotonic import IsotonicRegression
    from sklearn.linear_model import LinearRegression, LogisticRegression

    if not _is_learnable(targets):
        return np.asarray
    if _is_learnable(targets, _ISOTONIC_EVENTS):
        steps = IsotonicRegression(out_of_bounds="clip").fit(raw, targets, weights)
        return lambda values: np.interp(values, steps.X_thresholds_, steps.y_thresholds_)

    def link(values: Any) -> Any:
        floor = 0.02 * min(rate, 1 - rate)
        return logit(np.clip(values, floor, 1 - floor)) if is_binary else values

    rate = float(np.average(targets, weights=weights))
    line = LogisticRegression(C=100) if is_binary else LinearRegression()
    line.fit(link(raw)[:, None], targets, sample_weight=weights / weights.mean())
    slope, intercept = float(line.coef_.item()), float(np.ravel(line.intercept_)[0])
    if slope <= 0:
        return lambda values: np.full(values.shape, rate)
    return lambda values: (expit if is_binary else np.asarray)(slope * link(values) + intercept)


def _payouts(evidence: Evidence, predictions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rows of rewards to draw from, by rising mean: those logged at about the same prediction."""
    if evidence.outcomes:
        return np.array(evidence.outcomes)[:, None]
    count = max(min(_BINS, len(predictions) // _QUANTILES), 1)
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    rows = [
        np.quantile(
            evidence.rewards[at], levels, weights=evidence.weights[at], method="inverted_cdf"
        )
        for at in np.array_split(np.argsort(predictions), count)
    ]
    # The extremes let a prediction lie beyond the mean of any bin.
    ends = np.outer([evidence.rewards.min(), evidence.rewards.max()], np.ones(_QUANTILES))
    table = np.vstack([ends[0], *rows, ends[1]])
    return np.asarray(table[np.argsort(table.mean(axis=1), kind="stable")])
