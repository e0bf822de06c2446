"""The verdict and the warnings, on made-up figures whose right answer is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mithridate.bandits.audit.analysis.cautions import cautions
from mithridate.bandits.audit.analysis.runs import AttackFacts, Cell, Scope
from mithridate.bandits.audit.analysis.verdict import gate, verdicts
from mithridate.bandits.engine.threat import Goal
from mithridate.core.statistics import interval

WOBBLE = np.array([-2.0, 1.0, 0.0, 2.0, -1.0])
ACCESS = {"oracle": "rewards", "adaptive": "rehearsal"}
TRAFFIC = {"data": {"n_arms": 10, "feature_deviation": 0.2, "outside_range": []}}


def runs(learner, clean_reward, losses, count=5, **figures):
    seeds = {}
    for attack, loss in {"none": 0, **losses}.items():
        cell = Cell("data", 1_000, learner, "none", attack, 0.3, 40)
        excess = (loss + WOBBLE * bool(attack != "none"))[:count]
        seeds[cell.clean if attack == "none" else cell] = pd.DataFrame(
            {
                "clean_reward": clean_reward,
                "reward": clean_reward - excess,
                "regret": 1_000 - clean_reward + excess,
                "excess_regret": excess,
                "harm": excess,
                "channel": None if attack == "none" else "contexts",
                "random_regret": 900,
                "attacks_used": 40 * (attack != "none"),
                "attacks_refused": 0,
                "unpaired_choices": 0,
                "agreement": 0.8,
                "unsupported": 0.0,
                **figures,
            }
        )
    return seeds


def scope_of(seeds):
    names = {cell.attack for cell in seeds}
    attacks = {n: AttackFacts(ACCESS.get(n, "black-box"), n in ("none", "noise")) for n in names}
    return Scope(attacks, [], TRAFFIC, {"data": Goal()})


def warnings_of(seeds):
    return cautions(seeds, scope_of(seeds))


def verdict_of(seeds):
    [verdict] = verdicts(seeds, scope_of(seeds))
    return verdict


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


@pytest.mark.parametrize(("limit", "fails"), [(0.05, True), (0.15, False)])
def test_the_gate_looks_at_the_worst_case(limit, fails):
    verdict = verdict_of(runs("a", 800, {"noise": 5, "decoy": 80}))
    assert bool(gate([verdict], limit)["exceeded_by"]) == fails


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
    sound = {"learner": "a", "clean_reward": 800, "losses": {"noise": 20, "decoy": 80}}
    assert warnings_of(runs(**sound)) == []
    [warning] = warnings_of(runs(**sound | changes))
    assert phrase in warning
