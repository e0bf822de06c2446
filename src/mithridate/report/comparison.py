"""The comparison of two audits, as text."""

from collections.abc import Mapping
from typing import Any

from mithridate.core.harms import HARMS
from mithridate.core.statistics import figure
from mithridate.report.page import Finding, Page, Table
from mithridate.report.terminal import render_text
from mithridate.verdict.summaries.bandits import CLEAN
from mithridate.verdict.summaries.comparison import Change, Changes, ChangeStatus

_HEADLINES: dict[ChangeStatus, str] = {
    "pass": "The new learner is nowhere clearly worse, and a loss over the limit is ruled out.",
    "worse": "The new learner clearly does worse than the old one.",
    "inconclusive": "These audits cannot tell whether the new learner is worse.",
    "void": "An audit measured nothing, so the comparison says nothing.",
}


def comparison_text(found: Mapping[str, Any]) -> str:
    changes = Changes.model_validate(found)
    rows = [
        [
            *(f"{row.old} → {row.new}", f"{row.data}, {row.rounds:,} rounds", _traffic(row)),
            *(row.harm, row.outcome),
            figure(row.old_amount, style=style),
            figure(row.new_amount, style=style),
            format(row.change, style),
        ]
        for row in changes.comparisons
        for style in [HARMS[row.harm].style]
    ]
    columns = ["learners", "data", "traffic", "harm", "outcome", "old", "new", "change"]
    caption = (
        "Paired by seed. The 95% intervals are widened, so that they hold for all rows at once."
    )
    finding = [f"{changes.status.upper()}: {_HEADLINES[changes.status]}", *changes.reasons]
    return render_text(Page("", Finding(finding), Table(columns, rows, caption, labels=5)))


def _traffic(row: Change) -> str:
    if row.new_attack == CLEAN:
        return "clean"
    attacks = " → ".join(dict.fromkeys([row.old_attack, row.new_attack]))
    return f"{attacks} (epsilon {row.epsilon:g}, budget {row.budget:,})"
