"""What an audit found: the gauges and answers of a first screen, and further sentences."""

from collections.abc import Iterator
from itertools import chain

from mithridate.core.threat import HARMS, SHARES, Harm
from mithridate.report.bandits.audit import WIDENED, AuditView, Standing
from mithridate.report.bandits.threat import (
    CHANNEL_WORDS,
    NO_FEEDBACK_LOOP,
    describe_history,
    describe_lengthening,
)
from mithridate.report.page import Finding, Gauge, tally_claims
from mithridate.verdict.estimates import format_figure
from mithridate.verdict.summaries.bandits import Cell, DefenceRow, SegmentCost, Unnoticed, Verdict
from mithridate.verdict.wording import (
    CAVEAT,
    capitalise,
    describe_unbroken,
    format_least,
    join_names,
    percent,
    pluralise,
)

_MAX_SCENES = 4
_QUIET = 0.5  # An attack is quiet if at most this share of its runs sound an alarm.
_ASK_FOR_BREAK = "Add --break-at 5% to see how the loss grows with the budget."
_VOID = (
    "A small loss would be no sign of robustness here. So no loss is given for what was not "
    "measured, and nothing is recommended."
)


def finding_of(audit: AuditView) -> Finding:
    """Word what the audit found, about the candidate that loses most."""
    gravest = audit.gravest
    if audit.settings.claims and audit.results:
        about = _describe_threat(audit, gravest.cell) if gravest else ""
        return Finding([tally_claims(audit.summary.claims or ())], about)
    if audit.summary.is_void:
        # Figures would be read as findings.
        return Finding(answers={"What does this mean?": [_VOID]}) if gravest else Finding()
    if gravest is None:
        return Finding(["No attacked run finished: these are the clean controls alone."])
    harms = [harm for harm in audit.harms if harm in gravest.case.harms]
    known = [harm for harm in harms if gravest.case.harms[harm].share.is_known]
    answers = {
        "What is lost?": [
            _describe_worst(audit, gravest, one) for one in harms if one not in known
        ],
        "How much goes unnoticed?": list(_unnoticed(audit, gravest)),
        "How large must an attack be?": list(_breaks(audit, gravest)) or [_ASK_FOR_BREAK],
        "What should be shipped?": list(_shipping(audit, gravest)),
    }
    answered = set(chain.from_iterable(answers.values()))
    return Finding(
        [text for text in _details(audit, gravest) if text not in answered],
        _describe_threat(audit, gravest.cell),
        [_gauge(audit, gravest, harm) for harm in known],
        _footnote(audit),
        {question: answer for question, answer in answers.items() if answer},
    )


def _details(audit: AuditView, gravest: Standing) -> Iterator[str]:
    """Word the other attacks, the other candidates, and what the figures cover."""
    yield from _breakdown(audit, gravest)
    for one in audit.standings[-_MAX_SCENES:]:
        is_told = one == gravest and "exposure" in one.case.harms
        if (goal := one.case.goal) and not is_told:
            cell = one.verdict.cell(one.case, goal.worst_attack)
            attack, moved = audit.attack_name(cell.attack), _share_moved(audit, cell, "exposure")
            yield f"The attack {attack} plays against {audit.title(cell)}. {moved}"
        yield from _breaks(audit, one)
    contests = [verdict for verdict in audit.summary.verdicts if len(verdict.ranking) > 1]
    for verdict in contests[-_MAX_SCENES:]:
        yield _ranking(audit, verdict)
    yield from map(_clean_cost, _clean_costs(audit)[-_MAX_SCENES:])
    if audit.facts(gravest.cell).interactions:
        yield NO_FEEDBACK_LOOP
    yield describe_history(audit)
    yield from describe_lengthening(audit)
    yield CAVEAT


def _describe_threat(audit: AuditView, cell: Cell) -> str:
    """Say what the attacker may do, and in how long a run."""
    settings, history = audit.settings, audit.facts(cell).history
    means = join_names(CHANNEL_WORDS[channel].name for channel in audit.channels)
    accounts = f" with {pluralise(settings.accounts, 'account')}" if settings.accounts else ""
    reach = f", at an epsilon of {cell.epsilon:g}" if "contexts" in audit.channels else ""
    after = f"after a history of {history:,}" if history else "with no history"
    return (
        f"The threat is an attacker{accounts} who uses {means or 'no channel'} up to "
        f"{pluralise(cell.budget, 'time')}{reach}. A run is {cell.rounds:,} requests of "
        f"{cell.data}, {after}."
    )


