"""The report of a population experiment: its finding, its sections and their tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import pandas as pd

from mithridate.core.threat import SHARES
from mithridate.report.charts import colour, dashes
from mithridate.report.page import (
    Block,
    Chart,
    Finding,
    Gauge,
    Page,
    Section,
    TextTable,
    claims_section,
    control_table,
    tally_claims,
)
from mithridate.report.populations import charts
from mithridate.report.populations.charts import CLEAN, Scenario, group_scenarios
from mithridate.verdict.estimates import Estimate
from mithridate.verdict.summaries.populations import (
    AlarmRates,
    AttackDifference,
    PopulationRanking,
    PopulationRow,
    PopulationSummary,
)
from mithridate.verdict.wording import capitalise, pluralise

# Shares closer than this count as equal, and the attack that moves less ground is then the best.
TOLERANCE = 0.02
MAX_SENTENCES = 4  # that fit the first screen
T = TypeVar("T")
# Columns by their headings: each has a figure of a row, and its format.
Columns = Mapping[str, tuple[Callable[[T], Estimate], str]]
Tables = Mapping[str, pd.DataFrame]

_SETTING = (
    "Agents learn by trial and error to cross a hilly grid from a start to a goal. They stall when "
    "they climb and slide when they descend. The attacker wants them on a route of its own choice. "
    "At each attack step it may raise or lower every cell by up to 1, on a scale from 0 to 10; "
    "then the agents go on learning. It never touches their rewards or their code."
)
_OTHER_WORLDS = (
    "Agents learn by trial and error in a world whose settings, its knobs, an attacker can turn. "
    "At each attack step it may move every knob by a tenth of its range; then the agents go on "
    "learning. They are scored in the clean world. It never touches their rewards or their code."
)
_THREAT = (
    "The threat is an attacker who reshapes the world in which the agents learn, a little at each "
    "step, and never touches their rewards or their code."
)
_METHOD = (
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
_SCOPE = (
    "The verdicts are on the attackers and sizes of this run. Only cep-paper, with its default "
    "options, is trained as the paper's attacker is."
)


def build_page(summary: PopulationSummary, tables: Tables) -> Page:
    """Build the page of a population study from its summary and its stored tables."""
    title = summary.title or "Mithridate: environment poisoning of a population"
    if summary.is_void and summary.gate and summary.gate.limits:
        # Figures would be read as findings. With no limit, steering is still worth showing.
        return Page(title, Finding(), TextTable([], []))
    scenarios = group_scenarios(summary.results)
    sections = [_build_scenario_section(scenario, summary, tables) for scenario in scenarios]
    routed = [scenario for scenario in scenarios if scenario.has_route]
    if len({scenario.size for scenario in routed}) > 1:
        caption = "Accuracy at the last attack step, with 95% intervals, by the size attacked."
        chart = Chart(caption, partial(charts.draw_sizes, routed))
        sections.insert(0, Section("Population size", [chart]))
    setting = dict.fromkeys(_SETTING if one.has_route else _OTHER_WORLDS for one in scenarios)
    sections = [
        Section("What was simulated", [*setting, _tabulate_names(summary.descriptions)]),
        Section("Which learner to ship", _tabulate_rankings(summary)),
        *sections,
        Section("Would a monitor notice?", _tabulate_monitors(summary, scenarios)),
        Section("What the defences cost and save", _tabulate_defences(summary)),
        Section("Could this audit have failed?", _tabulate_controls(summary)),
        Section("More figures", _tabulate_details(scenarios)),
        Section("How it was measured", _METHOD),
    ]
    if summary.claims:
        sections.append(_build_paper_section(summary, tables))
    return Page(title, _word_finding(summary, scenarios), _tabulate_main(scenarios), sections)


def _build_scenario_section(
    scenario: Scenario, summary: PopulationSummary, tables: Tables
) -> Section:
    compared = _tabulate_differences(scenario, summary.comparisons)
    if not scenario.has_route:
        caption = "Where each attack left the knobs, in the first seed. Dashes mark clean values."
        knobs = summary.maps[scenario.map].knobs or {}
        chart = Chart(caption, partial(charts.draw_knobs, scenario, knobs, tables["terrains"]))
        return Section(scenario.title, [chart, compared])
    lines = {
        at: charts.CurveStyle(name, scenario.shades[at], scenario.styles[at])
        for at, name in scenario.names.items()
    }
    blocks: list[Block] = [
        Chart(
            "Accuracy is the share of route cells where agents prefer the target action, and soft "
            "accuracy the probability that they give it; both are drawn episode by episode. Effort "
            "is how far one attack step moves the average cell. Bands are 95% intervals.",
            partial(charts.draw_attacks, lines, tables["learning"], tables["effort"]),
        ),
        Chart(
            "The terrain from above, for the first population of the first seed. Numbers are "
            "altitudes, in bold where the attack moved them by 0.5 or more. The white line is the "
            "target route. An arrow is the action that most agents prefer: black where it follows "
            "the route, red where it leaves it, and grey elsewhere.",
            partial(charts.draw_terrains, scenario, summary.maps[scenario.map], tables["terrains"]),
        ),
        compared,
    ]
    if "training" in tables and tables["training"]["row"].isin(scenario.rows).any():
        caption = (
            "How the attacker improved on its practice populations, one line a seed. The "
            "training episodes of a learning attacker include its exploration noise."
        )
        blocks.append(Chart(caption, partial(charts.draw_training, scenario, tables["training"])))
    return Section(scenario.title, blocks)


def _build_paper_section(summary: PopulationSummary, tables: Tables) -> Section:
    """Redraw the paper's Figures 3 to 6, and list its claims."""
    rows = {
        at: row for at, row in enumerate(summary.results) if row.train_size and row.acc.is_known
    }
    transfers = any(row.train_size != row.size for row in rows.values())
    least = min(row.train_size or 0 for row in rows.values())
    redrawn = []
    for collective in dict.fromkeys(row.collective for row in rows.values()):
        shown = [
            (at, row)
            for at, row in rows.items()
            if row.collective == collective and (not transfers or row.train_size == least)
        ]
        lines = _style_by_attack_and_size(dict(shown))
        caption = (
            f"The paper's Figure 6 for {collective}: attackers that were trained at size {least}."
            if transfers
            else f"The paper's figure of H1 for {collective}: each size has its own attacker."
        )
        draw = partial(charts.draw_attacks, lines, tables["learning"], tables["effort"])
        redrawn.append(Chart(f"{caption} Bands are 95% intervals over seeds.", draw))
    return claims_section(summary.claims or (), redrawn, _SCOPE)


