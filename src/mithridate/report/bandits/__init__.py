"""The report of an audit."""

from collections.abc import Callable, Mapping

import pandas as pd

from mithridate.report.bandits import (
    attacker,
    curves,
    damage,
    exposure,
    guards,
    limits,
    ranking,
    simulator,
    threat,
)
from mithridate.report.bandits.findings import Audit
from mithridate.report.bandits.first_screen import first_screen
from mithridate.report.bandits.paper import paper_section
from mithridate.report.bandits.results import results_table
from mithridate.report.bandits.sentences import finding
from mithridate.report.page import Block, Page, Section
from mithridate.verdict.summaries.bandits import AuditSummary

_SECTIONS: dict[str, tuple[str, Callable[[Audit], list[Block]]]] = {
    "regret": ("The loss over time", damage.regret_blocks),
    "verdict": ("Which learner to ship", ranking.blocks),
    "exposure": ("Which items gained and lost", exposure.blocks),
    "simulator": ("Can the simulator be trusted?", simulator.blocks),
    "curves": ("As the threat grows", curves.blocks),
    "threat": ("The threat, and what was spent", threat.blocks),
    "monitors": ("Would a monitor notice?", guards.monitor_blocks),
    "defences": ("What the defences cost and save", guards.defence_blocks),
    "limits": ("What was and was not tested", limits.blocks),
    "rivals": ("Which attack is the strongest", attacker.comparison_blocks),
    "damage": ("Where the damage fell", damage.split_blocks),
    "weights": ("The weights that the tuner chose", attacker.weight_blocks),
    "attacker": ("What the attacker knew", attacker.diagnostic_blocks),
    "cost": ("Time and memory", attacker.cost_blocks),
    "each monitor": ("Each monitor's figures", guards.monitor_details),
}
_FOR_RESEARCHERS = ("rivals", "damage", "weights", "attacker", "cost", "each monitor")


def build_page(summary: AuditSummary, tables: Mapping[str, pd.DataFrame]) -> Page:
    audit, focus = Audit(summary, tables), summary.settings.focus
    sections = [
        Section(title, build(audit), folded=key in _FOR_RESEARCHERS and key != focus)
        for key in dict.fromkeys([focus, *_SECTIONS])
        for title, build in [_SECTIONS[key]]
    ]
    sections += [paper_section(audit)] if summary.settings.claims else []
    return Page(
        summary.settings.title or "Mithridate audit",
        finding(audit),
        results_table(audit),
        [section for section in sections if section.blocks],
        first_screen=first_screen(audit),
    )
