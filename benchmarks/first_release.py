"""Run the first release, from git, with the same libraries as this one."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

COMMIT = "8ad0258"
ROOT = Path(__file__).parent.parent


@contextmanager
def checked_out() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def importing(tree: Path) -> dict[str, str]:
    """An environment in which Python finds that tree's package and benchmarks first."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(tree / "src"), str(tree)])}
