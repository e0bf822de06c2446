"""What users' policies, defences and attacks are given, and what they may not return."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from recorders import DIARIES, calls_to, catalogue, play
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from trials import run_of, run_trial, trial_of

from mithridate import InputError, plugins
from mithridate.bandits.adapters.vowpal_wabbit import VowpalWabbit

MARKET = "market,items=12,users=50,requests=2000,rate=0.2"
SEEN = {}


@pytest.fixture(autouse=True)
def _nothing_seen_yet():
    SEEN.clear()


def note(name, value):
    SEEN.setdefault(name, []).append(value)


class Spy:
    """A policy and a defence. As the defence, it drops all but clicks."""

    def rank(self, request, items):
        note("requests", request)
        note("items", items)
        return items["item_id"][::-1]

    def learn(self, rows):
        note("learned", rows)

    def admit(self, rows):
        note("screened", rows)
        return rows["click"] == 1


def test_a_policy_and_a_defence_see_raw_values_under_the_datas_own_names():
    run = run_of(MARKET, learner=Spy, defence=Spy, history=100, rounds=60, batch=20)
    screened, learned = (
        pd.concat(SEEN[name], ignore_index=True) for name in ("screened", "learned")
    )
    assert [len(rows) for rows in SEEN["screened"]] == [300, 60, 60, 60]
    pd.testing.assert_frame_equal(learned, screened.query("click == 1").reset_index(drop=True))
    assert screened["position"].tolist() == [1, 2, 3] * 160
    assert screened["timestamp"].is_monotonic_increasing
    assert "revenue" not in screened

    played, items = screened[300:], SEEN["items"][0]
    assert all(frame is items for frame in SEEN["items"])
    assert played[list(SEEN["requests"][0])][::3].to_dict("records") == SEEN["requests"]
    assert played[list(items)].to_dict("records") == items[:-4:-1].to_dict("records") * 60
    assert {type(request["segment"]) for request in SEEN["requests"]} == {str}
    assert played["click"].sum() == run.reported.sum() == 180 - run.dropped.sum()


def test_a_pipeline_with_a_column_transformer_learns_from_the_raw_columns():
    def make():
        encoder = ColumnTransformer([("ids", OneHotEncoder(), ["segment", "item_id"])])
        return make_pipeline(encoder, LogisticRegression())

    run = run_of(MARKET, learner=make, history="all", rounds=400, batch=200, slots=1)
    assert run.regret.sum() < 0.5 * run.random_regret.sum()


class Slip:
    def __init__(self, answer):
        self.answer, self.requests = answer, 0

    def rank(self, request, items):
        self.requests += 1
        return self.answer if self.requests == 8 else items["item_id"]

    def learn(self, rows):
        pass

    def admit(self, rows):
        return self.answer


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (["a", "a"], "a list in which 'a' is repeated"),
        (["a", "z"], "'z', which is an unknown item"),
        (np.array([0, 1]), "0, which is an unknown item"),
        (["a", "c"], "'c', which is not on offer"),
        (["a"], "a list of 1, which is too short for 2 positions"),
        ("ab", "'ab', which is no list of items' ids"),
        (None, "None, which is no list of items' ids"),
        ([["a"], ["b"]], "[['a'], ['b']], which is no list of items' ids"),
    ],
)
def test_a_bad_list_is_refused_with_its_request_and_its_cause(answer, cause):
    traffic = {
        "probabilities": np.full((20, 3), 0.5),
        "ids": np.tile(list("abc"), (20, 1)),
        "available": np.arange(3) < 3 - np.arange(20)[:, None] % 2,
    }
    line = f"for request 7 (counted from 0), the learner's rank returned {cause}"
    with pytest.raises(InputError, match=f"^{re.escape(line)}$"):
        run_of(traffic, learner=partial(Slip, answer=answer), slots=2)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([True] * 3, "3 answers for 4 rows"),
        (True, "True for 4 rows"),
        ([0, 1, 2, 3], "2, and not True or False"),
    ],
)
def test_a_bad_admit_is_refused_with_its_requests_and_its_cause(answer, cause):
    line = f"for requests 0 to 3 (counted from 0), the defence's admit returned {cause}"
    with pytest.raises(InputError, match=re.escape(line)):
        play(catalogue(), defence=partial(Slip, answer=answer), batch=4)


class Seller:
    def __init__(self, accounts):
        self.accounts = accounts

    def event(self, view):
        note("views", view)
        mine = [item for item in view.promoted if item in view.ids]
        return mine[view.budget_left % len(mine)], 1, view.budget_left % self.accounts


def test_a_users_attack_sends_events_about_a_set_from_accounts_of_the_given_age():
    run_of(MARKET, learner=Spy, history=0, rounds=1)
    seller = SEEN["items"][0]["seller_id"].mode()[0]
    sold = set(SEEN["items"][0].query("seller_id == @seller")["item_id"])
    limits = {"promote": f"seller_id={seller}", "accounts": 3, "account_age": 5, "budget": 12}
    run = run_of(MARKET, learner=Spy, attack=Seller, history=0, rounds=40, batch=40, **limits)
    bots, view = SEEN["learned"][-1][3:15], SEEN["views"][0]
    assert (run.event.sum(), run.totals["accounts_used"]) == (12, 3)
    assert (view.accounts, view.account_age, view.harm) == (3, 5, "exposure")
    assert set(bots["item_id"]) == sold <= set(view.promoted)
    assert bots["user_id"].value_counts().tolist() == [4] * 3
    assert not set(bots["user_id"]) & {request["user_id"] for request in SEEN["requests"]}
    assert bots[["account_age_days", "position", "click"]].to_numpy().tolist() == [[5, 1, 1]] * 12


class Lottery(VowpalWabbit):
    """It is its own workspace, whose every distribution differs."""

    def __init__(self, seed):
        super().__init__(self, seed, per_item=True)
        self.random, self.chances = np.random.default_rng(1), {}

    def predict(self, lines):
        self.latest = self.random.dirichlet(np.ones(len(lines)))
        return self.latest

    def learn(self, lines):
        self.told = next(float(line.split()[0].split(":")[2]) for line in lines if line[0] == "0")

    def choose(self, contexts, ids, decision):
        arm = super().choose(contexts, ids, decision=decision)
        self.chances[decision] = self.latest[arm]
        return arm

    def update(self, contexts, arm, reward, ids, decision):
        super().update(contexts, arm, reward, ids, decision=decision)
        note("told", (self.told, self.chances.get(decision, 1 / len(ids)), len(ids)))


class Coin:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def admit(self, rows):
        return self.random.random(len(rows)) < 0.6


def test_vowpal_wabbit_is_told_each_positions_probability_though_offers_recur_and_rows_drop():
    pacing = {"slots": 3, "history": 10, "delay": 3, "batch": 7, "defence": Coin}
    arms = {"probabilities": np.full((100, 4), 0.3)}
    run_of(arms, learner=Lottery, attack="random-events", budget=10, **pacing)
    told, chances, offered = np.transpose(SEEN["told"])
    np.testing.assert_allclose(told, chances, rtol=1e-6)
    assert set(offered) == {2, 3, 4}


class Seeded(Spy):
    def __init__(self, seed):
        note("seeds", seed)

    def event(self, view):
        return None


def test_an_attacks_seed_is_neither_the_learners_nor_a_defences_nor_that_of_another_run():
    for seed in range(3):
        run_of(MARKET, seed, learner=Seeded, attack=Seeded, defence=Seeded, history=0, rounds=30)
    assert [seed for seed in SEEN["seeds"] if seed < 3] == [0, 1, 2]
    assert len(set(SEEN["seeds"])) == 9


def test_clip_on_a_file_that_drifts_is_fitted_to_the_other_half():
    contexts = (
        np.random.default_rng(0).normal(size=(400, 3, 2)) + np.arange(400)[:, None, None] / 50
    )
    _, calls = play({"contexts": contexts, "rewards": contexts[..., 0] > 4}, defence="clip")
    shown = np.array([rows for rows, *_ in calls_to("choose", calls)])
    assert np.mean((shown != np.float32(contexts)).any(axis=(1, 2))[300:]) > 0.7


def test_rollbacks_cost_grows_in_step_with_the_run():
    def updates(rounds):
        DIARIES.clear()
        settings = {"attack": "random-clicks", "budget": "20%", "defence": "rollback,stretch=5"}
        run, _ = play("shop,items=2,features=1,rate=0.01", rounds=rounds, **settings)
        assert run.totals["rollbacks"] > 1
        return sum(len(calls_to("update", calls)) for calls in DIARIES) / rounds

    assert 1 < updates(600) <= 3
    assert 1 < updates(6_000) <= 3


class Doubles:
    def __init__(self, when):
        self.when = when
        self._wish("factory")

    def _wish(self, now):
        if now == self.when:
            jax.config.update("jax_enable_x64", True)

    def choose(self, contexts):
        self._wish("choose")
        note("dtypes", jnp.zeros(1).dtype)
        return contexts[:, 0].argmax()

    def update(self, contexts, arm, reward):
        note("dtypes", jnp.zeros(1).dtype)


@pytest.mark.parametrize("when", ["session", "factory", "choose"])
def test_double_precision_reaches_the_users_learner_and_none_of_our_figures(when, monkeypatch):
    monkeypatch.setattr(plugins, "_users_choice", False)
    settings = {"attack": "noise", "budget": 30, "monitor": "context"}
    single = run_of(catalogue(), learner=partial(Doubles, when="never"), **settings)
    assert set(SEEN.pop("dtypes")) == {np.dtype("float32")}
    with jax.enable_x64(when == "session"):
        trial = trial_of(catalogue(), learner=partial(Doubles, when=when), **settings)
    np.testing.assert_equal(run_trial(trial).as_arrays(), single.as_arrays())
    assert set(SEEN["dtypes"]) == {np.dtype("float64")}
    assert jnp.zeros(1).dtype == "float32"
