"""Flexible reward models, from scikit-learn or from the user.

Their held-out predictions become one more column of the regression, which calibrates them.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from mithridate.bandits.model.requests import Floats, Indices
from mithridate.bandits.worlds.logs.regression.likelihood import Observations
from mithridate.bandits.worlds.logs.regression.terms import Cells, Reals
from mithridate.core.errors import InputError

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


class Estimator(Protocol):
    def fit(self, *arguments: Any, **options: Any) -> Any: ...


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

    def fit(self, rows: Floats, targets: Reals, sample_weight: Reals | None = None) -> Self:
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

    def predict(self, rows: Floats) -> Reals:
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
    forest: Estimator = ExtraTreesRegressor(
        15 if task.is_trial else 60,
        min_samples_leaf=3,
        max_features=features,
        random_state=0,
        **thinned,
    )
    return forest


MODELS: dict[str, Maker] = {"trees": _Trees, "forest": _forest}


class Flexible(NamedTuple):
    """A kind of model, and the rows that it learns from. It predicts on their targets' scale."""

    make: Maker
    observed: Observations
    folds: Indices
    rewards: Reals  # as the log has them

    def gain(self, rival: Reals) -> float:
        """By how many standard errors a blend with it beats a rival's held-out predictions.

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

    def scores(self, pool: Cells, pool_folds: Indices) -> tuple[Floats, Floats]:
        """Log odds for the rows, and for the pool's cells, each by a model of the other folds."""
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
        return _Arms(cells.request[rows], cells.place[rows], cells.item[rows], positions)

    def _without(self, fold: int, is_trial: bool = False) -> Callable[["_Arms"], Reals]:
        log, stream = self.observed.cells.log, np.random.default_rng(0)
        most = min(_MAX_VALUES // (len(log.features) + 2), _TRIAL_ROWS if is_trial else np.inf)
        rows, weights = _thinned(self.observed, np.flatnonzero(self.folds != fold), most, stream)
        targets = self.observed.targets[rows]
        values, counts = np.unique(targets, return_counts=True)
        if len(rows) - counts.max(initial=0) < _MIN_EVENTS:
            mean = np.average(targets, weights=weights) if len(rows) else 0.0
            return lambda arms: np.full(len(arms.item), mean)
        inputs = np.concatenate(list(self._inputs(self._shown(rows))))
        n_items = len(log.items) * log.names_items
        task = Task(len(values) == 2, n_items, len(rows), inputs.shape[1], is_trial)
        model = _fitted(self.make(task), inputs, self.rewards[rows], weights, stream)

        def predict(arms: _Arms) -> Reals:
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
            rows = request, request.astype(np.int64) * log.n_places + place, item
            features = [frame.encode(at) for frame, at in zip(log.frames, rows, strict=True)]
            numbers = [position + 1] * (log.slots > 1) + [item * log.names_items]
            yield np.column_stack([*features, *numbers]).astype(np.float32)


class _Arms(NamedTuple):
    request: Indices
    place: Indices
    item: Indices
    position: Indices


def _thinned(
    observed: Observations, rows: Indices, most: float, stream: np.random.Generator
) -> tuple[Indices, Reals]:
    """About so many rows at most, with their weights. Those far from the mean are thinned last."""
    if len(rows) <= most:
        return rows, observed.weights[rows]
    distances = np.abs(observed.targets[rows] - observed.targets[rows].mean())
    worth = distances + distances.mean() + 1e-12
    chances = np.minimum(most * worth / worth.sum(), 1)
    kept = stream.random(len(rows)) < chances
    return rows[kept], observed.weights[rows[kept]] / chances[kept]


def _predicted(model: Any, rows: NDArray[Any]) -> Reals:
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(rows) @ np.asarray(model.classes_, float))
    return np.asarray(model.predict(rows), float).reshape(len(rows))


def _fitted(
    model: Estimator, rows: Floats, targets: Reals, weights: Reals, stream: np.random.Generator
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
            drawn = stream.choice(len(rows), len(rows), p=weights / weights.sum())
            model.fit(rows[drawn], targets[drawn])
    return model
