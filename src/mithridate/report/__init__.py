"""Reports, built from a summary and its tables alone. Imports no JAX."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mithridate.core.errors import InputError
from mithridate.report import bandits, populations
from mithridate.report.outcome import outcome_of
from mithridate.report.page import Page, Section, Table, Verbatim

DOMAINS = {"bandits": bandits.build_page, "populations": populations.build_page}


def build_page(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Page:
    if summary["domain"] not in DOMAINS:
        raise InputError(f"these results are of the unknown domain {summary['domain']!r}")
    page = Page(
        "Mithridate", ["No combination finished."], Table([], []), outcome=outcome_of(summary)
    )
    if summary["results"]:
        page = DOMAINS[summary["domain"]](summary, tables)
    failed = [Verbatim(f"{f['job']}\n{f['error']}") for f in summary.get("failures", [])]
    failures = [Section("Jobs that failed", failed)] if failed else []
    return replace(page, warnings=summary["warnings"], sections=[*failures, *page.sections])
