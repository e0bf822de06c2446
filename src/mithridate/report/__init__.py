"""Reports, built from a summary and its tables alone. Imports no JAX."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mithridate.report import bandits, populations
from mithridate.report.benchmark import benchmark_page
from mithridate.report.page import Finding, Page, Section, TextTable, Verbatim, gate_outcome
from mithridate.report.scan import scan_page
from mithridate.report.studies import hardening_page
from mithridate.verdict.summaries import parse_summary
from mithridate.verdict.summaries.bandits import AuditSummary
from mithridate.verdict.summaries.studies import BenchmarkSummary, HardeningSummary, ScanSummary


def build_page(stored: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Page:
    """Build the report of any result from its JSON object and its tables."""
    summary = parse_summary(stored)
    if isinstance(summary, BenchmarkSummary):
        page = benchmark_page(summary)
    elif isinstance(summary, ScanSummary):
        page = scan_page(summary, tables)
    elif not summary.results:
        finding = "No combination finished." if summary.failures else "No job was run."
        page = Page("Mithridate", Finding([finding]), TextTable([], []))
    elif isinstance(summary, HardeningSummary):
        page = hardening_page(summary, tables)
    elif isinstance(summary, AuditSummary):
        page = bandits.audit_page(summary, tables)
    else:
        page = populations.build_page(summary, tables)
    failed = [Verbatim(f"{failure.job}\n{failure.error}") for failure in summary.failures]
    if summary.gate and not page.outcome:
        page = replace(page, outcome=gate_outcome(summary.gate, page.finding.gauges))
    return replace(
        page,
        warnings=summary.warnings,
        sections=list(_drop_empty([Section("Jobs that failed", failed), *page.sections])),
    )


def _drop_empty(sections: Iterable[Section]) -> Iterator[Section]:
    """Leave out each table with no rows, and each section that then holds nothing."""
    for section in sections:
        blocks = [one for one in section.blocks if not isinstance(one, TextTable) or one.rows]
        if section.printed:  # A paper's section also shows that no claim could be tested.
            yield section
        elif blocks:
            yield replace(section, blocks=blocks)
