"""The reward models, from scikit-learn. Each takes rows whose last column is the item's number."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

# Boosted trees tell this many categories apart, and a linear model has this many own slopes.
_MOST_CATEGORIES, _MOST_ITEM_SLOPES = 255, 5_000
_MOST_FOREST_ROWS = 40_000


class Task(NamedTuple):
    """What a model must know before it is made."""

    is_binary: bool
    n_items: int  # 0 if items mean nothing
    n_features: int
    n_rows: int
    seed: int


class _ByItem:
    """Standardised features, and for each item an intercept and slopes of its own."""

    def __init__(self, model: Any, task: Task) -> None:
        self._model, self._task = model, task

    def _inputs(self, rows: NDArray[np.float32]) -> Any:
        features, count = np.clip((rows[:, :-1] - self._centre) / self._scale, -6, 6), len(rows)
        if not (n_items := self._task.n_items):
            return features
        with_slopes = n_items * self._task.n_features <= _MOST_ITEM_SLOPES
        own = np.hstack([np.ones((count, 1)), features[:, : None if with_slopes else 0]])
        width = own.shape[1]
        columns = rows[:, -1:].astype(int) * width + np.arange(width)
        starts = np.arange(count + 1) * width
        by_item = sparse.csr_array((own.ravel(), columns.ravel(), starts), (count, n_items * width))
        return sparse.hstack([sparse.csr_array(features), by_item], format="csr")

    def fit(self, rows: NDArray[np.float32], targets: Any, sample_weight: Any) -> "_ByItem":
        self._centre = rows[:, :-1].mean(axis=0, dtype=float)
        spread = rows[:, :-1].std(axis=0, dtype=float)
        self._scale = np.where(spread > 0, spread, 1.0)
        self._model.fit(self._inputs(rows), targets, sample_weight=sample_weight)
        return self

    def predict(self, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        return predicted(self._model, self._inputs(rows))


def _linear(task: Task) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    return _ByItem(LogisticRegression(C=0.3, max_iter=200) if task.is_binary else Ridge(10), task)


def _trees(task: Task) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingClassifier if task.is_binary else HistGradientBoostingRegressor
    return kind(
        learning_rate=0.15,
        l2_regularization=1.0,
        early_stopping=True,
        categorical_features=[task.n_features] if 0 < task.n_items <= _MOST_CATEGORIES else None,
        random_state=task.seed,
    )


def _forest(task: Task) -> Any:
    """It comes nearest to remembering pairs of users and items that recur."""
    from sklearn.ensemble import ExtraTreesRegressor

    share = min(_MOST_FOREST_ROWS / task.n_rows, 1.0)
    thinned = {"bootstrap": True, "max_samples": share} if share < 1 else {}
    return ExtraTreesRegressor(
        60, min_samples_leaf=3, max_features=0.5, random_state=task.seed, **thinned
    )


MODELS: dict[str, Callable[[Task], Any]] = {"linear": _linear, "trees": _trees, "forest": _forest}


def predicted(model: Any, rows: Any) -> NDArray[np.float64]:
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(rows), float)[:, 1]
    return np.asarray(model.predict(rows), float).reshape(rows.shape[0])


def fit(model: Any, rows: NDArray[np.float32], targets: Any, weights: Any, seed: int) -> Any:
    """A model that takes no weights is given a resample."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.validation import has_fit_parameter

    with warnings.catch_warnings():
        # The held-out loss tells whether the fit is good enough.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if has_fit_parameter(model, "sample_weight"):
            model.fit(rows, targets, sample_weight=weights / weights.mean())
        elif np.ptp(weights) == 0:
            model.fit(rows, targets)
        else:
            drawn = np.random.default_rng(seed).choice(
                len(rows), len(rows), p=weights / weights.sum()
            )
            model.fit(rows[drawn], targets[drawn])
    return model
