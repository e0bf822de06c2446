import gc
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mithridate.jobs import workers as executors
from mithridate.jobs.workers import Processes, execute, worker_environment
from mithridate.plugins import finding

# Tests compute as workers do: on one thread, reusing compiled code.
os.environ.update(worker_environment())
# Small runs spend most of their time compiling, which this makes five times as fast.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# The tests already fill every core, and a second worker would import and compile all again.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
# Importing and tracing make many objects and little garbage.
gc.set_threshold(100_000)

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture
def cli(tmp_path):
    """Run the command in a new process, in an empty folder."""

    def run(*arguments):
        command = [sys.executable, "-m", "mithridate", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.fixture(scope="module")
def in_this_process():
    """Jobs run on a thread, and so share the code that other tests have compiled."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Processes, "run", lambda self, call, *_: execute(call))
        patch.setattr(executors, "local_workers", lambda *_: 1)
        patch.setattr(finding, "in_child", lambda function, *arguments: function(*arguments))
        yield


@pytest.fixture
def no_report(monkeypatch):
    """Drawing a report's charts takes longer than a small audit."""
    monkeypatch.setattr("mithridate.result.render_html", lambda page: "no report")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command line in this process and in an empty folder, which saves starting Python."""
    from mithridate.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["mithridate", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code or 0, out=out, err=err)

    return run
