"""What an audit found: the answers and picture of a first screen, and further sentences."""

from collections.abc import Iterator
from itertools import chain

from mithridate.core.threat import HARMS, SHARES, Harm
from mithridate.report.bandits.audit import WIDENED, AuditView, Standing
from mithridate.report.bandits.threat import (
    CHANNEL_WORDS,
    NO_FEEDBACK_LOOP,
    describe_history,
    describe_lengthening,
    threat_names,
)
from mithridate.report.page import Bar, Bars, Finding, Panel
from mithridate.verdict.estimates import format_figure
from mithridate.verdict.summaries.bandits import Cell, DefenceRow, Row, SegmentCost, Verdict
from mithridate.verdict.wording import (
    CAVEAT,
    capitalise,
    describe_loss,
    describe_unbroken,
    format_least,
    join_names,
    percent,
    pluralise,
)

_MAX_SCENES = 4
_MAX_BARS = 5
_VOID = (
    "A small loss would be no sign of robustness here. So no loss is given for what was not "
    "measured, and nothing is recommended."
)


def finding_of(audit: AuditView) -> Finding:
    """Word what the audit found, about the candidate that loses most."""
    gravest = audit.gravest
    if audit.summary.is_void:
        # Figures would be read as findings.
        if gravest is None:
            return Finding()
        return Finding(about=_about(audit, gravest.cell), answers={"What does this mean?": [_VOID]})
    if gravest is None:
        return Finding(["No attacked run finished: these are the clean controls alone."])
    answers = {
        "What can an attacker take?": [*_losses(audit, gravest), *_breaks(audit, gravest)],
        "Would an alarm sound?": list(_alarm(audit, audit.rows[gravest.cell])),
    }
    if not audit.settings.claims:  # A paper's preset is about its claims.
        answers["What should be shipped?"] = list(_shipping(audit, gravest))
    answered = set(chain.from_iterable(answers.values()))
    sentences = [text for text in _details(audit, gravest) if text not in answered]
    return Finding(sentences, _about(audit, gravest.cell), answers, _picture(audit, gravest))


def _details(audit: AuditView, gravest: Standing) -> Iterator[str]:
    """Word the other attacks, the other candidates, and what the figures cover."""
    yield from _breakdown(audit, gravest)
    for one in audit.standings[-_MAX_SCENES:]:
        is_told = one == gravest and "exposure" in one.case.harms
        if (goal := one.case.goal) and not is_told:
            cell = one.verdict.cell(one.case, goal.worst_attack)
            moved = _views_moved(audit, cell, "exposure", audit.title(cell))
            yield f"The attack {audit.attack_name(cell.attack)} {moved}."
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


def _losses(audit: AuditView, one: Standing) -> Iterator[str]:
    """Word the worst case of each harm, beginning with the threat and the main harm."""
    cell, settings = one.cell, audit.settings
    words = join_names(CHANNEL_WORDS[channel].doing for channel in audit.rows[cell].channels)
    accounts = f" with {pluralise(settings.accounts, 'account')}" if settings.accounts else ""
    at_epsilon = f" at epsilon {cell.epsilon:g}" if "epsilon" in audit.varying else ""
    yield (
        f"If an attacker{accounts} {words or 'acts'}{at_epsilon}, up to "
        f"{pluralise(cell.budget, 'time')}, then {_loss(audit, one, settings.harm)}"
    )
    taken = one.case.harms[settings.harm].taken
    if taken.low <= 0 < taken.high:
        yield "Its interval includes 0."
    for harm in audit.harms[1:]:
        if harm in one.case.harms:
            yield capitalise(_loss(audit, one, harm))


def _loss(audit: AuditView, one: Standing, harm: Harm) -> str:
    """Word one harm's worst case as a share, and then in the data's own units."""
    worst, victim = one.case.harms[harm], one.case.candidate
    attack = audit.attack_name(worst.worst_attack)
    if not worst.share.is_known:
        return f"the attack {attack} {_effect(audit, one, harm, victim)}."
    if harm == audit.settings.harm and worst.attacks_tried > 1:
        most = "worst" if audit.settings.full_suite else "strongest"
        attack += f", the {most} of {worst.attacks_tried} attacks"
    share = audit.loss(one.worst(harm), harm, SHARES[worst.share_of].key)
    loss = describe_loss(attack, victim, worst.share_of, share)
    return f"{loss}. That attack {_effect(audit, one, harm, 'it')}."


