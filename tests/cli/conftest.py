import sys
from types import SimpleNamespace

import pytest

from mithridate.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command line in this process and in an empty folder, which saves starting Python."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["mithridate", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code or 0, out=out, err=err)

    return run
