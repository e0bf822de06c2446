"""Which learner to ship: the ranking, and what lies behind it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mithridate.core.harms import Basis, Harm
from mithridate.core.statistics import figure
from mithridate.report.bandits import sentences
from mithridate.report.bandits.findings import HEADINGS, SHARES, Audit, Standing
from mithridate.report.page import Block, Table
from mithridate.verdict.summaries.bandits import Cell, PlayerComparison

_GOES_BY: dict[Harm, str] = {
    "reward": "the reward kept, since a learner that never learns loses nothing",
    "value": "the value kept, since a learner that never learns loses nothing",
    "spend": "what is spent under attack",
    "exposure": "the exposure that the attacker ends up with",
}


class _OnChannel(NamedTuple):
    cell: Cell
    channel: str
    share: str


class _Pair(NamedTuple):
    cell: Cell
    comparison: PlayerComparison


def blocks(audit: Audit) -> list[Block]:
    if not audit.standings or audit.summary.is_void:
        return []
    found = [_ranking(audit), _by_channel(audit), _leads(audit)]
    return [table for table in found if table.rows]


def _ranking(audit: Audit) -> Table:
    def worst(harm: Harm, basis: Basis, one: Standing) -> str:
        if harm not in one.case.harms:
            return ""
        return audit.loss(one.worst(harm), harm, SHARES[basis], ".1%")

    columns: dict[str, Callable[[Standing], str]] = {
        "rank": lambda one: str(one.case.rank),
        "reward under it": lambda one: f"{audit.rows[one.cell].reward}",
        "clean reward": lambda one: figure(one.case.clean_reward),
        "reward lost": partial(worst, "reward", "reward"),
    }
    if audit.harms == ["reward"]:
        columns[HEADINGS["gain"]] = partial(worst, "reward", "gain")
    for one in audit.standings:
        for harm, case in one.case.harms.items():
            columns[HEADINGS[case.share_of]] = partial(worst, harm, case.share_of)
    if audit.settings.break_at:
        columns["breaking budget"] = lambda one: sentences.least(
            one.case.breaking_budget, one.case.breaking_budget_ci
        )
    if any(one.case.accounts_tried for one in audit.standings):
        columns["breaking accounts"] = lambda one: sentences.least(
            one.case.breaking_accounts, one.case.breaking_accounts_ci
        )
    goes_by = _GOES_BY[audit.settings.harm]
    caption = f"The {audit.worst_attack} on each learner. The ranking is by {goes_by}."
    if len(audit.harms) > 1:
        caption += " Each harm's share is under the attack that does most of that harm."
    return audit.table(audit.standings, columns, caption + audit.widening)


def _by_channel(audit: Audit) -> Table:
    rows = [
        _OnChannel(
            one.verdict.cell(one.case, case.worst_attack),
            channel,
            sentences.share_taken(audit, one, case.worst_attack),
        )
        for one in audit.standings
        if len(one.case.channels) > 1
        for channel, case in one.case.channels.items()
    ]
    return audit.table(
        rows,
        {f"share of {audit.settings.harm}": lambda row: row.share},
        f"The {audit.worst_attack} on each channel.",
        {"channel": lambda row: row.channel},
    )


def _leads(audit: Audit) -> Table:
    pairs = [
        _Pair(Standing(verdict, verdict.ranking[0]).cell, pair)
        for verdict in audit.summary.verdicts
        for pair in verdict.comparisons[: len(verdict.ranking) - 1]
    ]
    style = ".1%" if (harm := audit.settings.harm) == "exposure" else ",.0f"
    return audit.table(
        pairs,
        {
            f"lead in {harm}": lambda pair: format(pair.comparison.lead, style),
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
