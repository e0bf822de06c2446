"""Learners for a log of interactions, which are fitted afresh after each delivery."""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from mithridate.bandits.collaborative import (
    ItemScorer,
    fit_factors,
    fit_neighbours,
    fit_popularity,
    interaction_matrix,
    item_counts,
    top_items,
)
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Policy
from mithridate.bandits.model.requests import NO_USER, Feedback, Floats, Indices, Requests
from mithridate.core.parts import part

# So many scores are held at once, which is 20 MB.
_MAX_SCORES = 5_000_000
# Popularity settles ties, and so serves a user who has taken nothing yet.
_TIE_BREAK = 1e-6


@part
class Popularity:
    """For interactions: the items with most users, less those that a user already has."""

    on_interactions: ClassVar[bool] = True

    def fit(self, matrix: csr_array, seed: int) -> ItemScorer:
        """Fit the model to all that was taught."""
        return fit_popularity(matrix)

    def start(self, problem: Problem, seed: int) -> Policy:
        return _CataloguePolicy(self, problem, seed)


@part
class Neighbours(Popularity):
    """For interactions: the items that are most like a user's own, by cosine similarity."""

    damping: Annotated[float, Field(ge=0, le=1)] = 0.5

    def fit(self, matrix: csr_array, seed: int) -> ItemScorer:
        return fit_neighbours(matrix, self.damping)


@part
class Factors(Popularity):
    """For interactions: a factor model, by a truncated singular value decomposition."""

    factors: Annotated[int, Field(ge=1, le=512)] = 32

    def fit(self, matrix: csr_array, seed: int) -> ItemScorer:
        return fit_factors(matrix, self.factors, seed)


class _FittedModel(NamedTuple):
    matrix: csr_array  # its last row is empty, and stands for any other user
    users: Indices
    score: ItemScorer
    popularity: Floats


class _CataloguePolicy(Policy):
    tells_items_apart = True

    def __init__(self, model: Popularity, problem: Problem, seed: int) -> None:
        self._model, self._problem, self._seed = model, problem, seed
        self._users, self._items = [np.zeros(0, int)], [np.zeros(0, int)]
        self._fitted: _FittedModel | None = None

    def learn(self, rows: Feedback) -> None:
        self._users.append(rows.requests.user[rows.kept.nonzero()[0]])
        self._items.append(rows.items[rows.kept])
        self._fitted = None

    def _fit(self) -> _FittedModel:
        users, items = np.concatenate(self._users), np.concatenate(self._items)
        # Each visitor who is logged out is another.
        users = np.where(users == NO_USER, NO_USER - 1 - np.arange(len(users)), users)
        matrix, distinct = interaction_matrix(users, items, self._problem.n_items)
        score, counts = self._model.fit(matrix, self._seed), item_counts(matrix)
        with_stranger = matrix.copy()
        with_stranger.resize(len(distinct) + 1, self._problem.n_items)
        return _FittedModel(with_stranger, distinct, score, counts / max(counts.max(), 1))

    def rank(self, requests: Requests) -> Indices:
        self._fitted = fitted = self._fitted or self._fit()
        rows = np.searchsorted(fitted.users, requests.user)
        is_known = np.append(fitted.users, NO_USER)[rows] == requests.user
        rows, which = np.unique(np.where(is_known, rows, len(fitted.users)), return_inverse=True)
        lists, step = [], max(_MAX_SCORES // self._problem.n_items, 1)
        for first in range(0, len(rows), step):
            taken = fitted.matrix[rows[first : first + step]]
            scores = fitted.score(taken) + _TIE_BREAK * fitted.popularity
            scores[taken.nonzero()] = -np.inf
            lists.append(top_items(scores, self._problem.slots))
        return np.concatenate(lists)[which]
