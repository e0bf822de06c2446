"""A scikit-learn estimator or pipeline as a policy: it predicts rewards, and explores at random."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

_READS_RAW = ColumnTransformer, FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder
_MOST_CATEGORIES = 200
_MOST_CANDIDATES = 200_000  # scored in one call
# Fewer rows, or fewer that differ from the commonest reward, are too few for a 5-fold fit.
_LEAST_ROWS, _LEAST_UNUSUAL = 20, 5
# It is refitted once it has this many new rows, or this share of those that it holds.
_NEW_ROWS, _NEW_SHARE = 100, 0.05


class Refitted:
    """Ranks by an estimator that is fitted to the latest `window` rows.

    A pipeline that selects or encodes columns is given the raw features, the item and any other
    column that it names. Anything else is given numbers: texts and the item are one-hot encoded.
    Until the rewards are enough to fit to, and then with the chance `explore`, the order is random.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        seed: int,
        features: Sequence[str],
        item: str,
        reward: str,
        position: str = "position",
        window: int = 50_000,
        explore: float = 0.05,
    ) -> None:
        self._estimator = _prepared(estimator, seed)
        self._random = np.random.default_rng(seed)
        self._item, self._reward, self._position = item, reward, position
        self._window, self._explore = window, explore
        steps = self._estimator.get_params().values()
        self._reads_raw = any(map(_reads_raw, steps))
        named = [name for step in steps for name in _named_columns(step) if name != reward]
        self._columns = list(dict.fromkeys([*features, item, *named]))
        self._batches: list[pd.DataFrame] = []
        self._held = self._new = 0
        self._model: BaseEstimator | None = None

    def learn(self, rows: pd.DataFrame) -> None:
        self._batches.append(rows)
        self._held += len(rows)
        self._new += len(rows)
        if self._held > 2 * self._window:
            self._latest()

    def rank(self, request: Mapping[str, Any], items: pd.DataFrame) -> NDArray[Any]:
        return self.rank_many(pd.DataFrame([request]), items)[0]

    def rank_many(self, requests: pd.DataFrame, items: pd.DataFrame) -> NDArray[Any]:
        """A row of items' ids for each request, best first."""
        if self._new and self._new >= min(_NEW_ROWS, _NEW_SHARE * self._held):
            self._refit()
        luck = self._random.random((len(requests), 1 + len(items)))
        scores, ties = np.zeros((len(requests), len(items))), luck[:, 1:]
        if self._model is not None:
            greedy = np.flatnonzero(luck[:, 0] >= self._explore)
            step = max(_MOST_CANDIDATES // len(items), 1)
            for first in range(0, len(greedy), step):
                which = greedy[first : first + step]
                pairs = self._pairs(requests, which, items)
                scores[which] = _expected(self._model, pairs).reshape(len(which), -1)
        return items[self._item].to_numpy()[np.lexsort((ties, -scores))]

    def _pairs(
        self, requests: pd.DataFrame, which: NDArray[np.integer], items: pd.DataFrame
    ) -> pd.DataFrame:
        """Every candidate of these requests, as if it were in the first position."""
        askers, offers = which.repeat(len(items)), np.tile(np.arange(len(items)), len(which))
        columns = {}
        for name in self._columns:
            table, at = (items, offers) if name in items else (requests, askers)
            columns[name] = 1 if name == self._position else table[name].array.take(at)
        return pd.DataFrame(columns)

    def _latest(self) -> pd.DataFrame:
        rows = pd.concat(self._batches, ignore_index=True).tail(self._window)
        self._batches, self._held = [rows], len(rows)
        return rows

    def _refit(self) -> None:
        """Where the window holds too little to fit to, the last model stays."""
        rows, self._new = self._latest(), 0
        rewards = rows[self._reward]
        if len(rows) < _LEAST_ROWS or len(rows) - rewards.value_counts().max() < _LEAST_UNUSUAL:
            return
        inputs, model = rows[self._columns], self._estimator
        if not self._reads_raw:
            model = make_pipeline(self._encoder(inputs), model)
        self._model = model.fit(inputs, rewards.to_numpy())

    def _encoder(self, inputs: pd.DataFrame) -> ColumnTransformer:
        numbers = [name for name in inputs.select_dtypes("number") if name != self._item]
        one_hot = OneHotEncoder(
            handle_unknown="ignore", max_categories=_MOST_CATEGORIES, sparse_output=False
        )
        return make_column_transformer(
            (SimpleImputer(keep_empty_features=True), numbers), remainder=one_hot
        )


def _prepared(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """A copy that repeats under a seed, and can score an item that its window has not held."""
    copy = clone(estimator)
    for step in (copy, *copy.get_params().values()):
        if isinstance(step, BaseEstimator) and getattr(step, "random_state", 0) is None:
            step.set_params(random_state=seed % 2**32)
        if isinstance(step, OneHotEncoder) and step.handle_unknown == "error":
            step.set_params(handle_unknown="ignore")
        if isinstance(step, OrdinalEncoder) and step.handle_unknown == "error":
            step.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return copy


def _reads_raw(step: object) -> bool:
    """A transformer of the user's own was written for the user's own columns."""
    is_own = hasattr(step, "transform") and not type(step).__module__.startswith("sklearn.")
    return is_own or isinstance(step, _READS_RAW)


def _named_columns(step: object) -> list[str]:
    if not isinstance(step, ColumnTransformer):
        return []
    chosen = (np.ravel(columns).tolist() for _, _, columns in step.transformers)
    return [name for names in chosen for name in names if isinstance(name, str)]


def _expected(model: BaseEstimator, pairs: pd.DataFrame) -> NDArray[np.float64]:
    """Each pair's expected reward, or else a score that rises with it."""
    if is_classifier(model) and hasattr(model, "predict_proba"):
        return model.predict_proba(pairs) @ model.classes_.astype(float)
    if is_classifier(model) and hasattr(model, "decision_function") and len(model.classes_) == 2:
        return model.decision_function(pairs)
    return model.predict(pairs)