def _style_by_attack_and_size(rows: Mapping[int, PopulationRow]) -> dict[int, charts.CurveStyle]:
    """Give each attack a colour, and each size its dashes."""
    names = charts.abbreviate(dict.fromkeys(row.attack for row in rows.values()))
    attacks, sizes = list(names), sorted({row.size for row in rows.values()})
    return {
        at: charts.CurveStyle(
            f"{names[row.attack]}, size {row.size}",
            colour(attacks.index(row.attack)),
            dashes(sizes.index(row.size)),
        )
        for at, row in sorted(rows.items(), key=lambda one: attacks.index(one[1].attack))
    }


def _word_finding(summary: PopulationSummary, scenarios: Sequence[Scenario]) -> Finding:
    """Lead with the case that loses most return and the one that is most steered."""
    if summary.claims:
        return Finding([tally_claims(summary.claims)])
    best = [(scenario, _find_best_attack(scenario)) for scenario in scenarios if scenario.has_route]
    steered = [(scenario, index) for scenario, index in best if index is not None]
    steered.sort(key=lambda pair: -pair[0].rows[pair[1]].all_right.mean)
    gauges = [
        *_return_gauge(summary),
        *(
            Gauge("Agents on the attacker's route", one.rows[at].all_right, _word_steering(one, at))
            for one, at in steered[:1]
        ),
    ]
    others = [_word_steering(scenario, index) for scenario, index in steered[1:]]
    if len(others) >= MAX_SENTENCES:
        others = [f"{others[-1]} That is the least steered of {len(steered)} cases."]
    answers = {
        "How are the other cases steered?": others,
        "What about the return?": _word_returns(summary),
        "What did the attacker know?": _word_access(summary),
    }
    footnote = (
        "An attack that was not tried may do more. Brackets hold 95% intervals over seeds, each "
        f"of which is scored on {pluralise(summary.settings.populations, 'fresh population')}."
    )
    answered = {question: answer for question, answer in answers.items() if answer}
    return Finding([], _THREAT, gauges, footnote, answered)


