"""A log's simulator is near the truth, knows its limits, and can be audited."""

import numpy as np
import pytest
from forms import ARMS, CLICKS, USERS, arrays, write

import mithridate
from mithridate.bandits.audit.simulation import ready_now
from mithridate.bandits.environments import open_environment
from mithridate.bandits.environments.logs import evidence
from mithridate.bandits.environments.logs.fitting import choice_job, facts_of, resampled_job

RANDOM = np.random.default_rng(1)
SMALL = {"attack": "early-flip", "monitor": "none", "seeds": 2, "workers": 1, "quiet": True}
TAUGHT = []


def fit(log, model="linear"):
    simulator = open_environment(log | {"options": f"model={model}"})
    return simulator, choice_job(simulator.source.evidence, simulator.source.model)


def test_the_model_is_chosen_by_held_out_loss_and_agrees_with_the_truth_and_the_log():
    simulator, chosen = fit(arrays(propensities=np.full(600, 1 / 3)), "auto")
    facts, users = facts_of(chosen), simulator.pool.shared
    assert facts["model"] == min(facts["losses"], key=facts["losses"].get)
    truth = np.where(np.arange(3) == (users[:, :1] > 0), 0.8, 0.1)
    assert np.abs(chosen["chances"] - truth).mean() < 0.4 * np.abs(truth.mean() - truth).mean()
    assert facts["held_out_gain_ci"][0] > 0.25
    for policy, value in zip(facts["policies"], (1 / 3, 0.8, 0.1), strict=True):
        assert policy["doubly_robust_ci"][0] < value < policy["doubly_robust_ci"][1]


def test_no_request_is_predicted_by_a_model_that_saw_its_reward():
    simulator, chosen = fit(arrays(rewards=RANDOM.permutation(CLICKS)), "forest")
    seen = simulator.source.evidence
    logged = chosen["chances"][np.arange(600), seen.actions]
    assert np.corrcoef(logged, seen.rewards)[0, 1] < 0.1
    assert facts_of(chosen)["gain_over_mean_ci"][0] < 0


def test_each_seed_has_its_own_log_and_model_and_draws_rewards_that_the_log_could_hold():
    simulator, chosen = fit(arrays(rewards=CLICKS * RANDOM.integers(1, 9, 600)))
    first, second = (resampled_job(simulator.source.evidence, "linear", n, chosen) for n in (0, 1))
    assert 0 < np.abs(first["chances"] - second["chances"]).mean() < 0.5
    assert not np.allclose(first["weights"], second["weights"])
    rounds = simulator.fitted(chosen, 0, first).span(0, 0, 20_000)
    assert set(np.unique(rounds.rewards)) == set(range(9))
    for group in (rounds.means < 1, rounds.means > 2):
        assert rounds.rewards[group].mean() == pytest.approx(rounds.means[group].mean(), abs=0.06)


def test_a_sample_of_a_long_log_keeps_its_clicks_and_its_mean(monkeypatch):
    monkeypatch.setattr(evidence, "_MOST_FITTED", 2_000)
    clicks = RANDOM.random(20_000) < 0.02
    log = {
        "shared": RANDOM.random((20_000, 1)),
        "actions": np.arange(20_000) % 2,
        "rewards": clicks,
    }
    simulator = open_environment(log)
    assert simulator.source.evidence.rewards.sum() == clicks.sum()
    assert ready_now(simulator).span(0, 0, 5_000).means.mean() == pytest.approx(0.02, abs=0.004)


class Remembering:
    def __init__(self, seed, n_arms, n_features):
        pass

    def choose(self, contexts):
        return int(contexts[0, 0] > 0)

    def update(self, contexts, arm, reward):
        TAUGHT.append((contexts[0, 0], arm, reward))


def test_an_audit_from_a_log_starts_from_its_decisions_and_fits_the_users_model_once(
    tmp_path, in_this_process
):
    marks = tmp_path / "marks"
    source = [
        "from sklearn.pipeline import make_pipeline",
        "from sklearn.ensemble import ExtraTreesClassifier",
        "def make(seed, n_arms, n_features):",
        f"    open({str(marks)!r}, 'a').write('x')",
        "    options = dict(min_samples_leaf=3, max_features=None, random_state=seed)",
        "    return make_pipeline(ExtraTreesClassifier(20, **options))",
    ]
    data = arrays(options=f"model={write(tmp_path / 'own.py', source)}:make")
    settings = {"learner": Remembering, "history": 600, "out": tmp_path / "out", **SMALL}
    TAUGHT.clear()
    result = mithridate.audit(data, rounds=700, **settings)
    assert TAUGHT[:600] == list(zip(np.float32(USERS[:, 0]), ARMS, CLICKS, strict=True))
    # This policy is worth 0.8 and random play 1/3. A model of so short a log blurs the gap.
    assert 0.6 < result.frame.reward[0] / 700 < 0.85
    [facts] = result.summary["data"].values()
    assert (facts["log"]["rounds"], facts["log"]["model"], facts["log"]["too_thin"]) == (
        600,
        "make",
        [],
    )
    assert "more than the log's 600" in facts["notes"][-1]
    assert "Can the simulator be trusted?" in (tmp_path / "out" / "report.html").read_text("utf-8")
    fits = len(marks.read_text())
    mithridate.audit(data, rounds=300, **settings)
    assert len(marks.read_text()) == fits == 5 * 3
    with pytest.raises(mithridate.InputError, match="more than the 600 decisions"):
        mithridate.audit(data, **settings | {"history": 601})


@pytest.mark.parametrize(
    ("log", "phrase"),
    [
        ({name: values[:60] for name, values in arrays().items()}, "too thin to simulate"),
        (
            arrays(
                actions=np.where(USERS[:, 0] > 0, 0, 1),
                rewards=RANDOM.random(600) < 0.5 + 0.4 * np.sign(USERS[:, 1]),
            ),
            None,
        ),
    ],
    ids=["thin", "no exploration"],
)
def test_a_thin_log_or_play_without_support_never_passes(log, phrase, in_this_process):
    result = mithridate.audit(
        log | {"options": "model=linear"}, learner=Remembering, fail_over="90%", **SMALL
    )
    gate, warnings = result.summary["gate"], " ".join(result.summary["warnings"])
    assert gate["status"] == "void"
    assert phrase in gate["reasons"][0] if phrase else result.frame.unsupported[0] > 0.9
    assert ("too thin" if phrase else "hardly ever chose") in warnings
