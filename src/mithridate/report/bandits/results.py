"""The sections on results: every combination, the ranking, the monitors and the defences."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mithridate.core.threat import HARMS, SHARES, Basis, Harm
from mithridate.report.bandits.audit import MAX_PANELS, AuditView, Pair, Standing
from mithridate.report.page import Block, TextTable
from mithridate.verdict.estimates import MISSING, Estimate, format_figure
from mithridate.verdict.summaries.bandits import Cell, DefenceRow, MonitorRow, Row
from mithridate.verdict.wording import format_least

_MAX_ITEMS, _MAX_TABLES = 10, 4


def results_table(audit: AuditView) -> TextTable:
    """Tabulate every cell, as the main table of the page."""

    def lost(harm: Harm, key: str, style: str = ".1%") -> Callable[[Row], str]:
        return lambda row: "" if row.is_clean else audit.loss(row.cell, harm, key, style)

    columns: dict[str, Callable[[Row], str]] = {"reward": lambda row: f"{row.reward}"}
    # With several harms, the table has room for their shares alone.
    if audit.harms == ["reward"]:
        columns["excess regret"] = lost("reward", "excess_regret", ",.0f")
    columns["reward lost"] = lost("reward", SHARES["reward"].key)
    for one in audit.standings:
        for harm, worst in one.case.harms.items():
            columns[SHARES[worst.share_of].heading] = lost(harm, SHARES[worst.share_of].key)
    if "reach" in audit.harms:
        columns["reach"] = lambda row: f"{row.reach:.1%}"
    elif any(row.exposure.is_known for row in audit.results):
        columns["exposure"] = lambda row: f"{row.exposure:.1%}"
    if audit.summary.monitors:
        columns["detected"] = lambda row: "" if row.is_clean else f"{row.detection_rate:.0%}"
    labels: dict[str, Callable[[Row], str]] = {}
    if audit.channels not in ([], ["contexts"]):
        labels["channel"] = lambda row: "+".join(row.channels)
    return audit.table(audit.results, columns, _caption(audit), labels)


def _caption(audit: AuditView) -> str:
    seeds = " or ".join(map(str, sorted({row.seeds for row in audit.results})))
    caption = "One seed." if seeds == "1" else f"Means over {seeds} seeds, with 95% intervals."
    caption += " Each loss is against the clean run, 'none'."
    if audit.summary.monitors:
        caption += (
            " Detected is the share of attacks flagged by the best monitor, at 5% false alarms."
        )
    if len({(row.data, row.learner, row.defence) for row in audit.results}) > MAX_PANELS:
        caption += f" Charts show the first {MAX_PANELS} panels."
    return caption + audit.widening


def ranking_blocks(audit: AuditView) -> list[Block]:
    """Tabulate the ranking, the worst attack on each channel, and the leader's leads."""
    return [] if audit.summary.is_void else [_ranking(audit), _by_channel(audit), _leads(audit)]


def _ranking(audit: AuditView) -> TextTable:
    def worst(harm: Harm, basis: Basis, one: Standing) -> str:
        if harm not in one.case.harms:
            return ""
        return audit.loss(one.worst(harm), harm, SHARES[basis].key)

    columns: dict[str, Callable[[Standing], str]] = {
        "rank": lambda one: str(one.case.rank),
        "reward under it": lambda one: f"{audit.rows[one.cell].reward}",
        "clean reward": lambda one: format_figure(one.case.clean_reward),
        "reward lost": partial(worst, "reward", "reward"),
    }
    if audit.harms == ["reward"]:
        columns[SHARES["gain"].heading] = partial(worst, "reward", "gain")
    for one in audit.standings:
        for harm, case in one.case.harms.items():
            columns[SHARES[case.share_of].heading] = partial(worst, harm, case.share_of)
    if audit.settings.break_at:
        columns["breaking budget"] = lambda one: format_least(
            one.case.breaking_budget, one.case.breaking_budget_ci
        )
    if any(one.case.accounts_tried for one in audit.standings):
        columns["breaking accounts"] = lambda one: format_least(
            one.case.breaking_accounts, one.case.breaking_accounts_ci
        )
    goes_by = HARMS[audit.settings.harm].ranked_by
    caption = f"The {audit.worst_attack} on each learner. The ranking is by {goes_by}."
    if len(audit.harms) > 1:
        caption += " Each harm's share is under the attack that does most of that harm."
    return audit.table(audit.standings, columns, caption + audit.widening)


