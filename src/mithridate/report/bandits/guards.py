"""Would a monitor notice, and what helps?"""

from mithridate.core.statistics import MISSING, figure
from mithridate.report.bandits.findings import KEYS, Audit, Row, shown
from mithridate.report.page import Block


def monitor_blocks(audit: Audit) -> list[Block]:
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
        "Each monitor scores every round from what the learner's operator can see. Its thresholds "
        "come from separate clean runs: one flags 5% of clean rounds, and another sounds an alarm "
        "in about 5% of clean runs.",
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
