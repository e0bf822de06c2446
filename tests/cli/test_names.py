"""Names are listed, and bad ones refused, without JAX."""

import subprocess
import sys

import pytest

from mithridate.catalogue import as_text
from mithridate.core.names import FILE

WITHOUT_JAX = "import sys; sys.modules['jax'] = None; from mithridate.cli import main; main()"


def test_the_stored_names_are_those_of_the_registries():
    assert FILE.read_text("utf-8") == as_text(), "run python -m mithridate.catalogue"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("list", "stealthy-decoy"),
        ("audit --learner a=linucb,alpah=1", "did you mean 'alpha'?"),
        ("audit --attack advbandit,timing=paretto", "did you mean 'pareto'?"),
        ("audit --data digts", "did you mean 'digits'?"),
        ("population --collective implicit+swram", "did you mean 'swarm'?"),
        ("population --map detuor", "unknown map"),
        ("run advbandit-fig2 --set monitor=contxt", "did you mean 'context'?"),
        ("check linubc", "did you mean 'linucb'?"),
    ],
)
def test_the_command_answers_without_jax(line, words):
    command = [sys.executable, "-c", WITHOUT_JAX, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == (0 if line == "list" else 2), done.stderr
    assert words in done.stdout + done.stderr
