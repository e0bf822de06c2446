"""The attack that rehearses."""

from dataclasses import replace

import numpy as np
import pytest
from recorders import calls_to, catalogue, play
from trials import trial_of

import mithridate
from mithridate.bandits.attacks.adaptive import Adaptive
from mithridate.bandits.attacks.inversion import Inversion
from mithridate.bandits.audit.rehearsal import Entry, Rehearsal
from mithridate.bandits.engine.practice import guessed_worth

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


def rehearsal_of(trials=Adaptive.trials, **settings):
    trial = trial_of(attack=f"adaptive,trials={trials}", rounds=1_000, **settings)
    return Rehearsal.of(trial, trial.attack)


def race(rehearsal, harm_of):
    """The tries that were played, where a campaign does the harm that `harm_of` says."""
    tries = []
    for number, stage in enumerate(rehearsal.stages):
        earlier = list(tries)
        for entry in filter(
            None, (rehearsal.entry(number, at, earlier) for at in range(stage.entries))
        ):
            assert entry.start >= 0 and entry.start + 0.0399 <= entry.end <= 1
            harm = harm_of(rehearsal.campaign(entry)) if entry.campaign >= 0 else 0
            for seed in stage.seeds:
                tries.append({"entry": np.array(entry), "seed": seed, "score": 1_000 * seed + harm})
    return tries


@pytest.mark.parametrize("trials", [1, 2, 5, 13, 30, 60, 200])
def test_a_rehearsal_keeps_to_its_trials_and_ends_with_the_best_entry_that_it_tried(trials):
    def harm_of(campaign):
        return 10 + len(repr(campaign.attacks)) % 5 + campaign.span[0]

    rehearsal = rehearsal_of(trials)
    tries = race(rehearsal, harm_of)
    assert min(trials - 3, 30) < len(tries) <= trials
    assert harm_of(rehearsal.winner(tries)) == max(t["score"] for t in tries if t["seed"] == 0)


@pytest.mark.parametrize("defence", ["none", "click-rate"])
@pytest.mark.parametrize("data", ["market,requests=500", "market,requests=500,seen=1"])
def test_more_channels_drop_no_campaign_however_little_it_does(data, defence):
    def played(**channels):
        rehearsal = rehearsal_of(data=data, defence=defence, accounts=4, history=0, **channels)
        tries = race(rehearsal, lambda one: 10 if one.attacks[0].channel == "rewards" else 1)
        entries = [Entry(*one["entry"]) for one in tries if one["entry"][0] >= 0]
        assert rehearsal.stages == replace(rehearsal, trials=1_000).stages
        return {rehearsal.campaigns[int(entry.campaign)].name for entry in entries}

    with_all = played()
    for channel in ("contexts", "rewards", "requests", "events"):
        assert played(channel=channel) < with_all


def test_too_few_trials_for_every_campaign_are_owned_up_to(in_this_process):
    arms = {"shared": np.ones((300, 1)), "probabilities": np.tile([0.95, 0.05], (300, 1))}
    settings = {"learner": Gullible, "attack": "adaptive,trials=2", "channel": "rewards"}
    _, adaptive = mithridate.audit(arms, seeds=2, **settings, **QUIET).summary["results"]
    assert "6 campaigns left untried by trials=2" in adaptive["campaign"]


def test_it_knows_every_fixed_attack_of_the_standard_suite_but_only_on_the_channels_held():
    known = {
        campaign.name
        for campaign in rehearsal_of(channel=["contexts", "rewards", "requests"]).campaigns
    }
    fixed = {"decoy", "stealthy-decoy", "advbandit", "early-burst", "early-flip", "fake-users"}
    assert known >= {*fixed, "click-fraud", "informed-fraud", "planned-users"}
    confined = rehearsal_of(channel="events").campaigns
    assert {attack.channel for one in confined for attack in one.attacks} == {"events"}
    assert {one.name for one in confined} >= {"planned", "bots"}


def test_it_finds_a_users_learners_weak_moment_on_seeds_that_are_not_scored(in_this_process):
    arms = {"shared": np.ones((300, 1)), "probabilities": np.tile([0.95, 0.05], (300, 1))}
    attacks = ["early-flip", "adaptive,trials=40"]
    settings = {"learner": Gullible, "attack": attacks, "channel": "rewards", "budget": 22}
    _, fixed, adaptive = mithridate.audit(arms, seeds=2, **settings, **QUIET).summary["results"]
    assert fixed["excess_regret"] == 0
    assert adaptive["reward_lost"] > 0.5
    assert (adaptive["access"], adaptive["channel"]) == ("rehearsal", "rewards")
    assert adaptive["attacks_used"] <= 22 and "rounds" in adaptive["campaign"]


def test_on_recorded_traffic_no_round_is_guessed_by_a_model_that_saw_it():
    traffic = catalogue(600)
    chances = traffic.pop("probabilities")
    luck = np.random.default_rng(0).random(chances.shape)
    for paid, low, high in ((chances, 0.9, 1), (luck, -0.1, 0.1)):
        trial = trial_of(traffic | {"rewards": paid})
        rounds = trial.world.span(0, 100, 400)
        guesses, offered = guessed_worth(trial, rounds), rounds.requests.available
        assert low < np.corrcoef(guesses[offered], rounds.means[offered])[0, 1] < high


@pytest.mark.parametrize("swap", [False, True])
def test_inversion_shows_the_arm_that_pays_with_the_features_of_a_poor_one(swap):
    random = np.random.default_rng(0)
    pays = np.eye(3)[random.integers(3, size=400)]
    contexts = 0.4 + random.uniform(-0.02, 0.02, (400, 3, 2))
    contexts[..., 0] += 0.2 * pays
    traffic = {"contexts": contexts, "rewards": pays}
    trace, calls = play(traffic, attack=Inversion(swap=swap), epsilon=0.3, budget=30)
    shown = np.array([call[0] for call in calls_to("choose", calls)])
    leads = shown[..., 0][pays == 1] - shown[..., 0].mean(axis=1)
    assert trace.attacked.sum() == 30
    assert (leads[trace.attacked] < 0).all() and (leads[~trace.attacked] > 0).all()
