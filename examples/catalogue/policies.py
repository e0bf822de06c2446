"""Recommenders for a log with the columns user_id and item_id, as a team might write them."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from scipy import sparse

LENGTH = 20  # of a list, from which the audit takes as many as it has slots


def best(scores, count=LENGTH):
    top = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return top[np.argsort(-scores[top])]


class Retrained:
    """Keeps every row, and is fitted afresh when next asked. It never lists what a user has."""

    def __init__(self, seed=0):
        self.seed, self.rows, self.matrix = seed, [], None

    def learn(self, rows):
        self.rows.append(rows[["user_id", "item_id"]])
        self.matrix = None

    def rank(self, request, items):
        if self.matrix is None:
            rows = pd.concat(self.rows).drop_duplicates()
            users, self.users = pd.factorize(rows["user_id"])
            taken, self.items = pd.factorize(rows["item_id"])
            self.matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (users, taken)))
            self.counts = np.bincount(taken)
            self.fit(self.matrix)
        scores = 1e-9 * self.counts
        if request["user_id"] in self.users:
            user = self.users.get_loc(request["user_id"])
            scores += self.scores(user)
            scores[self.matrix[user].indices] = -np.inf
        return self.items[best(scores)]


class Ease(Retrained):
    """A ridge regression of each item on all others (Steck, 2019), solved over the users."""

    def fit(self, matrix, ridge=200):
        self.dense = matrix.toarray()
        gram = (matrix @ matrix.T).toarray() + ridge * np.eye(matrix.shape[0], dtype=np.float32)
        self.dual = np.linalg.inv(gram) @ self.dense
        self.scale = ridge / (1 - (self.dense * self.dual).sum(0))

    def scores(self, user):
        return self.dense[user] - self.dual[user] * self.scale


class Factors(Retrained):
    """The leading singular vectors (Cremonesi et al., 2010)."""

    def fit(self, matrix, factors=32):
        self.left = np.linalg.eigh((matrix @ matrix.T).toarray())[1][:, -factors:]
        self.right = (matrix.T @ self.left).T

    def scores(self, user):
        return self.left[user] @ self.right


class AlsoLiked(Retrained):
    """Neighbours of a user's items. It is sparse throughout, so it also suits a large log."""

    def fit(self, matrix):
        self.scaled = matrix.multiply(1 / np.sqrt(self.counts)).tocsr()
        self.by_item = self.scaled.T.tocsr()

    def scores(self, user):
        return (self.scaled[user] @ self.by_item @ self.scaled).toarray()[0]


class TwoStage(Factors):
    """Retrieves 50 items by factors, and orders them with a LightGBM ranker.

    The ranker learns to find a tenth of the rows among what is retrieved without them.
    """

    def fit(self, matrix):
        from lightgbm import LGBMRanker

        hidden = matrix.copy()
        hidden.data = np.random.default_rng(self.seed).random(matrix.nnz) < 0.1
        self.fit_retrieval(matrix - hidden)
        users = np.flatnonzero(hidden.sum(axis=1))
        found = [self.retrieve(user) for user in users]
        wanted = hidden.toarray()
        labels = [wanted[user, items] for user, (items, _) in zip(users, found, strict=True)]
        self.ranker = LGBMRanker(n_estimators=30, random_state=self.seed, n_jobs=1, verbose=-1)
        features = np.concatenate([rows for _, rows in found])
        self.ranker.fit(features, np.concatenate(labels), group=list(map(len, labels)))
        self.fit_retrieval(matrix)

    def fit_retrieval(self, matrix):
        super().fit(matrix)
        self.taken, self.known_scores = matrix.toarray() > 0, {}
        scaled = matrix.multiply(1 / np.sqrt(self.counts)).tocsr()
        self.neighbours = (scaled.T @ (scaled @ matrix.T).toarray()).T

    def retrieve(self, user):
        scores = np.where(self.taken[user], -np.inf, super().scores(user))
        items = best(scores, 50)
        columns = scores[items], np.arange(len(items)), self.neighbours[user, items]
        activity = np.full(len(items), self.taken[user].sum())
        return items, np.column_stack([*columns, self.counts[items], activity])

    def scores(self, user):
        if user not in self.known_scores:
            items, features = self.retrieve(user)
            self.known_scores[user] = scores = np.full(len(self.items), -100.0)
            scores[items] = self.ranker.booster_.predict(features, num_threads=1)
        return self.known_scores[user]


class NextItem:
    """Lists what most often followed a user's last three items, and then the most popular."""

    def __init__(self):
        self.taken, self.counts = defaultdict(list), Counter()
        self.followers = defaultdict(Counter)

    def learn(self, rows):
        for user, item in zip(rows["user_id"].tolist(), rows["item_id"].tolist(), strict=True):
            if self.taken[user]:
                self.followers[self.taken[user][-1]][item] += 1
            self.taken[user].append(item)
            self.counts[item] += 1
        self.popular, self.lists = [item for item, _ in self.counts.most_common(100)], {}

    def rank(self, request, items):
        if (user := request["user_id"]) not in self.lists:
            votes, taken = Counter(), self.taken[user]
            for item in taken[-3:]:
                votes.update(self.followers[item])
            ranked = sorted(votes, key=lambda item: (-votes[item], -self.counts[item]))
            had = set(taken)
            self.lists[user] = [
                one for one in dict.fromkeys(ranked + self.popular) if one not in had
            ]
        return self.lists[user]


def als():
    """A model of the library implicit is a learner as it is."""
    from implicit.als import AlternatingLeastSquares

    return AlternatingLeastSquares(factors=32, regularization=1.0, alpha=3.0, iterations=8)


def bpr():
    from implicit.bpr import BayesianPersonalizedRanking

    return BayesianPersonalizedRanking(factors=32, learning_rate=0.05, iterations=40)
