"""The form in which a scikit-learn estimator is given a log's rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

_READS_RAW = ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder
_MOST_CATEGORIES = 200


class Inputs:
    """Raw columns. A list is spread over a column for each entry, unless it is among `named`."""

    def __init__(self, description: str, columns: Sequence[str], named: Sequence[str]) -> None:
        self.description, self.columns, self._named = description, list(columns), list(named)

    def fit_transform(self, rows: pd.DataFrame) -> Any:
        return self._selected(rows)

    def transform(self, rows: pd.DataFrame) -> Any:
        return self._selected(rows)

    def _selected(self, rows: pd.DataFrame) -> pd.DataFrame:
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
        others = self._selected(rows).drop(columns=self._named)
        numbers = [name for name in others.select_dtypes("number") if name != self._item]
        texts = [name for name in others if name not in numbers]
        one_hot = OneHotEncoder(
            handle_unknown="ignore", max_categories=_MOST_CATEGORIES, sparse_output=False
        )
        self._encoder = make_column_transformer(
            (SimpleImputer(keep_empty_features=True), numbers), (one_hot, texts)
        ).fit(others)
        return self.transform(rows)

    def transform(self, rows: pd.DataFrame) -> Any:
        selected = self._selected(rows)
        others = selected.drop(columns=self._named)
        encoded = self._encoder.transform(others) if len(others.columns) else others.to_numpy()
        if not self._named:
            return encoded
        named = selected[self._named]
        texts = named.select_dtypes(exclude="number").columns
        named = named.astype(dict.fromkeys(texts, "category"))
        return named.join(pd.DataFrame(np.asarray(encoded)).add_prefix("encoded_"))


def possible_inputs(
    estimator: BaseEstimator, rows: pd.DataFrame, features: Sequence[str], item: str
) -> list[Inputs]:
    """The forms to try, in order. Only trying tells what a transformer of the user's own takes."""
    parts = list(members(estimator))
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


def members(value: Any) -> Iterator[Any]:
    """An estimator and all that its parameters hold, such as the candidates of a grid search."""
    yield value
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from members(inner)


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
