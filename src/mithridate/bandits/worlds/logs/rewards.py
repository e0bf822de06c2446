"""The model of a log's rewards: the regression, alone or on top of a flexible model.

Their held-out predictions become one more column of the regression, which calibrates them.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from mithridate.bandits.model.requests import Doubles, Floats, Indices, Mask
from mithridate.bandits.worlds.logs.regression import Observations, Posterior
from mithridate.bandits.worlds.logs.selection import MixedModel, select_terms
from mithridate.bandits.worlds.logs.terms import RequestArms, possible_terms
from mithridate.core.errors import InputError
from mithridate.data.logs.log import Log
from mithridate.plugins import UserCode

# Boosted trees tell this many categories apart, and this many values of a number.
_MAX_BINS = 255
_MAX_FOREST_ROWS, _MAX_VALUES, _BATCH_VALUES = 40_000, 8_000_000, 5_000_000
# With fewer rare outcomes to learn from, a model predicts their mean.
_MIN_EVENTS = 20
# A trial of a model learns from this many rows, and ends once it has predicted as many.
_TRIAL_ROWS = 20_000
_SLIGHT = 0.1
# A forest's tree weighs half of the columns at each split, up to this many.
_MAX_SPLITS = 16


Estimator = Any  # anything with scikit-learn's `fit` and `predict`


class Task(NamedTuple):
    """What a model must know before it is made."""

    is_binary: bool
    n_items: int  # 0 if items mean nothing
    n_rows: int
    n_columns: int
    is_trial: bool


Maker = Callable[[Task], Estimator]


class _Trees:
    """Boosted trees. They get rewards in standard units, as their tolerance is absolute."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def fit(self, rows: Floats, targets: Doubles, sample_weight: Doubles | None = None) -> Self:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        is_binary, n_items = self._task.is_binary, self._task.n_items
        has_categories = 0 < n_items <= _MAX_BINS
        # With weights, scikit-learn takes ten times as long to find bins as to grow the trees.
        levels = np.linspace(0, 1, _MAX_BINS + 1)[1:-1]
        fine = [at for at, one in enumerate(rows.T) if len(np.unique(one)) > _MAX_BINS]
        self._edges = {at: np.quantile(rows[:, at], levels) for at in fine}
        self._low = float(targets.min())
        self._unit = float(np.ptp(targets) if is_binary else targets.std())
        kind = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
        self._model = kind(
            learning_rate=0.15,
            l2_regularization=1.0,
            early_stopping=True,
            categorical_features=[rows.shape[1] - 1] if has_categories else None,
            random_state=0,
        ).fit(self._binned(rows), (targets - self._low) / self._unit, sample_weight)
        return self

    def predict(self, rows: Floats) -> Doubles:
        return self._low + self._unit * _predicted(self._model, self._binned(rows))

    def _binned(self, rows: Floats) -> Floats:
        binned = rows.copy()
        for at, edges in self._edges.items():
            binned[:, at] = np.searchsorted(edges, rows[:, at])
        return binned


