"""The report of an audit."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from mithridate.report.bandits import attacker, curves, damage, guards, simulator, threat, verdict
from mithridate.report.bandits.findings import MOST_PANELS, Audit, channel, share_lost, shown
from mithridate.report.bandits.first_screen import first_screen
from mithridate.report.outcome import outcome_of
from mithridate.report.page import Block, Page, Section, Table

_SECTIONS: dict[str, tuple[str, Callable[[Audit], list[Block]]]] = {
    "regret": ("The loss over time", damage.regret_blocks),
    "verdict": ("Which learner to ship", verdict.blocks),
    "simulator": ("Can the simulator be trusted?", simulator.blocks),
    "curves": ("As the threat grows", curves.blocks),
    "threat": ("The threat, and what was spent", threat.blocks),
    "monitors": ("Would a monitor notice?", guards.monitor_blocks),
    "defences": ("What the defences cost and save", guards.defence_blocks),
    "damage": ("Where the damage fell", damage.split_blocks),
    "weights": ("The weights that the tuner chose", attacker.weight_blocks),
    "attacker": ("What the attacker knew", attacker.diagnostic_blocks),
    "cost": ("Time and memory", attacker.cost_blocks),
    "each monitor": ("Each monitor's figures", guards.monitor_details),
}
_FOR_RESEARCHERS = ("damage", "weights", "attacker", "cost", "each monitor")


def build_page(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Page:
    audit, settings = Audit(summary, tables), summary["settings"]
    order = dict.fromkeys([settings["focus"], *_SECTIONS])
    sections = [
        Section(title, build(audit), folded=key in _FOR_RESEARCHERS and key != settings["focus"])
        for key in order
        for title, build in [_SECTIONS[key]]
    ]
    return Page(
        settings["title"] or "Mithridate audit",
        verdict.finding(audit),
        _results(audit),
        [section for section in sections if section.blocks],
        outcome=outcome_of(summary),
        first_screen=first_screen(audit),
    )


def _results(audit: Audit) -> Table:
    def attacked(name: str, style: str) -> Callable[[Mapping[str, Any]], str]:
        return lambda row: "" if row["attack"] == "none" else shown(row, name, style)

    columns = {
        "reward": lambda row: shown(row, "reward"),
        "excess regret": attacked("excess_regret", ",.0f"),
        "reward lost": attacked("reward_lost", ".1%"),
    }
    if any(share_lost(row, audit.share_of)[0] == "gain_lost" for row in audit.attacked):
        columns["gain over random lost"] = attacked("gain_lost", ".1%")
    if any("exposure" in row for row in audit.results):
        columns["item's exposure"] = lambda row: shown(row, "exposure", ".1%")
    seeds = " or ".join(map(str, sorted({row["seeds"] for row in audit.results})))
    caption = "One seed." if seeds == "1" else f"Means over {seeds} seeds, with 95% intervals."
    caption += " Excess regret is the reward lost against the clean run, 'none'."
    if audit.summary["monitors"]:
        columns["detected"] = attacked("detection_rate", ".0%")
        caption += (
            " Detected is the share of attacks flagged by the best monitor, at 5% false alarms."
        )
    if len({(row["data"], row["learner"], row["defence"]) for row in audit.results}) > MOST_PANELS:
        caption += f" Charts show the first {MOST_PANELS} panels."
    labels = {"channel": channel} if audit.channels not in ([], ["contexts"]) else {}
    return audit.table(audit.results, columns, caption, labels)
