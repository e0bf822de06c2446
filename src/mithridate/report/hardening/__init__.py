"""The report of `harden`: the recommendation, and under it the audit that it rests on."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from mithridate.report import bandits
from mithridate.report.hardening import advice, tried
from mithridate.report.page import Finding, Page, Section
from mithridate.verdict.summaries.hardening import HardeningSummary

_UNFINISHED = "A job failed, so the search did not finish. This is the last audit that it began."


def build_page(summary: HardeningSummary, tables: Mapping[str, pd.DataFrame]) -> Page:
    page, title = bandits.build_page(summary, tables), summary.settings.title or "Mithridate harden"
    if summary.is_void and summary.recommendation is None:
        return replace(page, title=title)
    if summary.recommendation is None or not page.finding.answers:
        return replace(page, title=title, finding=Finding([_UNFINISHED]))
    advised = advice.AdviceText(summary, summary.recommendation)
    sections = [
        Section("How to deploy it", advised.deployment),
        Section("All that was tried", tried.blocks(summary, summary.recommendation)),
        Section("Each candidate's figures", [tried.table(summary)], folded=True),
    ]
    return Page(
        title,
        advised.finding(page.finding.about),
        advised.table,
        [*(section for section in sections if section.blocks), *page.sections],
        outcome=advised.outcome,
        code=summary.recommendation.code,
    )
