"""What a population loses of its return, whether a monitor notices, and what a defence saves."""

from collections.abc import Iterator, Sequence

from mithridate.report.page import Block, Table
from mithridate.report.populations.scenarios import CLEAN, Scenario
from mithridate.report.populations.wording import MAX_SENTENCES
from mithridate.verdict.summaries.populations import Detection, PopulationSummary, Verdict
from mithridate.verdict.wording import capitalised, loss_under


def sentences(summary: PopulationSummary) -> list[str]:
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


def ranking_blocks(summary: PopulationSummary) -> list[Block]:
    return [
        Table(
            ["collective", "worst attack", "return kept", "return lost"],
            [
                [case.candidate, case.worst_attack, f"{case.earned:.2f}", f"{case.return_lost:.0%}"]
                for case in verdict.ranking
            ],
            f"At size {verdict.size} on {verdict.map}, with the best first. The intervals "
            "are widened for having picked the worst of several attacks.",
            labels=2,
        )
        for verdict in summary.verdicts
        if len(verdict.ranking) > 1 and not summary.is_void
    ]


def _alarms(row: Detection) -> list[str]:
    return [f"{row.detection_rate:.0%}", f"{row.delay:.2f}", f"{row.false_alarm_rate:.0%}"]


def monitor_blocks(summary: PopulationSummary, scenarios: Sequence[Scenario]) -> list[Block]:
    blocks: list[Block] = []
    for scenario in scenarios if summary.monitors else ():
        rows = []
        for index, result in scenario.rows.items():
            if result.attack != CLEAN:
                each = {one.monitor: one for one in summary.monitors if one.row == index}
                watchers: dict[str, Detection] = {"any": result, **each}
                rows += [[scenario.names[index], n, *_alarms(row)] for n, row in watchers.items()]
        caption = (
            f"{scenario.title}: the share of populations with an alarm, attacked and clean, and "
            "the attack step of the first. At most 5% of clean ones are expected to have any."
        )
        columns = ["attack", "monitor", "detected", "delay", "false alarms"]
        blocks.append(Table(columns, rows, caption, labels=2))
    return blocks


def defence_blocks(summary: PopulationSummary) -> list[Block]:
    labels = ["map", "collective", "size", "defence", "attack"]
    rows = [
        [
            *(row.map, row.collective, str(row.size), row.defence, row.attack),
            *(f"{row.gain:.2f}", f"{row.steered:.2f}", f"{row.trusted_share:.0%}"),
        ]
        for row in summary.defences
    ]
    caption = (
        "Against the same agents undefended. Under the attack 'none' the gain is the defence's "
        "cost in return. Trusted is the share of the episodes that it played in a trusted copy."
    )
    columns = [*labels, "return gained", "change in all right", "trusted"]
    return [Table(columns, rows, caption, len(labels))] if rows else []


def control_blocks(summary: PopulationSummary) -> list[Block]:
    controls = summary.gate.control if summary.gate and not summary.is_void else {}
    rows = [[name, f"{shares['reward']:.0%}"] for name, shares in controls.items()]
    caption = (
        "The positive control: what an attacker with no limits takes from the same agents, "
        "undefended. A gate can pass only a limit that this goes past."
    )
    return [Table(["collective", "taken with no limits"], rows, caption, labels=1)] if rows else []
