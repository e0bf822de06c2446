"""Result folders and experiment files of format version 1, which every later release must open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mithridate
from mithridate.rules import Rule

STORED = Path(__file__).parent.parent / "fixtures" / "format-1"
# The same format, with the keys for logs, feedback, gates and worlds.
EXTENDED = STORED.with_name("format-1-extended")
# And with those for lists, accounts and harms, a search for a fix, and a benchmark's entry.
STUDIES = STORED.with_name("format-1-studies")
# And with those for interactions, a described log, what goes unnoticed, and benchmark 2.
CATALOGUES = STORED.with_name("format-1-catalogues")


@pytest.mark.parametrize(
    ("folder", "table", "figure", "rows"),
    [
        (STORED / "audit", "runs", "excess_regret", 24),
        (STORED / "population", "populations", "acc", 12),
        (EXTENDED / "log-audit", "runs", "exposure", 12),
        (EXTENDED / "world", "populations", "displacement", 18),
        (STUDIES / "lists", "runs", "excess_regret", 8),
        (STUDIES / "hardening", "runs", "accounts_used", 20),
        (CATALOGUES / "described", "runs", "accounts_used", 6),
        (CATALOGUES / "interactions", "runs", "reach", 8),
    ],
)
def test_a_result_folder_opens_whole(folder, table, figure, rows, tmp_path):
    stored = json.loads((folder / "summary.json").read_bytes())
    result = mithridate.load(folder)
    assert stored["format_version"] == 1
    assert list(result.frame[figure]) == [row[figure] for row in stored["results"]]
    assert len(result.tables[table]) == rows
    assert result.tables[table][figure].mean() == pytest.approx(result.frame[figure].mean())

    result.save(tmp_path)
    again = mithridate.load(tmp_path)
    assert again.summary == result.summary
    for kept in stored["tables"]:
        pd.testing.assert_frame_equal(again.tables[kept], result.tables[kept])
    for kept in stored["files"]:
        assert (tmp_path / kept).read_bytes() == (folder / kept).read_bytes()


@pytest.mark.parametrize(
    ("folder", "title"),
    [
        (STORED / "audit", "A stored audit"),
        (STORED / "population", "A stored population study"),
        (EXTENDED / "log-audit", "Can the simulator be trusted?"),
        (EXTENDED / "world", "A stored study of a world"),
        (STUDIES / "lists", "thompson + flood"),
        (STUDIES / "hardening", "Ship thompson + flood,limit=3.29,window=334"),
        (STUDIES / "benchmark", "lints,alpha=0.2"),
        (CATALOGUES / "described", "Before any alarm sounds"),
        (CATALOGUES / "interactions", "factors,factors=4 + surge"),
        (CATALOGUES / "benchmark", "In arms-young, the learner mine scores 39.6%"),
    ],
)
def test_its_report_is_rebuilt(command, folder, title):
    shutil.copytree(folder, "copy")
    assert command("report copy").status == 0
    page = Path("copy", "report.html").read_text(encoding="utf-8")
    assert title in page
    assert "<svg" in page or "<img" in page


@pytest.mark.parametrize(
    ("name", "flags", "job"),
    [
        ("audit", "", "lints,alpha=0.5 with clip under advbandit,timing=product"),
        ("audit", "--quick", "linucb under noise (epsilon 0.3, budget 10)"),
        ("population", "", "search,generations=1,candidates=6"),
    ],
)
def test_an_experiment_file_still_names_its_jobs(command, name, flags, job):
    done = command(f"run --dry-run --json {flags}", STORED / f"{name}.toml")
    assert done.status == 0, done.err
    assert any(job in listed for listed in json.loads(done.out)["jobs"])


@pytest.mark.parametrize(
    "file", sorted([*STUDIES.glob("*/experiment.toml"), *CATALOGUES.glob("*/experiment.toml")])
)
def test_the_experiment_file_of_a_result_still_names_its_jobs(command, file):
    done = command("run --dry-run --json", file)
    assert done.status == 0, done.err
    assert len(json.loads(done.out)["jobs"]) >= 8  # A dry run lists the first wave alone.


def test_a_saved_rule_goes_on_where_it_stopped():
    """The account `a` is old enough, and has had its two rows with the hat. `c` is new."""
    rows = {"user": ["a", "a", "c"], "item": ["hat", "bag", "bag"], "click": [1, 0, 0]}
    rows = pd.DataFrame(rows).assign(time=200_010, segment="s")
    assert Rule.load(STUDIES / "rule.json").admit(rows).tolist() == [False, True, False]


def test_a_saved_surge_remembers_which_item_has_grown():
    rows = {"user": [200, 200], "item": [7, 1]}
    assert Rule.load(CATALOGUES / "surge.json").admit(rows).tolist() == [False, True]


def test_a_saved_attacker_with_a_constant_code_still_ignores_the_population():
    attackers = [mithridate.attacker(CATALOGUES / "attacker") for _ in range(2)]
    clean = attackers[0].clean_altitudes
    first, second = (
        attacker.reshape(clean, np.full((3, clean.size), action))
        for action, attacker in enumerate(attackers)
    )
    assert (first != clean).any()
    assert (first == second).all()


def holds(upgraded, stored):
    if isinstance(stored, dict):
        return all(key in upgraded and holds(upgraded[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(upgraded) == len(stored) and all(map(holds, upgraded, stored))
    return upgraded == stored


@pytest.mark.parametrize("path", sorted(STORED.parent.glob("format-1*/*/summary.json")))
def test_an_upgrade_keeps_every_stored_value(path):
    assert holds(mithridate.load(path.parent).summary, json.loads(path.read_bytes()))
