"""The JSON object of a result, typed: the analysis builds it, and the report reads it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from mithridate.core.errors import InputError, explain
from mithridate.verdict.summaries.bandits import AuditSummary
from mithridate.verdict.summaries.benchmark import BenchmarkSummary
from mithridate.verdict.summaries.hardening import HardeningSummary
from mithridate.verdict.summaries.populations import PopulationSummary

AnySummary = AuditSummary | BenchmarkSummary | PopulationSummary

_BY_DOMAIN: dict[str, type[AnySummary]] = {
    "bandits": AuditSummary,
    "benchmark": BenchmarkSummary,
    "hardening": HardeningSummary,
    "populations": PopulationSummary,
}


def typed(summary: Mapping[str, Any]) -> AnySummary:
    if (domain := summary["domain"]) not in _BY_DOMAIN:
        raise InputError(f"these results are of the unknown domain {domain!r}")
    try:
        return _BY_DOMAIN[domain].model_validate(summary)
    except ValidationError as error:
        raise InputError(f"these results are damaged: {explain(error)}") from None
