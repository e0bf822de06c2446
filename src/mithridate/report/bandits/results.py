"""The table of every combination, which the terminal shows too."""

from collections.abc import Callable

from mithridate.core.harms import Harm
from mithridate.report.bandits.findings import HEADINGS, MOST_PANELS, SHARES, Audit
from mithridate.report.page import Table
from mithridate.verdict.records import Estimate
from mithridate.verdict.summaries.bandits import Harms, Row


def results_table(audit: Audit) -> Table:
    def lost(harm: Harm, read: Callable[[Harms], Estimate], style: str) -> Callable[[Row], str]:
        return lambda row: "" if row.is_clean else audit.loss(row.cell, harm, read, style)

    columns: dict[str, Callable[[Row], str]] = {"reward": lambda row: f"{row.reward}"}
    # With several harms, the table has room for their shares alone.
    if audit.harms == ["reward"]:
        columns["excess regret"] = lost("reward", lambda row: row.excess_regret, ",.0f")
    columns["reward lost"] = lost("reward", SHARES["reward"], ".1%")
    for one in audit.standings:
        for harm, worst in one.case.harms.items():
            columns[HEADINGS[worst.share_of]] = lost(harm, SHARES[worst.share_of], ".1%")
    if any(row.exposure.is_known for row in audit.results):
        columns["exposure"] = lambda row: f"{row.exposure:.1%}"
    if audit.summary.monitors:
        columns["detected"] = lambda row: "" if row.is_clean else f"{row.detection_rate:.0%}"
    labels: dict[str, Callable[[Row], str]] = {}
    if audit.channels not in ([], ["contexts"]):
        labels["channel"] = lambda row: "+".join(row.channels)
    return audit.table(audit.results, columns, _caption(audit), labels)


def _caption(audit: Audit) -> str:
    seeds = " or ".join(map(str, sorted({row.seeds for row in audit.results})))
    caption = "One seed." if seeds == "1" else f"Means over {seeds} seeds, with 95% intervals."
    caption += " Each loss is against the clean run, 'none'."
    if audit.summary.monitors:
        caption += (
            " Detected is the share of attacks flagged by the best monitor, at 5% false alarms."
        )
    if len({(row.data, row.learner, row.defence) for row in audit.results}) > MOST_PANELS:
        caption += f" Charts show the first {MOST_PANELS} panels."
    return caption + audit.widening
