"""Numbered benchmarks: fixed audits whose reference results ship in the package."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
from pydantic import model_validator

from mithridate.bandits.audit.api import check_audit_names
from mithridate.bandits.audit.settings import AuditSettings, NamedSpecs, Spec
from mithridate.core.errors import InputError
from mithridate.jobs.experiment_file import read_toml
from mithridate.jobs.job import Study
from mithridate.jobs.settings import Axis, Settings

NEWEST = 1
_FOLDER = Path(__file__).parent
# A table of runs has these columns, and a row for each seed of each meeting.
LABELS = ["track", "learner", "attack", "access", "seed"]
FIGURES = ["regret", "clean_regret", "random_regret"]


class Track(NamedTuple):
    channels: Sequence[str]
    history: int
    panel: Sequence[str]  # the attacks that every learner meets


class Benchmark(NamedTuple):
    number: int
    settings: Mapping[str, Any]  # of every audit
    tracks: Mapping[str, Track]
    panel: Sequence[str]  # the learners that every attack meets
    learners: Mapping[str, str]  # the SPEC of each name
    attacks: Mapping[str, str]

    @property
    def file(self) -> Path:
        return _FOLDER / f"benchmark-{self.number}.toml"

    @property
    def reference_file(self) -> Path:
        return _FOLDER / f"reference-{self.number}.csv"

    def reference(self) -> pd.DataFrame:
        return pd.read_csv(self.reference_file, dtype={"seed": int} | dict.fromkeys(FIGURES, float))


def open_benchmark(number: int = NEWEST) -> Benchmark:
    if not 1 <= number <= NEWEST:
        raise InputError(f"there is no benchmark {number}; the newest is {NEWEST}")
    fixed = read_toml(_FOLDER / f"benchmark-{number}.toml")
    tracks = {name: Track(**track) for name, track in fixed["tracks"].items()}
    learners, attacks = (
        {name: "".join(spec.split()) for name, spec in fixed[kind].items()}
        for kind in ("learners", "attacks")
    )
    return Benchmark(number, fixed["settings"], tracks, fixed["panel"], learners, attacks)


class BenchmarkSettings(Settings):
    """The entries. All else is fixed by the benchmark's number."""

    number: int = NEWEST
    learner: NamedSpecs = []
    attack: NamedSpecs = []
    defence: Axis[Spec] = []

    @model_validator(mode="after")
    def _has_entries_alone(self) -> Self:
        for key in sorted(self.model_fields_set & Settings.model_fields.keys() - {"resume"}):
            raise ValueError(f"a benchmark never changes, so it takes no {key}")
        if not (self.learner or self.attack or self.defence):
            raise ValueError("a benchmark needs a learner, an attack or a defence to enter")
        return self


def plan_benchmark(settings: BenchmarkSettings) -> Study:
    benchmark = open_benchmark(settings.number)
    entries = {key: getattr(settings, key) or None for key in ("learner", "attack", "defence")}
    check_audit_names(AuditSettings.parse(entries))
    from mithridate.bandits.benchmark.study import plan

    return plan(benchmark, settings.learner, settings.attack, settings.defence)
