"""A scikit-learn estimator or pipeline as a policy: it predicts rewards, and explores at random."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

_MAX_CANDIDATES = 200_000  # scored in one call
# Fewer rows, or fewer that differ from the commonest reward, are too few for a 5-fold fit.
_MIN_ROWS, _MIN_UNUSUAL = 20, 5
# It is refitted once it has this many new rows, or this share of those that it holds.
_NEW_ROWS, _NEW_SHARE = 100, 0.05


_READS_RAW = ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder


_MAX_CATEGORIES = 200


class Inputs:
    """Raw columns. A list is spread over a column for each entry, unless it is among `named`."""

    def __init__(self, description: str, columns: Sequence[str], named: Sequence[str]) -> None:
        self.description, self.columns, self._named = description, list(columns), list(named)

    def fit_transform(self, rows: pd.DataFrame) -> Any:
        return self._select(rows)

    def transform(self, rows: pd.DataFrame) -> Any:
        return self._select(rows)

    def _select(self, rows: pd.DataFrame) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for name in self.columns:
            if name not in self._named and isinstance(rows[name].iloc[0], np.ndarray):
                entries = np.stack(rows[name].to_numpy()).T
                columns |= {f"{name}_{at}": values for at, values in enumerate(entries)}
            else:
                columns[name] = rows[name].array
        return pd.DataFrame(columns)


class EncodedInputs(Inputs):
    """Numbers, with texts and the item one-hot encoded. A `named` column stays as it is."""

    def __init__(self, columns: Sequence[str], named: Sequence[str], item: str) -> None:
        super().__init__("numbers", columns, named)
        self._item = item

    def fit_transform(self, rows: pd.DataFrame) -> Any:
        others = self._select(rows).drop(columns=self._named)
        numbers = [name for name in others.select_dtypes("number") if name != self._item]
        texts = [name for name in others if name not in numbers]
        one_hot = OneHotEncoder(
            handle_unknown="ignore", max_categories=_MAX_CATEGORIES, sparse_output=False
        )
        self._encoder = make_column_transformer(
            (SimpleImputer(keep_empty_features=True), numbers), (one_hot, texts)
        ).fit(others)
        return self.transform(rows)

    def transform(self, rows: pd.DataFrame) -> Any:
        selected = self._select(rows)
        others = selected.drop(columns=self._named)
        encoded = self._encoder.transform(others) if len(others.columns) else others.to_numpy()
        if not self._named:
            return encoded
        named = selected[self._named]
        texts = named.select_dtypes(exclude="number").columns
        named = named.astype(dict.fromkeys(texts, "category"))
        return named.join(pd.DataFrame(np.asarray(encoded)).add_prefix("encoded_"))


def _possible_inputs(
    estimator: BaseEstimator, rows: pd.DataFrame, features: Sequence[str], item: str
) -> list[Inputs]:
    """The forms to try, in order. Only trying tells what a transformer of the user's own takes."""
    parts = list(_walk_parameters(estimator))
    names = (name for part in parts for name in _names_in(part))
    named = list(dict.fromkeys(name for name in names if name in rows))
    columns = list(dict.fromkeys([*features, *named]))
    raw = Inputs("the raw features", columns, named)
    encoded = EncodedInputs(columns, named, item)
    reads_raw = any(isinstance(part, _READS_RAW) for part in parts)
    if not any(map(_is_users_transformer, parts[1:])):
        return [raw if reads_raw else encoded]
    whole = Inputs("every column", rows.columns, rows.columns)
    return [raw, whole] if reads_raw else [raw, whole, encoded]


def _walk_parameters(value: Any) -> Iterator[Any]:
    """An estimator and all that its parameters hold, such as the candidates of a grid search."""
    yield value
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _walk_parameters(inner)


def _is_users_transformer(part: object) -> bool:
    is_own = hasattr(part, "transform") and not type(part).__module__.startswith("sklearn.")
    return isinstance(part, FunctionTransformer) or (is_own and hasattr(part, "fit"))


def _names_in(part: Any) -> list[str]:
    """The texts in its own parameters that may name columns, as in `categorical_features`."""
    if isinstance(part, ColumnTransformer):
        groups = [np.ravel(columns).tolist() for _, _, columns in part.transformers]
    elif hasattr(part, "get_params") and not isinstance(part, type):
        collections = list | tuple | Mapping | np.ndarray | pd.Index
        groups = [
            one for one in part.get_params(deep=False).values() if isinstance(one, collections)
        ]
    else:
        groups = []
    return [name for group in groups for name in group if isinstance(name, str)]


class EstimatorRanker:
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
        self._estimator = _clone_seeded(estimator, seed)
        self._rng = np.random.default_rng(seed)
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
        """Return a row of items' ids for each request, best first."""
        if self._new and self._new >= min(_NEW_ROWS, _NEW_SHARE * self._held):
            self._refit()
        draws = self._rng.random((len(requests), 1 + len(items)))
        scores, ties = np.zeros((len(requests), len(items))), draws[:, 1:]
        if self._model is not None and self._inputs is not None:
            greedy = np.flatnonzero(draws[:, 0] >= self._explore)
            step = max(_MAX_CANDIDATES // len(items), 1)
            for first in range(0, len(greedy), step):
                which = greedy[first : first + step]
                pairs = self._inputs.transform(self._pairs(requests, which, items, self._inputs))
                scores[which] = _predict_rewards(self._model, pairs).reshape(len(which), -1)
        return items[self._item].to_numpy()[np.lexsort((ties, -scores))]

    def _pairs(
        self,
        requests: pd.DataFrame,
        which: NDArray[np.integer],
        items: pd.DataFrame,
        inputs: Inputs,
    ) -> pd.DataFrame:
        """Every candidate of these requests, as if it were in the first position."""
        request_rows, item_rows = (
            which.repeat(len(items)),
            np.tile(np.arange(len(items)), len(which)),
        )
        columns = {}
        for name in inputs.columns:
            table, at = (items, item_rows) if name in items else (requests, request_rows)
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
        if len(rows) < _MIN_ROWS or len(rows) - rewards.value_counts().max() < _MIN_UNUSUAL:
            return
        columns, errors = rows.drop(columns=self._reward), []
        if self._inputs:
            options = [self._inputs]
        else:
            options = _possible_inputs(self._estimator, columns, self._features, self._item)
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


def _clone_seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """A copy that repeats under a seed, and can score an item that its window has not held."""
    copy = clone(estimator)
    for member in _walk_parameters(copy):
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


def _predict_rewards(model: BaseEstimator, pairs: Any) -> NDArray[np.float64]:
    """Each pair's expected reward, or else a score that rises with it."""
    if is_classifier(model) and hasattr(model, "predict_proba"):
        return model.predict_proba(pairs) @ model.classes_.astype(float)
    if is_classifier(model) and hasattr(model, "decision_function") and len(model.classes_) == 2:
        return model.decision_function(pairs)
    return model.predict(pairs)
