"""What decides a job's numbers besides its settings: our code, the libraries and JAX's setup."""

import hashlib
import os
from functools import cache
from importlib.metadata import version
from pathlib import Path

from mithridate.core.version import VERSION

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")
_DOMAINS = {"bandits", "populations"}
# Every other file counts, so that a new or moved one costs time and never a stale result.
_NEVER_IN_A_JOB = {"cli", "report"}
_SETUP_PREFIXES = ("JAX_", "XLA_")
_HARMLESS_SETUP = ("CACHE", "LOG", "TRACEBACK", "XLA_PYTHON_CLIENT")


@cache
def code_version(domain: str) -> str:
    """A hash of the code that a domain's jobs run, and of the numerical libraries' versions."""
    digest = hashlib.sha256()
    for source in job_sources(domain):
        digest.update(source.read_bytes())
    for library in _LIBRARIES:
        digest.update(version(library).encode())
    return digest.hexdigest()


def job_sources(domain: str) -> list[Path]:
    spared = _NEVER_IN_A_JOB | (_DOMAINS - {domain})
    files = _PACKAGE.rglob("*.py")
    return sorted(file for file in files if file.relative_to(_PACKAGE).parts[0] not in spared)


def versions() -> dict[str, str]:
    return {"mithridate": VERSION, "jax": version("jax"), "numpy": version("numpy")}


def is_numerical_setup(variable: str) -> bool:
    return variable.startswith(_SETUP_PREFIXES) and not any(w in variable for w in _HARMLESS_SETUP)


def numerical_setup() -> dict[str, str]:
    """The environment variables that can change JAX's numbers. Every worker is given these."""
    flags = "--xla_cpu_multi_thread_eigen=false --xla_cpu_parallel_codegen_split_count=1"
    # This halves the time to compile. Later releases dropped the flag, and abort on seeing it.
    if _jaxlib_version().startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"
    given = {name: os.environ[name] for name in sorted(os.environ) if is_numerical_setup(name)}
    return {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags} | given


@cache
def _jaxlib_version() -> str:
    return version("jaxlib")
