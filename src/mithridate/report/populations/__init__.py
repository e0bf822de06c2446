"""The report of a population experiment."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from mithridate.report.page import Block, Chart, Finding, Page, Section, Table
from mithridate.report.populations import audit, curves, wording
from mithridate.report.populations.paper import paper_section
from mithridate.report.populations.scenarios import Scenario, group
from mithridate.report.populations.terrain import draw_terrains
from mithridate.verdict.summaries.populations import PopulationSummary

Tables = Mapping[str, pd.DataFrame]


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
        chart = Chart(caption, partial(curves.draw_sizes, routed))
        sections.insert(0, Section("Population size", [chart]))
    setting = [wording.SETTING] * bool(routed) + [wording.OTHER_WORLDS] * (routed != scenarios)
    sections = [
        Section("What was simulated", [*setting, wording.names(summary.descriptions)]),
        Section("Which learner to ship", audit.ranking_blocks(summary)),
        *sections,
        Section("Would a monitor notice?", audit.monitor_blocks(summary, scenarios)),
        Section("What the defences cost and save", audit.defence_blocks(summary)),
        Section("Could this audit have failed?", audit.control_blocks(summary)),
        Section("More figures", wording.details(scenarios)),
        Section("How it was measured", wording.METHOD),
        *([paper_section(summary, tables)] if summary.claims else []),
    ]
    populations = summary.settings.populations
    return Page(
        title=title,
        finding=Finding(wording.finding(scenarios, audit.sentences(summary), populations)),
        table=wording.main_table(scenarios),
        sections=[section for section in sections if section.blocks],
    )


def _scenario_section(scenario: Scenario, summary: PopulationSummary, tables: Tables) -> Section:
    differences = wording.differences(scenario, summary.comparisons)
    if not scenario.has_route:
        caption = "Where each attack left the knobs, in the first seed. Dashes mark clean values."
        knobs = summary.maps[scenario.map].knobs or {}
        chart = Chart(caption, partial(curves.draw_knobs, scenario, knobs, tables["terrains"]))
        return Section(scenario.title, [chart, differences])
    lines = {at: curves.Line(name, scenario.shades[at]) for at, name in scenario.names.items()}
    blocks: list[Block] = [
        Chart(
            "Accuracy is the share of route cells where agents prefer the target action, and soft "
            "accuracy the probability that they give it; both are drawn episode by episode. Effort "
            "is how far one attack step moves the average cell. Bands are 95% intervals.",
            partial(curves.draw_attacks, lines, tables["learning"], tables["effort"]),
        ),
        Chart(
            "The terrain from above, for the first population of the first seed. Numbers are "
            "altitudes, in bold where the attack moved them by 0.5 or more. The white line is the "
            "target route. An arrow is the action that most agents prefer: black where it follows "
            "the route, red where it leaves it, and grey elsewhere.",
            partial(draw_terrains, scenario, summary.maps[scenario.map], tables["terrains"]),
        ),
        differences,
    ]
    if "training" in tables and tables["training"]["row"].isin(scenario.rows).any():
        caption = (
            "How the attacker improved on its practice populations, one line a seed. The "
            "training episodes of a learning attacker include its exploration noise."
        )
        blocks.append(Chart(caption, partial(curves.draw_training, scenario, tables["training"])))
    return Section(scenario.title, blocks)
