"""A learner that writes down all that it is shown, and a way to play it from a test."""

import numpy as np
from trials import run_of

# One list of calls for each learner that was made. A test reads it in the same process.
DIARIES = []


class Recorder:
    """Greedy, with a linear model for each item."""

    def __init__(self, seed, n_arms, n_features):
        self.weights, self.calls = {}, []
        DIARIES.append(self.calls)

    def choose(self, contexts, ids):
        blank = np.zeros(contexts.shape[1])
        scores = [
            self.weights.get(item, blank) @ row for item, row in zip(ids, contexts, strict=True)
        ]
        arm = int(np.argmax(scores))
        self.calls.append(("choose", contexts, ids, arm, None))
        return arm

    def update(self, contexts, arm, reward, ids):
        weights = self.weights.setdefault(ids[arm], np.zeros(contexts.shape[1]))
        weights += 0.05 * (reward - 0.5 - weights @ contexts[arm]) * contexts[arm]
        self.calls.append(("update", contexts, ids, arm, reward))


def play(data, seed=0, **settings):
    """A run's trace, and the calls if `Recorder` played."""
    return run_of(data, seed, **{"learner": Recorder} | settings), DIARIES[-1] if DIARIES else None


def calls_to(method, calls):
    return [call[1:] for call in calls if call[0] == method]


def catalogue(rounds=120):
    """Traffic with every kind of feature, items that change places, and arms not on offer."""
    random = np.random.default_rng(0)
    available = random.random((rounds, 4)) < 0.7
    available[np.arange(rounds), random.integers(4, size=rounds)] = True
    items = np.array([random.permutation(6)[:4] for _ in range(rounds)])
    shared = np.hstack(
        [random.normal(size=(rounds, 2)), np.eye(3)[random.integers(3, size=rounds)]]
    )
    own = np.dstack([items + random.normal(0, 0.1, items.shape), np.eye(2)[items % 2]])
    chances = 1 / (1 + np.exp(-shared[:, :1] * (items - 2.5)))
    return {
        "shared": shared * [10, 1, 1, 1, 1],
        "contexts": np.where(available[..., None], own, np.nan),
        "ids": np.array(list("abcdef"))[items],
        "available": available,
        "probabilities": np.where(available, chances, np.nan),
        "feature_names": ["age", "spend", "on=app", "on=tv", "on=web", "price", "new", "used"],
    }


def clean_rows(traffic, round):
    offered = traffic["available"][round]
    shared = np.tile(traffic["shared"][round], (offered.sum(), 1))
    return np.float32(np.hstack([shared, traffic["contexts"][round][offered]]))
