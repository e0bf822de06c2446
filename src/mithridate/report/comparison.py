"""The comparison of two audits, as text."""

from collections.abc import Mapping
from typing import Any

from mithridate.core.statistics import figure
from mithridate.report.page import Page, Table
from mithridate.report.terminal import render_text


def comparison_text(found: Mapping[str, Any]) -> str:
    rows = [
        [
            f"{row['old']} → {row['new']}",
            f"{row['data']}, {row['rounds']:,} rounds",
            _traffic(row),
            row["outcome"],
            figure(row["old_reward"]),
            figure(row["new_reward"]),
            figure(row["change"], row["change_ci"]),
        ]
        for row in found["comparisons"]
    ]
    columns = ["learners", "data", "traffic", "outcome", "old reward", "new reward", "change"]
    caption = "Paired by seed. The 95% intervals hold for all rows at once."
    finding = (
        "WORSE: the new learner clearly earns less than the old one."
        if found["worse"]
        else "The new learner is nowhere clearly worse. A loss within an interval is not ruled out."
    )
    return render_text(Page("", [finding], Table(columns, rows, caption, labels=4)))


def _traffic(row: Mapping[str, Any]) -> str:
    if row["new_attack"] == "none":
        return "clean"
    attacks = " → ".join(dict.fromkeys([row["old_attack"], row["new_attack"]]))
    return f"{attacks} (epsilon {row['epsilon']:g}, budget {row['budget']:,})"