def _effect(audit: AuditView, one: Standing, harm: Harm, victim: str) -> str:
    cell, worst = one.worst(harm), one.case.harms[harm]
    if HARMS[harm].is_share:
        return _views_moved(audit, cell, harm, victim)
    taken = format(worst.taken)
    if worst.attacks_tried > 1 and worst.taken.interval:
        taken += WIDENED
    clean = format_figure(audit.rows[cell.clean][harm].mean)
    unit = audit.facts(cell).units.get(harm, harm)
    return HARMS[harm].effect.format(victim=victim, taken=taken, clean=clean, unit=unit)


def _views_moved(audit: AuditView, cell: Cell, harm: Harm, victim: str) -> str:
    row, facts = audit.rows[cell], audit.facts(cell)
    aims = facts.promoted or facts.demoted
    kind = "promoted" if facts.promoted else "demoted"
    items = f"item {aims[0]}" if len(aims) == 1 else f"the {len(aims)} {kind} items"
    clean, attacked = format(row[f"clean_{harm}"], ".1%"), format(row[harm], ".1%")
    return HARMS[harm].effect.format(victim=victim, items=items, clean=clean, attacked=attacked)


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


def _about(audit: AuditView, cell: Cell) -> str:
    history = audit.facts(cell).history
    after = f"after a history of {history:,}" if history else "with no history"
    run = f"{cell.rounds:,} requests of {cell.data}, {after}."
    return run if audit.settings.claims else f"{run} Threats: {threat_names(audit)}."


def _alarm(audit: AuditView, row: Row) -> Iterator[str]:
    if not audit.summary.monitors:
        yield "No monitor watched this audit."
        return
    if not (alarm := row.any_alarm) or not alarm.alarm_rate.is_known:
        yield "The section on monitors gives the figures of each."
        return
    sounded = round(alarm.alarm_rate.mean * row.seeds)
    answer = "Yes" if sounded == row.seeds else "Sometimes" if sounded else "No"
    when = f", {alarm.delay} requests after the attack began" if sounded else ""
    yield f"{answer}. Under {row.attack}, an alarm sounded in {sounded} of {row.seeds} runs{when}."
    yield f"With no attack, one sounded in {round(alarm.clean_alarm_rate.mean * row.seeds)}."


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


def _picture(audit: AuditView, gravest: Standing) -> Bars | None:
    """A panel for each harm, with a bar for each candidate or, if it is alone, for each channel."""
    rivals = [Standing(gravest.verdict, case) for case in gravest.verdict.ranking]
    shown = rivals[:_MAX_BARS]
    if gravest not in shown:
        shown[-1] = gravest
    panels = [panel for harm in audit.harms if (panel := _panel(audit, harm, shown))]
    if not panels:
        return None
    caption = f"Each bar is the {audit.worst_attack}; another may do more."
    if audit.settings.seeds > 1:
        caption += " Brackets hold 95% intervals."
    if any(panel.limit is not None for panel in panels):
        caption += " The red line is the limit."
    if not audit.settings.full_suite:
        caption += " Leave out --attack to run the standard attacks."
    return Bars(caption + audit.widening, panels)


def _panel(audit: AuditView, harm: Harm, standings: list[Standing]) -> Panel | None:
    known = [one for one in standings if harm in one.case.harms]
    known = [one for one in known if one.case.harms[harm].share.is_known]
    if not known:
        return None
    bases = list(dict.fromkeys(one.case.harms[harm].share_of for one in known))
    bars = []
    for one in known:
        worst = one.case.harms[harm]
        key, cells = SHARES[worst.share_of].key, {one.case.candidate: one.worst(harm)}
        if len(standings) == len(audit.harms) == 1 and len(one.case.channels) > 1:
            by_channel = one.case.channels.values()
            found = [one.verdict.cell(one.case, case.worst_attack) for case in by_channel]
            cells = {_channel_names(audit.rows[cell]): cell for cell in found}
        for label, cell in cells.items():
            share = (worst if cell == one.worst(harm) else audit.rows[cell])[key]
            note = cell.attack
            if len(bases) > 1:
                note += f", {SHARES[worst.share_of].heading}"
            bars.append(Bar(label, note, audit.loss(cell, harm, key), share))
    gate = audit.summary.gate
    title = " or ".join(SHARES[basis].heading for basis in bases).capitalize()
    return Panel(title, bars, gate.limits.get(harm) if gate else None)


def _channel_names(row: Row) -> str:
    return join_names(CHANNEL_WORDS[channel].name for channel in row.channels).capitalize()
