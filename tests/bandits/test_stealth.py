"""What an attacker takes before any alarm, once it has rehearsed against the monitors."""

import pytest

import mithridate

pytestmark = pytest.mark.usefixtures("in_this_process", "no_report")

AUDIT = {
    "learner": "thompson",
    "channel": "events",
    "attack": ["bots", "adaptive,harm=reward,trials=3"],
    "batch": 100,
    "rounds": 600,
    "budget": 120,
    "accounts": 4,
    "seeds": 3,
    "quiet": True,
}
MARKET = "market,items=12,requests=1000,rate=0.1"


class Blind:
    def score(self, contexts, arm, reward):
        return 0.0


def audited(**settings):
    result = mithridate.audit(MARKET, **AUDIT | settings)
    assert not result.summary["failures"]
    [case] = result.summary["verdicts"][0]["ranking"]
    return result, case


def test_rehearsal_takes_more_before_an_alarm_than_any_attack_that_ignores_the_monitor():
    result, case = audited(monitor="account-repeats")
    clean, *attacked = result.summary["results"]
    assert all(row["any_alarm"]["alarm_rate"] == 1 for row in attacked)
    heedless = max(row["any_alarm"]["lost_before_alarm"] for row in attacked) / clean["reward"]
    unnoticed = case["unnoticed"]
    assert max(heedless, 0) + 0.005 < unnoticed["share"] < case["reward_lost"]
    assert unnoticed["alarm_rate"] < 1
    assert "Before any alarm sounds" in str(result)


def test_a_monitor_that_sees_nothing_leaves_the_whole_worst_case_unnoticed():
    _, case = audited(monitor=Blind)
    assert case["unnoticed"]["attack"] == case["worst_attack"]
    assert case["unnoticed"]["share"] == pytest.approx(case["reward_lost"])
    assert case["unnoticed"]["share_ci"] == pytest.approx(case["reward_lost_ci"])
    assert case["unnoticed"]["alarm_rate"] == 0


def test_without_a_rehearsal_the_report_says_that_there_was_none():
    result, case = audited(monitor="account-repeats", attack="bots")
    assert "unnoticed" not in case
    assert "No attack rehearsed against the monitors" in str(result)
