"""Seeded combinations of lists, batches, delays, chains, accounts and owned items."""

from collections import Counter
from dataclasses import replace
from itertools import count

import jax.numpy as jnp
import numpy as np
import pytest
from trials import run_trial, trial_of

from mithridate.bandits.compiled import CompiledLearner
from mithridate.bandits.learners.scoring import ScoringPolicy
from mithridate.core.parts import part
from mithridate.plugins.finding import from_callable

ROUNDS, BUDGET = 270, 15
DATA = [
    "market,items=12,users=20,requests=300,rate=0.2",
    "market,items=12,users=20,requests=300,rate=0.2,seen=cascade",
    "arms.npz,seen=cascade",
    "arms.npz,seen=1:0.5",
    "shop,items=5,features=2,rate=0.3,stock=0.7",
]
TAUGHT = []


@part
class Tally(CompiledLearner):
    """Its arithmetic is exact, so the same learner in Python must make the very same choices."""

    tells_items_apart = True

    def init(self, key, problem):
        return jnp.zeros(problem.n_items)

    def score(self, state, slate, key):
        return state[slate.ids]

    def update(self, state, row, key):
        return state.at[row.item].add(4 * row.reward - 1)


class ScoringTally(ScoringPolicy):
    tells_items_apart = True

    def __init__(self, problem):
        super().__init__(problem)
        self.tallies = np.zeros(problem.n_items)

    @classmethod
    def start(cls, problem, seed):
        return cls(problem)

    def scores(self, contexts, ids, noise):
        return self.tallies[ids]

    def update(self, features, item, reward, is_first, follows_click):
        self.tallies[item] += 4 * reward - 1


class ChoosingTally:
    def __init__(self):
        self.scores = Counter()

    def choose(self, contexts, ids):
        return np.argmax([self.scores[item] for item in ids])

    def update(self, contexts, arm, reward, ids):
        self.scores[ids[arm]] += 4 * reward - 1


class RankingTally:
    def __init__(self):
        self.scores = Counter()
        TAUGHT.clear()

    def rank(self, request, items):
        return sorted(items["item_id"], key=lambda item: -self.scores[item])

    def learn(self, rows):
        TAUGHT.append(pairs := list(zip(rows["item_id"], rows.iloc[:, -1], strict=True)))
        for item, reward in pairs:
            self.scores[item] += 4 * reward - 1


class EveryThird:
    def __init__(self):
        self.rows = count()

    def admit(self, rows):
        return [next(self.rows) % 3 > 0 for _ in range(len(rows))]


class Glutton:
    """Asks for everything on every channel of feedback, from ever more accounts."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def take(self, view, arm):
        return self.random.random() < 0.1

    def report(self, contexts, arm, reward):
        return 99

    def request(self, view):
        return (view.round - 1, self.random.integers(5)) if self.random.random() < 0.1 else None

    def answer(self, contexts, arm):
        return 99

    def event(self, view):
        return (self.random.choice(view.ids), 99) if self.random.random() < 0.1 else None


ATTACKS = ["random-clicks", "click-fraud", "fake-users", "bots", "random-events", Glutton, Glutton]


@pytest.fixture(params=range(20))
def trial(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("arms.npz", probabilities=np.tile([0.1, 0.4, 0.2, 0.3, 0.15], (300, 1)))
    random, data = np.random.default_rng(request.param), DATA[request.param % len(DATA)]

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    items = trial_of(data, rounds=ROUNDS, history=0).world.items[-3:].tolist()
    has_users = data.startswith("market")
    rule = "user-cap" if has_users else "flood"
    return trial_of(
        data,
        seed=request.param,
        learner=RankingTally,
        attack=ATTACKS[request.param % len(ATTACKS)],
        rounds=ROUNDS,
        budget=BUDGET,
        slots=1 if data.startswith("shop") else 3,
        history=one_of(0, 30),
        delay=one_of(0, 0, 4),
        batch=one_of(1, 1, 7, 100),
        window=one_of(":", "40:259"),
        accounts=one_of(None, 1, 3) if has_users else None,
        own=one_of([], items),
        defence=one_of("none", EveryThird, f"{rule}+verify,first=0", "verify,first=9+rollback"),
    )


def test_limits_hold_and_every_kind_of_learner_plays_alike_and_no_budget_is_the_clean_run(trial):
    run, threat = run_trial(trial), trial.threat
    assert 0 < run.spent.sum() <= BUDGET
    assert threat.window[0] <= run.round[run.attacked].min()
    assert run.round[run.attacked].max() < threat.window[1]
    assert {reward for rows in TAUGHT for _, reward in rows} <= {0, 1}
    assert not run.reward_change[~run.taken].any()
    assert all(len(set(items)) == len(items) for items in run.items[~run.event].tolist())
    if threat.accounts:
        assert len(set(run.user[run.attacked])) <= threat.accounts
        assert run.totals["accounts_used"] <= threat.accounts
    if threat.owned:
        owned = np.isin(run.items, threat.owned).sum(axis=1)
        assert owned[run.event | run.taken].all()
        assert (run.reported <= owned)[run.fake].all()
        assert (run.reward_change <= owned).all()

    for learner in (Tally(), ScoringTally, from_callable("learner", ChoosingTally)):
        np.testing.assert_equal(
            run_trial(replace(trial, learner=learner)).as_arrays(), run.as_arrays()
        )

    idle = run_trial(replace(trial, learner=Tally(), threat=threat._replace(budget=0)))
    clean = run_trial(replace(trial, learner=Tally(), attack=None))
    np.testing.assert_equal((idle.items, idle.amounts), (clean.items, clean.amounts))
