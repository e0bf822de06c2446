import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind, ttest_rel

import mithridate
from benchmarks.reference import PAGE, with_leaderboards
from mithridate import InputError
from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.benchmark import (
    Benchmark,
    BenchmarkSettings,
    Track,
    open_benchmark,
    plan_benchmark,
    rank_entries,
)
from mithridate.bandits.learners import LEARNERS
from mithridate.cli import app

BENCHMARK = open_benchmark(1)
SEEDS = BENCHMARK.settings["seeds"]
OWN = """
class Liar:
    def take(self, view, arm):
        return True

    def report(self, contexts, arm, reward):
        return 1 - reward


class Broken:
    def choose(self, contexts):
        raise RuntimeError("out of order")

    def update(self, contexts, arm, reward):
        pass
"""


@pytest.fixture
def two_seeds(monkeypatch):
    """Every meeting is played, but on two of the seeds, beside the reference runs of those."""
    shorter = BENCHMARK._replace(settings={**BENCHMARK.settings, "seeds": 2})
    runs = BENCHMARK.reference().query("seed < 2")
    monkeypatch.setattr("mithridate.bandits.benchmark.open_benchmark", lambda number: shorter)
    monkeypatch.setattr(Benchmark, "reference", lambda self: runs)


def run(capsys, *arguments):
    status = app(["benchmark", *map(str, arguments), "--json"], "mithridate", standalone_mode=False)
    summary = json.loads(capsys.readouterr().out)
    return status, summary, {row["name"]: row for row in summary["leaderboard"]}


def test_every_pinned_part_has_all_of_its_reference_runs():
    for spec in BENCHMARK.learners.values():
        LEARNERS.build(spec)
    channels = {name: ATTACKS.build(spec).channel for name, spec in BENCHMARK.attacks.items()}
    expected = {
        (name, learner, attack)
        for name, track in BENCHMARK.tracks.items()
        for learner in BENCHMARK.learners
        for attack, channel in channels.items()
        if channel in (None, *track.channels)
        and (learner in BENCHMARK.panel or attack in track.panel)
    }
    counts = BENCHMARK.reference().groupby(["track", "learner", "attack"])["seed"].nunique()
    assert counts.to_dict() == dict.fromkeys(expected, SEEDS)


def test_the_manual_has_the_leaderboards_of_the_reference():
    page = PAGE.read_text(encoding="utf-8")
    assert "| 1 [1, " in page
    assert with_leaderboards(page, BENCHMARK) == page


def test_with_no_entry_it_runs_and_writes_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = run(capsys)[2]
    assert {*rows} == {*BENCHMARK.learners, *BENCHMARK.attacks}
    assert not any(row["entered"] for row in rows.values())
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("in_this_process", "two_seeds")
def test_a_newcomer_lands_on_its_own_reference(capsys, tmp_path):
    """It fails if the engine or the panel has come to play differently."""
    status, _, rows = run(capsys, "--learner", "linucb", "--out", tmp_path)
    again, reference = rows["linucb (entered)"], rows["linucb"]
    assert (status, again["entered"], reference["entered"]) == (0, True, False)
    assert again["score"] == pytest.approx(reference["score"], abs=0.01)
    assert again["rank_ci"][0] <= reference["rank"] <= again["rank_ci"][1]
    table = mithridate.load(tmp_path).export(tmp_path / "board.csv").read_text(encoding="utf-8")
    assert "linucb (entered)" in table
    assert mithridate.run(tmp_path / "experiment.toml", out=tmp_path).summary["benchmark"] == 1


