"""A result folder is replaced whole or not at all, and nobody else's file is touched."""

import errno
import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import mithridate
from mithridate import InputError
from mithridate.jobs.folder import place_attachments, read_folder, seal, set_aside, write_folder
from mithridate.jobs.job import Findings
from mithridate.jobs.runner import JobStore
from mithridate.result import rebuild_report

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
SMALL = {"learner": "linucb", "attack": "early-flip", "monitor": "none", "rounds": 50, "seeds": 1}


def version(number, *tables):
    summary = {"domain": "bandits", "number": number, "saved": ["saved/one"]}
    frames = {name: pd.DataFrame({"number": [number]}) for name in tables}
    return seal(Findings(summary, frames, {"saved/one/weights": bytes([number])}))


def save(findings, folder):
    write_folder(place_attachments(findings, folder), {"report.html": "the report"}, folder)


def opened(folder):
    """The number of the version that the folder holds, in every one of its parts."""
    found = read_folder(folder)
    [saved] = found.summary["saved"]
    parts = [table["number"][0] for table in found.tables.values()]
    assert {*parts, found.files[f"{saved}/weights"][0]} == {found.summary["number"]}
    return found.summary["number"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def one_database(monkeypatch):
    """Starting DuckDB takes longer than writing a small result."""
    with duckdb.connect() as database:
        monkeypatch.setattr("mithridate.core.database.connect", database.cursor)
        yield


class Killed(BaseException):
    pass


@pytest.mark.usefixtures("one_database")
@pytest.mark.parametrize("fault", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_cut_short_at_any_write_a_folder_holds_the_old_result_or_the_new(fault, tmp_path):
    seen = []
    for fatal in count():
        folder, writes = tmp_path / str(fatal), count()
        save(version(1, "runs", "dropped"), folder)
        with pytest.MonkeyPatch.context() as patch:
            for owner, name in [(os, "rename"), (os, "replace"), (os, "unlink"), (os, "mkdir"),
                                (os, "fsync"), (Path, "write_bytes")]:  # fmt: skip
                real = getattr(owner, name)

                def write(*args, real=real, writes=writes, fatal=fatal, **more):
                    if next(writes) >= fatal:
                        raise fault
                    return real(*args, **more)

                patch.setattr(owner, name, write)
            try:
                save(version(2, "runs", "added"), folder)
                break
            except (Killed, InputError):
                pass
        seen.append(opened(folder))
        save(version(3, "runs", "dropped"), folder)
        assert opened(folder) == 3
        assert sorted(os.listdir(folder)) == [  # noqa: PTH208
            "dropped.parquet", "report.html", "runs.parquet", "saved", "summary.json",
        ]  # fmt: skip
    assert seen == sorted(seen)
    assert set(seen) == {1, 2}


@pytest.mark.parametrize(
    "name",
    ["report.html", "summary.json", "runs.parquet", ".lock", "summary.md", "experiment.toml"],
)
def test_a_users_file_is_never_replaced_and_no_work_starts(name, tmp_path):
    (tmp_path / name).write_text('{"tables": ["sales"]}')
    (tmp_path / "sales.parquet").write_text("theirs")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=name):
        mithridate.audit("synthetic", out=tmp_path, **SMALL)
    with pytest.raises(InputError, match=name):
        mithridate.load(FORMAT_1 / "audit").save(tmp_path)
    assert contents(tmp_path) == before


def test_a_folder_of_format_1_is_ours_but_not_for_the_other_domain(tmp_path, in_this_process):
    folder = shutil.copytree(FORMAT_1 / "audit", tmp_path / "audit")
    (folder / "sales.parquet").write_text("theirs")
    before = contents(folder)
    with pytest.raises(InputError, match="holds a result of bandits"):
        mithridate.population(attack="random", out=folder)
    assert contents(folder) == before
    mithridate.audit("synthetic", out=folder, quiet=True, **SMALL)
    assert mithridate.load(folder).frame["rounds"][0] == 50
    assert not (folder / "monitors.parquet").exists()
    assert (folder / "sales.parquet").read_text() == "theirs"


def test_an_earlier_attacker_keeps_its_folder_and_a_repeated_one_gets_no_other(tmp_path):
    for number, name in [(1, "one"), (2, "one-2"), (1, "one"), (2, "one-2"), (3, "one-3")]:
        save(version(number, "runs"), tmp_path)
        assert read_folder(tmp_path).summary["saved"] == [f"saved/{name}"]
    assert sorted(contents(tmp_path / "saved").values()) == [b"\1", b"\2", b"\3"]


def test_a_result_folder_reads_back_as_written(tmp_path):
    table = pd.DataFrame({"learner": ["=1+1", "<b>"], "regret": [1.5, np.nan]})
    summary = {"domain": "bandits", "interval": np.array([np.nan, 2.0])}
    folder = tmp_path / "it's [odd]*"
    write_folder(seal(Findings(summary, {"runs": table}, {"maps/a.toml": b"x"})), {}, folder)
    found = read_folder(folder)
    assert found.summary["interval"] == [None, 2.0]
    assert found.files == {"maps/a.toml": b"x"}
    pd.testing.assert_frame_equal(found.tables["runs"], table)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format_version": 99}, "upgrade Mithridate"),
        ({"files": ["../elsewhere"]}, "lies outside it"),
        ({"tables": ["missing"]}, "has no file missing.parquet"),
    ],
)
def test_a_bad_result_folder_is_refused(changes, words, tmp_path):
    summary = {"format_version": 1, "tables": [], "files": []} | changes
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match=words):
        read_folder(tmp_path)


@pytest.mark.parametrize(
    ("link", "target"),
    [
        (".mithridate-report.html.partial", "weights"),
        ("report.html", "weights"),
        (".lock", "weights"),
        ("saved/one", "."),
        (".mithridate-arriving", "."),
        (".mithridate-arriving/saved", "."),
        (".mithridate-unfinished", "."),
        ("jobs", "."),
    ],
)
def test_no_link_in_a_received_folder_is_followed(link, target, tmp_path, no_report):
    received, mine = shutil.copytree(FORMAT_1 / "audit", tmp_path / "received"), tmp_path / "mine"
    mine.mkdir()
    (mine / ("weights" if link != "saved/one" else "other")).write_text("mine")
    shutil.copy(received / "summary.json", mine)
    (received / link).parent.mkdir(exist_ok=True)
    (received / link).symlink_to(mine / target)
    if link.endswith("arriving/saved"):
        shutil.copy(received / "summary.json", received / ".mithridate-arriving")
    before = contents(mine)
    for write in (
        lambda: rebuild_report(received),
        lambda: mithridate.load(FORMAT_1 / "audit").save(received),
        lambda: save(version(1, "runs"), received),
        lambda: JobStore(received / "jobs").put("key", {}),
    ):
        with suppress(InputError):
            write()
    assert contents(mine) == before


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a stored job was unpickled",)


def test_a_received_job_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "key.npz", total=np.array([Bomb()]))
    assert "key" not in JobStore(tmp_path)


def test_an_earlier_result_is_copied_to_a_numbered_folder_unless_it_is_the_same(tmp_path):
    folder, kept = tmp_path / "audit", []
    for number in (1, 1, 2, 3):
        new = place_attachments(version(number, "runs"), folder)
        kept.append(set_aside(folder, new))
        save(new, folder)
    assert kept == [None, None, tmp_path / "audit-1", tmp_path / "audit-2"]
    assert [opened(path) for path in sorted(tmp_path.iterdir())] == [3, 1, 2]
