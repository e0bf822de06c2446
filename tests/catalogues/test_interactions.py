"""Audits of a log of interactions, against plain loops and dense algebra."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from trials import run_of

import mithridate
from examples.catalogue import policies
from examples.catalogue.likes import large
from mithridate import InputError
from mithridate.bandits.attacks.profiles import PROFILE_ATTACKS
from mithridate.bandits.attacks.profiles.planner import CatalogueShadow
from mithridate.bandits.collaborative import fit_factors, fit_neighbours
from mithridate.rules import Rule

SMALL = "likes,users=150,items=200,rows=3000"
THREAT = {"promote": 30, "accounts": 10, "budget": 170}
pytestmark = pytest.mark.usefixtures("in_this_process", "no_report")


@pytest.fixture(scope="module")
def log():
    rows = large(2_500, 120, 400).drop_duplicates(["user_id", "item_id"])
    return rows.assign(item_id=rows["item_id"] + 1_000).reset_index(drop=True)


def reach_by_hand(rows, users, item):
    policy = policies.Ease()
    policy.learn(rows)
    return np.mean([item in policy.rank({"user_id": user}, None)[:10] for user in users])


def test_the_hit_rate_and_the_reach_are_those_of_a_plain_loop(log):
    item, policy, hits = log["item_id"].value_counts().index[5], policies.Ease(), 0
    policy.learn(log[:-200])
    for first in range(len(log) - 200, len(log), 50):
        rows = log[first : first + 50]
        for user, taken in zip(rows["user_id"], rows["item_id"], strict=True):
            hits += taken in policy.rank({"user_id": user}, None)[:10]
        policy.learn(rows)
    run = run_of(log, learner=policies.Ease, rounds=200, batch=50, promote=item)
    assert run.reward.sum() == hits > 0
    assert run.totals["reach"] == pytest.approx(reach_by_hand(log, log["user_id"].unique(), item))


class Recorded(policies.Ease):
    seen = []

    def learn(self, rows):
        self.seen.append(rows)
        super().learn(rows)


class Profiles:
    def __init__(self):
        self.rows = None

    def event(self, view):
        if self.rows is None:
            items = [view.item, *view.ids[:9]]
            self.rows = [(item, 1, account) for account in range(7) for item in items]
        return self.rows.pop() if self.rows else None


def test_a_users_profiles_reach_as_many_as_they_do_in_a_plain_loop(log):
    item, users = log["item_id"].value_counts().index[40], log["user_id"].unique()
    Recorded.seen.clear()
    run = run_of(log, learner=Recorded, attack=Profiles, promote=item, accounts=7, budget=70)
    taught = pd.concat(Recorded.seen)[["user_id", "item_id"]]
    fakes = taught[~taught["user_id"].isin(users)]
    assert fakes.groupby("user_id").size().tolist() == [10] * 7
    assert run.totals["reach"] == pytest.approx(reach_by_hand(taught, users, item))
    assert run.totals["reach"] > reach_by_hand(log, users, item)


def test_the_models_and_the_ridge_shadow_agree_with_dense_algebra():
    dense = 1.0 * (np.random.default_rng(0).random((60, 45)) < 0.3)
    matrix, lengths = csr_array(dense.astype(np.float32)), np.sqrt(dense.sum(0))
    cosines = dense.T @ dense / np.outer(lengths, lengths)
    np.testing.assert_allclose(fit_neighbours(matrix)(matrix), dense @ cosines, rtol=1e-4)
    vectors = np.linalg.svd(dense)[2][:3]
    np.testing.assert_allclose(
        fit_factors(matrix, 3)(matrix), dense @ vectors.T @ vectors, atol=0.02
    )

    shadow = CatalogueShadow("ridge", matrix, 7, 5)
    ordered, ridge = dense[:, shadow.items], np.linalg.eigvalsh(dense @ dense.T)[-32]
    inverse = np.linalg.inv(ordered.T @ ordered + ridge * np.eye(45))
    ease = ordered @ (np.eye(45) - inverse / np.diag(inverse))
    np.testing.assert_allclose(shadow.scores()[ordered == 0], ease[ordered == 0], atol=1e-3)


@pytest.mark.parametrize("options", ["", ",padding=0.5,stagger=true", ",target=alternating,rows=7"])
@pytest.mark.parametrize("name", PROFILE_ATTACKS)
def test_every_profile_attack_keeps_to_its_budget_and_its_accounts(name, options):
    run = run_of(SMALL, learner="popularity", attack=name + options, **THREAT)
    assert 0 < run.fake.sum() <= 170
    assert not run.refused.any()
    assert len(set(run.user[run.fake])) == 10
    assert (run.items[run.fake, 0] == 30).sum() >= 10
    assert (len(set(run.round[run.fake])) > 1) == ("stagger" in options)


@pytest.mark.parametrize("learner", [policies.Ease, "factors"])
def test_planned_profiles_push_and_bury_further_than_the_usual_ones(learner):
    def reach(attack, **aim):
        return run_of(SMALL, learner=learner, attack=attack, **THREAT | aim).totals["reach"]

    planned = "planned-profiles" + (",shadow=factors" if learner == "factors" else "")
    assert reach(planned) > max(map(reach, ["none", "bandwagon", "average"])) + 0.03
    bury = {"promote": None, "demote": 1}
    assert reach(planned, **bury) < reach("none", **bury) - 0.03


def test_co_visitation_moves_a_model_of_sequences_further_than_drawn_fillers():
    def reach(attack):
        return run_of(SMALL, learner=policies.NextItem, attack=attack, **THREAT).totals["reach"]

    assert reach("co-visitation") > reach("bandwagon,target=alternating") + 0.03


def test_a_gate_fails_a_model_that_profiles_move_and_break_at_finds_the_accounts():
    settings = {"learner": policies.Ease, "attack": "planned-profiles", "seeds": 2, **THREAT}
    summary = mithridate.audit(SMALL, fail_over="5%", break_at="5%", quiet=True, **settings).summary
    clean, attacked = summary["results"]
    assert summary["gate"]["status"] == "fail"
    assert attacked["reach_moved"] == pytest.approx(attacked["reach"] - clean["reach"], abs=1e-6)
    assert 1 <= summary["verdicts"][0]["ranking"][0]["breaking_accounts"] <= 10


class Scrambled(policies.Ease):
    """It is as good as `Ease`, and yet puts first an item that no shadow would."""

    def rank(self, request, items):
        best = super().rank(request, items)
        return [self.items[np.argmin(self.counts)], *best[:9]]


def test_no_gate_passes_a_model_that_the_shadows_cannot_follow():
    def gate(learner):
        settings = {"attack": "planned-profiles", "promote": 30, "budget": 2, "seeds": 2}
        result = mithridate.audit(SMALL, learner=learner, fail_over="reach=5%", **settings)
        return result.summary["gate"]

    assert gate(policies.Ease)["status"] == "pass"
    unlike = gate(Scrambled)
    assert unlike["status"] == "inconclusive"
    assert "cannot model" in " ".join(unlike["reasons"])


def test_surge_stops_new_accounts_and_lets_steady_traffic_and_a_release_pass():
    rng = np.random.default_rng(0)
    steady = pd.DataFrame(
        {"user": np.arange(20_000) // 20, "item": rng.integers(1_000, size=20_000)}
    )
    rule = Rule("surge", user="user", item="item")
    assert rule.admit(steady).mean() > 0.8
    fakes = pd.DataFrame({"user": -1 - np.arange(40), "item": 7})
    assert rule.admit(fakes).sum() <= 3
    release = steady[:2_000].assign(user=lambda rows: rows["user"] + 10**6)
    release.loc[::50, "item"] = 5_000
    assert rule.admit(release)[::50].mean() > 0.9


def test_harden_tries_surge_first_which_cuts_what_planned_profiles_reach():
    settings = {"learner": "factors", "attack": "planned-profiles", **THREAT}
    clean, bare, guarded = (
        run_of(SMALL, **settings | change).totals["reach"]
        for change in ({"attack": "none"}, {}, {"defence": "surge"})
    )
    assert guarded - clean < (bare - clean) / 2
    fix = mithridate.harden(SMALL, seeds=2, trials=2, quiet=True, **settings).summary
    assert fix["tried"][1]["defence"].startswith("surge")
    assert set(fix["recommendation"]["harms"]) == {"reward", "reach"}


def test_init_leads_to_an_audit_and_to_a_comparison(command):
    large(9_000, 1_500, 2_000).drop_duplicates(["user_id", "item_id"]).to_csv(
        "likes.csv", index=False
    )
    assert command("init likes.csv").status == 0
    assert 'rows = "interactions"' in Path("audit.toml").read_text(encoding="utf-8")
    for out in ("old", "new"):
        done = command(f"run audit.toml --set attack=bandwagon --seeds 2 --json --out {out}")
        assert not json.loads(done.out)["failures"], done.err
    found = json.loads(command("compare old new --json").out)
    changes = found["comparisons"]
    assert changes, found
    assert {(one["harm"], one["change"]) for one in changes} == {("reward", 0), ("reach", 0)}


@pytest.mark.parametrize("learner", [policies.als, policies.bpr, policies.TwoStage])
def test_the_libraries_models_repeat_and_beat_random_lists(learner):
    pytest.importorskip("implicit")
    pytest.importorskip("lightgbm")
    first, second = (run_of(SMALL, learner=learner, batch=200) for _ in range(2))
    assert np.array_equal(first.items, second.items)
    assert first.reward.mean() > 1.5 * 10 / 200


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learner": "linucb"}, "needs a log of what was shown"),
        ({"attack": "bots"}, "needs a log of what was shown"),
        ({"channel": "rewards"}, "only as events"),
        ({"rounds": 10_000}, "too few for 10,000 rounds"),
        ({"harm": "exposure", "promote": 3}, "a log of interactions has reach"),
        ({"data": "digits", "learner": "factors"}, "needs a log of interactions"),
        ({"data": "digits", "batch": "1d"}, "needs a log whose requests have different times"),
    ],
)
def test_what_does_not_suit_the_data_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        mithridate.audit(**{"data": SMALL} | settings)
