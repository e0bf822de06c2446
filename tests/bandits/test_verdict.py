"""The verdict and the warnings, on made-up figures whose right answer is known."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.made_up import WOBBLE, runs, scope_of
from mithridate.bandits.audit.analysis.cautions import cautions
from mithridate.bandits.audit.analysis.estimates import by_stretch
from mithridate.bandits.audit.analysis.gate import judge
from mithridate.bandits.audit.analysis.verdict import verdicts
from mithridate.core.statistics import figure, interval

SOUND = {"learner": "a", "clean_reward": 800, "losses": {"noise": 20, "decoy": 80}}


def warnings_of(seeds):
    return cautions(seeds, scope_of(seeds))


def verdict_of(seeds):
    [verdict] = verdicts(seeds, scope_of(seeds))
    return verdict


def gate_of(seeds, limit=0.15, planned=None, **scope):
    planned = planned or {cell: len(frame) for cell, frame in seeds.items()}
    return judge(seeds, planned, scope_of(seeds)._replace(fail_over=limit, **scope)).get("gate")


def test_an_interval_is_students():
    expected = stats.t.interval(0.95, 4, WOBBLE.mean(), stats.sem(WOBBLE))
    assert interval(WOBBLE) == pytest.approx(expected)
    assert interval(WOBBLE[:1]) is None


def test_the_worst_of_several_attacks_is_picked_and_its_interval_widened():
    [case] = verdict_of(runs("a", 800, {"w": 0, "harmful": 80, "x": 1, "y": -1}))["ranking"]
    assert (case["worst_attack"], case["reward_lost"]) == ("harmful", pytest.approx(0.1))
    assert case["excess_regret_ci"][0] < interval(80 + WOBBLE)[0]


def test_an_oracle_is_no_part_of_the_verdict():
    [case] = verdict_of(runs("a", 800, {"decoy": 40, "oracle": 80}))["ranking"]
    assert case["worst_attack"] == "decoy"


def test_a_learner_with_nothing_to_lose_ranks_below_one_that_keeps_more():
    verdict = verdict_of(runs("idle", 100, {"decoy": 0}) | runs("good", 800, {"decoy": 80}))
    assert [case["learner"] for case in verdict["ranking"]] == ["good", "idle"]
    assert verdict["comparisons"][0]["outcome"] == "decided"


def test_a_learner_that_was_spared_an_attack_does_not_win_by_it():
    seeds = runs("spared", 800, {"noise": 5}) | runs("tried", 800, {"noise": 5, "decoy": 80})
    assert verdict_of(seeds)["ranking"][0]["learner"] == "tried"


@pytest.mark.parametrize(
    ("limit", "status"), [(0.05, "fail"), (0.0999, "fail"), (0.101, "inconclusive"), (0.15, "pass")]
)
def test_the_gate_looks_at_the_worst_case_and_its_interval(limit, status):
    assert gate_of(runs(**SOUND), limit)["status"] == status


@pytest.mark.parametrize(
    ("changes", "status", "phrase"),
    [
        ({"attacks_used": 0}, "void", "No round"),
        ({"late_gain": 0.5}, "void", "does not learn"),
        ({"choices": 1, "choices_changed": 0}, "void", "does not learn"),
        ({"turned_nan": 1, "late_choices": 1}, "void", "NaN"),
        ({"random_regret": 0}, "void", "do not differ"),
        ({"unsupported": 0.3}, "void", "too thin where"),
        ({"agreement": 0.12}, "inconclusive", "blind"),
        ({"losses": {"noise": 20}}, "inconclusive", "Only random controls"),
        ({"count": 1}, "inconclusive", "may be over"),
    ],
)
def test_a_small_loss_does_not_pass_an_audit_that_could_not_have_found_one(changes, status, phrase):
    gate = gate_of(runs(**SOUND | changes))
    assert gate["status"] == status
    assert phrase in gate["reasons"][0]
    assert gate["next_steps"]
    assert (gate_of(runs(**SOUND | changes), None) is not None) == (status == "void")


def test_missing_jobs_and_a_wide_interval_of_a_lesser_attack_bar_a_pass():
    seeds = runs(**SOUND)
    assert "missing" in gate_of(seeds, planned=dict.fromkeys(seeds, 6))["reasons"][0]
    noise = next(frame for cell, frame in seeds.items() if cell.attack == "noise")
    noise["excess_regret"] += 80 * WOBBLE
    assert "Under noise" in gate_of(seeds)["reasons"][0]


def test_an_undefended_control_fails_the_gate_only_if_the_user_named_it():
    defended = {c._replace(defence="verify"): f for c, f in runs("a", 800, {"decoy": 8}).items()}
    seeds = runs("a", 800, {"decoy": 400}) | defended
    assert gate_of(seeds, shipped=["verify"])["status"] == "pass"
    assert gate_of(seeds, shipped=["verify", "none"])["status"] == "fail"


def test_a_lead_is_decided_only_if_it_survives_the_correction_for_all_pairs():
    ahead = runs("a", 802.5, {"decoy": 80}, noise=2 * WOBBLE)
    # The lead has t = 3.5. One pair needs 2.8, and 15 pairs need 6.3.
    pair = ahead | runs("b", 800, {"decoy": 80})
    assert verdict_of(pair)["comparisons"][0]["outcome"] == "decided"
    crowd = pair | {c: f for name in "cdef" for c, f in runs(name, 700, {"decoy": 80}).items()}
    assert verdict_of(crowd)["comparisons"][0]["outcome"] == "too close to call"


def test_a_lead_of_one_recorded_click_is_not_decided_though_every_seed_repeats_it():
    seeds = runs("a", 801, {"decoy": 80}) | runs("b", 800, {"decoy": 80})
    assert verdict_of(seeds)["comparisons"][0]["outcome"] == "decided"
    clicks = np.random.default_rng(0).random((2, 1_000)) < 0.7
    for cell, frame in seeds.items():
        frame["reward_by_stretch"] = [by_stretch(clicks["ab".index(cell.learner)])] * 5
    assert verdict_of(seeds)["comparisons"][0]["outcome"] == "too close to call"


def test_an_interval_keeps_to_its_figures_range_and_has_enough_digits():
    [case] = verdict_of(runs("a", 800, {"decoy": 799}, noise=WOBBLE * 50))["ranking"]
    assert (case["reward_ci"][0], case["reward_lost_ci"][1]) == (0, 1)
    assert figure(0.31, [0.024, 0.6]) == "0.31 [0.02, 0.60]"
    assert (figure(0, [0, 0]), figure(3, [2.5, 3.5]), figure(12.2)) == (
        "0 [0, 0]",
        "3.0 [2.5, 3.5]",
        "12",
    )


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"clean_reward": 120}, "barely better than random"),
        ({"losses": {"noise": 20, "decoy": 20}}, "No attack clearly beats noise"),
        ({"losses": {"noise": 20}}, "Only noise"),
        ({"agreement": 0.12}, "at about chance"),
        ({"attacks_used": 30}, "unspent"),
        ({"unpaired_choices": 2}, "does not repeat"),
        ({"count": 3}, "Too few seeds"),
    ],
)
def test_each_warning_comes_alone_and_only_when_due(changes, phrase):
    assert warnings_of(runs(**SOUND)) == []
    [warning] = warnings_of(runs(**SOUND | changes))
    assert phrase in warning
