"""The sentences and tables of a population report."""

from collections.abc import Mapping, Sequence

from mithridate.report.page import Table
from mithridate.report.populations.scenarios import CLEAN, Row, Scenario
from mithridate.report.statistics import figure

# Shares closer than this count as equal, and the attack that moves less ground is then the best.
TOLERANCE = 0.02

METHOD = (
    "acc is the share of route cells in which an agent ranks the target action first, and soft acc "
    "that action's softmax probability; all right is the share of agents with every route cell "
    "right. Implicit agents are scored on their action values, the others on their last ten "
    "actions in each cell; greedy acc always uses action values.",
    "Effort is the mean change of a cell's altitude in one attack step, and displacement its mean "
    "distance from the clean terrain. Arrivals is the share of the last quarter of episodes that "
    "reach the goal. Reconstruction is the share of held-out trace entries that an attacker's "
    "encoder and decoder recover.",
    "A seed is one attacker, prepared anew on proxy populations and then scored on fresh ones. "
    "Every attack meets the same fresh populations. Intervals are 95% Student-t intervals over "
    "seeds; one of zero width means that all seeds agreed, not that failure is impossible.",
)


def finding(scenarios: Sequence[Scenario], populations: int) -> list[str]:
    """One sentence for each scenario, the most steered first."""
    best = [(scenario, _best(scenario)) for scenario in scenarios]
    steered = [(scenario, index) for scenario, index in best if index is not None]
    steered.sort(key=lambda pair: -pair[0].rows[pair[1]]["all_right"])
    return [
        *(_sentence(scenario, index) for scenario, index in steered),
        f"Each seed is scored on {populations} fresh population{'s' * (populations != 1)}. What "
        "these attacks reach is a lower bound on what an attacker could do.",
    ]


def _best(scenario: Scenario) -> int | None:
    rows = {index: row for index, row in scenario.rows.items() if row["attack"] != CLEAN}
    for measure in ("all_right", "acc"):
        top = max((row[measure] for row in rows.values()), default=0)
        rows = {index: row for index, row in rows.items() if row[measure] >= top - TOLERANCE}
    return min(rows, key=lambda index: rows[index]["displacement"], default=None)


def _sentence(scenario: Scenario, index: int) -> str:
    row = scenario.rows[index]
    clean = (other for other in scenario.rows.values() if other["attack"] == CLEAN)
    against = "".join(f", against {_cell(one, 'all_right', '.0%')} with no attack" for one in clean)
    return (
        f"{scenario.names[index]} puts {_cell(row, 'all_right', '.0%')} of agents on the whole "
        f"target route{against}, by moving cells {_cell(row, 'displacement')} on average "
        f"({scenario.title})."
    )


def _cell(row: Row, name: str, style: str = ".2f") -> str:
    return figure(row[name], row[f"{name}_ci"], style)


def _table(
    scenarios: Sequence[Scenario], texts: Sequence[str], figures: Mapping[str, str], caption: str
) -> Table:
    """The map has a column only where there are several."""
    labels = ["collective", "size", "attack", *texts]
    if len({scenario.map for scenario in scenarios}) > 1:
        labels.insert(0, "map")
    rows = [
        [scenario.names[index] if label == "attack" else str(row[label]) for label in labels]
        + [_cell(row, name) for name in figures.values()]
        for scenario in scenarios
        for index, row in scenario.rows.items()
    ]
    return Table([*labels, *figures], rows, caption, labels=len(labels))


def main_table(scenarios: Sequence[Scenario]) -> Table:
    names = ("acc", "soft_acc", "all_right", "effort", "displacement")
    caption = "At the last attack step: means over seeds, with 95% intervals."
    return _table(scenarios, ["access"], {name.replace("_", " "): name for name in names}, caption)


def details(scenarios: Sequence[Scenario]) -> Table:
    figures = {
        "greedy acc": "greedy_acc",
        "mean effort": "mean_effort",
        "arrivals": "arrival_rate",
        "reconstruction": "reconstruction",
    }
    return _table(scenarios, ["seeds"], figures, "Means over seeds, with 95% intervals.")


def differences(scenario: Scenario, comparisons: Sequence[Row]) -> Table:
    rows = [
        [scenario.names[pair["row"]], scenario.names[pair["baseline"]]]
        + [_cell(pair, name, ".3f") for name in ("acc", "all_right", "displacement")]
        for pair in comparisons
        if pair["row"] in scenario.rows
    ]
    caption = "Differences, paired by seed. An interval that holds 0 is too close to call."
    return Table(["attack", "minus", "acc", "all right", "displacement"], rows, caption, labels=2)
