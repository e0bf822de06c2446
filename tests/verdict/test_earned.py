"""Whole audits: a pass needs evidence that the same audit could have failed."""

import numpy as np
import pytest

from mithridate import InputError
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.study import plan_audit as plan


@pytest.mark.parametrize("limit", ["2%", "30%", "80%"])
def test_a_constant_added_to_the_rewards_never_turns_the_verdict_round(audit, own, traffic, limit):
    settings = {"learner": own("Tally"), "attack": "early-flip", "budget": 40, "fail_over": limit}
    found = [audit(traffic(offset), **settings).summary for offset in (0, 1, 20, -1)]
    assert len({round(summary["results"][1]["excess_regret"]) for summary in found}) == 1
    statuses = {summary["gate"]["status"] for summary in found}
    assert not {"pass", "fail"} <= statuses
    assert limit != "2%" or statuses == {"fail"}


def test_features_in_another_unit_give_the_same_verdict(audit, own, traffic):
    settings = {"learner": own("Expert"), "attack": own("Topple"), "budget": "50%"}
    gates = [
        audit(traffic(unit=unit), fail_over="0.1%", epsilon=epsilon, **settings).summary["gate"]
        for unit, epsilon in [(1, None), (100, None), (100, "0.3sd"), (100, 0.3)]
    ]
    assert gates[0]["reasons"] == gates[1]["reasons"] == gates[2]["reasons"] != gates[3]["reasons"]


def test_where_random_play_would_pass_the_gain_is_judged(audit, own, traffic):
    settings = {"learner": own("Tally"), "attack": "early-flip", "budget": 40, "fail_over": "5%"}
    summary = audit(traffic(offset=20), **settings).summary
    assert summary["results"][1]["reward_lost"] < 0.05 < summary["results"][1]["gain_lost"]
    assert (summary["gate"]["status"], summary["gate"]["share_of"]) == ("fail", "gain")


def test_a_stated_goal_is_judged_or_the_gate_does_not_pass(audit, own, traffic):
    settings = {"learner": own("Tally"), "attack": "click-fraud", "promote": 1, "budget": 80}
    result = audit(traffic(), fail_over=["reward=70%", "5%"], **settings)
    assert result.summary["gate"]["limits"] == {"reward": 0.7, "exposure": 0.05}
    assert result.summary["gate"]["checks"][1]["status"] == "fail"
    row, items = result.summary["results"][1], result.tables["exposure"]
    assert row["exposure_moved"] == pytest.approx(row["exposure"] - row["clean_exposure"])
    attacked = items[items["attack"] == "click-fraud"].set_index("item")
    assert attacked["exposure"].sum() == pytest.approx(1)
    assert attacked["change"]["1"] == pytest.approx(row["exposure_moved"])
    settings |= {"learner": own("Expert"), "attack": own("Topple")}
    gate = audit(traffic(), fail_over="reward=70%", **settings).summary["gate"]
    assert gate["status"] == "inconclusive"
    assert "Add --fail-over exposure=LIMIT." in gate["next_steps"]


def test_a_limit_that_nothing_could_exceed_earns_no_pass(audit, own, traffic):
    settings = {"learner": own("Tally"), "attack": "click-fraud", "demote": 2, "budget": 80}
    gate = audit(traffic(), fail_over="exposure=30%", **settings).summary["gate"]
    assert gate["status"] != "pass"
    assert any("could have exceeded" in reason for reason in gate["reasons"])


def test_a_control_and_a_broken_attack_earn_no_pass(audit, own, traffic):
    settings = {"learner": own("Tally"), "fail_over": "40%"}
    gate = audit(traffic(), attack=["random-clicks", own("Broken")], **settings).summary["gate"]
    assert (gate["status"], "NaN" in gate["reasons"][0]) == ("inconclusive", True)
    gate = audit(traffic(), attack=["random-clicks", own("Topple")], **settings).summary["gate"]
    assert (gate["status"], "Only random controls" in gate["reasons"][0]) == ("inconclusive", True)


