"""A log's simulator goes on from the log, knows its limits, and can be audited."""

import pickle

import numpy as np
import pandas as pd
import pytest
from forms import ARMS, CLICKS, USERS, arrays, write
from made_logs import item_means

import mithridate
from mithridate.bandits.audit.jobs import Simulation
from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.logs import simulator as simulating
from mithridate.bandits.worlds.logs.fitting import fit_job
from mithridate.verdict.estimates import MODEL_SPREAD, Samples

RANDOM = np.random.default_rng(1)
SMALL = {"attack": "early-flip", "monitor": "none", "seeds": 2, "workers": 1, "quiet": True}
TAUGHT = []
ITEMS = np.array(["ash", "birch", "cedar"])


def checked(data, options="model=linear"):
    """The fitted simulator, and all that its checks found."""
    data = data if isinstance(data, dict) else {"table": data}
    simulator = open_world(data | {"options": options})
    simulation, fit = Simulation.of("log", simulator), fit_job(simulator.fit_inputs)
    return simulator.for_jobs(0).fitted(fit), simulation.facts({simulation.job.key: fit})


def table(items, chances, **columns):
    clicks = np.random.default_rng(2).random(len(items)) < chances
    return pd.DataFrame({"action": ITEMS[items], "click": clicks * 1, **columns})


def times(count):
    return pd.date_range("2026-03-01", periods=count, freq="min")


def test_a_sound_log_agrees_with_its_simulator_and_with_the_truth():
    _, facts = checked(arrays(propensities=np.full(600, 1 / 3)))
    assert not facts.too_thin and not facts.contradictions
    assert facts.importance_weight == pytest.approx(1) and facts.held_out_gain.low > 0.25
    for policy, value in zip(facts.policies, (1 / 3, 0.8, 0.1), strict=True):
        assert policy.doubly_robust.low < value < policy.doubly_robust.high


@pytest.mark.parametrize("has_times", [True, False])
def test_a_policy_that_shifts_as_all_rates_rise_is_seen_through_or_contradicted(has_times):
    late = np.arange(4_000) >= 2_000
    share = np.where(late, 0.9, 0.1)
    birch = (np.random.default_rng(0).random(4_000) < share) * 1
    log = table(
        birch, 0.25 + 0.4 * late - 0.15 * birch, propensity=np.where(birch, share, 1 - share)
    )
    simulator, facts = checked(log.assign(timestamp=times(4_000)) if has_times else log)
    assert bool(facts.contradictions) != has_times and not facts.too_thin
    if has_times:
        np.testing.assert_allclose(item_means(simulator).mean(0), [0.65, 0.5], atol=0.06)


def test_propensities_that_leave_items_unexplored_are_a_contradiction():
    hidden = np.random.default_rng(0).integers(3, size=3_000)
    _, facts = checked(table(hidden, 0.1 + 0.3 * hidden, propensity=1.0))
    assert facts.importance_weight == pytest.approx(1 / 3)
    assert "should average 1" in facts.contradictions[0]


def test_arms_that_a_segment_never_met_have_no_support():
    plan, other = np.random.default_rng(0).integers(2, size=(2, 3_000))
    log = table(np.where(other, 2, plan), 0.2 + 0.3 * other, plan=np.array(["free", "paid"])[plan])
    run = checked(log)[0].block(0, 0)
    assert (run.unsupported == np.pad(run.requests.shared[:, ::-1], [(0, 0), (0, 1)])).all()


@pytest.mark.parametrize("luck", ["position", "request", "user"])
def test_equal_items_are_not_told_apart_by_positions_or_by_shared_luck(luck):
    random, request = np.random.default_rng(0), np.arange(900).repeat(3)
    group = request // 15 if luck == "user" else request
    chances = (
        np.tile([0.6, 0.2, 0.05], 900) if luck == "position" else random.random(900)[group] < 0.3
    )
    about = {f"x{at}": random.normal(size=900).round(3)[group] for at in range(3)}
    items = random.random((900, 3)).argsort(axis=1).ravel()
    log = table(items, chances, request_id=request, position=np.tile([1, 2, 3], 900), **about)
    _, facts = checked(log.assign(user_id=group) if luck == "user" else log, "model=forest")
    [reason] = facts.too_thin
    assert ("items do not differ" if luck == "position" else "no better than") in reason


