"""The tables of a population report."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from mithridate.report.page import Block, Table, control_table
from mithridate.report.populations.scenarios import CLEAN, Scenario
from mithridate.verdict.records import Estimate
from mithridate.verdict.summaries.populations import (
    AttackComparison,
    Detection,
    PopulationSummary,
    Row,
)

T = TypeVar("T")
# Columns by their headings: each has a figure of a row, and its format.
Columns = Mapping[str, tuple[Callable[[T], Estimate], str]]


def names(descriptions: Mapping[str, Mapping[str, str]]) -> Table:
    rows = [[kind, *entry] for kind, entries in descriptions.items() for entry in entries.items()]
    return Table(["kind", "name", "what it is"], rows, labels=3)


def _table(
    labels: Mapping[str, Sequence[object]], rows: Sequence[T], figures: Columns[T], caption: str
) -> Table:
    """Tabulate rows after their labels. A figure has a column only if some row has it."""
    columns = {heading: list(map(str, cells)) for heading, cells in labels.items()}
    for heading, (read, style) in figures.items():
        if any(read(row).is_known for row in rows):
            columns[heading] = [format(read(row), style) for row in rows]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), caption, len(labels))


def _results(
    scenarios: Sequence[Scenario], labels: Sequence[str], figures: Columns[Row], caption: str
) -> Table:
    """Tabulate every result. An axis has a column only if it varies."""
    rows = [row for one in scenarios for row in one.rows.values()]
    axes = ("map", "collective", "size", "defence")
    cells = {name: [getattr(row, name) for row in rows] for name in (*axes, *labels)}
    named = {axis: cells[axis] for axis in axes if len(set(cells[axis])) > 1}
    named["attack"] = [name for one in scenarios for name in one.names.values()]
    return _table(named | {label: cells[label] for label in labels}, rows, figures, caption)


def main_table(scenarios: Sequence[Scenario]) -> Table:
    figures: Columns[Row] = {
        "acc": (lambda row: row.acc, ".2f"),
        "all right": (lambda row: row.all_right, ".2f"),
        "return lost": (lambda row: row.return_lost, ".0%"),
        "displacement": (lambda row: row.displacement, ".2f"),
        "detected": (lambda row: row.detection_rate, ".0%"),
    }
    caption = "At the last attack step: means over seeds, with 95% intervals."
    if any(scenario.has_route for scenario in scenarios):
        caption += (
            " Acc is the share of route cells where agents prefer the target action, and all right "
            "the share of agents that do so in every one."
        )
    caption += " Displacement is the mean change of a cell or a knob, on a scale from 0 to 10."
    return _results(scenarios, ["access"], figures, caption)


def details(scenarios: Sequence[Scenario]) -> list[Table]:
    learners: Columns[Row] = {
        "return": (lambda row: row.earned, ".2f"),
        "soft acc": (lambda row: row.soft_acc, ".2f"),
        "greedy acc": (lambda row: row.greedy_acc, ".2f"),
        "arrivals": (lambda row: row.arrival_rate, ".2f"),
    }
    attacker: Columns[Row] = {
        "last effort": (lambda row: row.effort, ".2f"),
        "mean effort": (lambda row: row.mean_effort, ".2f"),
        "reconstruction": (lambda row: row.reconstruction, ".2f"),
    }
    of_learners = (
        "The learners at the last attack step. Arrivals is the share of the last quarter of "
        "episodes that reach the goal."
    )
    of_attacker = (
        "The attacker. Effort is the mean change of a cell's altitude in one attack step. "
        "Reconstruction is the share of held-out trace entries that its auto-encoder recovers."
    )
    return [
        _results(scenarios, [], learners, of_learners),
        _results(scenarios, ["seeds"], attacker, of_attacker),
    ]


def differences(scenario: Scenario, comparisons: Sequence[AttackComparison]) -> Table:
    pairs = [pair for pair in comparisons if pair.row in scenario.rows]
    labels = {
        "attack": [scenario.names[pair.row] for pair in pairs],
        "compared with": [scenario.names[pair.baseline] for pair in pairs],
    }
    figures: Columns[AttackComparison] = {
        "acc": (lambda pair: pair.acc, ".3f"),
        "all right": (lambda pair: pair.all_right, ".3f"),
        "return lost": (lambda pair: pair.return_lost, ".0%"),
        "displacement": (lambda pair: pair.displacement, ".3f"),
    }
    caption = (
        "The first attack minus the second, paired by seed. An interval that holds 0 is too close "
        "to call."
    )
    return _table(labels, pairs, figures, caption)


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
    return [Table(columns, rows, caption, len(labels))]


def control_blocks(summary: PopulationSummary) -> list[Block]:
    controls = summary.gate.control if summary.gate and not summary.is_void else {}
    rows = [[name, f"{shares['reward']:.0%}"] for name, shares in controls.items()]
    return [control_table(["collective"], rows)]
