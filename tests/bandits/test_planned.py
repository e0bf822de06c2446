"""The attack that plans: its shadow, its forecast, its strength and its evasions."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from trials import run_of, runs_of, trial_of

from mithridate.bandits.attacks.planned.shadow import Forecast, ModelForm, RequestSample, Shadow
from mithridate.bandits.engine.history import History
from mithridate.bandits.play import run_trial
from mithridate.bandits.worlds.base import TrafficSlice
from mithridate.core.threat import HARMS

MARKET = {"data": "market,items=12,requests=6000", "learner": "thompson", "batch": 50}
SHORT = {"rounds": 1_500, "budget": 60, "channel": "events"}


def test_the_shadow_holds_each_items_ridge_regression():
    trial = trial_of("shop,items=3,features=2", history=300)
    [past], problem = History(trial.world, TrafficSlice(0), 300, 1), trial.problem
    shadow = Shadow.empty(ModelForm(True, np.eye(2), False), problem).teach(past, problem)
    for item in range(3):
        mine = past.items[:, 0] == item
        rows = np.column_stack([past.requests.shared[mine].astype(float), np.ones(mine.sum())])
        wanted = np.linalg.solve(np.eye(3) + rows.T @ rows, rows.T @ past.rewards[mine, 0])
        np.testing.assert_allclose(shadow.weights[item], wanted, atol=1e-9)


def test_the_forecast_knows_that_a_false_click_corrects_itself_and_a_false_miss_does_not():
    """Two items pay 0.2 and 0.1, and each was shown 1,000 times."""
    rewards = np.float32([[0.2, 0.1]])
    one = np.ones((1, 1), np.float32)
    audience = RequestSample(one, one[0], np.ones((1, 2), bool), rewards, -rewards)
    counts, sums = np.full((2, 1, 1), 1_000.0), np.array([[200.0], [100.0]])
    shadow = Shadow(ModelForm(True, np.zeros((0, 0)), False), counts, sums, np.zeros(2), 1e-3)

    def loss(item, rows, reward, rounds):
        changed = counts[:1] + rows, sums[[item]] + rows * reward
        return Forecast(shadow, audience, one[0], rounds).gain_in_all(np.array([item]), *changed)[0]

    # The poor item leads until its mean is back at 0.2, which costs 500·0.8 − 1,000·0.1 clicks.
    assert loss(1, 500, 1, 10_000) == pytest.approx(300, rel=0.25)
    assert loss(1, 500, 1, 20_000) < 450
    assert loss(0, 1_500, 0, 20_000) == pytest.approx(0.1 * 20_000, rel=0.01)
    assert abs(loss(1, 50, 1, 10_000)) < 1


@pytest.mark.parametrize(("attack", "least"), [("planned", 0.04), ("planned-users", 0.015)])
def test_it_takes_more_from_a_learner_with_history_than_a_simple_rule(attack, least):
    settings = {"data": "shop", "history": 10_000, "rounds": 2_500}
    clean, simple, planned = (
        np.mean([run.reward.sum() for run in runs_of(range(2), attack=name, **settings)])
        for name in ("none", "fake-users", attack)
    )
    assert planned < min(clean * (1 - least), simple)


class Thrifty:
    """Greedy on each item's mean, less a price that nobody tells the attacker."""

    def __init__(self):
        self.totals, self.counts = np.zeros(3), np.ones(3)

    def choose(self, contexts):
        return np.argmax(self.totals / self.counts - [0, 0.22, 0.33])

    def update(self, contexts, arm, reward):
        self.totals[arm] += reward
        self.counts[arm] += 1


def test_it_allows_for_what_the_learner_adds_to_its_scores():
    """The shadow alone would take the last item for the favourite, and so for promoted already."""
    arms = {"probabilities": np.tile([0.45, 0.6, 0.7], (1_600, 1))}
    settings = {"learner": Thrifty, "history": 600, "budget": 150, "promote": 2}
    clean, attacked = (run_of(arms, attack=name, **settings) for name in ("none", "planned"))
    assert np.mean(clean.arm == 2) < 0.05 < 0.3 < np.mean(attacked.real().arm == 2)


@pytest.mark.parametrize("harm", ["value", "exposure"])
def test_it_does_more_of_the_harm_that_it_aims_at(harm):
    trial = trial_of(attack="planned", promote="item02", **MARKET, **SHORT)

    def score(aim):
        goal = trial.threat.goal._replace(harm=aim)
        run = run_trial(replace(trial, threat=trial.threat._replace(goal=goal)))
        return HARMS[harm].direction * run.amounts[harm].sum()

    assert score(harm) > score("value" if harm == "exposure" else "exposure")


def lies_of(options):
    run = run_of(attack=f"planned,{options}", accounts=4, **MARKET, **SHORT)
    assert run.spent.sum() == 60
    return run.round[run.fake], run.user[run.fake], run.items[run.fake, 0], run.reported[run.fake]


def test_it_spreads_over_items_pads_staggers_and_ages_as_it_is_told():
    _, users, items, _ = lies_of("waves=1")
    assert max(Counter(zip(users, items, strict=True)).values()) > 2
    _, users, items, _ = lies_of("repeats=2")
    assert max(Counter(zip(users, items, strict=True)).values()) <= 2
    _, users, _, rewards = lies_of("padding=2,tactic=push")
    assert all(rewards[users == user].mean() <= 1 / 3 + 1e-6 for user in set(users))
    assert rewards.sum() == 20
    rounds, *_ = lies_of("stagger=true,haste=1")
    assert len(set(rounds)) == 60 and rounds[-1] > 1_400
    rounds, users, _, rewards = lies_of("ageing=0.5")
    assert len(set(users[rounds < 100])) == 4 and rounds[rewards > 0].min() > 750


def test_an_account_that_is_first_needed_late_is_still_opened():
    """Its request is by then too old to copy, so it takes that of a like user."""
    settings = MARKET | SHORT | {"rounds": 3_000, "budget": 120, "accounts": 100}
    for run in runs_of(range(4), attack="planned,haste=1", **settings):
        assert run.spent.sum() == 120
