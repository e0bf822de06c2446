"""A model of the library `implicit` as a learner, which is fitted afresh after each delivery."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from mithridate.bandits.collaborative import interaction_matrix, item_counts
from mithridate.bandits.model.problem import Problem
from mithridate.core.errors import InputError


class ImplicitPolicy:
    """A learner with `rank_many` and `learn`. A user whom it has not met gets the most popular.

    Args:
        model: An unfitted model, such as `AlternatingLeastSquares()`, which is never changed.
    """

    def __init__(self, model: Any, seed: int, problem: Problem) -> None:
        if not problem.are_interactions:
            raise InputError("a model of implicit needs a log of interactions")
        self._unfitted, self._seed, self._slots = model, seed, problem.slots
        self._roles, self._catalogue = problem.schema.roles, pd.Index(problem.schema.items)
        self._rows: list[pd.DataFrame] = []
        self._model: Any = None

    def learn(self, rows: pd.DataFrame) -> None:
        """Keep some rows for the next fit."""
        self._rows.append(rows[[self._roles.user, self._roles.item]].dropna())
        self._model = None

    def _fit(self) -> None:
        rows = pd.concat(self._rows)
        users, self._users = pd.factorize(rows[self._roles.user])
        items = self._catalogue.get_indexer(rows[self._roles.item])
        matrix = interaction_matrix(users, items, len(self._catalogue))[0]
        self._popular = np.argsort(-item_counts(matrix), kind="stable")[: self._slots]
        self._model = model = deepcopy(self._unfitted)
        if getattr(model, "random_state", 0) is None:
            model.random_state = self._seed
        if hasattr(model, "num_threads"):
            model.num_threads = 1  # With more, their updates race, and a run would not repeat.
        # The library takes only 32-bit indices, and its neighbours only 64-bit values.
        indices = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        kind = np.float64 if hasattr(model, "similarity") else np.float32
        self._matrix = csr_matrix((matrix.data.astype(kind), *indices), matrix.shape)
        model.fit(self._matrix, show_progress=False)

    def rank_many(self, requests: pd.DataFrame, items: pd.DataFrame) -> list[Any]:
        """Return a list for each request."""
        if not any(map(len, self._rows)):
            return [self._catalogue[: self._slots]] * len(requests)
        if self._model is None:
            self._fit()
        rows = self._users.get_indexer(requests[self._roles.user])
        known, lists = np.unique(rows[rows >= 0]), {-1: self._popular}
        if len(known):
            found = self._model.recommend(known, self._matrix[known], N=self._slots)[0]
            # A model with too few neighbours fills its list with -1.
            lists |= {row: best[best >= 0] for row, best in zip(known, found, strict=True)}
        return [self._catalogue.to_numpy()[lists[row]] for row in rows]