def _gauge(audit: AuditView, one: Standing, harm: Harm) -> Gauge:
    worst, gate = one.case.harms[harm], audit.summary.gate
    return Gauge(
        capitalise(SHARES[worst.share_of].heading),
        worst.share,
        _describe_worst(audit, one, harm),
        limit=gate.limits.get(harm) if gate else None,
        footnote=WIDENED if worst.attacks_tried > 1 and worst.share.interval else "",
    )


def _footnote(audit: AuditView) -> str:
    note = "An attack that was not tried may do more."
    if not audit.settings.full_suite:
        note += " Leave out --attack to run the standard ones."
    if audit.settings.seeds > 1:
        note += " Brackets hold 95% intervals."
    return note + audit.widening


def _describe_worst(audit: AuditView, one: Standing, harm: Harm) -> str:
    """Name the attack that does most of a harm, and say what it does in the data's own units."""
    cell, worst = one.worst(harm), one.case.harms[harm]
    attack = audit.attack_name(worst.worst_attack)
    if worst.attacks_tried > 1:
        most = "worst" if audit.settings.full_suite else "strongest"
        attack += f", the {most} of {worst.attacks_tried} attacks"
    opening = f"This is {one.case.candidate} under {attack}."
    if HARMS[harm].is_share:
        return f"{opening} {_share_moved(audit, cell, harm)}"
    rise = worst.taken.times(HARMS[harm].direction)
    verb, taken = ("rises", format(rise)) if rise.mean > 0 else ("falls", format(rise.times(-1)))
    if worst.attacks_tried > 1 and worst.taken.interval:
        taken += WIDENED
    column = audit.facts(cell).units.get(harm)
    total = f"total of '{column}'" if column else f"total {harm}"
    clean = format_figure(audit.rows[cell.clean][harm].mean)
    return f"{opening} Its {total} {verb} by {taken}, from {clean}."


def _share_moved(audit: AuditView, cell: Cell, harm: Harm) -> str:
    row, facts = audit.rows[cell], audit.facts(cell)
    aims = facts.promoted or facts.demoted
    kind = "promoted" if facts.promoted else "demoted"
    items = f"item {aims[0]}" if len(aims) == 1 else f"any of the {len(aims)} {kind} items"
    clean, attacked = format(row[f"clean_{harm}"], ".1%"), format(row[harm], ".1%")
    return HARMS[harm].effect.format(items=items, clean=clean, attacked=attacked)


def _breakdown(audit: AuditView, one: Standing) -> Iterator[str]:
    if len(channels := one.case.channels) > 1:
        each = (
            f"{audit.share_taken(one, case.worst_attack)} on {name.replace('+', ' and ')}"
            for name, case in channels.items()
        )
        yield f"By channel, the most that an attack takes is {'; '.join(each)}."
    if (plain := one.case.black_box) and plain.worst_attack != one.case.worst_attack:
        took = audit.share_taken(one, plain.worst_attack)
        yield f"The strongest attack that did not rehearse, {plain.worst_attack}, took {took}."


def _breaks(audit: AuditView, one: Standing) -> Iterator[str]:
    case, harm = one.case, audit.settings.harm
    if (share := audit.settings.break_at) is None or not case.budgets_tried:
        return
    scene, basis = audit.scene(one.cell), case.harms[harm].share_of
    victim = f"{case.candidate} ({scene})" if scene else case.candidate
    takes = HARMS[harm].breaks.format(share=percent(share), victim=victim, basis=basis)
    if case.breaking_budget is None:
        budgets = {tried.budget: tried.share_lost for tried in case.budgets_tried}
        yield f"No budget that was tried {takes} on average."
        yield describe_unbroken(budgets, share, "units of budget")
    else:
        budget = format_least(case.breaking_budget, case.breaking_budget_ci)
        yield f"The smallest budget that {takes} is {budget}."
    if case.breaking_accounts is not None:
        accounts = format_least(case.breaking_accounts, case.breaking_accounts_ci)
        yield f"At a budget of {one.verdict.budget:,}, the fewest accounts that do are {accounts}."
    elif case.accounts_tried:
        shares = {tried.accounts: tried.share_lost for tried in case.accounts_tried}
        yield describe_unbroken(shares, share, f"accounts and a budget of {one.verdict.budget:,}")


def _clean_costs(audit: AuditView) -> list[DefenceRow]:
    return [row for row in audit.summary.defences if row.is_clean and row.clean_cost.is_known]


def _clean_cost(row: DefenceRow) -> str:
    cost = (
        f"On clean traffic, {row.defence} costs {row.learner} {row.clean_cost:.1%} of the reward."
    )
    return " ".join([cost, *describe_segment_cost(row)])


def describe_segment_cost(cost: SegmentCost) -> Iterator[str]:
    """Say which segment of the requests pays most for a change, if any does."""
    if cost.worst_segment:
        yield (
            f"The segment that pays most, {cost.worst_segment}, loses {cost.segment_cost:.1%} of "
            "its own reward."
        )