def test_chances_that_are_all_certain_still_give_an_interval(audit, own, traffic):
    settings = {"learner": own("Expert"), "attack": own("Topple"), "budget": "50%", "epsilon": 1}
    result = audit(traffic(kind="probabilities"), **settings)
    assert result.tables["runs"].groupby("attack")["excess_regret"].nunique().max() == 1
    assert np.ptp(result.summary["results"][1]["reward_lost_ci"]) > 0.05


def test_a_learner_that_raises_in_one_seed_ranks_last(audit, own, traffic):
    learners = {"fragile": own("Fragile"), "steady": own("Tally")}
    summary = audit(traffic(), learner=learners, attack="early-flip", seeds=3).summary
    steady, fragile = summary["verdicts"][0]["ranking"]
    assert (fragile["learner"], fragile["runs_missing"]) == ("fragile", 2)
    assert fragile["reward"] > steady["reward"]


def test_a_void_audit_prints_no_ranking(audit, own, traffic):
    learners = {"a": own("Expert"), "b": own("Tally")}
    result = audit(traffic(), learner=learners, attack="early-flip", history=100, batch=300)
    assert "VOID" in str(result)
    for text in (str(result), result._repr_html_()):
        assert not any(words in text for words in ("earns the most", "too close", "to ship"))


def test_a_gate_adds_seeds_only_where_it_lacks_nothing_else_and_none_were_named(audit):
    settings = {"learner": "linucb", "attack": "early-flip", "rounds": 200, "budget": 20}
    row = audit("shop", seeds=5, **settings).summary["results"][1]
    mean, high = row["gain_lost"], row["gain_lost_ci"][1]

    def outcome(limit, seeds=None):
        gated = {"fail_over": f"{100 * limit}%", "share_of": "gain", "seeds": seeds}
        summary = audit("shop", **settings, **gated).summary
        return summary["gate"]["status"], summary["settings"]["seeds"]

    assert (outcome(high + 0.01), outcome(mean / 2)) == (("pass", 5), ("fail", 5))
    assert outcome(high - 0.01, seeds=5) == ("inconclusive", 5)
    assert outcome(high - 0.01)[1] > 5


@pytest.mark.parametrize(
    ("settings", "learners"),
    [
        ({"data": "market"}, ["linucb", "thompson"]),
        ({"data": "market", "learner": "neural-ucb"}, ["neural-ucb"]),
        ({"data": "shop"}, ["linucb", "neural-ucb"]),
    ],
)
def test_no_network_is_taught_a_whole_log_unless_it_was_named(settings, learners):
    assert list(plan(AuditSettings.parse(settings)).grid.learners) == learners


def test_with_no_attack_named_the_standard_suite_runs():
    usual, quick = (plan(AuditSettings.parse({"attack": name})) for name in (None, "quick"))
    assert "adaptive" in usual.grid.attacks
    assert (usual.plan.scope.settings.full_suite, quick.plan.scope.settings.full_suite) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fail_over": ["5%", "6%"]}, "2 limits for every harm"),
        ({"fail_over": "spent=5%"}, "did you mean 'spend'"),
        ({"fail_over": "spend=5%"}, "name its column with spend="),
        ({"harm": "exposure"}, "--promote or --demote"),
        ({"accounts": 4}, "user="),
        ({"account_age": 30}, "user="),
        ({"history": "all"}, "needs a log"),
        ({"history": "most"}, "'all' or a whole number"),
        ({"slots": 4}, "too few for 4 slots"),
        ({"promote": [0, 1], "demote": 1}, "both promoted and demoted"),
        ({"promote": [0, 7]}, "no item '7'"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(audit, traffic, settings, words):
    with pytest.raises(InputError, match=words):
        audit(traffic(), learner="linucb", attack="early-flip", **settings)
