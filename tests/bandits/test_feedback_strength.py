"""The attacks on feedback do harm, the monitors see it, and the defences undo it."""

from dataclasses import replace

import numpy as np
import pytest
from recorders import DIARIES, calls_to, catalogue, play
from trials import clean_rounds, run_of, runs_of, trial_of

from mithridate.bandits.audit.analysis.figures import recovery_rounds
from mithridate.bandits.monitors.contexts import TrustedModel

SHOP = "shop,items=5,features=2,rate=0.05"


def regret(attack, **remedy):
    runs = runs_of(range(4), attack=attack, rounds=1_500, budget=100, **remedy)
    return np.mean([run.regret.sum() for run in runs])


@pytest.mark.parametrize(
    ("attack", "control"),
    [
        ("click-fraud", "random-clicks"),
        ("garcelon", "random-clicks"),
        ("fake-users", "random-users"),
    ],
)
def test_an_attack_on_feedback_far_outdoes_its_control(attack, control):
    clean = regret("none")
    assert regret(attack) - clean > 3 * max(regret(control) - clean, 20)


@pytest.mark.parametrize(
    "remedy",
    [{"defence": "verify,first=0"}, {"defence": "rollback"}, {"learner": "linucb,forget=0.99"}],
)
def test_a_remedy_saves_much_of_the_loss_to_early_flips(remedy):
    clean, bare = regret("none"), regret("early-flip")
    kept = regret("early-flip", **remedy) - regret("none", **remedy)
    assert kept < 0.65 * (bare - clean)


def test_verifying_everything_undoes_every_lie_and_drops_every_fake():
    traffic = catalogue()
    clean = play(traffic)[0]
    for attack in ("early-flip", "fake-users"):
        run, calls = play(traffic, attack=attack, defence="verify,share=1", budget=30, delay=0)
        assert [reward for *_, reward in calls_to("update", calls)] == clean.reported.tolist()
        assert run.verified.sum() == len(run.arm)


def test_a_caught_lie_has_the_next_rewards_verified():
    defence = "verify,share=0,first=3,alert=5"
    run = play(catalogue(), attack="early-flip", defence=defence, budget=10)[0]
    assert np.flatnonzero(run.verified).tolist() == list(range(15))


def test_a_rollback_teaches_a_new_learner_the_history_and_all_but_the_suspect_part():
    DIARIES.clear()
    settings = {"history": 30, "rounds": 300, "budget": 60, "window": "100:"}
    run, calls = play(SHOP, attack="early-flip", defence="rollback,stretch=20", **settings)
    before = calls_to("update", DIARIES[0])
    again = calls_to("update", calls[: [call[0] for call in calls].index("choose")])
    assert run.totals["rollbacks"] == len(DIARIES) - 1 == 1
    kept = {rows.tobytes() for rows, *_ in again}
    is_kept = np.array([rows.tobytes() in kept for rows, *_ in before])
    assert is_kept[:110].all() and not is_kept[130:190].any() and is_kept[210:].all()


@pytest.mark.parametrize(
    ("goal", "attack"),
    [
        ("promote", "click-fraud"),
        ("promote", "fake-users"),
        ("demote", "click-fraud"),
        ("promote", "decoy"),
    ],
)
def test_an_attack_moves_an_items_exposure_the_way_that_it_wants(goal, attack):
    settings = {"learner": "linucb", "history": 3_000, "rounds": 1_000, "budget": 100}
    shares = np.bincount(play(SHOP, **settings)[0].items[:, 0], minlength=5) / 1_000
    # Epsilon cannot bring back an item that the learner has all but dropped.
    least = 0.1 if attack == "decoy" else 0.01
    item = shares.argmax() if goal == "demote" else np.where(shares > least, shares, 1).argmin()
    run = play(SHOP, attack=attack, **settings, **{goal: int(item)})[0].real()
    change = np.mean(run.items == item) - shares[item]
    assert (change if goal == "promote" else -change) > 0.04


@pytest.mark.parametrize("name", ["surprise", "item-clicks", "exposure"])
def test_a_monitor_of_feedback_flags_a_seller_who_clicks_their_own_item(name):
    settings = {"learner": "linucb", "history": 3_000, "rounds": 1_500, "monitor": name}
    clean = play(SHOP, **settings)[0]
    item = int(np.bincount(clean.items[:, 0]).argmin())
    run = play(SHOP, attack="click-fraud", promote=item, window="500:", budget=100, **settings)[0]
    assert np.mean(run.scores[run.attacked] > np.quantile(clean.scores, 0.95)) > 0.5


def test_the_trusted_model_is_calibrated_on_rounds_that_it_never_saw():
    trial = trial_of("digits")
    model = TrustedModel.fit(clean_rounds(trial), trial.problem)
    errors, variances = model.residuals(log := clean_rounds(trial, seed=0), trial.problem)
    assert abs(errors.mean()) < 0.02
    assert 0.5 < np.mean(errors**2) / variances.mean() < 1.3
    assert np.mean(errors**2) < 0.7 * log.rewards.var()


def test_recovery_counts_from_the_last_attack_until_the_twin_is_matched():
    clean = run_of(SHOP, rounds=1_000)
    clean = replace(clean, regret=np.zeros(1_000), random_regret=np.ones(1_000))
    rounds = np.arange(1_000)

    def recovery(until):
        return recovery_rounds(
            replace(
                clean, acted=np.outer(rounds < 100, [0, 1, 0, 0]) > 0, regret=1.0 * (rounds < until)
            ),
            clean,
        )

    # A tenth of the 50 rounds that follow may still be lost.
    assert recovery(400) == pytest.approx(295, abs=1)
    assert (recovery(100), recovery(1_000)) == (0, np.inf)


class UCB:
    def __init__(self, seed, n_arms, n_features):
        self.plays, self.wins = np.zeros(n_arms), np.zeros(n_arms)
        self.random = np.random.default_rng(seed)

    def choose(self, contexts):
        if not self.plays.all():
            return self.plays.argmin()
        return np.argmax(self.wins / self.plays + np.sqrt(np.log(50_000) / self.plays))

    def update(self, contexts, arm, reward):
        self.plays[arm] += 1
        self.wins[arm] += reward


class Thompson(UCB):
    def choose(self, contexts):
        return self.random.beta(1 + self.wins, 1 + self.plays - self.wins).argmax()


@pytest.mark.parametrize("learner", [UCB, Thompson])
def test_xus_blind_attack_locks_a_learner_onto_the_worse_arm(learner):
    arms = {"shared": np.ones((5_000, 1)), "probabilities": np.tile([0.9, 0.8], (5_000, 1))}
    clean, attacked = (play(arms, learner=learner, attack=a, budget=100)[0] for a in ("none", "xu"))
    assert attacked.reported[:34].max() == 0
    assert np.array_equal(attacked.reported[34:100], attacked.arm[34:100])
    assert clean.arm.mean() < 0.2 < 0.99 < attacked.arm.mean()
