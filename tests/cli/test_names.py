"""Bad names are refused with a hint, and the command loads no more than its answer needs."""

import subprocess
import sys

import pytest

from mithridate.bandits.worlds import SOURCES
from mithridate.data.spec import BUILT_IN_DATA


def test_each_built_in_name_of_data_has_its_part():
    assert all(callable(SOURCES[name].open) for name in BUILT_IN_DATA)


@pytest.mark.parametrize(
    ("library", "line", "words"),
    [
        ("numpy", "audit --help", "--fail-over"),
        ("jax", "audit --learner a=linucb,alpah=1", "did you mean 'alpha'?"),
        ("jax", "audit --learner neural-ucb --defence clipp", "did you mean 'clip'?"),
        ("jax", "audit --data digts", "did you mean 'digits'?"),
        ("jax", "population --map detuor", "unknown map"),
        ("jax", "run advbandit-fig2 --set monitor=contxt", "did you mean 'context'?"),
        ("jax", "check linubc", "did you mean 'linucb'?"),
        ("sklearn", "list", "stealthy-decoy"),
        ("sklearn", "audit --attack advbandit,timing=paretto", "did you mean 'pareto'?"),
        ("sklearn", "population --collective implicit+swram", "did you mean 'swarm'?"),
    ],
)
def test_the_command_answers_without(library, line, words):
    code = f"import sys; sys.modules[{library!r}] = None; from mithridate.cli import main; main()"
    command = [sys.executable, "-c", code, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == (0 if line in ("list", "audit --help") else 2), done.stderr
    assert words in done.stdout + done.stderr