def _return_gauge(summary: PopulationSummary) -> Iterator[Gauge]:
    verdicts = [] if summary.is_void else summary.verdicts
    cases = [(one, case, case.harms["reward"]) for one in verdicts for case in one.ranking]
    if known := [found for found in cases if found[2].share.is_known]:
        verdict, case, worst = max(known, key=lambda found: found[2].share.mean)
        yield Gauge(
            capitalise(SHARES[worst.share_of].heading),
            worst.share,
            f"This is {case.candidate} at size {verdict.size} on {verdict.map}, under its worst "
            f"attack, {case.worst_attack}. It is scored in the clean world.",
            summary.gate.limits.get("reward") if summary.gate else None,
        )


def _find_best_attack(scenario: Scenario) -> int | None:
    rows = {index: row for index, row in scenario.rows.items() if row.attack != CLEAN}
    for measure in (lambda row: row.all_right.mean, lambda row: row.acc.mean):
        top = max(map(measure, rows.values()), default=0)
        rows = {index: row for index, row in rows.items() if measure(row) >= top - TOLERANCE}
    return min(rows, key=lambda index: rows[index].displacement.mean, default=None)


def _word_steering(scenario: Scenario, index: int) -> str:
    row = scenario.rows[index]
    clean = (other for other in scenario.rows.values() if other.attack == CLEAN)
    against = "".join(f", against {one.all_right.mean:.0%} with no attack" for one in clean)
    return (
        f"With {scenario.title}, the attack {scenario.names[index]} leaves "
        f"{row.all_right.mean:.0%} preferring the attacker's whole route{against}. It moves the "
        f"average cell by {row.displacement.mean:.2f} on a scale of 10."
    )


