"""The settings of `mithridate benchmark`. JAX is imported only once they are known to be good."""

from typing import Self

from pydantic import model_validator

from mithridate.bandits.audit.api import check_audit_names
from mithridate.bandits.audit.settings import AuditSettings, NamedSpecs, Spec
from mithridate.bandits.benchmark.definition import NEWEST, open_benchmark
from mithridate.experiments.jobs import Study
from mithridate.experiments.settings import Axis, Settings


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
    from mithridate.bandits.benchmark.plan import plan

    return plan(benchmark, settings.learner, settings.attack, settings.defence)
