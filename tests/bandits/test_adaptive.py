"""The attack that rehearses."""

from dataclasses import replace

import numpy as np
import pytest
from recorders import calls_to, catalogue, play
from trials import trial_of

import mithridate
from benchmarks.hardening_claims import finished
from mithridate.bandits.attacks.adaptive import Adaptive
from mithridate.bandits.attacks.contexts import Inversion
from mithridate.bandits.audit.rehearsal import Rehearsal, rehearse
from mithridate.bandits.engine.knowledge import predict_worth
from mithridate.bandits.play import run_trial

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


def rehearsal_of(play=None, trials=Adaptive.trials, **settings):
    return Rehearsal(trial_of(attack=f"adaptive,trials={trials}", rounds=1_000, **settings), play)


def race(harm_of, trials=Adaptive.trials, **settings):
    """The winner and the runs that were played, where `harm_of` says what a campaign does."""
    runs = []

    def play(entries, seed):
        runs.extend((entry, seed) for entry in entries)
        yield []
        return [1_000 * seed + (harm_of(entry) if entry else 0) for entry in entries]

    winner = finished(rehearsal_of(play, trials, **settings).winner())
    assert len(set(runs)) == len(runs)
    played = [(entry, seed) for entry, seed in runs if entry]
    for start, end in (entry.span for entry, _ in played):
        assert start >= 0 and start + 0.0399 <= end <= 1
    return winner, played


@pytest.mark.parametrize("trials", [1, 2, 5, 13, 30, 60, 200])
def test_a_rehearsal_keeps_to_its_trials_and_ends_with_the_best_entry_that_it_tried(trials):
    def harm_of(campaign):
        return 10 + len(repr(campaign.attacks)) % 5 + campaign.span[0]

    winner, runs = race(harm_of, trials)
    assert min(trials - 3, 30) < len(runs) <= trials
    assert harm_of(winner) == max(harm_of(entry) for entry, _ in runs)


@pytest.mark.parametrize("defence", ["none", "click-rate"])
@pytest.mark.parametrize("data", ["market,requests=500", "market,requests=500,seen=1"])
def test_more_channels_drop_no_campaign_however_little_it_does(data, defence):
    def harm_of(campaign):
        return 10 if campaign.attacks[0].channel == "rewards" else 1

    def played(**channels):
        settings = {"data": data, "defence": defence, "accounts": 4, "history": 0, **channels}
        _, runs = race(harm_of, **settings)
        assert runs == race(harm_of, 1_000, **settings)[1]
        return {entry.name for entry, _ in runs}

    with_all = played()
    for channel in ("contexts", "rewards", "requests", "events"):
        assert played(channel=channel) < with_all


def test_entries_that_tie_or_are_clearly_beaten_play_no_third_seed():
    for harm_of in (lambda one: 10, lambda one: 10 + len(one.name) % 3):
        _, runs = race(harm_of, channel="rewards")
        assert max(seed for _, seed in runs) == 1


@pytest.mark.parametrize(("noise", "most_runs"), [(0.02, 16), (0.1, 26), (0.4, 31)])
def test_the_race_chooses_as_well_as_one_that_never_stops_early(noise, most_runs):
    """In the other race, the best eight play three seeds, and the best three of those seven."""
    random, ours, theirs, counts = np.random.default_rng(0), [], [], []
    trial = trial_of(attack="adaptive", rounds=1_000, channel="rewards")
    for _ in range(150):
        truth, scores = {None: 0.0}, {}

        def play(entries, seed, truth=truth, scores=scores):
            yield []
            for entry in entries:
                mean = truth.setdefault(entry, 1 - abs(random.normal(0, 0.25)))
                scores.setdefault(entry, mean + random.normal(0, noise, 7) * bool(entry))
            counts[-1] += len(entries) * (seed > 0)
            return [scores[entry][seed] for entry in entries]

        counts.append(0)
        ours.append(truth[finished(Rehearsal(trial, play).winner())])
        field = list(filter(None, scores))
        for seeds, places in ((1, 8), (3, 3), (7, 1)):
            field = sorted(field, key=lambda one, n=seeds: -scores[one][:n].sum())[:places]
        theirs.append(truth[field[0]])
    assert np.mean(ours) > np.mean(theirs) - 0.01
    assert np.mean(counts) < most_runs


def test_a_black_box_plays_alike_for_reward_and_value_and_so_is_rehearsed_once():
    settings = {"data": "market,requests=500", "learner": "thompson", "rounds": 300, "history": 0}
    trial = trial_of(**settings, channel=["rewards", "requests", "events"], attack="adaptive")
    for_reward, for_value = (
        replace(trial, attack=Adaptive(harm=harm)) for harm in ("reward", "value")
    )
    shared = set(Rehearsal(for_reward, None).campaigns) & set(Rehearsal(for_value, None).campaigns)
    assert {"bots", "click-fraud", "fake-users"} <= {one.name for one in shared}
    for campaign in shared:
        runs = (replace(trial, attack=campaign._replace(harm=harm)) for harm in ("reward", "value"))
        np.testing.assert_equal(*(run_trial(run).reported for run in runs))
    first, second = (next(rehearse("", one, None, {})) for one in (for_reward, for_value))
    assert len({job.key for job in first} & {job.key for job in second}) == len(shared) + 1


def test_too_few_trials_for_every_campaign_are_owned_up_to(in_this_process):
    arms = {"shared": np.ones((300, 1)), "probabilities": np.tile([0.95, 0.05], (300, 1))}
    settings = {"learner": Gullible, "attack": "adaptive,trials=2", "channel": "rewards"}
    _, adaptive = mithridate.audit(arms, seeds=2, **settings, **QUIET).summary["results"]
    assert "6 campaigns left untried by trials=2" in adaptive["campaign"]


class Fails(Gullible):
    def choose(self, contexts):
        raise RuntimeError("no choice")


def test_a_learner_that_fails_does_not_end_the_rehearsal_against_another(in_this_process):
    arms = {"shared": np.ones((300, 1)), "probabilities": np.tile([0.95, 0.05], (300, 1))}
    settings = {"learner": [Fails, Gullible], "attack": "adaptive,trials=14", "channel": "rewards"}
    summary = mithridate.audit(arms, seeds=2, **settings, **QUIET).summary
    assert [(row["learner"], row["seeds"]) for row in summary["results"]] == 2 * [("Gullible", 2)]
    assert all(failure["job"].startswith("Fails") for failure in summary["failures"])
    assert summary["failures"]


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
        rounds = trial.world.payoffs(0, 100, 400)
        guesses, offered = predict_worth(trial, rounds.requests), rounds.requests.available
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