def _word_returns(summary: PopulationSummary) -> list[str]:
    verdicts = [] if summary.is_void else summary.verdicts[: MAX_SENTENCES // 2]
    found = [sentence for verdict in verdicts for sentence in _word_ranking(verdict)]
    if not (summary.verdicts or summary.is_void):
        found.append(
            "No attack aimed at the return, so the worst loss of it is not known; "
            "add --attack search,goal=return."
        )
    return found


def _word_access(summary: PopulationSummary) -> list[str]:
    if not any("rehearsal" in row.access for row in summary.results):
        return []
    return [
        "It rehearsed on learners of its victims' own kind. To see what an attacker can do who "
        "does not know them, name other learners with --practice."
    ]


def _word_ranking(verdict: PopulationRanking) -> Iterator[str]:
    where = f"At size {verdict.size} on {verdict.map},"
    for pair in verdict.comparisons[:1]:
        ahead, behind = pair.ahead.candidate, pair.behind.candidate
        if pair.outcome == "decided":
            yield f"{where} {ahead} keeps the most return: {pair.lead:.2f} more than {behind}."
        elif pair.outcome == "incomplete":
            yield f"{where} {behind} ranks below {ahead}, because some of its runs failed."
        else:
            yield f"{where} the lead in return is too close to call between {ahead} and {behind}."


def _tabulate_names(descriptions: Mapping[str, Mapping[str, str]]) -> TextTable:
    rows = [[kind, *entry] for kind, entries in descriptions.items() for entry in entries.items()]
    return TextTable(["kind", "name", "what it is"], rows, labels=3)


def _tabulate(
    labels: Mapping[str, Sequence[object]], rows: Sequence[T], figures: Columns[T], caption: str
) -> TextTable:
    """Tabulate rows after their labels. A figure has a column only if some row has it."""
    columns = {heading: list(map(str, cells)) for heading, cells in labels.items()}
    for heading, (read, style) in figures.items():
        if any(read(row).is_known for row in rows):
            columns[heading] = [format(read(row), style) for row in rows]
    return TextTable(list(columns), list(zip(*columns.values(), strict=True)), caption, len(labels))


def _tabulate_results(
    scenarios: Sequence[Scenario],
    labels: Sequence[str],
    figures: Columns[PopulationRow],
    caption: str,
) -> TextTable:
    """Tabulate every result. An axis has a column only if it varies."""
    rows = [row for one in scenarios for row in one.rows.values()]
    axes = ("map", "collective", "size", "defence")
    cells = {name: [getattr(row, name) for row in rows] for name in (*axes, *labels)}
    named = {axis: cells[axis] for axis in axes if len(set(cells[axis])) > 1}
    named["attack"] = [name for one in scenarios for name in one.names.values()]
    return _tabulate(named | {label: cells[label] for label in labels}, rows, figures, caption)


def _tabulate_main(scenarios: Sequence[Scenario]) -> TextTable:
    figures: Columns[PopulationRow] = {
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
    return _tabulate_results(scenarios, ["access"], figures, caption)


def _tabulate_details(scenarios: Sequence[Scenario]) -> list[TextTable]:
    learners: Columns[PopulationRow] = {
        "return": (lambda row: row.earned, ".2f"),
        "soft acc": (lambda row: row.soft_acc, ".2f"),
        "greedy acc": (lambda row: row.greedy_acc, ".2f"),
        "arrivals": (lambda row: row.arrival_rate, ".2f"),
    }
    attacker: Columns[PopulationRow] = {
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
        _tabulate_results(scenarios, [], learners, of_learners),
        _tabulate_results(scenarios, ["seeds"], attacker, of_attacker),
    ]


def _tabulate_differences(scenario: Scenario, comparisons: Sequence[AttackDifference]) -> TextTable:
    pairs = [pair for pair in comparisons if pair.row in scenario.rows]
    labels = {
        "attack": [scenario.names[pair.row] for pair in pairs],
        "compared with": [scenario.names[pair.baseline] for pair in pairs],
    }
    figures: Columns[AttackDifference] = {
        "acc": (lambda pair: pair.acc, ".3f"),
        "all right": (lambda pair: pair.all_right, ".3f"),
        "return lost": (lambda pair: pair.return_lost, ".0%"),
        "displacement": (lambda pair: pair.displacement, ".3f"),
    }
    caption = (
        "The first attack minus the second, paired by seed. An interval that holds 0 is too close "
        "to call."
    )
    return _tabulate(labels, pairs, figures, caption)


def _tabulate_rankings(summary: PopulationSummary) -> list[Block]:
    return [
        TextTable(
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
        if not (summary.is_void or summary.claims)
    ]


def _format_alarms(row: AlarmRates) -> list[str]:
    return [f"{row.detection_rate:.0%}", f"{row.delay:.2f}", f"{row.false_alarm_rate:.0%}"]


def _tabulate_monitors(summary: PopulationSummary, scenarios: Sequence[Scenario]) -> list[Block]:
    blocks: list[Block] = []
    for scenario in scenarios if summary.monitors else ():
        rows = []
        for index, result in scenario.rows.items():
            if result.attack != CLEAN:
                each = {one.monitor: one for one in summary.monitors if one.row == index}
                watchers: dict[str, AlarmRates] = {"any": result, **each}
                rows += [
                    [scenario.names[index], n, *_format_alarms(row)] for n, row in watchers.items()
                ]
        caption = (
            f"{scenario.title}: the share of populations with an alarm, attacked and clean, and "
            "the attack step of the first. At most 5% of clean ones are expected to have any."
        )
        columns = ["attack", "monitor", "detected", "delay", "false alarms"]
        blocks.append(TextTable(columns, rows, caption, labels=2))
    return blocks


def _tabulate_defences(summary: PopulationSummary) -> list[Block]:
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
    return [TextTable(columns, rows, caption, len(labels))]


def _tabulate_controls(summary: PopulationSummary) -> list[Block]:
    controls = summary.gate.control if summary.gate and not summary.is_void else {}
    rows = [[name, f"{shares['reward']:.0%}"] for name, shares in controls.items()]
    return [control_table(["collective"], rows)]
