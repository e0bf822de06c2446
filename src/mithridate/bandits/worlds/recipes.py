"""The recipes that make a pool of labelled rows, of news or of ratings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds
from threadpoolctl import threadpool_limits

from mithridate.bandits.worlds.base import unit_rows
from mithridate.bandits.worlds.recorded import Pool
from mithridate.bandits.worlds.table_schema import RowSchema
from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.data.columns import counted
from mithridate.data.files import locate_files
from mithridate.data.frames import Frame, Layout, find_one_hot
from mithridate.data.labelled import (
    Articles,
    Labelled,
    read_labelled,
    read_news_files,
    read_news_table,
)
from mithridate.data.ratings import RatingOptions, Ratings, read_ratings, read_yelp_features
from mithridate.data.spec import Arms, ColumnOptions, Features, TableOptions
from mithridate.data.table import Table, open_table


def truncated_svd(
    matrix: csr_array | NDArray[np.float64], rank: int, what: str
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return U, S and V for the largest singular values, in falling order.

    One thread, a fixed start and fixed signs make the result the same in every process.
    """
    too_few = InputError(
        f"{what} has too little variety for {rank} components. Use more data, or lower ,features=."
    )
    if rank >= min(matrix.shape):
        raise too_few
    start = np.random.default_rng(0).standard_normal(min(matrix.shape))
    with threadpool_limits(1):
        left, values, right = svds(matrix, k=rank, v0=start)
    order = np.argsort(-values)
    left, values, right = left[:, order], values[order], right[order].T
    if values[-1] <= 1e-6 * values[0]:
        raise too_few
    signs = np.sign(right[np.abs(right).argmax(axis=0), np.arange(rank)])
    return left * signs, values, right * signs


_PUBLISHED_FEATURES = 300  # of an article, in AdvBandit's Appendix B
_VOCABULARY = 50_000


def row_world(name: str, data: Labelled, n_arms: int) -> Pool:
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
    return Pool(
        name=name,
        n_arms=n_arms,
        feature_names=names,
        notes=data.notes,
        warnings=data.warnings,
        layout=Layout(one_hot=tuple(sorted(known + found))),
        columns=RowSchema(feature_names=names, items=np.arange(n_arms), frames=frames),
        rows=features[np.argsort(~data.positive, kind="stable")],
        members=np.arange(len(features)),
        n_paying=np.array([len(features) - n_others]),
        n_others=np.array([n_others]),
    )


@part
class LabelledTable(ColumnOptions):
    """A table with a label: find the one row of the positive class."""

    arms: Arms = 10
    #: The column of labels, by default `label`, `class`, `target`, `y` or `outcome`.
    label: str | None = None
    #: The class that pays: by default 1, true, yes or fake, or else the second commonest.
    positive: str | None = None

    def open(self, name: str, table: Table) -> Pool:
        return row_world(name, read_labelled(table, self, self.label, self.positive), self.arms)


@part
class Digits:
    """Find the 8 among handwritten digits. Ships with scikit-learn."""

    arms: Arms = 10
    #: Principal components, of which there are at most 61.
    features: Annotated[int, Field(ge=1, le=61)] = 20
    positive: Annotated[int, Field(ge=0, le=9)] = 8  # the digit that pays

    def open(self, name: str) -> Pool:
        """Principal components of scikit-learn's handwritten digits, scaled to length 1."""
        from sklearn.datasets import load_digits

        images, digits = load_digits(return_X_y=True)
        features, names = _components(images - images.mean(axis=0), self.features, name)
        note = (
            f"Read the {len(images):,} handwritten digits that ship with scikit-learn (Alpaydin "
            f"and Kaynak, UCI repository). One of each round's {self.arms} images shows the digit "
            f"{self.positive}, and finding it pays 1."
        )
        data = Labelled(Frame.of_matrix(features, names), digits == self.positive, (note,))
        return row_world(name, data, self.arms)


@part
class Wine:
    """Find the wine of one cultivar among those of two others. Ships with scikit-learn."""

    arms: Arms = 10
    features: Annotated[int, Field(ge=1, le=12)] = 10

    def open(self, name: str) -> Pool:
        """Principal components of the standardised measurements, scaled to length 1."""
        from sklearn.datasets import load_wine

        wines, cultivars = load_wine(return_X_y=True)
        standardised = (wines - wines.mean(axis=0)) / wines.std(axis=0)
        features, names = _components(standardised, self.features, name)
        note = (
            f"Read the {len(wines)} wines that ship with scikit-learn (Forina et al., UCI "
            f"repository). One of each round's {self.arms} is of the second cultivar, and finding "
            "it pays 1."
        )
        data = Labelled(Frame.of_matrix(features, names), cultivars == 1, (note,))
        return row_world(name, data, self.arms)


