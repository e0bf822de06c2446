"""A job is a pure function of its identity; a study is jobs plus their analysis."""

import hashlib
import json
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from mithridate.experiments.identity import code_version, numerical_setup

if TYPE_CHECKING:
    import pandas as pd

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
        needs = [job.key for job in self.needs]
        code = [code_version(self.domain), self.user_code]
        text = json.dumps([self.identity, code, numerical_setup(), needs], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        return USER_PREFIX + digest if self.depends_on_user_code else digest


class JobFailedError(Exception):
    """Raised in a stage, where it yielded a wave of which some job did not finish."""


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


class Study(Protocol):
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
