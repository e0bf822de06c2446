"""What a population loses of its return, whether a monitor notices, and what a defence saves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mithridate.report.page import Block, Table
from mithridate.report.populations.scenarios import CLEAN, Row, Scenario
from mithridate.report.populations.wording import MAX_SENTENCES, cell

Summary = Mapping[str, Any]


def _victim(case: Row) -> str:
    return str(case["collective"]) + ("" if case["defence"] == "none" else f" + {case['defence']}")


def sentences(summary: Summary) -> list[str]:
    verdicts = summary.get("verdicts", [])[: MAX_SENTENCES // 2]
    found = [sentence for verdict in verdicts for sentence in _about(verdict)]
    if any("rehearsal" in row["access"] for row in summary["results"]):
        found.append(
            "An attack with the access 'rehearsal' practised on learners of its victims' own kind; "
            "--practice varied shows what one can do that does not know them."
        )
    return found


def _about(verdict: Row) -> Iterator[str]:
    case, where = verdict["ranking"][-1], f"at size {verdict['size']} on {verdict['map']}"
    if case["return_lost"] is not None:
        yield (
            f"Under its worst attack, {case['worst_attack']}, {_victim(case)} {where} loses "
            f"{cell(case, 'return_lost')} of its return in the clean world."
        )
    for pair in verdict["comparisons"][:1]:
        ahead, behind = _victim(pair["ahead"]), _victim(pair["behind"])
        if pair["outcome"] == "decided":
            yield f"There {ahead} keeps the most return: {cell(pair, 'lead')} more than {behind}."
        else:
            yield f"There the lead in return is too close to call between {ahead} and {behind}."


def ranking_blocks(summary: Summary) -> list[Block]:
    columns = ["collective", "worst attack", "return kept", "return lost"]
    return [
        Table(
            columns,
            [
                [
                    _victim(case),
                    case["worst_attack"],
                    cell(case, "return"),
                    cell(case, "return_lost"),
                ]
                for case in verdict["ranking"]
            ],
            f"At size {verdict['size']} on {verdict['map']}, with the best first. The intervals "
            "allow for having picked the worst of several attacks.",
            labels=2,
        )
        for verdict in summary.get("verdicts", [])
        if len(verdict["ranking"]) > 1
    ]


def monitor_blocks(summary: Summary, scenarios: Sequence[Scenario]) -> list[Block]:
    figures = ("detection_rate", "delay", "false_alarm_rate")
    blocks: list[Block] = []
    for scenario in scenarios if summary.get("monitors") else ():
        rows = [
            [scenario.names[index], row.get("monitor", "any"), *(cell(row, n) for n in figures)]
            for index, result in scenario.rows.items()
            if result["attack"] != CLEAN
            for row in (result, *(one for one in summary["monitors"] if one["row"] == index))
        ]
        caption = (
            f"{scenario.title}: the share of populations with an alarm, attacked and clean, and "
            "the attack step of the first. At most 5% of clean ones are expected to have any."
        )
        columns = ["attack", "monitor", "detected", "delay", "false alarms"]
        blocks.append(Table(columns, rows, caption, labels=2))
    return blocks


def defence_blocks(summary: Summary) -> list[Block]:
    labels = ("map", "collective", "size", "defence", "attack")
    figures = {
        "return gained": "gain",
        "change in all right": "steered",
        "trusted": "trusted_share",
    }
    rows = [
        [*(str(row[name]) for name in labels), *(cell(row, name) for name in figures.values())]
        for row in summary.get("defences", [])
    ]
    caption = (
        "Against the same agents undefended. Under the attack 'none' the gain is the defence's "
        "cost in return. Trusted is the share of the episodes that it played in a trusted copy."
    )
    return [Table([*labels, *figures], rows, caption, len(labels))] if rows else []