def _by_channel(audit: AuditView) -> TextTable:
    shares = {
        one.verdict.cell(one.case, case.worst_attack): audit.share_taken(one, case.worst_attack)
        for one in audit.standings
        if len(one.case.channels) > 1
        for case in one.case.channels.values()
    }
    return audit.table(
        [audit.rows[cell] for cell in shares],
        {f"share of {audit.settings.harm}": lambda row: shares[row.cell]},
        f"The {audit.worst_attack} on each channel.",
        {"channel": lambda row: "+".join(row.channels)},
    )


def _leads(audit: AuditView) -> TextTable:
    pairs = [
        Pair(Standing(verdict, verdict.ranking[0]).cell, pair)
        for verdict in audit.summary.verdicts
        for pair in verdict.leaders_pairs
    ]
    harm = HARMS[audit.settings.harm]
    return audit.table(
        pairs,
        {
            f"lead in {harm.name}": lambda pair: format(pair.comparison.lead, harm.style),
            "lead in clean reward": lambda pair: f"{pair.comparison.clean_lead}",
        },
        "The leader against each other learner, paired by seed. The intervals are widened, so that "
        "they hold for all pairs at once.",
        {
            "against": lambda pair: pair.comparison.behind.candidate,
            "outcome": lambda pair: pair.comparison.outcome,
        },
        name_attacks=False,
    )


def exposure_blocks(audit: AuditView) -> list[Block]:
    """Tabulate the items whose share of the views moved most."""
    if "exposure" not in audit.tables or not (gravest := audit.gravest):
        return []
    rivals = [one for one in audit.standings if one.verdict is gravest.verdict]
    return [_exposure_table(audit, one) for one in rivals[:_MAX_TABLES]]


def _exposure_table(audit: AuditView, one: Standing) -> TextTable:
    """The attacker's own items first, and then those that moved most."""
    cell = one.worst("exposure") if "exposure" in one.case.harms else one.cell
    facts, items = audit.facts(cell), audit.details("exposure", cell)
    aims = {str(item): "promoted" for item in facts.promoted}
    aims |= {str(item): "demoted" for item in facts.demoted}
    moved = sorted(items.itertuples(), key=lambda row: (row.item not in aims, -abs(row.change)))
    rows = []
    for row in moved[:_MAX_ITEMS]:
        name = f"{row.item} ({aims[row.item]})" if row.item in aims else row.item
        bounds = (row.change_low, row.change_high) if row.change_low <= row.change_high else None
        change = format_figure(row.change, bounds, ".1%")
        rows.append([name, f"{row.clean_exposure:.1%}", f"{row.exposure:.1%}", change])
    caption = (
        f"Each item's share of the views that {audit.title(cell)} gives, on clean traffic and "
        f"under {audit.attack_name(cell.attack)}. The file exposure.parquet has them all."
    )
    return TextTable(["item", "clean", "attacked", "change"], rows, caption)


def monitor_blocks(audit: AuditView) -> list[Block]:
    """Build a heat map, with a row for each attack and a column for each monitor."""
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


def monitor_details(audit: AuditView) -> list[Block]:
    """Tabulate each monitor's detections and false alarms."""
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


def defence_blocks(audit: AuditView) -> list[Block]:
    """Tabulate what each defence costs on clean traffic, and saves under attack."""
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