@part
class _News(TableOptions):
    overruling_recipe: ClassVar = {"features"}

    arms: Arms = 10
    features: Features = 20  # components of the TF-IDF vector; AdvBandit has 300
    recipe: Literal["paper", "ee-net"] = "paper"
    text: str | None = None  # the column of articles, by default `text`, `body` or `content`

    def _pool(self, name: str, news: Articles) -> Pool:
        """Latent semantic analysis (TF-IDF, then SVD) of the articles, scaled to length 1.

        EE-Net's recipe gives them the paper's number of features, as far as there are articles.
        """
        from sklearn.feature_extraction.text import TfidfVectorizer

        counter = TfidfVectorizer(
            stop_words="english", min_df=2, max_features=_VOCABULARY, sublinear_tf=True
        )
        try:
            weights = csr_array(counter.fit_transform(news.texts))
        except ValueError as error:
            raise InputError(f"{name}: no two articles share a word.") from error
        most = min(_PUBLISHED_FEATURES, min(weights.shape) // 2)
        rank = most if self.recipe == "ee-net" else self.features
        features, names = _components(weights, rank, name)
        notes = (
            *news.notes,
            f"One of each round's {self.arms} articles is of the kind that pays. Only titles "
            "and texts are used, without agency datelines or the word Reuters, which give labels "
            "away.",
        )
        data = Labelled(Frame.of_matrix(features, names), news.pays, notes)
        return row_world(name, data, self.arms)


@part
class NewsFolder(_News):
    """News articles in two files: find the one that is fake."""

    def open(self, name: str, files: Sequence[Path]) -> Pool:
        return self._pool(name, read_news_files(files, self, self.text))


@part
class NewsTable(_News):
    """News articles in one table, with a label."""

    #: The column of labels, by default `label`, `class`, `target`, `y` or `outcome`.
    label: str | None = None
    #: The class that pays: by default 1, true, yes or fake, or else the second commonest.
    positive: str | None = None

    def open(self, name: str, table: Table) -> Pool:
        return self._pool(name, read_news_table(table, self.text, self.label, self.positive))


def _components(
    matrix: csr_array | NDArray[np.float64], rank: int, name: str
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    left, values, _ = truncated_svd(matrix, rank, name)
    return unit_rows(left * values), tuple(f"component_{at}" for at in range(rank))


@part
class RatingTable(RatingOptions):
    """A table of users, items and ratings: find the one poorly rated item."""

    overruling_recipe: ClassVar = {"recipe", "low", "share_user"}

    arms: Arms = 10
    features: Features = 20  # half describe the user, and half the item
    recipe: Literal["paper", "ee-net"] = "paper"  # `paper` or `ee-net`
    high: float = 4.0  # with `ee-net`, ratings from `low` up to this are dropped
    share_user: bool = False  # with `paper`, whether the user's features move for all arms at once

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        least = 4 if self.recipe == "ee-net" else 2
        if self.features % 2 or self.features < least:
            raise ValueError(
                f"features must be even and at least {least}: half for the user, half for the item"
            )
        if self.recipe == "ee-net" and self.high < self.threshold:
            raise ValueError(f"high ({self.high:g}) must not be below low ({self.threshold:g})")
        if self.recipe == "paper" and self.high != 4.0:
            raise ValueError("high applies only with recipe=ee-net")
        if self.recipe == "ee-net" and self.share_user:
            raise ValueError("share_user needs recipe=paper, in which a round has one user")
        return self

    def open(self, name: str, table: Table) -> Pool:
        return _rating_pool(name, read_ratings(table, self), self)


@part
class MovieLens(RatingTable):
    """Find the film that a user rated poorly. Downloaded once."""

    version: Literal["100k", "1m", "25m"] = "100k"  # `100k`, `1m` or `25m`

    def open(self, name: str, table: Table | None = None) -> Pool:
        from mithridate.data.ratings import CREDIT, fetch_movielens

        with (
            locate_files(fetch_movielens(self.version)) as files,
            open_table(files[0], self) as ratings,
        ):
            pool = super().open(name, ratings)
        return replace(pool, notes=(*pool.notes, CREDIT))


def _rating_pool(name: str, ratings: Ratings, options: RatingTable) -> Pool:
    """Embed users and items by an SVD of the signed ratings, and pool the rated pairs."""
    notes = list(ratings.notes)
    users, items, stars = ratings.users, ratings.items, ratings.stars
    # Ratings are float32, so the thresholds must be too, or 0.7 would lie below 0.7.
    poor = stars < np.float32(options.threshold)
    ee_net = options.recipe == "ee-net"
    if ee_net:
        kept = poor | (stars > np.float32(options.high))
        users, items, poor = users[kept], items[kept], poor[kept]
        notes.append(
            f"Dropped {counted(int((~kept).sum()), 'rating')} from {options.threshold:g} to "
            f"{options.high:g}, as the ee-net recipe does."
        )

    groups = np.zeros_like(users) if ee_net else users
    n_paying = np.bincount(groups, poor).astype(np.int64)
    n_others = np.bincount(groups) - n_paying
    playable = (n_paying >= 1) & (n_others >= options.arms - 1)
    if not playable.any():
        others = f"above {options.high:g}" if ee_net else "others from the same user"
        raise InputError(
            f"{name} cannot fill a round, which takes one rating below {options.threshold:g} and "
            f"{options.arms - 1} {others}. Change ,low= or ,arms=, or use more data."
        )
    pairs = np.lexsort((~poor, groups))
    pairs = pairs[playable[groups[pairs]]]

    half = options.features // 2
    signs = csr_array((np.where(poor, -1.0, 1.0), (users, items)))
    left, _, right = truncated_svd(signs, half - 1 if ee_net else half, name)
    user_vectors, item_vectors = unit_rows(left), unit_rows(right)
    if ee_net:
        user_vectors, item_vectors = _with_constant(user_vectors), _with_constant(item_vectors)

    source = (
        "Each arm has its own user"
        if ee_net
        else f"Each round draws one of the {counted(int(playable.sum()), 'user')} with enough "
        "ratings"
    )
    notes += [
        f"Kept {counted(len(poor), 'rating')}. {source}; one of the {options.arms} items was rated "
        f"below {options.threshold:g}, and finding it pays 1.",
        "The features come from an SVD that saw these same ratings, as in the literature, so "
        "learning is easier than it would be on unseen ones.",
    ]
    return Pool(
        name=name,
        n_arms=options.arms,
        feature_names=tuple(f"{side}_{at}" for side in ("user", "item") for at in range(half)),
        notes=tuple(notes),
        layout=Layout(shared=tuple(range(half)) if options.share_user else ()),
        item_ids=ratings.item_ids[: len(item_vectors)],
        user_vectors=user_vectors,
        rows=item_vectors,
        users=users[pairs].astype(np.uint16),
        members=items[pairs].astype(np.uint16),
        n_paying=n_paying[playable],
        n_others=n_others[playable],
    )


@part
class YelpFolder:
    """The Yelp features that were published with EE-Net."""

    arms: Arms = 10

    def open(self, name: str, folder: Path) -> Pool:
        """EE-Net's recipe, on the vectors that its authors made."""
        yelp, arms = read_yelp_features(folder), self.arms
        poor, good = int(yelp.poor.sum()), int((~yelp.poor).sum())
        if not poor or good < arms - 1:
            raise InputError(
                f"{name} has {poor} poor reviews and {good} good ones. A round takes 1 and "
                f"{arms - 1}."
            )
        pairs = np.argsort(~yelp.poor, kind="stable")
        sides = {"user": yelp.user_vectors, "item": yelp.item_vectors}
        note = (
            f"The Yelp features of Ban et al. (EE-Net, ICLR 2022), with {poor + good:,} reviews. "
            f"Each arm has its own user; one of the {arms} reviews is poor, and finding it pays 1."
        )
        return Pool(
            name=name,
            n_arms=arms,
            feature_names=tuple(
                f"{s}_{at}" for s, rows in sides.items() for at in range(rows.shape[1])
            ),
            notes=(note,),
            item_ids=np.arange(len(yelp.item_vectors)),
            user_vectors=yelp.user_vectors,
            rows=yelp.item_vectors,
            users=yelp.users[pairs].astype(np.uint16),
            members=yelp.items[pairs].astype(np.uint16),
            n_paying=np.array([poor]),
            n_others=np.array([good]),
        )


def _with_constant(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Append a 1 to unit vectors and scale them back to length 1."""
    padded = np.pad(vectors, ((0, 0), (0, 1)), constant_values=1.0)
    return (padded / np.sqrt(2)).astype(np.float32)


PARTS = {"digits": Digits(), "wine": Wine(), "movielens": MovieLens()}
