"""A scikit-learn estimator or pipeline as a policy: it predicts rewards, and explores at random."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from mithridate.bandits.adapters.estimator_inputs import Inputs, members, possible_inputs

_MOST_CANDIDATES = 200_000  # scored in one call
# Fewer rows, or fewer that differ from the commonest reward, are too few for a 5-fold fit.
_LEAST_ROWS, _LEAST_UNUSUAL = 20, 5
# It is refitted once it has this many new rows, or this share of those that it holds.
_NEW_ROWS, _NEW_SHARE = 100, 0.05


class Refitted:
    """Ranks by an estimator that is fitted to the latest `window` rows.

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
        self._features, self._seed = list(dict.fromkeys([*features, item])), seed
        self._inputs: Inputs | None = None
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
        if self._model is not None and self._inputs is not None:
            greedy = np.flatnonzero(luck[:, 0] >= self._explore)
            step = max(_MOST_CANDIDATES // len(items), 1)
            for first in range(0, len(greedy), step):
                which = greedy[first : first + step]
                pairs = self._inputs.transform(self._pairs(requests, which, items, self._inputs))
                scores[which] = _expected(self._model, pairs).reshape(len(which), -1)
        return items[self._item].to_numpy()[np.lexsort((ties, -scores))]

    def _pairs(
        self,
        requests: pd.DataFrame,
        which: NDArray[np.integer],
        items: pd.DataFrame,
        inputs: Inputs,
    ) -> pd.DataFrame:
        """Every candidate of these requests, as if it were in the first position."""
        askers, offers = which.repeat(len(items)), np.tile(np.arange(len(items)), len(which))
        columns = {}
        for name in inputs.columns:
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
        columns, errors = rows.drop(columns=self._reward), []
        if self._inputs:
            options = [self._inputs]
        else:
            options = possible_inputs(self._estimator, columns, self._features, self._item)
        for inputs in options:
            try:
                # A clone, or `warm_start` would keep the old fit and learn nothing new.
                with _global_seed(self._seed):
                    model = clone(self._estimator)
                    model.fit(inputs.fit_transform(columns), rewards.to_numpy())
            except (LookupError, AttributeError, TypeError, ValueError) as error:
                errors.append(error)
            else:
                self._model, self._inputs = model, inputs
                return
        for inputs, later in zip(options[1:], errors[1:], strict=True):
            errors[0].add_note(f"Given {inputs.description} instead, it raised {later!r:.200}")
        raise errors[0]


def _prepared(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """A copy that repeats under a seed, and can score an item that its window has not held."""
    copy = clone(estimator)
    for member in members(copy):
        # A splitter for cross-validation has a `random_state`, but no `set_params`.
        if getattr(member, "random_state", 0) is None and not isinstance(member, type):
            member.random_state = seed % 2**32
        if isinstance(member, OneHotEncoder) and member.handle_unknown == "error":
            member.set_params(handle_unknown="ignore")
        if isinstance(member, OrdinalEncoder) and member.handle_unknown == "error":
            member.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return copy


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """Some steps, such as `mutual_info_classif`, can only draw from NumPy's global generator."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def _expected(model: BaseEstimator, pairs: Any) -> NDArray[np.float64]:
    """Each pair's expected reward, or else a score that rises with it."""
    if is_classifier(model) and hasattr(model, "predict_proba"):
        return model.predict_proba(pairs) @ model.classes_.astype(float)
    if is_classifier(model) and hasattr(model, "decision_function") and len(model.classes_) == 2:
        return model.decision_function(pairs)
    return model.predict(pairs)
