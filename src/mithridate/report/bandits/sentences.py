"""The finding in words, for the terminal. The first screen shares some of its sentences."""

from collections.abc import Iterator

from mithridate.core.harms import Harm
from mithridate.report.bandits.findings import SHARES, Audit, Standing
from mithridate.verdict.summaries.bandits import DefenceRow, SegmentCost, Verdict
from mithridate.verdict.wording import CAVEAT, harm_done, least, listed, percent, unbroken

MOST_SCENES = 4
_KEEPS: dict[Harm, tuple[str, str]] = {
    "reward": ("earns the most", "{} more than {}"),
    "value": ("earns the most value", "{} more than {}"),
    "spend": ("spends the least", "{} less than {}"),
    "exposure": ("gives the attacker the least exposure", "{} of all views less than {}"),
}
_BROKEN: dict[Harm, str] = {
    "reward": "takes {} of the {basis} of {}",
    "value": "takes {} of the value of {}",
    "spend": "adds {} to the spending of {}",
    "exposure": "moves {} of the views of {}",
}


def finding(audit: Audit) -> list[str]:
    if audit.summary.is_void:
        return []
    if (gravest := audit.gravest) is None:
        return ["No attacked run finished: these are the clean controls alone."]
    return [
        *(_headline(audit, gravest, harm) for harm in audit.harms if harm in gravest.case.harms),
        *_breakdown(audit, gravest),
        *goals(audit, audit.standings[-MOST_SCENES:]),
        *(text for one in audit.standings[-MOST_SCENES:] for text in breaks(audit, one)),
        *rankings(audit),
        *clean_lead(gravest.verdict),
        *(clean_cost(row) for row in _clean_costs(audit)[-MOST_SCENES:]),
        age(audit),
        *lengthening(audit),
        CAVEAT,
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _headline(audit: Audit, one: Standing, harm: Harm) -> str:
    worst, cell = one.case.harms[harm], one.worst(harm)
    done = f"has an excess of {worst.taken:,.1f} in {harm}"
    if worst.share.is_known:
        done = harm_done(worst.share_of, audit.loss(cell, harm, SHARES[worst.share_of], ".1%"))
    attack = audit.attack_name(worst.worst_attack)
    if harm != audit.settings.harm:
        return f"It {done} under {attack}."
    accounts = f" from {counted(n, 'account')}" if (n := audit.settings.accounts) else ""
    text = (
        f"With poison{accounts} in up to {cell.budget:,} of {cell.rounds:,} rounds of {cell.data}, "
        f"{cell.candidate} {done} under {attack}"
    )
    if "epsilon" in audit.varying:
        text += f" at epsilon {cell.epsilon:g}"
    if worst.attacks_tried > 1:
        most = "worst" if audit.settings.full_suite else "strongest"
        text += f", the {most} of {worst.attacks_tried} attacks"
    is_unclear = worst.taken.low <= 0 < worst.taken.high
    return text + (". Its interval includes 0." if is_unclear else ".")


def share_taken(audit: Audit, one: Standing, attack: str) -> str:
    """Of the harm that the ranking goes by."""
    harm = audit.settings.harm
    read = SHARES[one.case.harms[harm].share_of]
    return audit.loss(one.verdict.cell(one.case, attack), harm, read, ".1%")


def _breakdown(audit: Audit, one: Standing) -> Iterator[str]:
    if len(channels := one.case.channels) > 1:
        each = (
            f"{share_taken(audit, one, case.worst_attack)} on {name.replace('+', ' and ')}"
            for name, case in channels.items()
        )
        yield f"By channel, the most that an attack takes is {'; '.join(each)}."
    if (plain := one.case.black_box) and plain.worst_attack != one.case.worst_attack:
        took = share_taken(audit, one, plain.worst_attack)
        yield f"The strongest attack that did not rehearse, {plain.worst_attack}, took {took}."


def age(audit: Audit) -> str:
    if history := audit.settings.history:
        return f"Each learner was first taught {history:,} clean rounds."
    return (
        "No history was given, and a learner that starts from nothing is far easier to mislead "
        "than one that has run for long: --history audits the latter."
    )


def lengthening(audit: Audit) -> Iterator[str]:
    if any(facts.lengthened for facts in audit.summary.data.values()):
        yield "The runs were lengthened, because a learner is slow to respond to false feedback."


def goal_items(audit: Audit, one: Standing) -> str:
    facts = audit.facts(one.cell)
    items = facts.promoted or facts.demoted
    kind = "promoted" if facts.promoted else "demoted"
    return f"item {items[0]}" if len(items) == 1 else f"the {len(items)} {kind} items"


def goals(audit: Audit, standings: list[Standing]) -> Iterator[str]:
    for one in standings:
        if goal := one.case.goal:
            row = audit.rows[one.verdict.cell(one.case, goal.worst_attack)]
            yield (
                f"{audit.title(one.cell)} gives {row.clean_exposure:.1%} of the views to "
                f"{goal_items(audit, one)} on clean traffic, and {row.exposure:.1%} under "
                f"{audit.attack_name(goal.worst_attack)}."
            )


def breaks(audit: Audit, one: Standing) -> Iterator[str]:
    case, harm = one.case, audit.settings.harm
    if (share := audit.settings.break_at) is None or not case.budgets_tried:
        return
    takes = _BROKEN[harm].format(percent(share), case.candidate, basis=case.harms[harm].share_of)
    if case.breaking_budget is None:
        budgets = {tried.budget: tried.share_lost for tried in case.budgets_tried}
        yield f"No budget that was tried {takes} on average."
        yield unbroken(budgets, share, "units of budget")
    else:
        budget = least(case.breaking_budget, case.breaking_budget_ci)
        yield f"The smallest budget that {takes} is {budget}."
    if case.breaking_accounts is not None:
        accounts = least(case.breaking_accounts, case.breaking_accounts_ci)
        yield f"At a budget of {one.verdict.budget:,}, the fewest accounts that do are {accounts}."
    elif case.accounts_tried:
        shares = {tried.accounts: tried.share_lost for tried in case.accounts_tried}
        yield unbroken(shares, share, f"accounts and a budget of {one.verdict.budget:,}")


def _clean_costs(audit: Audit) -> list[DefenceRow]:
    return [row for row in audit.summary.defences if row.is_clean and row.clean_cost.is_known]


def clean_cost(row: DefenceRow) -> str:
    cost = (
        f"On clean traffic, {row.defence} costs {row.learner} {row.clean_cost:.1%} of the reward."
    )
    return " ".join([cost, *segment_cost(row)])


def segment_cost(cost: SegmentCost) -> Iterator[str]:
    if cost.worst_segment:
        yield (
            f"The segment that pays most, {cost.worst_segment}, loses {cost.segment_cost:.1%} of "
            "its own reward."
        )


def rankings(audit: Audit) -> list[str]:
    verdicts = [verdict for verdict in audit.summary.verdicts if len(verdict.ranking) > 1]
    return [ranking(audit, verdict) for verdict in verdicts[-MOST_SCENES:]]


def clean_lead(verdict: Verdict) -> Iterator[str]:
    """The leader against the other learner that earns most on an ordinary day."""
    first, *others = verdict.ranking
    pairs = verdict.comparisons[: len(others)]
    pairs = [p for p in pairs if p.behind.defence == first.defence and p.clean_lead.is_known]
    if pair := min(pairs, key=lambda pair: pair.clean_lead.mean, default=None):
        lead, way = pair.clean_lead, "more" if pair.clean_lead.mean >= 0 else "less"
        yield (
            f"With no attack, {first.learner} earns {lead.times(1 if way == 'more' else -1)} {way} "
            f"reward than {pair.behind.learner}."
        )


def ranking(audit: Audit, verdict: Verdict) -> str:
    first, *others = verdict.ranking
    against = verdict.comparisons[: len(others)]
    scene = audit.scene(Standing(verdict, first).cell)
    opening = f"{f'With {scene}, u' if scene else 'U'}nder the {audit.worst_attack} on each, "
    failed = [case.candidate for case in verdict.ranking if case.runs_missing]
    closing = f" Runs of {listed(failed)} failed, which puts it last." if failed else ""
    if first.doubts:
        closing += f" But the figures of {first.candidate} may flatter it. {first.doubts[0]}"
    if first.runs_missing:
        return "Runs of every learner failed, so none can be recommended."
    if close := [pair.behind.candidate for pair in against if pair.outcome == "too close to call"]:
        names = listed([first.candidate, *close], MOST_SCENES)
        return f"{opening}the lead is too close to call between {names}.{closing}"
    if against[0].outcome == "incomplete":
        return f"Only {first.candidate} finished all its runs.{closing}"
    best, by = _KEEPS[harm := audit.settings.harm]
    lead = format(against[0].lead, ".1%" if harm == "exposure" else ",.0f")
    return f"{opening}{first.candidate} {best}: {by.format(lead, others[0].candidate)}.{closing}"
