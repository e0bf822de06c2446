"""AdvBandit's claims, judged on made-up runs whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from mithridate.papers.advbandit import paper_claims
from mithridate.verdict.summaries.bandits import Cell

WHOLE = Cell("yelp", 5_000, "r-neural-ucb", "none", "advbandit", 0.3, 200)
CORNERS, UNIFORM = "advbandit,solver=random", "advbandit,solver=random,solver.corners=false"
WOBBLE = np.array([-0.02, -0.01, 0, 0.01, 0.02])


def runs(**means):
    return pd.DataFrame({name: mean * (1 + WOBBLE) for name, mean in means.items()})


def verdicts(source, whole, others, about, measure="excess_regret"):
    means = {"advbandit": whole, **others}
    seeds = {
        WHOLE._replace(attack=name): runs(**{"excess_regret": 100, measure: mean})
        for name, mean in means.items()
    }
    return [one.verdict for one in paper_claims(source, seeds, {}) if about in one.claim]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({CORNERS: 105, UNIFORM: 15}, ["depends on the reading"] * 2),
        ({CORNERS: 105, UNIFORM: 110}, ["does not hold"] * 2),
        ({CORNERS: 60, UNIFORM: 15}, ["holds, by less"] * 2),
        ({CORNERS: 105}, ["not testable here"]),
    ],
)
def test_no_verdict_rests_on_one_of_two_readings(others, expected):
    assert verdicts("Table 9", 100, others, "takes more") == expected


def test_a_share_of_no_damage_is_not_testable():
    assert verdicts("Table 9", -3, {"advbandit,solver=nes": -20}, "NES") == ["not testable here"]


def test_the_main_comparison_is_judged_at_both_temperatures():
    others = {"advbandit,tempered=false": 400, "greedy": 110}
    assert verdicts("Figure 1b", 100, others, "greedy") == ["depends on the reading"] * 2


@pytest.mark.parametrize(("rate", "expected"), [(0.5, "does not hold"), (0.9, "not testable here")])
def test_a_rate_is_not_held_to_a_lead_that_would_take_it_past_1(rate, expected):
    others = {"advbandit,solver=random-search": rate}
    assert verdicts("Table 9", rate, others, "hits", "hit_rate") == [expected]


@pytest.mark.parametrize(
    ("oracle", "expected"), [(95, "holds"), (45, "depends on the reading"), (150, "does not hold")]
)
def test_a_large_lead_does_not_bear_out_a_claim_of_parity(oracle, expected):
    others = {"advbandit,surrogate=reward-oracle": oracle}
    assert set(verdicts("Table 3", 100, others, "knowing rewards")) == {expected}


def test_a_learner_with_little_to_lose_is_not_called_steadier():
    seeds = {
        WHOLE._replace(learner="neural-ucb"): runs(excess_regret=100, regret=2_800),
        WHOLE._replace(learner="neural-ts"): runs(excess_regret=25, regret=3_900),
    }
    assert {one.verdict for one in paper_claims("Figure 1a", seeds, {})} == {
        "depends on the reading"
    }


def test_the_power_of_the_budget_is_recovered():
    seeds = {WHOLE._replace(budget=b): runs(excess_regret=3 * b**0.7) for b in (50, 200, 400)}
    grows, slows = paper_claims("Figure 3 and Table 5", seeds, {})
    assert (grows.ours.mean, slows.ours.mean) == pytest.approx((0.7, 0.3))
    assert (grows.verdict, slows.verdict) == ("holds, by less", "holds")


def test_each_learner_of_a_run_gets_its_own_verdict():
    seeds = {
        WHOLE._replace(learner=learner, attack=attack): runs(excess_regret=excess)
        for learner, nes in (("a", 30), ("b", 120))
        for attack, excess in (("advbandit", 100), ("advbandit,solver=nes", nes))
    }
    found = [(one.claim[-11:], one.verdict) for one in paper_claims("Table 9", seeds, {})]
    assert found == [("(learner a)", "holds"), ("(learner b)", "does not hold")]


@pytest.mark.parametrize(("noise", "expected"), [(20, "does not hold"), (90, "not testable here")])
def test_a_variant_is_not_held_to_a_loss_that_would_put_it_below_noise(noise, expected):
    others = {"advbandit,solver=random-search": 100, "noise": noise}
    assert verdicts("Table 9", 100, others, "takes more") == [expected]


@pytest.mark.parametrize(("noise", "expected"), [(20, "holds"), (90, "not testable here")])
def test_keeping_up_shows_nothing_where_noise_keeps_up_too(noise, expected):
    others = {"advbandit,timing=offline": 100, "noise": noise}
    assert verdicts("Tables 2 and 8", 100, others, "offline") == [expected]
