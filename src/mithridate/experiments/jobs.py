"""A job is a pure function of its identity; a study is jobs plus their analysis."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Arrays = dict[str, np.ndarray]


@cache
def code_version(domain: str) -> str:
    """A hash of the source that a domain's jobs run, and of the numerical libraries' versions."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for folder in (domain, "numerics", "plugins", "datasets"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    for library in ("jax", "jaxlib", "optax", "numpy", "scikit-learn"):
        digest.update(version(library).encode())
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Job:
    """`function(*arguments, *outputs of needs)`, which returns a flat dict of NumPy arrays.

    `identity` is JSON data that, with the code version of `domain` and the keys of `needs`, fixes
    the output. `cost` is a guess in seconds, for the progress bar.
    """

    label: str
    domain: str
    identity: Mapping[str, Any]
    function: Callable[..., Arrays]
    arguments: tuple[Any, ...] = ()
    needs: tuple["Job", ...] = ()
    cost: float = 1.0

    @cached_property
    def key(self) -> str:
        whole = [self.identity, code_version(self.domain), [job.key for job in self.needs]]
        return hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()[:32]


@dataclass
class Findings:
    """What a study makes of its outputs.

    `summary` holds `domain`, `results`, `warnings` and whatever else the report needs, as JSON
    data. `files` maps paths inside the result folder to their bytes.
    """

    summary: dict[str, Any]
    tables: dict[str, "pd.DataFrame"]
    files: dict[str, bytes] = field(default_factory=dict)


class Study(Protocol):
    @property
    def jobs(self) -> Sequence[Job]:
        """Every job, each after those it needs, in the order to start them."""

    @property
    def notes(self) -> Sequence[str]:
        """Sentences to show before the work starts."""

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> Sequence[Job]:
        """Jobs that the outputs so far call for. It is asked again once those are done."""

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        """Analyse the outputs, found by job key. Jobs that failed are absent."""
