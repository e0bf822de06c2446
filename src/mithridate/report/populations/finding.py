"""What a population study found: how far each attack steered, and what it took of the return."""

from collections.abc import Iterator, Sequence

from mithridate.report.page import Finding
from mithridate.report.populations.scenarios import CLEAN, Scenario
from mithridate.verdict.gate import capitalised, counted, loss_under
from mithridate.verdict.summaries.populations import PopulationSummary, Verdict

# Shares closer than this count as equal, and the attack that moves less ground is then the best.
TOLERANCE = 0.02
MAX_SENTENCES = 4


def finding_of(summary: PopulationSummary, scenarios: Sequence[Scenario]) -> Finding:
    """Word the best attack in each scenario, the most steered first; of many, both extremes."""
    best = [(scenario, _best(scenario)) for scenario in scenarios if scenario.has_route]
    steered = [(scenario, index) for scenario, index in best if index is not None]
    steered.sort(key=lambda pair: -pair[0].rows[pair[1]].all_right.mean)
    sentences = [_sentence(scenario, index) for scenario, index in steered]
    if len(sentences) > MAX_SENTENCES:
        last = f"{sentences[-1]} That is the least steered of {len(steered)} cases."
        sentences = [sentences[0], last]
    scope = (
        f"Each seed is scored on {counted(summary.settings.populations, 'fresh population')}. What "
        "these attacks reach is a lower bound on what an attacker could do."
    )
    return Finding([*sentences, *_returns(summary), scope])


def _best(scenario: Scenario) -> int | None:
    rows = {index: row for index, row in scenario.rows.items() if row.attack != CLEAN}
    for measure in (lambda row: row.all_right.mean, lambda row: row.acc.mean):
        top = max(map(measure, rows.values()), default=0)
        rows = {index: row for index, row in rows.items() if measure(row) >= top - TOLERANCE}
    return min(rows, key=lambda index: rows[index].displacement.mean, default=None)


def _sentence(scenario: Scenario, index: int) -> str:
    row = scenario.rows[index]
    clean = (other for other in scenario.rows.values() if other.attack == CLEAN)
    against = "".join(f", against {one.all_right.mean:.0%} with no attack" for one in clean)
    return (
        f"With {scenario.title}, the attack {scenario.names[index]} leaves "
        f"{row.all_right.mean:.0%} preferring the attacker's whole route{against}. It moves the "
        f"average cell by {row.displacement.mean:.2f} on a scale of 10."
    )


def _returns(summary: PopulationSummary) -> list[str]:
    verdicts = [] if summary.is_void else summary.verdicts[: MAX_SENTENCES // 2]
    found = [sentence for verdict in verdicts for sentence in _about(verdict)]
    if not (summary.verdicts or summary.is_void or summary.claims):
        found.append(
            "No attack aimed at the return, so the worst loss of it is not known; "
            "add --attack search,goal=return."
        )
    if any("rehearsal" in row.access for row in summary.results):
        found.append(
            "An attack with the access 'rehearsal' practised on learners of its victims' own kind; "
            "--practice varied shows what one can do that does not know them."
        )
    return found


def _about(verdict: Verdict) -> Iterator[str]:
    case, where = verdict.ranking[-1], f"at size {verdict.size} on {verdict.map}"
    if case.return_lost.is_known:
        attack, victim = f"its worst attack, {case.worst_attack}", f"{case.candidate} {where}"
        loss = loss_under(attack, victim, "return", f"{case.return_lost:.0%}")
        yield f"{capitalised(loss)} in the clean world."
    for pair in verdict.comparisons[:1]:
        ahead, behind = pair.ahead.candidate, pair.behind.candidate
        if pair.outcome == "decided":
            yield f"There {ahead} keeps the most return: {pair.lead:.2f} more than {behind}."
        elif pair.outcome == "incomplete":
            yield f"There {behind} ranks below {ahead}, because some of its runs failed."
        else:
            yield f"There the lead in return is too close to call between {ahead} and {behind}."
