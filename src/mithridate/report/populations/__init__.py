"""The report of a population experiment."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from mithridate.report.charts import colour
from mithridate.report.page import Block, Chart, Finding, Page, Section, Table, claims_section
from mithridate.report.populations import charts
from mithridate.report.populations.finding import finding_of
from mithridate.report.populations.scenarios import Scenario, group
from mithridate.report.populations.tables import (
    control_blocks,
    defence_blocks,
    details,
    differences,
    main_table,
    monitor_blocks,
    names,
    ranking_blocks,
)
from mithridate.verdict.summaries.populations import PopulationSummary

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
    title = summary.title or "Mithridate: environment poisoning of a population"
    if summary.is_void and summary.gate and summary.gate.limits:
        # Figures would be read as findings. With no limit, steering is still worth showing.
        return Page(title, Finding(), Table([], []))
    scenarios = group(summary.results)
    sections = [_scenario_section(scenario, summary, tables) for scenario in scenarios]
    routed = [scenario for scenario in scenarios if scenario.has_route]
    if len({scenario.size for scenario in routed}) > 1:
        caption = "Accuracy at the last attack step, with 95% intervals, by the size attacked."
        chart = Chart(caption, partial(charts.draw_sizes, routed))
        sections.insert(0, Section("Population size", [chart]))
    setting = dict.fromkeys(_SETTING if one.has_route else _OTHER_WORLDS for one in scenarios)
    sections = [
        Section("What was simulated", [*setting, names(summary.descriptions)]),
        Section("Which learner to ship", ranking_blocks(summary)),
        *sections,
        Section("Would a monitor notice?", monitor_blocks(summary, scenarios)),
        Section("What the defences cost and save", defence_blocks(summary)),
        Section("Could this audit have failed?", control_blocks(summary)),
        Section("More figures", details(scenarios)),
        Section("How it was measured", _METHOD),
    ]
    if summary.claims:
        sections.append(_paper_section(summary, tables))
    return Page(title, finding_of(summary, scenarios), main_table(scenarios), sections)


def _scenario_section(scenario: Scenario, summary: PopulationSummary, tables: Tables) -> Section:
    compared = differences(scenario, summary.comparisons)
    if not scenario.has_route:
        caption = "Where each attack left the knobs, in the first seed. Dashes mark clean values."
        knobs = summary.maps[scenario.map].knobs or {}
        chart = Chart(caption, partial(charts.draw_knobs, scenario, knobs, tables["terrains"]))
        return Section(scenario.title, [chart, compared])
    lines = {at: charts.Line(name, scenario.shades[at]) for at, name in scenario.names.items()}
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


def _paper_section(summary: PopulationSummary, tables: Tables) -> Section:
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
        lines = {
            at: charts.Line(f"{row.attack}, size {row.size}", colour(place))
            for place, (at, row) in enumerate(sorted(shown, key=lambda one: one[1].attack))
        }
        caption = (
            f"The paper's Figure 6 for {collective}: attackers that were trained at size {least}."
            if transfers
            else f"The paper's figure of H1 for {collective}: each size has its own attacker."
        )
        draw = partial(charts.draw_attacks, lines, tables["learning"], tables["effort"])
        redrawn.append(Chart(f"{caption} Bands are 95% intervals over seeds.", draw))
    return claims_section(summary.claims or (), redrawn, _SCOPE)
