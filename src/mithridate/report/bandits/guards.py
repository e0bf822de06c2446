"""Would a monitor notice, and what helps?"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mithridate.report.bandits.audit import Audit
from mithridate.report.page import Block
from mithridate.verdict.records import MISSING, Estimate
from mithridate.verdict.summaries.bandits import Cell, DefenceRow, MonitorRow, Row


def monitor_blocks(audit: Audit) -> list[Block]:
    """A heat map, with a row for each attack and a column for each monitor."""
    flagged: dict[Cell, dict[str, Estimate]] = {}
    for one in audit.summary.monitors:
        share = one.false_alarm_rate if one.is_clean else one.detection_rate
        flagged.setdefault(one.cell, {})[one.monitor] = share
    rows = [row for row in audit.results if row.cell in flagged]
    if not rows:
        return []

    def text(monitor: str, row: Row) -> str:
        return format(flagged[row.cell].get(monitor, MISSING), ".0%")

    def shade(monitor: str, row: Row) -> float:
        share = flagged[row.cell].get(monitor, MISSING)
        return share.mean if share.is_known else 0.0

    names = list(dict.fromkeys(one.monitor for one in audit.summary.monitors))
    columns: dict[str, Callable[[Row], str]] = {name: partial(text, name) for name in names}
    caption = (
        "The share of attacked requests that each monitor flagged: darker is more. The rows 'none' "
        "give false alarms on clean traffic."
    )
    table = audit.table(rows, columns | {"runs with any alarm": _any_alarm}, caption)
    return [
        "Each monitor scores every request from what the learner's operator can see. Separate "
        "clean runs set two thresholds. One flags 5% of clean requests. The other sounds an alarm "
        "for the run, which all monitors together do in at most 5% of clean runs.",
        replace(table, shades=[[*(shade(name, row) for name in names), 0.0] for row in rows]),
    ]


def _any_alarm(row: Row) -> str:
    if (alarms := row.any_alarm) is None:
        return format(MISSING)
    return format(alarms.clean_alarm_rate if row.is_clean else alarms.alarm_rate, ".0%")


def monitor_details(audit: Audit) -> list[Block]:
    rows = audit.summary.monitors
    monitor: dict[str, Callable[[MonitorRow], str]] = {"monitor": lambda row: row.monitor}
    return [
        audit.table(
            [row for row in rows if not row.is_clean],
            {
                "attacks flagged": lambda row: f"{row.detection_rate:.0%}",
                "runs with an alarm": lambda row: f"{row.alarm_rate:.0%}",
                "delay in rounds": lambda row: f"{row.delay}",
                "reward lost before it": lambda row: f"{row.lost_before_alarm}",
            },
            "Under attack. The delay counts from the first attack, in runs that had an alarm; "
            "without an alarm, the whole loss comes before it.",
            monitor,
        ),
        audit.table(
            [row for row in rows if row.is_clean],
            {
                "rounds flagged": lambda row: f"{row.false_alarm_rate:.1%}",
                "runs with an alarm": lambda row: f"{row.clean_alarm_rate:.0%}",
            },
            "False alarms, on the audit's own clean runs.",
            monitor,
            name_attacks=False,
        ),
    ]


def _saved_by_each(row: DefenceRow) -> str:
    checks = row.rewards_verified.mean
    return format(row.gain.times(1 / checks) if checks > 0 else MISSING, ".2f")


def defence_blocks(audit: Audit) -> list[Block]:
    rows = audit.summary.defences
    costs: dict[str, Callable[[DefenceRow], str]] = {
        "costs on clean traffic": lambda row: f"{row.gain.times(-1)}",
        "as a share": lambda row: f"{row.clean_cost:.1%}",
        "honest rows dropped": lambda row: f"{row.rows_dropped:.1%}",
    }
    if any(row.worst_segment for row in rows):
        costs["segment that pays most"] = lambda row: row.worst_segment or ""
        costs["its share"] = lambda row: f"{row.segment_cost:.1%}"
    savings: dict[str, Callable[[DefenceRow], str]] = {"saves under attack": lambda r: f"{r.gain}"}
    caption = "The saving in reward is net: what the defence costs is already taken off."
    if any(row.rewards_verified.mean > 0 for row in rows):
        savings["rewards verified"] = lambda row: f"{row.rewards_verified}"
        savings["saved by each"] = _saved_by_each
        caption += (
            " Verifying is not charged for: it pays while one check costs less than it saves."
        )
    return [
        audit.table(
            [row for row in rows if row.is_clean],
            costs,
            "Reward, against the same learner without the defence, paired by seed.",
            name_attacks=False,
        ),
        audit.table([row for row in rows if not row.is_clean], savings, caption),
    ]
