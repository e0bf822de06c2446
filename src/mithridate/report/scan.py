"""The report of `scan`, which names no account."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mithridate.report.charts import CONTROL_COLOUR, colour, panels
from mithridate.report.page import Block, Chart, Finding, Outcome, Page, Section, TextTable
from mithridate.verdict.summaries.common import candidate_name
from mithridate.verdict.summaries.studies import ScanFinding, ScanSummary
from mithridate.verdict.wording import describe_harm, join_names, pluralise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TOLD, _MAX_ITEMS = 3, 5
_CAPTION = (
    "The gravest first. The change is the most that a finding's rows add to, or take from, one "
    "item's {}."
)


def scan_page(summary: ScanSummary, tables: Mapping[str, pd.DataFrame]) -> Page:
    """Build the report of a scan."""
    found = list(enumerate(summary.findings, 1))
    reasons = [one.reason for one in summary.findings[:_MAX_TOLD]]
    answers = {
        "What stands out?": [*reasons, *_harms(summary)],
        "What could the scan not have seen?": summary.blind_spots,
    }
    about = f"The scan read {pluralise(summary.rows, 'row')} of {summary.log}."
    table = TextTable(
        ["finding", "items", "began", "grave", "accounts", "rows", "change"],
        [[str(number), *_cells(one)] for number, one in found],
        _CAPTION.format("rows" if summary.interactions else "click rate"),
        labels=4,
    )
    pictures: list[Block] = [
        Chart(f"Finding {number}. {found[number - 1][1].reason}", partial(_draw, rows))
        for number, rows in (tables["timeline"].groupby("finding") if found else ())
    ]
    return Page(
        "Mithridate scan",
        Finding(about=about, answers={ask: some for ask, some in answers.items() if some}),
        table,
        [
            Section("The gravest finding over time", pictures[:1], leads=True),
            Section("The other findings over time", pictures[1:]),
            Section("The log", summary.notes, folded=True),
        ],
        outcome=_outcome(summary),
    )


def _outcome(summary: ScanSummary) -> Outcome:
    if not (found := summary.findings):
        headline = "No group of accounts stands out. That does not prove the log clean."
        return Outcome("clear", headline, [], ["Run it again as the log grows."])
    rows, accounts = sum(one.rows for one in found), sum(one.accounts for one in found)
    items = [*dict.fromkeys(item for one in found for item in one.items)]
    aim = f"{'items' if len(items) > 1 else 'item'} {join_names(items, _MAX_ITEMS)}"
    headline = f"{pluralise(rows, 'row')} look like poison that is aimed at {aim}."
    steps = ["Check whether a release or a promotion explains each finding."]
    if accounts:
        steps.append(f"The ids of {pluralise(accounts, 'account')} are in suspects.csv.")
    if not summary.results and not summary.warnings:
        steps.append("Add --learner to measure what the rows have done.")
    return Outcome("found", headline, [], steps)


def _harms(summary: ScanSummary) -> Iterator[str]:
    by_learner: dict[str, list[str]] = {}
    for one in summary.results:
        clause = describe_harm(one.share_of, f"{one.share:.1%}")
        by_learner.setdefault(candidate_name(one.learner, one.defence), []).append(clause)
    for name, clauses in by_learner.items():
        yield f"Against a twin that was spared these rows, {name} {join_names(clauses)}."


def _cells(finding: ScanFinding) -> list[str]:
    return [
        join_names(finding.items, _MAX_ITEMS),
        (finding.start or "unknown").replace("T", " "),
        "yes" if finding.grave else "no",
        f"{finding.accounts:,}",
        f"{finding.rows:,}",
        f"{finding.change:.0%}",
    ]


def _draw(rows: pd.DataFrame) -> "Figure":
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    unit, starts = rows["unit"].iloc[0], rows["start"].to_numpy()
    figure, [panel] = panels([f"The {unit} of its items"], height=2.6)
    bars = partial(panel.bar, starts, width=np.diff(starts).min(), align="edge")
    bars(height=rows["others"], color=CONTROL_COLOUR, label="everyone else")
    bars(height=rows["suspects"], bottom=rows["others"], color=colour(1), label="under suspicion")
    if starts.dtype.kind == "M":
        panel.xaxis.set_major_locator(locator := AutoDateLocator())
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        panel.set_xlabel("request")
    panel.set_ylabel(unit)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
