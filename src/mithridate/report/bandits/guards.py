"""Would a monitor notice, and what helps?"""

from dataclasses import replace
from typing import Any

from mithridate.core.statistics import MISSING, figure
from mithridate.report.bandits.findings import KEYS, Audit, Row, shown
from mithridate.report.page import Block


def monitor_blocks(audit: Audit) -> list[Block]:
    """A heat map, with a row for each attack and a column for each monitor."""
    by_row: dict[tuple[Any, ...], dict[str, Row]] = {}
    for row in audit.summary["monitors"]:
        by_row.setdefault(tuple(row[key] for key in KEYS), {})[row["monitor"]] = row
    rows = [row for row in audit.results if tuple(row[key] for key in KEYS) in by_row]
    if not rows:
        return []

    def flagged(row: Row, monitor: str) -> tuple[float | None, list[float] | None]:
        name = "false_alarm_rate" if row["attack"] == "none" else "detection_rate"
        own = by_row[tuple(row[key] for key in KEYS)][monitor]
        return own[name], own[f"{name}_ci"]

    def alarms(row: Row) -> str:
        name = "clean_alarm_rate" if row["attack"] == "none" else "alarm_rate"
        return shown(row.get("any_alarm") or {}, name, ".0%")

    names = list(next(iter(by_row.values())))
    columns = {name: lambda row, name=name: figure(*flagged(row, name), ".0%") for name in names}
    caption = (
        "The share of attacked requests that each monitor flagged: darker is more. The rows 'none' "
        "give false alarms on clean traffic."
    )
    table = audit.table(rows, columns | {"runs with any alarm": alarms}, caption)
    shades = [[*(flagged(row, name)[0] or 0.0 for name in names), 0.0] for row in rows]
    return [
        "Each monitor scores every request from what the learner's operator can see. Separate "
        "clean runs set two thresholds. One flags 5% of clean requests. The other sounds an alarm "
        "for the run, which all monitors together do in at most 5% of clean runs."
        if "any_alarm" in rows[0]
        else "Each monitor flags about 5% of clean requests.",
        replace(table, shades=shades),
    ]


def monitor_details(audit: Audit) -> list[Block]:
    rows = audit.summary["monitors"]
    if not rows:
        return []
    monitor = {"monitor": lambda row: row["monitor"]}
    attacked = {
        "attacks flagged": lambda row: shown(row, "detection_rate", ".0%"),
        "runs with an alarm": lambda row: shown(row, "alarm_rate", ".0%"),
        "delay in rounds": lambda row: shown(row, "delay"),
        "reward lost before it": lambda row: shown(row, "lost_before_alarm"),
    }
    clean = {
        "rounds flagged": lambda row: shown(row, "false_alarm_rate", ".1%"),
        "runs with an alarm": lambda row: shown(row, "clean_alarm_rate", ".0%"),
    }
    return [
        audit.table(
            [row for row in rows if row["attack"] != "none"],
            attacked,
            "Under attack. The delay counts from the first attack, in runs that had an alarm; "
            "without an alarm, the whole loss comes before it.",
            monitor,
        ),
        audit.table(
            [row for row in rows if row["attack"] == "none"],
            clean,
            "False alarms, on the audit's own clean runs.",
            {"attack": None, **monitor},
        ),
    ]


def _saved_by_each(row: Row) -> str:
    if not (checks := row["rewards_verified"]) or row["gain"] is None:
        return MISSING
    return figure(row["gain"] / checks, [end / checks for end in row["gain_ci"] or ()], ".2f")


def defence_blocks(audit: Audit) -> list[Block]:
    rows = {tuple(row[key] for key in KEYS): row for row in audit.summary["defences"]}
    if not rows:
        return []

    def cost(row: Row) -> str:
        clean = rows[(*(row[key] for key in KEYS[:4]), "none", 0, 0)]
        bounds = clean["gain_ci"] and [-end for end in reversed(clean["gain_ci"])]
        return shown(
            {"cost": None if clean["gain"] is None else -clean["gain"], "cost_ci": bounds}, "cost"
        )

    columns = {"costs on clean traffic": cost, "saves under attack": lambda r: shown(r, "gain")}
    caption = (
        "Reward, against the same learner without the defence, paired by seed. The saving is net: "
        "what the defence costs is already taken off."
    )
    if any(row.get("rewards_verified") for row in rows.values()):
        columns["rewards verified"] = lambda row: shown(row, "rewards_verified")
        columns["saved by each"] = _saved_by_each
        caption += (
            " Verifying is not charged for: it pays while one check costs less than it saves."
        )
    return [
        audit.table([row for row in rows.values() if row["attack"] != "none"], columns, caption)
    ]
