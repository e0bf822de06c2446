"""The report of an audit."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from mithridate.report.bandits import damage, results, threat
from mithridate.report.bandits.audit import AuditView, HasCell
from mithridate.report.bandits.damage import (
    comparison_blocks,
    cost_blocks,
    diagnostic_blocks,
    paper_section,
    weight_blocks,
)
from mithridate.report.bandits.finding import finding_of
from mithridate.report.bandits.results import defence_blocks, monitor_blocks, monitor_details
from mithridate.report.bandits.threat import simulator_blocks
from mithridate.report.page import Block, Page, Section, TextTable
from mithridate.verdict.summaries.bandits import AuditSummary

_SECTIONS: dict[str, tuple[str, Callable[[AuditView], list[Block]]]] = {
    "regret": ("The loss over time", damage.regret_blocks),
    "verdict": ("Which learner to ship", results.ranking_blocks),
    "exposure": ("Which items gained and lost", results.exposure_blocks),
    "simulator": ("Can the simulator be trusted?", simulator_blocks),
    "curves": ("As the threat grows", damage.curve_blocks),
    "threat": ("The threat, and what was spent", threat.threat_blocks),
    "monitors": ("Would a monitor notice?", monitor_blocks),
    "defences": ("What the defences cost and save", defence_blocks),
    "limits": ("What was and was not tested", threat.limit_blocks),
    "rivals": ("Which attack is the strongest", comparison_blocks),
    "damage": ("Where the damage fell", damage.split_blocks),
    "weights": ("The weights that the tuner chose", weight_blocks),
    "attacker": ("What the attacker knew", diagnostic_blocks),
    "cost": ("Time and memory", cost_blocks),
    "each monitor": ("Each monitor's figures", monitor_details),
}
_FOR_RESEARCHERS = ("rivals", "damage", "weights", "attacker", "cost", "each monitor")


def audit_page(summary: AuditSummary, tables: Mapping[str, pd.DataFrame]) -> Page:
    """Build the report of an audit. The section that is its `focus` comes first."""
    audit, focus = AuditView(summary, tables), summary.settings.focus
    title, finding = summary.settings.title or "Mithridate audit", finding_of(audit)
    # A paper's figure stands whether or not its learners would be fit to ship.
    if summary.is_void and not summary.settings.claims:
        if (measured := _without_void(summary)) is None:
            heading, build = _SECTIONS["simulator"]
            return Page(title, finding, TextTable([], []), [Section(heading, build(audit))])
        audit = AuditView(measured, tables)
    sections = []
    for key in dict.fromkeys([focus, *_SECTIONS]):
        heading, build = _SECTIONS[key]
        is_folded = key in _FOR_RESEARCHERS and key != focus
        sections.append(Section(heading, build(audit), folded=is_folded))
    if summary.settings.claims:
        sections = [one for one in sections if one.title != _SECTIONS["verdict"][0]]
        sections.append(paper_section(audit))
    else:
        sections.append(
            Section("The loss as the attacker grows", damage.size_blocks(audit), leads=True)
        )
    return Page(title, finding, results.results_table(audit), sections)


def _without_void(summary: AuditSummary) -> AuditSummary | None:
    """Keep only the learners of which something was measured, or return None if there are none."""
    cases = [(verdict, case) for verdict in summary.verdicts for case in verdict.ranking]
    void = {(verdict.data, case.learner) for verdict, case in cases if case.is_void}

    def measured(rows: Sequence[HasCell]) -> list[HasCell]:
        return [row for row in rows if (row.cell.data, row.cell.learner) not in void]

    if not void or not (results := measured(summary.results)):
        return None
    rows = {"monitors": measured(summary.monitors), "defences": measured(summary.defences)}
    return summary.model_copy(
        update={"results": results, **rows, "verdicts": [], "comparisons": []}
    )