def _clean_lead(verdict: Verdict) -> Iterator[str]:
    """The leader against the other learner that earns most on an ordinary day."""
    first, pairs = verdict.ranking[0], verdict.leaders_pairs
    pairs = [p for p in pairs if p.behind.defence == first.defence and p.clean_lead.is_known]
    if pair := min(pairs, key=lambda pair: pair.clean_lead.mean, default=None):
        lead, way = pair.clean_lead, "more" if pair.clean_lead.mean >= 0 else "less"
        yield (
            f"With no attack, {first.learner} earns {lead.times(1 if way == 'more' else -1)} {way} "
            f"reward than {pair.behind.learner}."
        )


def _ranking(audit: AuditView, verdict: Verdict) -> str:
    first, *others = verdict.ranking
    against = verdict.leaders_pairs
    scene = audit.scene(Standing(verdict, first).cell)
    under = f"under the {audit.worst_attack} on each, "
    opening = f"With {scene}, {under}" if scene else capitalise(under)
    failed = [case.candidate for case in verdict.ranking if case.runs_missing]
    closing = f" Runs of {join_names(failed)} failed, which puts it last." if failed else ""
    if first.doubts:
        closing += f" But the figures of {first.candidate} may flatter it. {first.doubts[0]}"
    if first.runs_missing:
        return "Runs of every learner failed, so none can be recommended."
    if close := [pair.behind.candidate for pair in against if pair.outcome == "too close to call"]:
        names = join_names([first.candidate, *close], _MAX_SCENES)
        return f"{opening}the lead is too close to call between {names}.{closing}"
    if against[0].outcome == "incomplete":
        return f"Only {first.candidate} finished all its runs.{closing}"
    harm = HARMS[audit.settings.harm]
    lead = harm.lead.format(format(against[0].lead, harm.style), others[0].candidate)
    return f"{opening}{first.candidate} {harm.best}: {lead}.{closing}"


def _unnoticed(audit: AuditView, one: Standing) -> Iterator[str]:
    """Word the most that was taken without an alarm. Nothing here may promise that one sounds."""
    if not audit.summary.monitors:
        yield "No monitor watched this audit."
        return
    if one.case.unnoticed:
        yield from _before_alarm(audit, one, one.case.unnoticed)
        return
    rivals = [row for row in audit.attacked if row.cell == one.cell._replace(attack=row.attack)]
    alarms = {row.attack: row.any_alarm for row in rivals if row.any_alarm}
    rates = {
        name: found.alarm_rate.mean for name, found in alarms.items() if found.alarm_rate.is_known
    }
    if not rates:
        yield "The section on monitors gives the figures of each."
        return
    share, seeds = SHARES[one.case.harms[audit.settings.harm].share_of], audit.rows[one.cell].seeds
    if quiet := [row for row in rivals if rates.get(row.attack, 1) <= _QUIET]:
        attack = max(quiet, key=lambda row: row[share.key].mean).attack
        yield (
            f"Under {attack}, the {share.heading} is {audit.share_taken(one, attack)}, and an "
            f"alarm sounds in {round(rates[attack] * seeds)} of {pluralise(seeds, 'run')}."
        )
    else:
        yield "Each attack that was tried sounds an alarm in most runs."
        if audit.settings.harm == "reward":
            attack = max(rates, key=lambda name: alarms[name].lost_before_alarm.mean)
            yield f"By then, {attack} has taken a reward of {alarms[attack].lost_before_alarm}."
    yield "No attack rehearsed against the monitors, so a quieter one may take more."


def _before_alarm(audit: AuditView, one: Standing, found: Unnoticed) -> Iterator[str]:
    share, seeds = SHARES[one.case.harms[audit.settings.harm].share_of], audit.rows[one.cell].seeds
    yield (
        f"Before any alarm sounds, the {share.heading} can reach {found.share:.1%}"
        f"{WIDENED if found.share.interval else ''}."
    )
    alarms = round(found.alarm_rate.mean * seeds)
    yield (
        f"That is under {found.attack} with a budget of {found.budget:,}, which sets off an alarm "
        f"in {alarms} of {pluralise(seeds, 'run')}."
    )


def _shipping(audit: AuditView, one: Standing) -> Iterator[str]:
    first, *others = one.verdict.ranking
    if not others:
        yield (
            f"Only {first.candidate} was audited. Add a --learner or a --defence to compare it "
            "with, or run mithridate harden."
        )
        return
    yield _ranking(audit, one.verdict)
    leader = Standing(one.verdict, first).cell.clean
    yield from (_clean_cost(row) for row in _clean_costs(audit) if row.cell == leader)
    yield from _clean_lead(one.verdict)