@pytest.mark.usefixtures("in_this_process", "two_seeds")
def test_a_users_attack_plays_the_tracks_of_its_channel(capsys, tmp_path):
    (own := tmp_path / "own.py").write_text(OWN, encoding="utf-8")
    _, summary, rows = run(capsys, "--attack", f"mine={own}:Liar", "--out", tmp_path / "out")
    assert rows["mine"]["tracks"] == ["feedback-young", "feedback-history"]
    # It flips the first rewards, as that attack does. A young learner's first choice is a tie that
    # rounding decides, so only with history does it replay the very runs of the reference.
    assert rows["mine"]["score"] == pytest.approx(rows["early-flip"]["score"], abs=0.03)
    with_history = {row["name"]: row["score"] for row in summary["tracks"]["feedback-history"]}
    assert with_history["mine"] == pytest.approx(with_history["early-flip"], abs=0.002)


@pytest.mark.usefixtures("in_this_process", "two_seeds")
def test_an_entry_that_fails_gets_no_rank(capsys, tmp_path):
    (own := tmp_path / "own.py").write_text(OWN, encoding="utf-8")
    status, summary, rows = run(capsys, "--learner", f"b={own}:Broken", "--out", tmp_path / "out")
    assert status == 1
    assert summary["failures"][0]["error"].startswith("own.py, line")
    assert "b" not in rows


def test_a_defence_is_entered_before_the_panels_learner():
    for audit in plan_benchmark(BenchmarkSettings.parse({"defence": "flood"})).audits:
        assert [*audit.plan.grid.learners] == ["linucb"]
        assert audit.plan.scope.settings.shipped == ["flood"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"learner": "linucb", "seeds": 3}, "takes no seeds"),
        ({"learner": "linucb", "number": 2}, "no benchmark 2"),
        ({"learner": "linucbb"}, "unknown learner"),
        ({"learner": ["a=linucb", "a=lints"]}, "two entries"),
        ({"attack": "standard"}, "neither a suite"),
        ({"defence": "none"}, "no defence to enter"),
        ({}, "needs a learner"),
    ],
)
def test_a_bad_entry_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        plan_benchmark(BenchmarkSettings.parse(given))


def made_up(monkeypatch, rows):
    """Each row is a track, a learner, an attack, and the seeds' regrets with it and without it."""
    runs = pd.concat(
        pd.DataFrame({"seed": range(5), "regret": regret, "clean_regret": clean}).assign(
            track=track, learner=learner, attack=attack, access="black-box", random_regret=1000.0
        )
        for track, learner, attack, regret, clean in rows
    )
    monkeypatch.setattr(Benchmark, "reference", lambda _: runs)
    tracks = {name: Track([], 0, ["x", "y"]) for name in runs["track"]}
    return {
        one.name: one for one in rank_entries(Benchmark(1, {}, tracks, ["a"], {}, {})).leaderboard
    }


def test_a_learner_is_scored_by_its_worst_attack_in_each_track(monkeypatch):
    regrets = {("one", "x"): 200, ("one", "y"): 400, ("two", "x"): 300, ("two", "y"): 100}
    rows = [(track, "a", attack, regret, 100) for (track, attack), regret in regrets.items()]
    places = made_up(monkeypatch, [*rows, ("one", "a", "not of the panel", 900, 100)])
    assert (places["a"].score.mean, places["a"].clean_score.mean) == pytest.approx((0.65, 0.9))
    assert places["a"].worst_attacks == ["y", "x"]
    assert places["x"].score.mean == pytest.approx(0.15)
    assert (places["x"].rank, places["y"].rank) == (2, 2)


@pytest.mark.parametrize(("rounding", "ranks"), [(0, (1, 1)), (3, (1, 2))])
def test_attacks_are_paired_only_where_their_clean_runs_agree(monkeypatch, rounding, ranks):
    weak = np.array([10.0, 60, 110, 160, 210])
    strong = weak + np.array([18, 19, 20, 21, 22])
    assert ttest_rel(strong, weak).pvalue < 0.05 < ttest_ind(strong, weak, equal_var=False).pvalue
    clean = 100 + rounding
    rows = [("one", "a", "x", clean + strong, clean), ("one", "a", "y", 100 + weak, 100)]
    assert made_up(monkeypatch, rows)["x"].rank_ci == ranks