def test_a_run_goes_on_from_the_end_of_the_log_with_what_is_still_on_offer():
    random, late = np.random.default_rng(0), np.arange(4_000) >= 2_000
    items, users = (
        np.where(random.random(4_000) < 0.5, 0, 1 + late),
        random.integers(50, size=4_000),
    )
    days = np.arange(4_000) // 1_440
    about = {"timestamp": times(4_000), "user_id": users, "account_age_days": 10 * users + days}
    simulator, facts = checked(
        table(items, np.array([0.2, 0.6, 0.1])[items], propensity=0.5, **about)
    )
    requests, _, means, *_ = simulator.payoffs(0, 0, 4_000)
    assert (requests.available == [True, False, True]).all() and means.max() < 0.3
    assert not facts.contradictions
    clock, user, age = (
        simulator.schema.request_column(name, requests, np.arange(4_000)) for name in about
    )
    assert abs(clock - times(8_000)[4_000:]).max() < pd.Timedelta("2min")
    assert np.abs(age - 10 * user - np.arange(4_000, 8_000) / 1_440).max() < 2


def test_a_job_is_sent_only_the_pool_and_the_history(monkeypatch):
    monkeypatch.setattr(simulating, "_MAX_POOLED", 200)
    items = np.random.default_rng(0).integers(3, size=5_000)
    log = table(items, 0.1 + 0.2 * items, user_id=[f"person{at}" for at in range(5_000)])
    whole = open_world({"table": log, "options": "model=linear"})
    assert len(pickle.dumps(whole.for_jobs(100))) < len(pickle.dumps(whole.log)) / 5
    for latest, rows in ((False, log.head(100)), (True, log.tail(100))):
        small = whole.for_jobs(100, latest)
        past = small.logged(0, 100)
        users = small.schema.request_column("user_id", past.requests, np.arange(100))
        assert list(zip(users, past.rewards[:, 0], strict=True)) == list(
            zip(rows.user_id, rows.click, strict=True)
        )
    # Nobody came twice in the log, so nobody does in a run.
    fitted = whole.for_jobs(0).fitted(fit_job(whole.fit_inputs))
    assert len(set(fitted.payoffs(0, 0, 1_000).requests.user)) == 1_000


def test_a_classifier_of_several_grades_predicts_their_mean(tmp_path):
    source = [
        "from sklearn.tree import DecisionTreeClassifier",
        "def make():",
        "    return DecisionTreeClassifier()",
    ]
    random = np.random.default_rng(0)
    items, bounds = random.integers(3, size=1_500), np.array([[0.3, 0.98], [0.65, 0.8], [0.97, 1]])
    rewards = np.array([0, 1, 5])[(random.random((1_500, 1)) > bounds[items]).sum(axis=1)]
    log = pd.DataFrame({"action": ITEMS[items], "reward": rewards})
    simulator, _ = checked(log, f"model={write(tmp_path / 'grades.py', source)}:make")
    own = 5 / (1 + np.exp(-simulator.response.fit.scores)).mean(axis=0)
    np.testing.assert_allclose(own, log.groupby("action").reward.mean(), atol=0.02)
    assert set(simulator.payoffs(0, 0, 2_000).rewards[:, 2]) == {0, 1}


def test_more_seeds_do_not_average_away_the_doubt_about_a_model():
    runs = pd.DataFrame({"loss": np.tile([-1.0, 1.0], 500)})
    assert Samples.of(runs, "loss").estimate().high == pytest.approx(0.062, abs=0.001)
    doubted = Samples.of(runs.assign(**{MODEL_SPREAD: 0.5}), "loss")
    assert doubted.times(2).estimate().high == pytest.approx(2 * np.hypot(0.062, 0.98), abs=0.01)


def test_hillstrom_is_sound_and_has_its_known_rates(shared_data):
    roles = "action=segment,reward=visit,value=spend,outcomes=conversion,model=linear"
    simulator, facts = checked(pd.read_csv(shared_data / "hillstrom/hillstrom.csv.gz"), roles)
    assert not facts.too_thin and not facts.contradictions
    rates, spends = (
        item_means(simulator, field, seeds=40).mean(0) for field in ("means", "values")
    )
    np.testing.assert_allclose(rates, [0.183, 0.106, 0.151], atol=0.004)
    np.testing.assert_allclose(spends, [1.42, 0.65, 1.08], atol=0.1)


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
    mithridate.audit(data, rounds=300, resume=True, **settings)
    assert len(marks.read_text()) == fits == 5
    with pytest.raises(mithridate.InputError, match="more than the 600 requests"):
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
            "never explores some items",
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
    assert phrase in gate["reasons"][0]
    assert ("too thin" if "thin" in phrase else phrase) in warnings
    assert result.summary["results"] == []


def test_play_where_the_log_has_no_support_is_reported(in_this_process):
    actions = np.where(USERS[:, 0] > 0, 0, 1)
    rewards = np.random.default_rng(3).random(600) < 0.5 + 0.4 * np.sign(USERS[:, 1])
    log = arrays(actions=actions, rewards=rewards, options="model=linear")
    log.pop("propensities", None)
    result = mithridate.audit(log, learner=Remembering, **SMALL)
    assert (result.summary["gate"]["status"], result.frame.unsupported[0] > 0.9) == ("void", True)
    assert "hardly ever chose" in " ".join(result.summary["warnings"])