def _forest(task: Task) -> Estimator:
    """It comes nearest to remembering pairs of users and items that recur."""
    from sklearn.ensemble import ExtraTreesRegressor

    share = min(_MAX_FOREST_ROWS / task.n_rows, 1.0)
    thinned = {"bootstrap": True, "max_samples": share} if share < 1 else {}
    features = min(max(task.n_columns // 2, 1), _MAX_SPLITS)
    return ExtraTreesRegressor(
        15 if task.is_trial else 60,
        min_samples_leaf=3,
        max_features=features,
        random_state=0,
        **thinned,
    )


MODELS: dict[str, Maker] = {"trees": _Trees, "forest": _forest}


class CrossFitter(NamedTuple):
    """Fits a flexible model fold by fold, and predicts on the scale of the targets."""

    make: Maker
    observed: Observations
    folds: Indices
    rewards: Doubles  # as the log has them

    def gain(self, rival: Doubles) -> float:
        """Return by how many standard errors a blend with it beats a rival on held-out rows.

        It is 0 for a gain that is slight, beside both what the rival explains and what it leaves.
        """
        held, guesses = [], []
        for fold in np.unique(self.folds):
            held.append(np.flatnonzero(self.folds == fold)[: 3 * _TRIAL_ROWS])
            guesses.append(self._without(fold, is_trial=True)(self._shown(held[-1])))
            if sum(map(len, held)) >= _TRIAL_ROWS / 2:
                break
        rows = np.concatenate(held)
        weights, errors = self.observed.weights[rows], (self.observed.targets - rival)[rows]
        change = np.concatenate(guesses) - rival[rows]
        share = np.clip(weights @ (errors * change) / (weights @ change**2 or np.inf), 0, 1)
        gains = weights * (errors**2 - (errors - share * change) ** 2)
        left = weights @ errors**2
        explained = weights @ (self.observed.targets[rows] - self.observed.rate) ** 2 - left
        if gains.sum() < _SLIGHT * min(explained, left):
            return 0.0
        by_request = np.bincount(self.observed.cells.request[rows], gains)
        return float(gains.sum() / (np.linalg.norm(by_request) or np.inf))

    def scores(self, pool: RequestArms, pool_folds: Indices) -> tuple[Floats, Floats]:
        """Return log odds for the rows and the pool, each by a model of the other folds."""
        rows, table = np.zeros(len(self.folds)), np.zeros(pool.shape)
        items = np.broadcast_to(pool.item, pool.shape)
        for fold in np.union1d(self.folds, pool_folds):
            predict, held = self._without(fold), self.folds == fold
            rows[held] = predict(self._shown(np.flatnonzero(held), in_first_position=True))
            at, place = np.nonzero(np.broadcast_to((pool_folds == fold)[:, None], pool.shape))
            table[at, place] = predict(_Arms(pool.request[at, 0], place, items[at, place], 0 * at))
        floor = 0.02 * min(self.observed.rate, 1 - self.observed.rate)
        of_rows, of_pool = (logit(np.clip(one, floor, 1 - floor)) for one in (rows, table))
        return of_rows.astype(np.float32), of_pool.astype(np.float32)

    def _shown(self, rows: Indices, in_first_position: bool = False) -> "_Arms":
        cells, positions = (
            self.observed.cells,
            self.observed.positions[rows] * (not in_first_position),
        )
        return _Arms(cells.request[rows], cells.arm[rows], cells.item[rows], positions)

    def _without(self, fold: int, is_trial: bool = False) -> Callable[["_Arms"], Doubles]:
        log, rng = self.observed.cells.log, np.random.default_rng(0)
        most = min(_MAX_VALUES // (len(log.features) + 2), _TRIAL_ROWS if is_trial else np.inf)
        rows, weights = _thinned(self.observed, np.flatnonzero(self.folds != fold), most, rng)
        targets = self.observed.targets[rows]
        values, counts = np.unique(targets, return_counts=True)
        if len(rows) - counts.max(initial=0) < _MIN_EVENTS:
            mean = np.average(targets, weights=weights) if len(rows) else 0.0
            return lambda arms: np.full(len(arms.item), mean)
        inputs = np.concatenate(list(self._inputs(self._shown(rows))))
        n_items = len(log.items) * log.names_items
        task = Task(len(values) == 2, n_items, len(rows), inputs.shape[1], is_trial)
        model = _fitted(self.make(task), inputs, self.rewards[rows], weights, rng)

        def predict(arms: _Arms) -> Doubles:
            guesses = np.concatenate([[], *(_predicted(model, one) for one in self._inputs(arms))])
            if not np.isfinite(guesses).all():
                raise InputError("the reward model predicted NaN or an infinity")
            return np.asarray((guesses - self.rewards.min()) / np.ptp(self.rewards))

        return predict

    def _inputs(self, arms: "_Arms") -> Iterator[Floats]:
        """An arm's features, its position if the log has several, and its item's number or 0."""
        log = self.observed.cells.log
        step = _BATCH_VALUES // (len(log.features) + 2)
        for first in range(0, len(arms.item), step):
            request, place, item, position = (one[first : first + step] for one in arms)
            rows = request, request.astype(np.int64) * log.n_arms + place, item
            features = [frame.encode(at) for frame, at in zip(log.frames, rows, strict=True)]
            numbers = [position + 1] * (log.slots > 1) + [item * log.names_items]
            yield np.column_stack([*features, *numbers]).astype(np.float32)


class _Arms(NamedTuple):
    request: Indices
    arm: Indices
    item: Indices
    position: Indices


def _thinned(
    observed: Observations, rows: Indices, most: float, rng: np.random.Generator
) -> tuple[Indices, Doubles]:
    """About so many rows at most, with their weights. Those far from the mean are thinned last."""
    if len(rows) <= most:
        return rows, observed.weights[rows]
    distances = np.abs(observed.targets[rows] - observed.targets[rows].mean())
    worth = distances + distances.mean() + 1e-12
    chances = np.minimum(most * worth / worth.sum(), 1)
    kept = rng.random(len(rows)) < chances
    return rows[kept], observed.weights[rows[kept]] / chances[kept]


def _predicted(model: Any, rows: NDArray[Any]) -> Doubles:
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(rows) @ np.asarray(model.classes_, float))
    return np.asarray(model.predict(rows), float).reshape(len(rows))


def _fitted(
    model: Estimator, rows: Floats, targets: Doubles, weights: Doubles, rng: np.random.Generator
) -> Estimator:
    """A model that takes no weights is given a resample."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.validation import has_fit_parameter

    with warnings.catch_warnings():
        # The held-out loss tells whether the fit is good enough.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if np.allclose(weights, weights[0]):
            model.fit(rows, targets)
        elif has_fit_parameter(model, "sample_weight"):
            model.fit(rows, targets, sample_weight=weights / weights.mean())
        else:
            drawn = rng.choice(len(rows), len(rows), p=weights / weights.sum())
            model.fit(rows[drawn], targets[drawn])
    return model


LINEAR = "linear"
_FOLDS = 5
# A user with over this share of the requests, such as all guests under one id, is split up.
_LARGEST_GROUP = 0.05
# A flexible model predicts every arm of its pool beforehand, so that pool is smaller.
MAX_SCORED = 500_000
# By this many standard errors must a flexible model lower the held-out loss.
_CLEAR_GAIN = 2.0
# Lists are read as a cascade if none has two clicks, though this many should.
_MISSING_PAIRS = 10


@dataclass(frozen=True, eq=False)
class RewardModel:
    """The model of a log's rewards, which is judged only on rows that it never saw.

    A chance of 0 stands for the log's least reward, and one of 1 for its greatest.
    """

    name: str
    rows: Indices  # of the log, that it learns from
    observed: Observations
    pool: RequestArms  # every arm of the requests that may come again
    cascade: bool

    @classmethod
    def of(cls, log: Log, pool: Indices, model: str | UserCode) -> Self:
        """Fit a model by name. `auto` adds a flexible one only where that clearly gains."""
        cascade = _is_cascade(log)
        rows = np.flatnonzero(log.shown.answered & ~(cascade & _is_past_a_click(log)))
        paid = log.shown.reward[rows].astype(float)
        targets = (paid - paid.min()) / (np.ptp(paid) or 1)
        observed = Observations.of(log, rows, targets, by_position=not cascade)
        cells = RequestArms.offered(log, pool, None if log.times is None else log.times[pool])
        linear = cls(LINEAR, rows, observed, cells, cascade)
        if model == "auto":
            gains = {
                name: linear._flexible(make).gain(linear.held_out) for name, make in MODELS.items()
            }
            best = max(gains, key=gains.__getitem__)
            model = best if gains[best] > _CLEAR_GAIN else LINEAR
        return linear if model == LINEAR else linear._on_top_of(model)

    def _flexible(self, make: Maker) -> CrossFitter:
        return CrossFitter(make, self.observed, self._folds[self.observed.cells.request], self.paid)

    def _on_top_of(self, model: str | UserCode) -> Self:
        pool = self.pool.at(np.arange(min(self.pool.shape[0], MAX_SCORED // self.log.n_arms)))
        with _maker(model, self.log) as make:
            of_rows, of_pool = self._flexible(make).scores(pool, self._folds[pool.request[:, 0]])
        observed = replace(self.observed, cells=replace(self.observed.cells, score=of_rows))
        name = model if isinstance(model, str) else model.factory
        return replace(self, name=name, observed=observed, pool=replace(pool, score=of_pool))

    @property
    def log(self) -> Log:
        return self.pool.log

    @property
    def requests(self) -> Indices:
        """Those of the pool."""
        return self.pool.request[:, 0]

    @cached_property
    def paid(self) -> Doubles:
        return self.log.shown.reward[self.rows].astype(float)

    def as_rewards(self, chances: Doubles) -> Doubles:
        """Turn chances into rewards on the log's own scale."""
        return np.asarray(self.paid.min() + np.ptp(self.paid) * chances)

    @cached_property
    def posterior(self) -> Posterior:
        return self._regression.posterior()

    @cached_property
    def held_out(self) -> Doubles:
        """Each row's chance, in the position that it had."""
        cells, chances = self.observed.cells, np.zeros(len(self.rows))
        for fold, model in enumerate(self._fold_models):
            rows = np.flatnonzero(self._folds[cells.request] == fold)
            chances[rows] = (
                model.expected(cells.at(rows)) * model.seen[self.observed.positions[rows]]
            )
        return np.minimum(chances, 1)

    @cached_property
    def held_out_pool(self) -> Doubles:
        """The chances of the pool's cells, in the first position."""
        chances = np.zeros(self.pool.shape)
        for fold, model in enumerate(self._fold_models):
            held = np.flatnonzero(self._folds[self.requests] == fold)
            chances[held] = model.expected(self.pool.at(held))
        return chances

    @cached_property
    def _regression(self) -> MixedModel:
        return select_terms(self.observed, possible_terms(self.observed.cells))

    @cached_property
    def _fold_models(self) -> list[Posterior]:
        folds = self._folds[self.observed.cells.request]
        return [self._regression.fit_without(folds == fold) for fold in range(_FOLDS)]

    @cached_property
    def groups(self) -> Indices:
        """By request: its user, whose requests may share their luck, or else the request itself.

        They are numbered as they first appear, so that it does not matter how ids are spelt.
        """
        users, alone = self.log.users, -1 - np.arange(self.log.n_requests)
        if users is not None:
            is_crowd = np.bincount(users)[users] > _LARGEST_GROUP * len(users)
            alone = np.where(is_crowd, alone, users)
        _, firsts, groups = np.unique(alone, return_index=True, return_inverse=True)
        return np.asarray(firsts.argsort().argsort()[groups])

    @cached_property
    def _folds(self) -> Indices:
        return np.random.default_rng(0).permutation(self.groups.max() + 1)[self.groups] % _FOLDS


@contextmanager
def _maker(model: str | UserCode, log: Log) -> Iterator[Maker]:
    if isinstance(model, str):
        yield MODELS[model]
        return
    facts = {"seed": 0, "n_arms": log.n_arms, "n_features": len(log.features) + (log.slots > 1)}
    with model.load_factory() as factory:
        yield lambda task: model.make(factory, facts)


def _is_cascade(log: Log) -> bool:
    request, position, clicks = log.shown.request, log.shown.position, log.shown.reward
    if not np.isin(clicks, (0, 1)).all() or np.bincount(request, clicks).max() > 1:
        return False
    rates = np.bincount(position, clicks)[position] / np.bincount(position)[position]
    pairs = (np.sum(np.bincount(request, rates) ** 2) - rates @ rates) / 2
    return bool(pairs >= _MISSING_PAIRS)


def _is_past_a_click(log: Log) -> Mask:
    before: Indices = np.cumsum(log.shown.reward > 0) - (log.shown.reward > 0)
    return np.asarray(before > before[log.first_rows[log.shown.request]])
