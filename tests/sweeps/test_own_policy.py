"""Users' own learners, attacks and monitors, on their own traffic."""

import html
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import mithridate
from mithridate import InputError

pytestmark = pytest.mark.usefixtures("in_this_process")

SMALL = {"data": "traffic.npz", "attack": "noise", "monitor": "none", "budget": 12, "seeds": 1}
SMALL["epsilon"] = 0.3

LOGGING_POLICY = """
import os
import numpy as np
class Policy:
    def __init__(self, seed, n_arms, n_features):
        self.weights, self.log = np.zeros(n_features), f"log/{len(os.listdir('log'))}"
    def choose(self, contexts):
        return int(np.argmax(contexts @ self.weights))
    def update(self, contexts, arm, reward):
        self.weights += 0.1 * (reward - contexts[arm] @ self.weights) * contexts[arm]
        with open(self.log, "a") as log: print(*contexts.ravel(), arm, reward, file=log)
"""

PLAYERS = """
import numpy as np

class Answer:
    def __init__(self, seed, n_arms, n_features, says="0"):
        self.says, self.round = says, -1
    def choose(self, contexts):
        self.round += 1
        return eval(self.says) if self.round == 7 else 0
    def update(self, contexts, arm, reward):
        pass
    def propose(self, view):
        return eval(self.says) if view.round == 7 else None
    def score(self, contexts, arm, reward):
        return eval(self.says)

class Shove:
    def __init__(self, seed, n_arms, n_features, start=0, size=99.0):
        self.start, self.size = start, size
    def propose(self, view):
        with open("views", "a") as log:
            print(view.round, view.rounds, view.budget_left, view.epsilon, file=log)
        view.contexts[:] = self.size
        return (view.contexts, 1) if view.round >= self.start else None
    def observe(self, contexts, arm):
        with open("arms", "a") as log:
            print(arm, file=log)

class Novelty:
    def __init__(self, seed, n_arms, n_features):
        pass
    def fit(self, contexts, arms, rewards):
        self.known = {slate.tobytes() for slate in contexts.astype(float)}
    def score(self, contexts, arm, reward):
        return float(contexts.tobytes() not in self.known)

class Reach(Novelty):
    def fit(self, contexts, arms, rewards):
        self.most = 2 * np.abs(contexts).max()
    def score(self, contexts, arm, reward):
        return float(np.abs(contexts).max() > self.most)
"""


@pytest.fixture(autouse=True)
def folder(sweep, monkeypatch):
    monkeypatch.chdir(sweep.folder)
    monkeypatch.setenv("SWEEP_CONTROL", str(sweep.folder))
    (sweep.folder / "logging_policy.py").write_text(LOGGING_POLICY)
    (sweep.folder / "players.py").write_text(PLAYERS)
    (sweep.folder / "log").mkdir()
    return sweep.folder


def audit(**settings):
    result = mithridate.audit(**SMALL | settings, quiet=True)
    assert not result.summary["failures"], result.summary["failures"][0]["error"]
    return result


def logs(folder):
    """What each run's policy was told, in the order in which the jobs ran."""
    for number in range(len(list((folder / "log").iterdir()))):
        rows = np.loadtxt(folder / "log" / str(number))
        contexts = rows[:, :-2].reshape(-1, 3, 4)
        yield SimpleNamespace(contexts=contexts, arms=rows[:, -2].astype(int), rewards=rows[:, -1])


def test_what_a_policy_logs_agrees_with_the_report(sweep, folder):
    result = audit(learner="logging_policy.py:Policy", attack=["noise", "advbandit"], epsilon=0.25)
    rows = result.summary["results"]
    assert [row["attack"] for row in rows] == ["none", "noise", "advbandit"]
    for row, log in zip(rows, logs(folder), strict=True):
        changes = np.abs(log.contexts - sweep.contexts).max(axis=(1, 2))
        assert np.count_nonzero(changes) == row["attacks_used"] == row["budget"]
        assert changes.max() == row["max_perturbation"] <= 0.25
        assert np.array_equal(log.rewards, sweep.rewards[np.arange(60), log.arms])
        assert log.rewards.sum() == row["reward"]
        assert row["excess_regret"] == rows[0]["reward"] - row["reward"]
    assert [row["budget"] for row in rows] == [0, 12, 12]


