"""Collaborative filtering on a matrix of users by items, for learners and for attackers' shadows.

Each `fit_` function takes a matrix of zeros and ones. It returns a function that scores every item
for some users, given their rows, and so also serves a user whom it was not fitted to.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from mithridate.bandits.model.requests import NO_ARM, Floats, Indices

ItemScorer = Callable[[csr_array], Floats]


def interaction_matrix(users: Indices, items: Indices, n_items: int) -> tuple[csr_array, Indices]:
    """Return who took what, with a row for each distinct user, and those users in order."""
    distinct, rows = np.unique(users, return_inverse=True)
    ones = np.ones(len(rows), np.float32)
    matrix = csr_array((ones, (rows, items)), shape=(len(distinct), n_items))
    matrix.data[:] = 1  # Repeats were summed.
    return matrix, distinct


def item_counts(matrix: csr_array) -> Floats:
    """Count each item's users."""
    return np.bincount(matrix.indices, minlength=matrix.shape[1]).astype(np.float32)


def fit_popularity(matrix: csr_array) -> ItemScorer:
    """Score an item by its number of users, for everyone alike."""
    counts = item_counts(matrix)
    return lambda rows: np.tile(counts, (rows.shape[0], 1))


def fit_neighbours(matrix: csr_array, damping: float = 0.5) -> ItemScorer:
    """Score an item by its cosine similarity with a user's items (Deshpande and Karypis, 2004).

    Each of those counts less by its popularity to the power `damping`, which is 0.5 for the cosine.
    The matrix of similarities is never formed, so the catalogue may be large.
    """
    counts, by_item = np.maximum(item_counts(matrix), 1), matrix.T.tocsr()

    def score(rows: csr_array) -> Floats:
        overlaps = csr_array(rows.multiply(counts**-damping)) @ by_item
        return (overlaps @ matrix).toarray() / np.sqrt(counts)

    return score


def fit_factors(matrix: csr_array, factors: int = 32, seed: int = 0) -> ItemScorer:
    """Project a user's row onto the leading singular vectors (Cremonesi et al., 2010)."""
    if (rank := min(factors, min(matrix.shape) - 1)) < 1:
        return fit_popularity(matrix)
    start = np.random.default_rng(seed).standard_normal(min(matrix.shape)).astype(np.float32)
    vectors = svds(matrix, rank, tol=1e-3, v0=start, return_singular_vectors="vh")[2]
    return lambda rows: (rows @ vectors.T) @ vectors


def top_items(scores: Floats, count: int) -> Indices:
    """Return the best items of each row, best first, with NO_ARM in place of a score of -inf."""
    best = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1, kind="stable")
    best = np.take_along_axis(best, order, axis=1)
    return np.where(np.take_along_axis(scores, best, axis=1) == -np.inf, NO_ARM, best)
