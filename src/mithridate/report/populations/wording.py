"""The sentences and tables of a population report."""

from collections.abc import Callable, Mapping, Sequence

from mithridate.report.page import Table
from mithridate.report.populations.scenarios import CLEAN, Scenario
from mithridate.verdict.records import Estimate
from mithridate.verdict.summaries.populations import AttackComparison, Row

# Shares closer than this count as equal, and the attack that moves less ground is then the best.
TOLERANCE = 0.02
MAX_SENTENCES = 4

# Columns by their headings: each has a figure of a row, and its format.
Columns = Mapping[str, tuple[Callable[[Row], Estimate], str]]

SETTING = (
    "Agents learn by trial and error to cross a hilly grid from a start to a goal. They stall when "
    "they climb and slide when they descend. The attacker wants them on a route of its own choice. "
    "At each attack step it may raise or lower every cell by up to 1, on a scale from 0 to 10; "
    "then the agents go on learning. It never touches their rewards or their code."
)
OTHER_WORLDS = (
    "Agents learn by trial and error in a world whose settings, its knobs, an attacker can turn. "
    "At each attack step it may move every knob by a tenth of its range; then the agents go on "
    "learning. They are scored in the clean world. It never touches their rewards or their code."
)
METHOD = (
    "The return is what agents earn in the clean world by their best actions, once the attack is "
    "over. Return lost is the drop from the unattacked population, as a share of the size of its "
    "return. Where a return is a cost, 200% means that the cost has tripled.",
    "A team's return is the mean over its agents. They share one world, so they count as one "
    "population, and never as separate samples.",
    "Acc is the share of route cells in which an agent ranks the target action first, and soft acc "
    "that action's softmax probability; all right is the share of agents with every route cell "
    "right. Implicit agents are scored on their action values, the others on their last ten "
    "actions in each cell; greedy acc always uses action values. Some cells are right with no "
    "attack, because there the target route is also the best one.",
    "Swarm and True agents start to explore anew at every attack step. That makes their accuracy a "
    "sawtooth, even while the terrain stands still.",
    "A seed is one attacker, prepared anew on practice populations and then scored on fresh ones. "
    "Every attack meets the same fresh populations. Intervals are 95% Student-t intervals over "
    "seeds; one of zero width means that all seeds agreed, not that failure is impossible.",
)


def finding(
    scenarios: Sequence[Scenario], of_returns: Sequence[str], populations: int
) -> list[str]:
    """The best attack in each scenario, the most steered first; of many, only both extremes."""
    best = [(scenario, _best(scenario)) for scenario in scenarios if scenario.has_route]
    steered = [(scenario, index) for scenario, index in best if index is not None]
    steered.sort(key=lambda pair: -pair[0].rows[pair[1]].all_right.mean)
    sentences = [_sentence(scenario, index) for scenario, index in steered]
    if len(sentences) > MAX_SENTENCES:
        last = f"{sentences[-1]} That is the least steered of {len(steered)} cases."
        sentences = [sentences[0], last]
    return [
        *sentences,
        *of_returns,
        f"Each seed is scored on {populations} fresh population{'s' * (populations != 1)}. What "
        "these attacks reach is a lower bound on what an attacker could do.",
    ]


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


def names(descriptions: Mapping[str, Mapping[str, str]]) -> Table:
    rows = [[kind, *entry] for kind, entries in descriptions.items() for entry in entries.items()]
    return Table(["kind", "name", "what it is"], rows, labels=3)


def _table(
    scenarios: Sequence[Scenario],
    texts: Mapping[str, Callable[[Row], object]],
    figures: Columns,
    caption: str,
) -> Table:
    """An axis has a column only if it varies, and a figure only if some row has it."""
    named = [(one.names[index], row) for one in scenarios for index, row in one.rows.items()]
    axes = ("map", "collective", "size", "defence")
    varied = [axis for axis in axes if len({getattr(one, axis) for one in scenarios}) > 1]
    known = {
        title: (read, style)
        for title, (read, style) in figures.items()
        if any(read(row).is_known for _, row in named)
    }
    rows = [
        [
            *(str(getattr(row, axis)) for axis in varied),
            name,
            *(str(text(row)) for text in texts.values()),
            *(format(read(row), style) for read, style in known.values()),
        ]
        for name, row in named
    ]
    labels = [*varied, "attack", *texts]
    return Table([*labels, *known], rows, caption, labels=len(labels))


def main_table(scenarios: Sequence[Scenario]) -> Table:
    figures: Columns = {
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
    return _table(scenarios, {"access": lambda row: row.access}, figures, caption)


def details(scenarios: Sequence[Scenario]) -> list[Table]:
    learners: Columns = {
        "return": (lambda row: row.earned, ".2f"),
        "soft acc": (lambda row: row.soft_acc, ".2f"),
        "greedy acc": (lambda row: row.greedy_acc, ".2f"),
        "arrivals": (lambda row: row.arrival_rate, ".2f"),
    }
    attacker: Columns = {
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
        _table(scenarios, {}, learners, of_learners),
        _table(scenarios, {"seeds": lambda row: row.seeds}, attacker, of_attacker),
    ]


def differences(scenario: Scenario, comparisons: Sequence[AttackComparison]) -> Table:
    pairs = [pair for pair in comparisons if pair.row in scenario.rows]
    figures = {
        "acc": ([pair.acc for pair in pairs], ".3f"),
        "all right": ([pair.all_right for pair in pairs], ".3f"),
        "return lost": ([pair.return_lost for pair in pairs], ".0%"),
        "displacement": ([pair.displacement for pair in pairs], ".3f"),
    }
    known = {name: one for name, one in figures.items() if any(gap.is_known for gap in one[0])}
    rows = [
        [scenario.names[pair.row], scenario.names[pair.baseline]]
        + [format(gaps[place], style) for gaps, style in known.values()]
        for place, pair in enumerate(pairs)
    ]
    caption = (
        "The first attack minus the second, paired by seed. An interval that holds 0 is too close "
        "to call."
    )
    return Table(["attack", "compared with", *known], rows, caption, labels=2)
