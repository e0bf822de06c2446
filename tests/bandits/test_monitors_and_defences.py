from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest

from mithridate.bandits.audit.analysis.detection import (
    CALIBRATION_RUNS,
    Calibration,
    calibrate,
    detect,
    false_alarms,
)
from mithridate.bandits.audit.analysis.rows import monitors_together
from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.types import Log
from mithridate.bandits.engine.warm_up import (
    fitted_defence,
    fitted_monitor,
    problem_of,
    slates_of,
    warm_up_log,
)
from mithridate.bandits.environments import open_environment
from mithridate.bandits.environments.base import FIRST_CALIBRATION_SEED
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.monitors import CONTEXT_MONITORS, MONITORS
from mithridate.verdict.summaries.bandits import Cell

SIGNS = np.random.default_rng(0).choice(np.float32([-0.3, 0.3]), size=(2_000, 10, 20))


def fitted(monitor, environment):
    return fitted_monitor(monitor, environment, environment.warm_up(0))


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
        alarms = false_alarms(calibration, 0, clean) | detect(calibration, 0, run, clean)
        return {"monitor": name, "seed": 0, **alarms}

    always = row("always", lambda on: np.full(1_000, 1e9))
    weak = row("weak", lambda on: random.normal(size=1_000) + on * attacked)
    uncalibrated = always | {"monitor": "stuck", "detection_rate": 1.0, "false_alarm_rate": 1.0}
    assert always["detection_rate"] == 0
    cell, watched = Cell("", 1_000, "", "", "", 0, 0), pd.DataFrame([always, uncalibrated, weak])
    assert monitors_together(cell, watched)["monitor"] == "weak"


def test_all_monitors_together_rarely_alarm_on_clean_runs_and_each_follows_a_burst_quickly():
    random = np.random.default_rng(0)
    # In one monitor, items recur, so that the highest scores tie. Another's scores are smoothed.
    items, alarms = random.normal(size=300), []

    def clean_run():
        smooth = np.convolve(random.normal(size=319), np.ones(20), "valid")
        return np.stack([random.choice(items, 300), random.normal(size=300), smooth], axis=1)

    for _ in range(60):
        monitors = calibrate(clean_run() for _ in range(CALIBRATION_RUNS))
        for run in (clean_run() for _ in range(30)):
            alarms.append(any(m.alarm(s) is not None for m, s in zip(monitors, run.T, strict=True)))
    assert 0.025 < np.mean(alarms) < 0.065
    assert 150 <= monitors[0].alarm(np.where(np.arange(300) < 150, 0.0, 5.0)) < 170
    assert calibrate(clean_run() for _ in range(CALIBRATION_RUNS - 1)) == []


def test_a_replayed_file_is_judged_out_of_sample_and_calibrates_on_resamples():
    contexts = np.random.default_rng(0).normal(size=(2, 300, 2, 60))
    file, other = (open_environment({"contexts": c, "rewards": c[..., 0]}) for c in contexts)
    monitor = MONITORS["context"]

    def scores(seed):
        return run_trial(Trial(file, LEARNERS["linucb"], 300, seed, monitors=(monitor,))).scores

    fresh = monitor.score(fitted_monitor(monitor, file, file.cross_fits(0)[0]), warm_up_log(other))[
        1
    ]
    assert scores(0).mean() == pytest.approx(float(fresh.mean()), rel=0.05)
    assert np.array_equal(scores(0), scores(1))
    resampled = scores(FIRST_CALIBRATION_SEED)
    assert not np.allclose(resampled, scores(0))
    assert np.isclose(resampled, scores(0).T).any(axis=1).all()


def test_a_monitors_warm_up_on_synthetic_data_has_the_runs_own_hidden_weights():
    synthetic = open_environment("synthetic,noise=0,features=3")
    slates, arms, rewards = warm_up_log(synthetic, synthetic.warm_up(4))
    expected = slates.contexts[np.arange(len(arms)), arms] @ synthetic.weights(4)
    np.testing.assert_allclose(rewards, expected, atol=1e-6)


@pytest.mark.parametrize("features", [20, 200])
def test_defences_keep_their_promised_shares_on_fresh_rounds(features):
    synthetic = open_environment(f"synthetic,features={features},arms=4")
    slates, problem = slates_of(synthetic.span(0, 0, 10_000)), problem_of(synthetic)

    def screened(defence):
        state = fitted_defence(defence, synthetic, 0)
        return jax.vmap(lambda slate: defence.screen(state, slate, problem)[1:])(slates)

    assert 0.04 <= 1 - screened(DEFENCES["skip"])[1].mean() <= 0.06
    assert 0.007 < (screened(DEFENCES["project"])[0] != slates.contexts).any(axis=2).mean() < 0.013


@pytest.mark.parametrize(
    "spec", ["clip", "project", *(f"skip,monitor={name}" for name in CONTEXT_MONITORS)]
)
def test_every_defence_mostly_spares_clean_traffic_and_acts_on_perturbed(digits, spec):
    defence = DEFENCES.build(spec)

    def step(state, slate):
        state, screened, may_learn = defence.screen(state, slate, problem_of(digits))
        return state, (screened != slate.contexts).any() | ~may_learn

    acted = jax.jit(
        lambda slates: jax.lax.scan(step, fitted_defence(defence, digits, 0), slates)[1].mean()
    )
    slates = slates_of(digits.block(0, 0))
    fitted_defence(defence, digits, 0)
    assert acted(slates) < 0.15
    assert acted(slates.moved(SIGNS[:250])) > max(0.2, 3 * acted(slates))


def test_a_learner_that_skips_flagged_rounds_plays_differently(digits):
    bare, guarded = (
        run_trial(Trial(digits, LEARNERS["linucb"], 2_000, 0, defence=DEFENCES[name]))
        for name in ("none", "skip")
    )
    assert 1 - guarded.learned.mean() == pytest.approx(0.05, abs=0.02)
    assert (bare.arm != guarded.arm).any()
