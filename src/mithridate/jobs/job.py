"""A job is a pure function of its identity; a study is jobs and their analysis."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from mithridate import __version__

if TYPE_CHECKING:
    import pandas as pd

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn")
_DOMAINS = {"bandits", "populations"}
# Every other file counts, so that a new or moved one costs time and never a stale result.
_NEVER_IN_A_JOB = {"cli", "report"}
_SETUP_PREFIXES = ("JAX_", "XLA_")
_HARMLESS_SETUP = ("CACHE", "LOG", "TRACEBACK", "XLA_PYTHON_CLIENT")

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
Outputs = Mapping[str, Arrays]  # by job key
# A stage of a study yields jobs, goes on once they are done, and returns what it found.
Stage = Generator[Sequence["Job"], None, T]

WORKER_BYTES = 6e8  # Python with JAX and its compiled code
USER_PREFIX = "user-"  # starts the key of a job that depends on users' code


@dataclass(frozen=True, eq=False)
class Job:
    """`function(*arguments, *outputs of needs)`, which returns a flat dict of NumPy arrays.

    `identity` is JSON data that, with the code version of `domain` and the keys of `needs`, fixes
    the output. `cost` is a guess in seconds, and `memory` one in bytes. `user_code` stands for the
    users' code that it runs, which may change its process, and so shares that with no other code.
    What such code reads cannot be known, so there the key fixes the output for one command only.
    """

    label: str
    domain: str
    identity: Mapping[str, Any]
    function: Callable[..., Arrays]
    arguments: tuple[Any, ...] = ()
    needs: tuple["Job", ...] = ()
    cost: float = 1.0
    memory: float = WORKER_BYTES
    user_code: str = ""

    @cached_property
    def depends_on_user_code(self) -> bool:
        return bool(self.user_code) or any(job.depends_on_user_code for job in self.needs)

    @cached_property
    def key(self) -> str:
        """The hash under which its output is stored."""
        needs = [job.key for job in self.needs]
        code = [code_version(self.domain), self.user_code]
        text = json.dumps([self.identity, code, numerical_setup(), needs], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        return USER_PREFIX + digest if self.depends_on_user_code else digest


class JobFailedError(Exception):
    """Raised in a stage, where it yielded a wave of which some job did not finish."""


@dataclass
class Findings:
    """What a study makes of its outputs.

    `summary` holds `domain`, `results`, `warnings` and whatever else the report needs, as JSON
    data. `files` maps paths inside the result folder to their bytes.
    """

    summary: dict[str, Any]
    tables: dict[str, "pd.DataFrame"]
    files: dict[str, bytes] = field(default_factory=dict)


class Contents(NamedTuple):
    """What a study will write to its result folder."""

    domain: str
    tables: Collection[str]
    files: Collection[str] = ()  # beside the report, where each new result replaces them


class Study(Protocol):
    """What a command plans: waves of jobs, and the analysis of their outputs."""

    @property
    def contents(self) -> Contents: ...

    @property
    def jobs(self) -> Sequence[Job]:
        """Its first wave, which a dry run lists, and for which the workers are sized."""

    @property
    def notes(self) -> Sequence[str]:
        """Sentences to show before the work starts."""

    def waves(self, outputs: Outputs) -> Stage[None]:
        """Yield waves of jobs. It goes on once a wave is in `outputs`, or else with the error."""

    def summarise(self, outputs: Outputs) -> Findings:
        """Analyse the outputs, found by job key. Jobs that failed are absent."""


def together(stages: Iterable[Stage[T]], outputs: Outputs) -> Stage[list[T]]:
    """Run stages side by side, so that their jobs share waves, and return what each found.

    A job that fails ends only the stages that wait for it. The error is raised after the rest.
    """
    running = dict(enumerate(stages))
    found: dict[int, T] = {}
    failure: JobFailedError | None = None
    while running:
        waves = {}
        for place, stage in running.items():
            try:
                waves[place] = next(stage)
            except StopIteration as end:
                found[place] = end.value
        try:
            yield [job for wave in waves.values() for job in wave]
        except JobFailedError as error:
            failure = error
            waves = {at: one for at, one in waves.items() if all(j.key in outputs for j in one)}
        running = {place: running[place] for place in waves}
    if failure:
        raise failure
    return [found[place] for place in sorted(found)]


@cache
def code_version(domain: str) -> str:
    """Hash the code that a domain's jobs run, and the numerical libraries' versions."""
    digest = hashlib.sha256()
    for source in job_sources(domain):
        digest.update(source.read_bytes())
    for library in _LIBRARIES:
        digest.update(version(library).encode())
    return digest.hexdigest()


def job_sources(domain: str) -> list[Path]:
    """List the source files on which a domain's jobs may depend."""
    spared = _NEVER_IN_A_JOB | (_DOMAINS - {domain})
    files = _PACKAGE.rglob("*.py")
    return sorted(file for file in files if file.relative_to(_PACKAGE).parts[0] not in spared)


def versions() -> dict[str, str]:
    """Return the versions that a result records."""
    return {"mithridate": __version__, "jax": version("jax"), "numpy": version("numpy")}


def is_numerical_setup(variable: str) -> bool:
    """Tell whether an environment variable can change JAX's numbers."""
    return variable.startswith(_SETUP_PREFIXES) and not any(w in variable for w in _HARMLESS_SETUP)


def numerical_setup() -> dict[str, str]:
    """Return the environment variables that can change JAX's numbers, for every worker."""
    flags = "--xla_cpu_multi_thread_eigen=false --xla_cpu_parallel_codegen_split_count=1"
    # This halves the time to compile. Later releases dropped the flag, and abort on seeing it.
    if _jaxlib_version().startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"
    given = {name: os.environ[name] for name in sorted(os.environ) if is_numerical_setup(name)}
    return {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags} | given


@cache
def _jaxlib_version() -> str:
    return version("jaxlib")
