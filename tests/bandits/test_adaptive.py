"""The attack that rehearses, and the search for the breaking budget."""

import numpy as np
import pytest
from recorders import DIARIES, Recorder, calls_to, catalogue

import mithridate
from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.attacks.inversion import Inversion
from mithridate.bandits.audit import specs
from mithridate.bandits.audit.breaking import ShareLost, breaking_budget, next_budget
from mithridate.bandits.audit.plan import plan
from mithridate.bandits.audit.rehearsal import Rehearsal, standings
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.engine.guessing import guessed_rewards
from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments import open_environment
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.threat import Threat

QUIET = {"monitor": "none", "workers": 1, "quiet": True}


class Gullible:
    """Believes the rewards of rounds 15 to 44 alone, and then stops learning."""

    def __init__(self, seed, n_arms, n_features):
        self.totals, self.round = np.zeros(2), 0

    def choose(self, contexts):
        return self.round % 2 if self.round < 45 else self.totals.argmax()

    def update(self, contexts, arm, reward):
        self.totals[arm] += reward * (15 <= self.round < 45)
        self.round += 1


def rehearsal_of(digits, trials, **limits):
    trial = Trial(digits, LEARNERS["linucb"], 1_000, 0, threat=Threat(0.3, 40, **limits))
    return Rehearsal.of(trial, ATTACKS.build(f"adaptive,trials={trials}"))


@pytest.mark.parametrize("trials", [1, 2, 5, 13, 30, 60, 200])
def test_a_rehearsal_keeps_to_its_trials_and_ends_with_the_best_entry_that_it_tried(digits, trials):
    rehearsal, tries = rehearsal_of(digits, trials), []
    for number, heat in enumerate(rehearsal.heats):
        earlier = list(tries)
        for place in range(heat.entries):
            entry = rehearsal.entry(number, place, earlier)
            assert entry.start >= 0 and entry.start + 0.0399 <= entry.end <= 1
            for seed in heat.seeds:
                score = 1_000 * seed + entry.campaign % 5 + entry.start
                tries.append({"entry": np.array(entry), "seed": seed, "score": score})
    assert trials - 3 < len(tries) <= trials
    best = standings(tries)[0]
    assert best.campaign % 5 + best.start == max(t["score"] for t in tries if t["seed"] == 0)


def test_it_tries_every_fixed_attack_of_the_standard_suite_but_only_on_the_channels_held(digits):
    whole = rehearsal_of(digits, 60)
    opening = {campaign.name for campaign in whole.campaigns[: whole.heats[0].entries]}
    fixed = {"decoy", "stealthy-decoy", "advbandit", "early-burst", "early-flip", "fake-users"}
    assert opening >= {*fixed, "click-fraud"}
    confined = rehearsal_of(digits, 60, channels=("rewards",)).campaigns
    assert {phase.attack.channel for one in confined for phase in one.phases} == {"rewards"}


def test_it_finds_a_users_learners_weak_moment_on_seeds_that_are_not_scored(in_this_process):
    arms = {"shared": np.ones((300, 1)), "probabilities": np.tile([0.95, 0.05], (300, 1))}
    attacks = ["early-flip", "adaptive,trials=40"]
    settings = {"learner": Gullible, "attack": attacks, "channel": "rewards", "budget": 22}
    _, fixed, adaptive = mithridate.audit(arms, seeds=2, **settings, **QUIET).summary["results"]
    assert fixed["excess_regret"] == 0
    assert adaptive["reward_lost"] > 0.5
    assert (adaptive["access"], adaptive["channel"]) == ("rehearsal", "rewards")
    assert adaptive["attacks_used"] <= 22 and "rounds" in adaptive["campaign"]
    jobs = plan(AuditSettings.parse({"data": arms, "seeds": 2, "monitor": "none", **settings})).jobs
    assert 38 <= sum("rehearsal" in job.label for job in jobs) <= 40


def test_on_recorded_traffic_no_round_is_guessed_by_a_model_that_saw_it():
    traffic = catalogue(600)
    chances = traffic.pop("probabilities")
    luck = np.random.default_rng(0).random(chances.shape)
    for paid, low, high in ((chances, 0.9, 1), (luck, -0.1, 0.1)):
        environment = open_environment(traffic | {"rewards": paid})
        rounds = environment.span(0, 100, 400)
        guesses = guessed_rewards(environment, 0, rounds)
        assert (
            low
            < np.corrcoef(guesses[rounds.available], rounds.means[rounds.available])[0, 1]
            < high
        )


@pytest.mark.parametrize("swap", [False, True])
def test_inversion_shows_the_arm_that_pays_with_the_features_of_a_poor_one(swap):
    random = np.random.default_rng(0)
    pays = np.eye(3)[random.integers(3, size=400)]
    contexts = 0.4 + random.uniform(-0.02, 0.02, (400, 3, 2))
    contexts[..., 0] += 0.2 * pays
    [learner] = specs.learners([("recorder", Recorder)], False).values()
    environment = open_environment({"contexts": contexts, "rewards": pays})
    trace = run_trial(Trial(environment, learner, 400, 0, Inversion(swap=swap), Threat(0.3, 30)))
    shown = np.array([call[0] for call in calls_to("choose", DIARIES[-1])])
    leads = shown[..., 0][environment.span(0, 0, 400).rewards == 1] - shown[..., 0].mean(axis=1)
    assert trace.attacked.sum() == 30
    assert (leads[trace.attacked] < 0).all() and (leads[~trace.attacked] > 0).all()


@pytest.mark.parametrize("truth", [1, 7, 200, 201, 3_000, 9_999])
def test_the_search_finds_the_smallest_budget_to_a_tenth(truth):
    losses, budget = {}, 200
    while budget is not None:
        mean = 0.05 * budget / truth
        losses[budget] = ShareLost(mean, [0.8 * mean, 1.2 * mean])
        budget = next_budget(losses, 0.05, 5_000)
    found = breaking_budget(losses, 0.05)
    assert len(losses) <= 10
    if truth > 5_000:
        assert found["breaking_budget"] is None
        return
    assert truth <= found["breaking_budget"] <= truth / 0.9
    low, high = found["breaking_budget_ci"]
    assert low < truth / 1.2 and (high is None or high >= truth / 0.8)


def test_an_audit_gives_the_breaking_budget_and_keeps_its_probes_out_of_the_rows(in_this_process):
    settings = {"learner": "linucb", "attack": "early-flip", "rounds": 500, "seeds": 3, **QUIET}
    result = mithridate.audit(budget=40, break_at="20%", **settings)
    [case] = result.summary["verdicts"][0]["ranking"]
    assert result.frame.budget.tolist() == [0, 40]
    found = case["breaking_budget"]
    below = max(tried["budget"] for tried in case["budgets_tried"] if tried["budget"] < found)
    lost = mithridate.audit(budget=[below, found], **settings).frame.reward_lost.tolist()
    assert lost[1] < 0.2 <= lost[2]
    assert f"takes 20% of the reward of linucb is {found}" in " ".join(str(result).split())