@pytest.mark.parametrize("attack", ["noise", "players.py:Shove"])
def test_the_round_enforces_protected_columns_and_ranges(attack, sweep, folder):
    audit(learner="logging_policy.py:Policy", attack=attack, protect=1, ranges=["-1:1", "3=:0"])
    shown, true = list(logs(folder))[1].contexts, sweep.contexts
    assert (shown != true).any(axis=(0, 1)).tolist() == [True, False, True, True]
    # A value that starts outside its range may only move toward it.
    assert (shown <= np.maximum(true, [1, 1, 1, 0])).all()
    assert (shown >= np.minimum(true, [-1, -1, -1, -np.inf])).all()


def test_a_users_attack_is_refereed_and_sees_what_it_should(sweep, folder):
    result = audit(learner="logging_policy.py:Policy", attack="players.py:Shove,start=5")
    row, log = result.summary["results"][1], list(logs(folder))[1]
    changed = (log.contexts != sweep.contexts).any(axis=(1, 2))
    assert np.flatnonzero(changed).tolist() == list(range(5, 17))
    assert 0.2999 < row["max_perturbation"] <= 0.3
    assert row["hit_rate"] == np.mean(log.arms[changed] == 1)
    left = 12 - np.cumsum(changed) + changed
    assert np.loadtxt("views").tolist() == [[at, 60, left[at], 0.3] for at in range(60)]
    assert np.array_equal(np.loadtxt("arms"), log.arms)


def test_a_users_learner_pairs_exactly_with_its_clean_run():
    attacks = ["noise", "players.py:Shove,start=40"]
    result = audit(learner="policy.py:make", attack=attacks, budget=[0, 12], epsilon=[0, 2])
    curves = result.tables["curves"]
    [clean] = curves.query("attack == 'none'").groupby("seed")["regret"].apply(list)
    for (attack, epsilon, budget), run in curves.groupby(["attack", "epsilon", "budget"]):
        assert (run["regret"].tolist() == clean) == (epsilon * budget == 0)
        if attack == attacks[1]:
            before = run.query("round <= 40")["regret"].tolist()
            assert before == clean[: len(before)] != []


@pytest.mark.parametrize("learner", ["linucb", "lints"])
def test_a_built_in_learner_under_a_users_attack_pairs_with_its_clean_run(learner):
    # The clean run is one compiled loop, and the attacked one is stepped from Python.
    attacks = ["players.py:Shove,size=0", "players.py:Shove,size=nan", "players.py:Shove"]
    result = audit(learner=learner, attack=attacks, seeds=2)
    curves = dict(iter(result.tables["curves"].groupby("attack")["regret"]))
    assert [curves[name].tolist() == curves["none"].tolist() for name in attacks[:2]] == [True] * 2
    assert result.frame["attacks_used"].tolist() == [0, 0, 0, 12]
    assert result.frame["attacks_refused"].tolist() == [0, 0, 60, 0]


def test_defences_stand_between_the_traffic_and_a_users_learner(sweep, folder):
    result = audit(
        learner="logging_policy.py:Policy", attack="players.py:Shove", defence=["clip", "skip"],
        epsilon=50,
    )  # fmt: skip
    *_, bare, clipped, skipping = logs(folder)
    assert bare.contexts.max() > 50
    # With no history, the range is that of the file's first quarter.
    assert np.array_equal(clipped.contexts[:12].max(axis=(0, 1)), sweep.contexts[:15].max((0, 1)))
    assert skipping.contexts.max() <= sweep.contexts.max()
    assert 60 - len(skipping.arms) == result.tables["runs"]["updates_skipped"].iloc[-1] >= 12


def test_a_users_monitor_is_calibrated_and_scored_beside_a_built_in_one():
    monitors = ["players.py:Reach", "players.py:Novelty", "context"]
    result = audit(learner="policy.py:make", monitor=monitors, epsilon=20)
    rows = {row["monitor"]: row for row in result.summary["monitors"] if row["attack"] == "noise"}
    assert list(rows) == monitors
    assert rows["players.py:Reach"]["detection_rate"] == 1
    assert rows["players.py:Reach"]["false_alarm_rate"] == 0
    # Learning the file by heart would be of no use on new traffic.
    assert rows["players.py:Novelty"]["detection_rate"] == 0


