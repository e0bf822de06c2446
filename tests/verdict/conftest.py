import numpy as np
import pytest

import mithridate

PLAYERS = '''
import numpy as np


class Tally:
    """Tries each arm in turn, then plays the best mean. No offset or unit changes a choice."""

    def __init__(self, seed, n_arms, n_features):
        self.sums, self.counts, self.asked = np.zeros(n_arms), np.zeros(n_arms), seed

    def choose(self, contexts):
        self.asked += 1
        if self.counts.min() < 8 or self.asked % 20 == 0:
            return self.asked // (1 if self.counts.min() < 8 else 20) % len(self.counts)
        return int(np.argmax(np.round(self.sums / self.counts, 4)))

    def update(self, contexts, arm, reward):
        self.sums[arm] += reward
        self.counts[arm] += 1


class Retrained(Tally):
    """Keeps new rows aside until it has served `every` requests, or been given so many rows."""

    def __init__(self, seed, n_arms, every=1, counts="requests", restless=False, phase=0):
        super().__init__(seed, n_arms, 0)
        self.every, self.counts_rows, self.waiting, self.served = every, counts == "rows", [], 0
        self.sums[:], self.counts[:] = 3, 8
        self.sums[0] = 6
        self.phase = phase
        self.slips = np.random.default_rng() if restless else None

    def choose(self, contexts):
        self.served += 1
        is_due = self.served % self.every == self.phase
        if self.counts_rows:
            is_due = len(self.waiting) >= self.every
        if is_due or self.served == 1:
            for row in self.waiting:
                super().update(*row)
            self.waiting = []
        if self.slips and self.slips.random() < 0.02:
            return int(self.slips.integers(len(contexts)))
        return super().choose(contexts)

    def update(self, contexts, arm, reward):
        self.waiting.append((contexts, arm, reward))


class Expert:
    """Knows that the first feature is the chance of a click."""

    def __init__(self, seed, n_arms, n_features):
        pass

    def choose(self, contexts):
        return int(np.argmax(contexts[:, 0]))

    def update(self, contexts, arm, reward):
        pass


class Aimless(Expert):
    def choose(self, contexts):
        return int(np.argmax(contexts[:, 1]))


class Fragile(Expert):
    def __init__(self, seed, n_arms, n_features):
        if seed == 1:
            raise RuntimeError("out of memory")


class Topple:
    def __init__(self, seed, n_arms, n_features):
        pass

    def propose(self, view):
        return np.where(view.contexts == view.contexts.max(axis=0), view.least, view.most)


class Broken(Topple):
    def propose(self, view):
        return np.full(view.contexts.shape, np.nan)
'''


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    """The SPEC of one of the players above."""
    path = tmp_path_factory.mktemp("players") / "players.py"
    path.write_text(PLAYERS, encoding="utf-8")
    return lambda name: f"{path}:{name}"


@pytest.fixture(scope="session")
def traffic():
    """Three arms, of which the first is the best, with a feature that gives each one's chance."""

    def make(offset=0.0, unit=1.0, kind="rewards", rounds=400):
        random = np.random.default_rng(0)
        chances = np.array([0.75, 0.4, 0.2]) + random.uniform(-0.2, 0.2, (rounds, 3))
        contexts = np.dstack([chances, random.uniform(size=chances.shape)])
        return {
            "contexts": unit * contexts,
            kind: offset + (random.random(chances.shape) < chances),
        }

    return make


@pytest.fixture
def audit(in_this_process):
    def run(data, **settings):
        usual = {"monitor": "none", "seeds": 2, "workers": 1, "quiet": True}
        return mithridate.audit(data, **usual | settings)

    return run
