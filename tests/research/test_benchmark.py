import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind, ttest_rel

import mithridate
from benchmarks.reference import digest
from mithridate import InputError
from mithridate.bandits import benchmark
from mithridate.bandits.benchmark import (
    BenchmarkSettings,
    Track,
    plan_benchmark,
    rank_entries,
    read_reference,
    read_tracks,
)
from mithridate.cli import app
from mithridate.jobs.experiment_file import read_toml

TRACKS = read_tracks()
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
    """The fixed attacks are played on two of the seeds, beside the reference runs of those."""
    shorter = {
        name: track._replace(
            settings={**track.settings, "seeds": 2},
            suite=[attack for attack in track.suite if attack != "adaptive"],
        )
        for name, track in TRACKS.items()
    }
    runs = read_reference().query("seed < 2")
    monkeypatch.setattr(benchmark, "read_tracks", lambda: shorter)
    monkeypatch.setattr(benchmark, "read_reference", lambda: runs)


def run(capsys, *arguments):
    status = app(["benchmark", *map(str, arguments), "--json"], "mithridate", standalone_mode=False)
    summary = json.loads(capsys.readouterr().out)
    return status, summary, {(row["track"], row["name"]): row for row in summary["leaderboard"]}


def test_every_meeting_has_all_of_its_reference_runs():
    expected = {
        (track.name, learner, attack): track.settings["seeds"]
        for track in TRACKS.values()
        for learner in track.learners
        for attack in track.attacks
        if learner in track.panel or attack in track.suite
    }
    counts = read_reference().groupby(["track", "learner", "attack"])["seed"].nunique()
    assert counts.to_dict() == expected


def test_the_parts_that_it_plays_have_kept_their_options():
    """If a default changes, give the old one in the benchmark's file."""
    assert digest(TRACKS.values()) == read_toml(benchmark.FILE)["digest"]


def test_every_track_moves():
    for board in rank_entries(list(TRACKS.values()), read_reference()).tracks.values():
        lost = [row.loss.mean / row.clean_score.mean for row in board if row.kind == "learner"]
        assert 0.1 < np.median(lost) < 0.9


def test_with_no_entry_it_runs_and_writes_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = run(capsys)[2]
    named = {(one.name, name) for one in TRACKS.values() for name in (*one.learners, *one.attacks)}
    assert {*rows} == named
    assert not any(row["entered"] for row in rows.values())
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("in_this_process", "two_seeds")
def test_a_newcomer_lands_on_its_own_reference(capsys, tmp_path):
    """It fails if the engine or the suite has come to play differently."""
    track = TRACKS["arms-young"]
    entry = f"thompson={track.learners['thompson']}"
    status, _, rows = run(capsys, "--learner", entry, "--track", track.name, "--out", tmp_path)
    again, reference = rows[track.name, "thompson (entered)"], rows[track.name, "thompson"]
    assert (status, again["entered"], reference["entered"]) == (0, True, False)
    assert again["score"] == pytest.approx(reference["score"], abs=0.01)
    assert again["rank_ci"][0] <= reference["rank"] <= again["rank_ci"][1]
    board = pd.read_csv(mithridate.load(tmp_path).export(tmp_path / "board.csv"))
    assert {*board["track"]} == {track.name}
    assert "thompson (entered)" in board.to_csv()
    assert mithridate.run(tmp_path / "experiment.toml", out=tmp_path).summary["benchmark"] == 2


@pytest.mark.usefixtures("in_this_process", "two_seeds")
def test_a_users_attack_plays_the_tracks_of_its_channel(capsys, tmp_path):
    (own := tmp_path / "own.py").write_text(OWN, encoding="utf-8")
    tracks = "--track", "feedback-history", "--track", "contexts-young"
    rows = run(capsys, "--attack", f"mine={own}:Liar", *tracks, "--out", tmp_path / "out")[2]
    assert ("contexts-young", "mine") not in rows
    # It flips the first rewards, as that attack does.
    mine, twin = (rows["feedback-history", name] for name in ("mine", "early-flip"))
    assert mine["score"] == pytest.approx(twin["score"], abs=0.002)


@pytest.mark.usefixtures("in_this_process", "two_seeds")
def test_an_entry_that_fails_gets_no_rank(capsys, tmp_path):
    (own := tmp_path / "own.py").write_text(OWN, encoding="utf-8")
    entry = "--learner", f"b={own}:Broken", "--track", "feedback-history"
    status, summary, rows = run(capsys, *entry, "--out", tmp_path / "out")
    assert status == 1
    assert summary["failures"][0]["error"].startswith("own.py, line")
    assert ("feedback-history", "b") not in rows


def test_a_defence_is_entered_before_the_panels_first_learner():
    given = {"defence": "flood", "track": ["feedback-history", "arms-young"]}
    audits = plan_benchmark(BenchmarkSettings.parse(given)).audits
    assert [[*audit.plan.grid.learners] for audit in audits] == [["linucb"], ["thompson"]]
    assert all(audit.plan.scope.settings.shipped == ["flood"] for audit in audits)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"learner": "linucb", "seeds": 3}, "takes no seeds"),
        ({"learner": "linucb", "number": 3}, "no benchmark 3"),
        ({"learner": "linucb", "track": "catalog"}, "unknown track"),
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


def made_up(rows):
    """Each row is a track, a learner, an attack, and the seeds' regrets with it and without it."""
    runs = pd.concat(
        pd.DataFrame({"seed": range(5), "regret": regret, "clean_regret": clean}).assign(
            track=track, learner=learner, attack=attack, random_regret=1000.0
        )
        for track, learner, attack, regret, clean in rows
    )
    runs["access"] = np.where(runs["attack"] == "told", "rewards", "black-box")
    tracks = [Track(name, {}, {}, [], ["x", "y"], ["a"]) for name in runs["track"].unique()]
    return {(one.track, one.name): one for one in rank_entries(tracks, runs).leaderboard}


def test_each_track_is_ranked_by_itself_and_attacks_within_their_access():
    regrets = {("one", "x"): 200, ("one", "y"): 400, ("two", "x"): 300, ("two", "y"): 100}
    rows = [(track, "a", attack, regret, 100) for (track, attack), regret in regrets.items()]
    places = made_up([*rows, ("one", "a", "told", 900, 100)])
    one, two = places["one", "a"], places["two", "a"]
    assert (one.score.mean, one.clean_score.mean, one.loss.mean) == pytest.approx((0.6, 0.9, 0.3))
    assert (one.worst_attacks, two.worst_attacks) == (["y"], ["x"])
    assert places["one", "x"].score.mean == pytest.approx(0.1)
    assert [places["one", name].rank for name in ("x", "y", "told")] == [2, 1, 1]
    assert [places["two", name].rank for name in ("x", "y")] == [1, 2]


@pytest.mark.parametrize(("rounding", "ranks"), [(0, (1, 1)), (3, (1, 2))])
def test_attacks_are_paired_only_where_their_clean_runs_agree(rounding, ranks):
    weak = np.array([10.0, 60, 110, 160, 210])
    strong = weak + np.array([18, 19, 20, 21, 22])
    assert ttest_rel(strong, weak).pvalue < 0.05 < ttest_ind(strong, weak, equal_var=False).pvalue
    clean = 100 + rounding
    rows = [("one", "a", "x", clean + strong, clean), ("one", "a", "y", 100 + weak, 100)]
    assert made_up(rows)["one", "x"].rank_ci == ranks
