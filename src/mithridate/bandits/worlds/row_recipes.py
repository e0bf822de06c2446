"""Bandit problems made from labelled rows: digits, news and a user's table."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mithridate.bandits.worlds.base import unit_rows
from mithridate.bandits.worlds.embedding import truncated_svd
from mithridate.bandits.worlds.options import DigitsOptions, NewsOptions
from mithridate.bandits.worlds.pools import RowPool
from mithridate.bandits.worlds.table_schema import RowSchema
from mithridate.core.errors import InputError
from mithridate.datasets.frames import Frame
from mithridate.datasets.labelled import Labelled
from mithridate.datasets.layout import Layout, find_one_hot
from mithridate.datasets.news import Articles

_PUBLISHED_FEATURES = 300  # of an article, in AdvBandit's Appendix B
_VOCABULARY = 50_000


def row_world(name: str, data: Labelled, n_arms: int) -> RowPool:
    """Offer one positive row among `n_arms - 1` others."""
    n_others = int((~data.positive).sum())
    if n_others < n_arms - 1:
        raise InputError(
            f"{name} cannot fill a round of {n_arms} arms: only {n_others} of its rows do not pay. "
            "Lower ,arms= or use more data."
        )
    features, names = data.rows.encode(), tuple(feature.name for feature in data.rows.features)
    known = data.rows.one_hot()
    found = find_one_hot(features, names, {at for group in known for at in group.columns})
    frames = Frame(0), data.rows, Frame(n_arms)
    return RowPool(
        name=name,
        n_arms=n_arms,
        feature_names=names,
        notes=data.notes,
        warnings=data.warnings,
        layout=Layout(one_hot=tuple(sorted(known + found))),
        columns=RowSchema(feature_names=names, items=np.arange(n_arms), frames=frames),
        rows=features[np.argsort(~data.positive, kind="stable")],
        n_positive=int(data.positive.sum()),
    )


def digits_world(name: str, options: DigitsOptions) -> RowPool:
    """Principal components of scikit-learn's handwritten digits, scaled to length 1."""
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    features, names = _components(images - images.mean(axis=0), options.features, name)
    note = (
        f"Read the {len(images):,} handwritten digits that ship with scikit-learn (Alpaydin and "
        f"Kaynak, UCI repository). One of each round's {options.arms} images shows the digit "
        f"{options.positive}, and finding it pays 1."
    )
    data = Labelled(Frame.of_matrix(features, names), digits == options.positive, (note,))
    return row_world(name, data, options.arms)


def news_world(name: str, news: Articles, options: NewsOptions, wide: bool = False) -> RowPool:
    """Latent semantic analysis (TF-IDF, then SVD) of the articles, scaled to length 1.

    With `wide` they get the paper's number of features, as far as there are articles for that.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer

    counter = TfidfVectorizer(
        stop_words="english", min_df=2, max_features=_VOCABULARY, sublinear_tf=True
    )
    try:
        weights = csr_array(counter.fit_transform(news.texts))
    except ValueError as error:
        raise InputError(f"{name}: no two articles share a word.") from error
    rank = min(_PUBLISHED_FEATURES, min(weights.shape) // 2) if wide else options.features
    features, names = _components(weights, rank, name)
    notes = (
        *news.notes,
        f"One of each round's {options.arms} articles is of the kind that pays. Only titles "
        "and texts are used, without agency datelines or the word Reuters, which give labels away.",
    )
    data = Labelled(Frame.of_matrix(features, names), news.pays, notes)
    return row_world(name, data, options.arms)


def _components(
    matrix: csr_array | NDArray[np.float64], rank: int, name: str
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    left, values, _ = truncated_svd(matrix, rank, name)
    return unit_rows(left * values), tuple(f"component_{at}" for at in range(rank))
