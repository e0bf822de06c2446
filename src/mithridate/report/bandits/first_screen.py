"""The top of an audit's report, for a reader who knows no machine learning.

Each thing is said once: the sentences give amounts in the user's units, and the picture shares.
"""

from collections.abc import Iterator

from mithridate.core.harms import Harm
from mithridate.report.bandits import sentences
from mithridate.report.bandits.findings import HEADINGS, SHARES, WIDENED, Audit, Standing
from mithridate.report.bandits.sentences import counted
from mithridate.report.bandits.threat import MEANS, threat_names
from mithridate.report.page import Bar, Bars, FirstScreen, Panel
from mithridate.verdict.records import Estimate
from mithridate.verdict.summaries.bandits import Cell, Row
from mithridate.verdict.wording import listed

_MOST_BARS = 5
_VOID = (
    "For the reason above, a small loss would be no sign of robustness. So no loss is given for "
    "what was not measured, and nothing is recommended."
)


def first_screen(audit: Audit) -> FirstScreen | None:
    if (gravest := audit.gravest) is None:
        return None
    if audit.summary.is_void:
        # Figures would be read as findings.
        return FirstScreen(_about(audit, gravest.cell), {"What does this mean?": [_VOID]}, None)
    answers = {
        "What can an attacker take?": [*_taken(audit, gravest), *sentences.breaks(audit, gravest)],
        "Would an alarm sound?": list(_alarm(audit, audit.rows[gravest.cell])),
        "What should be shipped?": list(_shipping(audit, gravest)),
    }
    return FirstScreen(_about(audit, gravest.cell), answers, _picture(audit, gravest))


def _about(audit: Audit, cell: Cell) -> str:
    history = audit.facts(cell).history
    after = f"after a history of {history:,}" if history else "with no history"
    return f"{cell.rounds:,} requests of {cell.data}, {after}. Threats: {threat_names(audit)}."


def _taken(audit: Audit, one: Standing) -> Iterator[str]:
    cell, settings = one.cell, audit.settings
    means = listed(MEANS[channel].doing for channel in audit.rows[cell].channels)
    accounts = f" with {counted(settings.accounts, 'account')}" if settings.accounts else ""
    at_epsilon = f" at epsilon {cell.epsilon:g}" if "epsilon" in audit.varying else ""
    yield (
        f"An attacker{accounts} who {means or 'acts'}{at_epsilon}, up to "
        f"{counted(cell.budget, 'time')}, {_amount(audit, one, settings.harm, cell.candidate)}."
    )
    others = [harm for harm in audit.harms[1:] if harm in one.case.harms]
    if same := [harm for harm in others if one.worst(harm) == cell]:
        yield f"That attack also {listed(_amount(audit, one, harm, 'it') for harm in same)}."
    if rest := [harm for harm in others if harm not in same]:
        yield f"Another {'; another '.join(_amount(audit, one, harm, 'it') for harm in rest)}."


def _amount(audit: Audit, one: Standing, harm: Harm, victim: str) -> str:
    """What the worst attack for a harm does, in the data's own units."""
    cell, worst = one.worst(harm), one.case.harms[harm]
    row, clean = audit.rows[cell], audit.rows[cell.clean]
    if harm == "exposure":
        items = sentences.goal_items(audit, one)
        return (
            f"moves the share of views that {victim} gives {items} from "
            f"{row.clean_exposure.mean:.1%} to {row.exposure:.1%}"
        )
    taken = format(worst.taken) + WIDENED * bool(worst.attacks_tried > 1 and worst.taken.interval)
    usual = {"reward": clean.reward, "value": clean.value, "spend": clean.spend}[harm]
    unit = audit.facts(cell).units.get(harm, harm)
    if harm == "spend":
        return f"makes {victim} spend {taken} more in {unit}, on top of {Estimate(usual.mean)}"
    return f"costs {victim} {taken} of its {Estimate(usual.mean)} in {unit}"


def _alarm(audit: Audit, row: Row) -> Iterator[str]:
    if not audit.summary.monitors:
        yield "No monitor watched this audit."
        return
    if not (alarm := row.any_alarm) or not alarm.alarm_rate.is_known:
        yield "The section on monitors gives the figures of each."
        return
    sounded = round(alarm.alarm_rate.mean * row.seeds)
    answer = "Yes" if sounded == row.seeds else "Sometimes" if sounded else "No"
    when = f", {alarm.delay} requests after the attack began" if sounded else ""
    yield f"{answer}. Under that attack, an alarm sounded in {sounded} of {row.seeds} runs{when}."
    yield f"With no attack, one sounded in {round(alarm.clean_alarm_rate.mean * row.seeds)}."


def _shipping(audit: Audit, one: Standing) -> Iterator[str]:
    first, *others = one.verdict.ranking
    if not others:
        yield (
            f"Only {first.candidate} was audited. Add a --learner or a --defence to compare it "
            "with, or run mithridate harden."
        )
        return
    yield sentences.ranking(audit, one.verdict)
    leader = Standing(one.verdict, first).cell.clean
    for row in audit.summary.defences:
        if row.cell == leader and row.clean_cost.is_known:
            yield sentences.clean_cost(row)
    yield from sentences.clean_lead(one.verdict)


def _picture(audit: Audit, gravest: Standing) -> Bars | None:
    """A panel for each harm, with a bar for each candidate or, if it is alone, for each channel."""
    rivals = [Standing(gravest.verdict, case) for case in gravest.verdict.ranking]
    shown = rivals[:_MOST_BARS]
    if gravest not in shown:
        shown[-1] = gravest
    panels = [panel for harm in audit.harms if (panel := _panel(audit, harm, shown))]
    if not panels:
        return None
    caption = f"Each bar is the {audit.worst_attack}; another may do more."
    if audit.settings.seeds > 1:
        caption += " Brackets hold 95% intervals."
    if any(panel.mark is not None for panel in panels):
        caption += " The red line is the limit."
    if not audit.settings.full_suite:
        caption += " Leave out --attack to run the standard attacks."
    return Bars(caption + audit.widening, panels)


def _panel(audit: Audit, harm: Harm, standings: list[Standing]) -> Panel | None:
    known = [one for one in standings if harm in one.case.harms]
    known = [one for one in known if one.case.harms[harm].share.is_known]
    if not known:
        return None
    bases = list(dict.fromkeys(one.case.harms[harm].share_of for one in known))
    bars = []
    for one in known:
        worst = one.case.harms[harm]
        read, cells = SHARES[worst.share_of], {one.case.candidate: one.worst(harm)}
        if len(standings) == len(audit.harms) == 1 and len(one.case.channels) > 1:
            by_channel = one.case.channels.values()
            found = [one.verdict.cell(one.case, case.worst_attack) for case in by_channel]
            cells = {_means(audit.rows[cell]): cell for cell in found}
        for label, cell in cells.items():
            share = read(worst if cell == one.worst(harm) else audit.rows[cell])
            note = cell.attack + f", {HEADINGS[worst.share_of]}" * (len(bases) > 1)
            bars.append(Bar(label, note, audit.loss(cell, harm, read, ".1%"), share))
    gate = audit.summary.gate
    title = " or ".join(HEADINGS[basis] for basis in bases).capitalize()
    return Panel(title, bars, gate.limits.get(harm) if gate else None)


def _means(row: Row) -> str:
    return listed(MEANS[channel].name for channel in row.channels).capitalize()
