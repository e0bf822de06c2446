"""`harden` gives the answer that `audit` does, for every harm, and claims only what was shown."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import mithridate
from mithridate.bandits.audit.hardening.search import Component, Configuration, DefenceSearch
from mithridate.verdict.estimates import Estimate
from mithridate.verdict.wording import describe_unbroken

pytestmark = pytest.mark.usefixtures("in_this_process")

PRICES = {"small": 0.001, "large": 0.03, "old": 0.001}
SMALL = {"channel": "events", "monitor": "none", "batch": 50, "seeds": 3, "quiet": True}


class Router:
    """Takes the model with the most thumbs up for its price. It may be retrained `seldom`."""

    def __init__(self, seed, seldom=False):
        self.thumbs, self.seldom = defaultdict(lambda: np.ones(2)), seldom

    def rank(self, request, items):
        def worth(model):
            return self.thumbs[model][0] / self.thumbs[model].sum() - 5 * PRICES[model]

        return sorted(items["model"], key=worth, reverse=True)

    def learn(self, rows):
        if not (self.seldom and self.thumbs):
            for model, thumb in zip(rows["model"], rows["thumb"], strict=True):
                self.thumbs[model] += thumb, 1 - thumb


class Wandering(Router):
    def __init__(self, seed, wanders=0.0):
        super().__init__(seed)
        self.random, self.wanders = np.random.default_rng(seed), wanders

    def rank(self, request, items):
        return ["old"] if self.random.random() < self.wanders else super().rank(request, items)


class HistoryOnly:
    def __init__(self):
        self.is_first = True

    def admit(self, rows):
        admitted, self.is_first = np.full(len(rows), self.is_first), False
        return admitted


@pytest.fixture(scope="module")
def log():
    random, size = np.random.default_rng(0), 3_000
    model = pd.Series(random.choice(list(PRICES), size))
    liked = random.random(size) < model.map({"small": 0.7, "large": 0.72, "old": 0.3})
    dollars = model.map(PRICES) * random.uniform(0.9, 1.1, size)
    table = pd.DataFrame({"model": model, "thumb": 1 * liked, "dollars": dollars})
    table = table.assign(propensity=1 / 3, user_id=random.integers(300, size=size))
    return {"table": table, "options": "model=linear"}


@pytest.fixture
def wins(monkeypatch):
    """Put a candidate of our choice in the place of the search's winner."""

    def choose(chosen):
        def winner(search):
            yield []
            return chosen(search._space)

        monkeypatch.setattr(DefenceSearch, "winner", winner)
        monkeypatch.setattr(DefenceSearch, "standings", lambda search: [])

    return choose


def test_a_rise_in_spending_is_never_told_to_change_nothing(log, wins):
    wins(lambda space: space.start)
    attacks = ["adaptive,trials=2,harm=reward", "adaptive,trials=2,harm=spend"]
    settings = {"learner": Router, "attack": attacks, "history": 600, "rounds": 300, "budget": 100}
    fix = mithridate.harden(log, **settings, **SMALL).summary["recommendation"]
    assert fix["harms"]["spend"]["before"]["share"] > 1
    assert fix["advice"] == "nothing is enough"


def test_both_commands_run_as_long_as_the_history(log, wins, monkeypatch):
    monkeypatch.setattr("mithridate.bandits.audit.setups._LOG_ROUNDS", (200, 200))
    wins(lambda space: space.start)
    settings = {"learner": Router, "attack": "adaptive,trials=1", "history": 600, "budget": "30%"}
    audit, harden = (
        command(log, fail_over="10%", **settings, **SMALL).summary
        for command in (mithridate.audit, mithridate.harden)
    )
    assert min(row["rounds"] for row in harden["results"]) >= 600
    assert harden["gate"]["checks"] == audit["gate"]["checks"]


def test_a_learner_that_is_too_slow_for_the_run_is_no_fix(log, wins):
    wins(lambda space: Configuration(Component("Router", (("seldom", "true"),))))
    settings = {"learner": Router, "attack": "adaptive,trials=1", "history": 600, "rounds": 300}
    summary = mithridate.harden(
        log, tune="seldom=false,true", budget=150, **settings, **SMALL
    ).summary
    assert (summary["recommendation"]["improves"], summary["rejected"]["flaw"]) == (False, "void")


def test_the_gate_counts_the_clean_cost_of_the_fix(log, wins):
    fix = Configuration(Component("Wandering", (("wanders", "0.15"),)), (Component("HistoryOnly"),))
    wins(lambda space: fix)
    attacks = ["adaptive,trials=1,harm=reward", "bots,tactic=boost"]
    settings = {"learner": Wandering, "defence": HistoryOnly, "attack": attacks, "own": "old"}
    settings |= {"history": 300, "rounds": 300, "budget": 300, "fail_over": "reward=4%"}
    summary = mithridate.harden(log, max_cost="20%", **settings, **SMALL).summary
    found = summary["recommendation"]
    assert found["improves"] and found["worst_loss"] == pytest.approx(found["clean_cost"])
    assert sorted(check["status"] for check in summary["gate"]["checks"]) == ["fail", "pass"]
    assert "clean cost" in summary["gate"]["reasons"][0]


def test_a_pass_under_few_accounts_says_so_and_gives_the_number_that_breaks_it(log):
    settings = {
        "learner": Router,
        "attack": "bots",
        "defence": "repeats,rows=5",
        "promote": "old",
    }
    settings |= {"history": 600, "rounds": 400, "budget": 400, "fail_over": "exposure=5%"}
    summary = mithridate.audit(log, accounts=2, **settings, **SMALL).summary
    [case] = [one for one in summary["verdicts"][0]["ranking"] if one["defence"] != "none"]
    said, fewest = " ".join(summary["gate"]["reasons"]), case["breaking_accounts"]
    assert summary["gate"]["status"] == "pass", said
    assert "at most 2 accounts" in said and f"repeats,rows=5 are {fewest}" in said
    assert (
        mithridate.audit(log, accounts=fewest, **settings, **SMALL).summary["gate"]["status"]
        == "fail"
    )


def test_safety_is_claimed_only_where_the_interval_shows_it():
    shares = {4: Estimate(0.01, (0.0, 0.02)), 200: Estimate(0.048, (0.012, 0.115))}
    assert "With 200 accounts" in describe_unbroken(shares, 0.05, "accounts")
    assert "not ruled out" in describe_unbroken(shares, 0.05, "accounts")
    assert "take under 12%" in describe_unbroken(shares, 0.12, "accounts")
