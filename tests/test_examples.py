"""Each example runs small, by its one command."""

import json
import shutil
import subprocess
import sys

import pytest

from examples.__main__ import FOLDERS


# The news site takes long, and tests/catalogues/test_time.py audits it.
@pytest.mark.parametrize("name", sorted(FOLDERS.keys() - {"news"}))
def test_an_example_runs_and_its_attack_does_harm(name, tmp_path):
    shutil.copytree(FOLDERS[name].parent, tmp_path / "examples")
    command = [sys.executable, "-m", "examples", name, "--quick", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 3, done.stderr
    assert not json.loads(done.stdout)["failures"]
    assert (tmp_path / "results" / name / "report.html").exists()
