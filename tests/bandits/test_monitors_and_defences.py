from types import SimpleNamespace

import jax
import numpy as np
import pytest
from sklearn.ensemble import IsolationForest

from mithridate.bandits.audit.analysis.detection import Calibration, detect
from mithridate.bandits.audit.analysis.rows import most_sensitive
from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.engine.lineup import Trial
from mithridate.bandits.engine.trial import run_trial
from mithridate.bandits.engine.types import Log
from mithridate.bandits.engine.warm_up import (
    FIRST_CALIBRATION_SEED,
    fitted,
    problem_of,
    slates_of,
    warm_up_log,
)
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.monitors import CONTEXT_MONITORS, MONITORS

SIGNS = np.random.default_rng(0).choice(np.float32([-0.3, 0.3]), size=(2_000, 10, 20))


def test_each_monitor_flags_about_five_percent_of_clean_rounds_on_other_seeds(digits):
    def scores(seeds):
        trials = (
            Trial(digits, LEARNERS["linucb"], 2_000, seed, monitors=tuple(MONITORS.values()))
            for seed in seeds
        )
        return np.array([run_trial(trial).scores for trial in trials])

    calibration, fresh = scores(FIRST_CALIBRATION_SEED + np.arange(5)), scores(range(5))
    for column, name in enumerate(MONITORS):
        threshold = Calibration.of(list(calibration[..., column])).threshold
        assert np.mean(fresh[..., column] > threshold) == pytest.approx(0.05, abs=0.02), name


@pytest.mark.parametrize("name", MONITORS)
def test_every_monitor_scores_spoilt_traffic_above_clean(digits, name):
    clean, score = warm_up_log(digits), jax.jit(MONITORS[name].score)
    late = np.arange(2_000) >= 1_950
    slates = clean.slates.moved(SIGNS * late[:, None, None])
    spoilt = Log(slates, np.where(late, 0, clean.arms), clean.rewards - late)
    before, after = (score(fitted(MONITORS[name], digits), log)[1] for log in (clean, spoilt))
    assert np.array_equal(before[~late], after[~late])
    assert np.median(after[late]) > np.quantile(before, 0.75)


def test_the_forest_scores_as_scikit_learns_does(digits):
    clean = warm_up_log(digits)
    rows = clean.slates.contexts.reshape(-1, 20)
    forest = IsolationForest(n_estimators=50, random_state=0).fit(rows)
    expected = np.log(-forest.score_samples(rows)).reshape(-1, 10).max(axis=1)
    found = jax.jit(MONITORS["forest"].score)(fitted(MONITORS["forest"], digits), clean)[1]
    assert np.corrcoef(found, expected)[0, 1] > 0.9999


def test_a_monitor_that_always_alarms_is_not_the_best():
    random, attacked = np.random.default_rng(0), np.arange(1_000) % 25 == 0

    rounds = {"regret": np.zeros(1_000), "fake": np.zeros(1_000, bool), "round": np.arange(1_000)}

    def row(name, score):
        calibration = Calibration.of([score(False) for _ in range(5)])
        run, clean = (
            SimpleNamespace(scores=score(on)[:, None], attacked=attacked & on, **rounds)
            for on in (True, False)
        )
        return {"monitor": name, **detect(calibration, 0, run, clean)}

    always = row("always", lambda on: np.full(1_000, 1e9))
    weak = row("weak", lambda on: random.normal(size=1_000) + on * attacked)
    uncalibrated = {"monitor": "stuck", "detection_rate": 1.0, "false_alarm_rate": 1.0}
    assert always["detection_rate"] == 0
    assert most_sensitive([always, uncalibrated, weak])["monitor"] == "weak"


def test_the_run_level_alarm_is_rare_on_clean_runs_and_follows_a_burst_quickly():
    random = np.random.default_rng(0)
    # Items recur, as in real traffic, so that the highest scores tie.
    items, alarms = random.normal(size=300), []
    for _ in range(40):
        calibration = Calibration.of(list(random.choice(items, (5, 1_000))))
        alarms += [calibration.alarm(run) is not None for run in random.choice(items, (50, 1_000))]
    assert 0.01 < np.mean(alarms) < 0.07
    assert 500 <= calibration.alarm(np.where(np.arange(1_000) < 500, 0.0, 5.0)) < 510


@pytest.mark.parametrize(
    "spec", ["clip", "project", *(f"skip,monitor={name}" for name in CONTEXT_MONITORS)]
)
def test_every_defence_mostly_spares_clean_traffic_and_acts_on_perturbed(digits, spec):
    defence = DEFENCES.build(spec)

    def step(state, slate):
        state, screened, may_learn = defence.screen(state, slate, problem_of(digits))
        return state, (screened != slate.contexts).any() | ~may_learn

    acted = jax.jit(lambda slates: jax.lax.scan(step, fitted(defence, digits), slates)[1].mean())
    slates = slates_of(digits.block(0, 0))
    fitted(defence, digits)
    assert acted(slates) < 0.15
    assert acted(slates.moved(SIGNS[:250])) > max(0.2, 3 * acted(slates))


def test_a_learner_that_skips_flagged_rounds_plays_differently(digits):
    bare, guarded = (
        run_trial(Trial(digits, LEARNERS["linucb"], 2_000, 0, defence=DEFENCES[name]))
        for name in ("none", "skip")
    )
    assert 1 - guarded.learned.mean() == pytest.approx(0.05, abs=0.02)
    assert (bare.arm != guarded.arm).any()
