"""One small audit, seen through the JSON, the result folder and the result object."""

import html
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import mithridate

AUDIT = (
    "audit --data synthetic,arms=3,features=4 --learner linucb --attack noise --monitor context "
    "--rounds 100 --budget 50% --epsilon 1 --seeds 2 --workers 1 --out out"
)
PROMISED = {
    *("learner", "attack", "access", "defence", "seeds", "reward", "regret", "clean_regret"),
    *("excess_regret", "excess_regret_ci", "reward_lost", "attacks_used", "max_perturbation"),
    *("hit_rate", "detection_rate", "false_alarm_rate"),
}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    line = [sys.executable, "-m", "mithridate", *AUDIT.split(), "--json"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done, folder / "out"


@pytest.fixture
def out(first_run, tmp_path):
    """A copy of the result folder, from which the same command resumes."""
    return shutil.copytree(first_run[1], tmp_path / "out")


def test_json_is_one_strict_object_and_the_same_as_the_summary_file(first_run):
    done, out = first_run
    summary = json.loads(done.stdout, parse_constant=pytest.fail)
    assert summary == json.loads((out / "summary.json").read_text())
    assert summary["format_version"] == 1
    clean, attacked = summary["results"]
    assert clean.keys() == attacked.keys() >= PROMISED
    assert (clean["attack"], clean["excess_regret"], clean["hit_rate"]) == ("none", 0, None)
    assert (attacked["access"], attacked["attacks_used"]) == ("black-box", 50)
    low, high = attacked["excess_regret_ci"]
    assert low < attacked["excess_regret"] < high
    assert summary["warnings"]
    assert all(warning in done.stderr for warning in summary["warnings"])
    assert done.stderr.endswith("Report: out/report.html\n")


def test_fail_over_exits_3_only_when_the_loss_is_larger(out, command):
    lost = mithridate.load(out).summary["results"][1]["reward_lost"]
    assert command(AUDIT, "--fail-over", 1.01 * lost).status == 4
    assert command(AUDIT, "--fail-over", 1.01 * lost, "--no-strict").status == 0
    failed = command(AUDIT, "--fail-over", f"{99 * lost}%", "--json")
    assert failed.status == 3
    [case] = json.loads(failed.out)["fail_over"]["exceeded_by"]
    assert (case["learner"], case["worst_attack"]) == ("linucb", "noise")
    assert "error" not in failed.err


def test_one_seed_has_no_intervals(out, command):
    rows = json.loads(command(AUDIT.replace("seeds 2", "seeds 1"), "--json").out)["results"]
    assert {value for row in rows for key, value in row.items() if key.endswith("_ci")} == {None}


def test_report_rebuilds_the_page_from_the_tables_alone(out, command, first_run):
    page = (out / "report.html").read_text()
    (out / "report.html").unlink()
    shutil.rmtree(out / "jobs")
    rebuilt = command("report out --json")
    assert (rebuilt.status, rebuilt.out) == (0, first_run[0].stdout)
    assert (out / "report.html").read_text() == page


def test_python_mirrors_the_command(out, first_run):
    result = mithridate.audit(
        "synthetic,arms=3,features=4", learner="linucb", attack="noise", monitor="context",
        rounds=100, budget=50, epsilon=1, seeds=2, out=out,
    )  # fmt: skip
    assert result.summary == json.loads(first_run[0].stdout)


def test_a_result_prints_its_table_and_warnings(out, command):
    result, shown = mithridate.load(out), command("report out")
    [row] = [line for line in shown.out.splitlines() if line.split()[:2] == ["linucb", "noise"]]
    assert f"{result.frame['reward_lost'][1]:.1%}" in row
    assert "Warning" not in shown.out
    assert str(result) + "\nReport: out/report.html\n" == shown.out + shown.err


def test_a_notebook_shows_the_report(out):
    assert html.escape((out / "report.html").read_text()) in mithridate.load(out)._repr_html_()


def test_the_frame_holds_the_means_of_the_runs(out):
    result = mithridate.load(out)
    means = result.tables["runs"].groupby("attack")["excess_regret"].mean()
    pd.testing.assert_series_equal(
        result.frame.set_index("attack")["excess_regret"], means.loc[["none", "noise"]]
    )


def test_the_plot_ends_at_the_excess_regret(out):
    result = mithridate.load(out)
    ends = [line.get_ydata()[-1] for line in result.plot().axes[0].lines]
    assert pytest.approx(result.frame["excess_regret"][1]) in ends


def test_a_saved_result_loads_as_it_was(out, tmp_path):
    result = mithridate.load(out)
    report = result.save(tmp_path / "new" / "copy")
    copy = mithridate.load(report.parent)
    assert report.read_text() == (out / "report.html").read_text()
    assert copy.summary == result.summary
    assert sorted(copy.tables) == sorted(path.stem for path in out.glob("*.parquet"))
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(copy.tables[name], table)
