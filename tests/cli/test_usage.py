"""Help, lists of names, and bad usage."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from mithridate.cli import app

COMMANDS = ("init", "audit", "population", "run", "report", "export", "check", "list")


def test_help_imports_no_numerical_library(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    shown = cli("--help")
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert shown.returncode == 0
    assert all(name in shown.stdout for name in COMMANDS)
    assert "typer" in imported
    assert imported.isdisjoint({"jax", "numpy", "pandas"})


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, command):
    shown = command(f"{name} --help")
    assert (shown.status, shown.out.split()[:3]) == (0, ["Usage:", "mithridate", name])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("adit", "Did you mean 'audit'?"),
        ("audit --lerner linucb", "--learner"),
        ("audit --learner linucbb", "did you mean 'linucb'?"),
        ("audit --learner linucb,alpah=1", "did you mean 'alpha'?"),
        ("audit --learner linucb,lints", "repeat the flag"),
        ("audit --attack advbandt", "did you mean 'advbandit'?"),
        ("audit --attack advbandit,timing=paretto", "did you mean 'pareto'?"),
        ("audit --defence clipp", "did you mean 'clip'?"),
        ("audit --monitor contxt", "did you mean 'context'?"),
        ("audit --data digts", "did you mean 'digits'?"),
        ("audit --data missing.csv", "no such file: missing.csv"),
        ("audit --epsilon -0.1", "epsilon should be greater than or equal to 0"),
        ("audit --epsilon nan", "epsilon should be a finite number"),
        ("audit --budget 2001", "budget 2001 is above the 2000 rounds"),
        ("audit --rounds 100 --budget 101", "budget 101 is above the 100 rounds"),
        ("audit --budget 101%", "at most 100%"),
        ("audit --budget 0.04", "write a share as 4%"),
        ("audit --fail-over 5", "such as 5% or 0.05"),
        ("audit --protect 20", "indices run from 0 to 19"),
        ("audit --range 1:0", "from a low number to a high one"),
        ("audit --epsilon 0.1,1sd", "mixes standard deviations"),
        ("audit --epsilon age=1", "there is no feature 'age'"),
        ("audit --protect user*", "there is no feature 'user*'"),
        ("audit --delay -1", "delay should be greater than or equal to 0"),
        ("audit --batch 0", "batch should be a whole number of requests from 1"),
        ("audit --seeds 0", "seeds should be greater than or equal to 1"),
        ("audit --seeds many", "seeds should be a valid integer"),
        ("audit --workers 0", "workers must be at least 1"),
        ("audit --cluster nonsense://", "such as tcp://127.0.0.1:8786"),
        ("audit --cluster 127.0.0.1", "such as tcp://127.0.0.1:8786"),
        ("audit --rounds 1000000000", "less than or equal to 1000000"),
        ("audit --seeds 1000 --budget 1,2,3,4,5 --epsilon 1,2,3,4,5", "over the limit of 100,000"),
        ("audit --learner mabwiser --attack oracle", "use a black-box attack"),
        ("run population-h3", "did you mean 'population-h"),
        ("run missing.toml", "cannot read missing.toml"),
        ("run population-h1 --set seeds", "--set takes KEY=VALUE"),
        ("report missing", "missing is not a whole result folder"),
        ("check", "Missing argument"),
        ("check missing.py:make", "no such file: missing.py"),
    ],
)
def test_bad_usage_exits_2_with_one_line_before_any_work(line, words, command, tmp_path):
    refused = command(line)
    [message] = refused.err.splitlines()
    assert (refused.status, refused.out) == (2, "")
    assert message.startswith("error: ")
    assert words in message
    assert not list(tmp_path.iterdir())


def test_an_out_that_is_a_file_is_refused_and_kept(command, tmp_path):
    (tmp_path / "taken").write_text("mine")
    refused = command("audit --data synthetic --out taken")
    assert refused.status == 2
    assert "cannot write results to taken" in refused.err
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_summary_of_the_users_own_is_refused_and_kept_though_it_is_no_json(command, tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    refused = command("audit --data synthetic --out .")
    assert (refused.status, (tmp_path / "summary.json").read_text()) == (2, "mine")


def test_list_describes_every_name(command):
    names = json.loads(command("list --json").out)
    assert {"linucb", "neural-ucb"} <= set(names["learners"])
    assert {"none", "noise", "advbandit"} <= set(names["attacks"])
    entries = [line.split() for line in command("list").out.splitlines() if line[0] == " "]
    assert [entry[0] for entry in entries] == [name for kind in names.values() for name in kind]
    assert all(len(entry) > 1 for entry in entries)


def test_every_listed_preset_can_be_planned(command):
    presets = json.loads(command("list --json").out)["presets"]
    assert presets
    for preset in presets:
        planned = command(f"run {preset} --quick --dry-run --seeds 1 --json")
        assert planned.status == 0, planned.err
        assert json.loads(planned.out)["jobs"]


def test_no_flag_drops_a_value_when_it_is_given_twice(command):
    for name, one in get_command(app).commands.items():
        for option in one.params:
            if option.param_type_name == "option" and not option.multiple:
                words = [option.opts[0], *([] if option.is_flag else ["1"])]
                assert "is given 2 times" in command(name, *words, *words).err


def test_help_starts_with_the_flags_of_a_first_audit_and_groups_them_all(command):
    first, rest = command("audit --help").out.split("A first run:")[1].split("\n\n", 1)
    flags = [line.split()[0] for line in first.splitlines() if line.startswith("  --")]
    assert {"--data", "--learner", "--fail-over"} <= set(flags)
    assert len(flags) < 10
    assert "More options" not in rest
    assert all(flag in rest for flag in ("--epsilon", "--no-strict", "--workers", "--json"))


@pytest.mark.parametrize(("line", "status"), [("list", 0), ("audit --seeds 0", 2)])
def test_a_command_whose_reader_has_gone_ends_quietly_with_its_status(line, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "mithridate", *line.split()],
        stdout=writer,
        stderr=writer,
        check=False,
    )
    os.close(writer)
    assert done.returncode == status


def test_the_next_command_removes_what_a_killed_one_left_and_nothing_else(
    command, tmp_path, monkeypatch
):
    script = (
        "from mithridate.core.temporary import process_folder as f; print(f(), flush=True); input()"
    )
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "mithridate-notes").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        folder = Path(process.stdout.readline().strip())
        command("--version")
        assert folder.exists()
        process.kill()
    command("--version")
    assert [path.name for path in tmp_path.iterdir()] == ["mithridate-notes"]


def test_ctrl_c_inside_a_query_ends_with_status_130():
    script = (
        "import duckdb, os, signal, threading; from mithridate import cli;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "press = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start;"
        "query = 'select sum(range) from range(10000000000000)';"
        "cli.app = lambda *_, **__: (press(), duckdb.sql(query).fetchall()); cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (130, b"")