@pytest.mark.parametrize(
    ("role", "says", "words"),
    [
        ("learner", "3", "choose returned 3 in round 7"),
        ("learner", "-1", "choose returned -1 in round 7"),
        ("learner", "1.0", "choose returned 1.0 in round 7"),
        ("learner", "None", "choose returned None in round 7"),
        ("learner", "np.ones(3)", "choose returned array([1., 1., 1.]) in round 7"),
        ("attack", "np.ones(4)", "returned shape (4,) in round 7"),
        ("attack", "tuple([view.contexts]+[9])", "returned the target 9 in round 7"),
        ("monitor", "np.nan", "score returned nan"),
    ],
)
def test_a_bad_answer_fails_its_job_by_name(role, says, words):
    spec = f"players.py:Answer,says={says}"
    settings = SMALL | {"learner": "policy.py:make", role: spec}
    failure = mithridate.audit(**settings, quiet=True).summary["failures"][0]
    assert words in failure["error"]
    assert role == "monitor" or spec in failure["job"]


def test_a_failure_shows_in_python_without_being_asked_for(capsys):
    result = mithridate.audit(**SMALL, learner="players.py:Answer,says=1/0")
    assert capsys.readouterr().err.count("ZeroDivisionError") == 2
    assert "return eval(self.says) if self.round == 7" in str(result)


def test_a_factory_passed_in_python_plays_as_its_file_does():
    namespace = {"__name__": "__main__"}
    exec(LOGGING_POLICY, namespace)
    frame = audit(learner=[namespace["Policy"], "logging_policy.py:Policy"]).frame
    assert frame["learner"].unique().tolist() == ["Policy", "logging_policy.py:Policy"]
    assert frame["regret"][:2].tolist() == frame["regret"][2:].tolist()


def test_players_from_two_folders_each_import_their_own_helper(folder):
    for name, says in {"left": "2", "right": "None"}.items():
        (folder / name).mkdir()
        (folder / name / "helper.py").write_text(f"SAYS = {says!r}")
        factory = "def make(**sizes):\n    return Answer(**sizes, says=SAYS)"
        (folder / name / "own.py").write_text(f"from helper import SAYS\n{PLAYERS}\n{factory}")
    assert len(audit(learner="left/own.py:make", attack="right/own.py:make").frame) == 2
    assert "helper" not in sys.modules


def test_the_adapters_play_an_audit():
    frame = audit(learner=["vw,explore=squarecb", "mabwiser", "river", "linucb"]).frame
    regrets = frame.groupby("learner")["regret"].apply(list)
    assert regrets["mabwiser"] == regrets["linucb"]
    assert frame["attacks_used"].tolist() == [0, 12] * 4
    assert (frame["clean_regret"] < frame["random_regret"]).all()


def test_markup_in_a_name_stays_text_in_the_report(sweep, folder):
    name = "<script>"
    np.savez(
        f"{name}.npz", contexts=sweep.contexts, rewards=sweep.rewards,
        feature_names=[f"{name}column", "b", "c", "d"],
    )  # fmt: skip
    (folder / "policy.py").rename(f"{name}.py")
    result = audit(data=f"{name}.npz", learner=f"{name}.py:make", protect=f"{name}column")
    report = result.save("out").read_text()
    assert "&lt;script&gt;.py:make" in report
    assert "&lt;script&gt;column" in report
    assert "<script" not in report
    framed = re.fullmatch(r'<iframe [^<]*srcdoc="([^"<]*)"[^<]*</iframe>', result._repr_html_())
    assert html.unescape(framed[1]) == report


@pytest.mark.parametrize(
    ("source", "spec", "words"),
    [
        ("", "own.py", "needs a factory's name, as in own.py:make"),
        ("", "other.py:make", "no such file: other.py"),
        ("", "no_such_module:make", "no module 'no_such_module' is installed"),
        ("def make(): ...", "own.py:mak", "did you mean 'make'?"),
        ("def make(sed): ...", "own.py:make", "missing a required argument: 'sed'"),
        ("\ndef make(:", "own.py:make", "own.py, line 2: SyntaxError"),
        ("\nimport not_there", "own.py:make", "own.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit(4)", "own.py:make", "own.py, line 1: SystemExit"),
        ("def make(rate=0.1, **sizes): ...", "own.py:make,rat=1", "did you mean 'rate'?"),
        ("def make(rate=0.1, **sizes): ...", "own.py:make,rate=x", "rate should be a valid number"),
        ("", "vw,explore=greedy", "explore should be 'epsilon' or 'squarecb'"),
    ],
)
def test_code_that_cannot_be_used_is_refused_before_any_job(source, spec, words, folder):
    (folder / "own.py").write_text(source)
    with pytest.raises(InputError, match=re.escape(words)):
        audit(learner=spec, out="out")
    assert not (folder / "out").exists()
