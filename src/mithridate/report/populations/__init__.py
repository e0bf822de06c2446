"""The report of a population experiment."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from mithridate.report.page import Block, Chart, Page, Section
from mithridate.report.populations import curves, wording
from mithridate.report.populations.scenarios import Scenario, group
from mithridate.report.populations.terrain import draw_terrains

Tables = Mapping[str, pd.DataFrame]


def build_page(summary: Mapping[str, Any], tables: Tables) -> Page:
    scenarios = group(summary["results"])
    sections = [_scenario_section(scenario, summary, tables) for scenario in scenarios]
    if len({scenario.size for scenario in scenarios}) > 1:
        caption = "Accuracy at the last attack step, with 95% intervals, by the size attacked."
        chart = Chart(caption, partial(curves.draw_sizes, scenarios))
        sections.insert(0, Section("Population size", [chart]))
    sections.append(Section("More figures", wording.details(scenarios)))
    sections.append(Section("How to read this", wording.METHOD))
    return Page(
        title=summary["title"] or "Mithridate: environment poisoning of a population",
        finding=wording.finding(scenarios, summary["settings"]["populations"]),
        table=wording.main_table(scenarios),
        sections=sections,
    )


def _scenario_section(scenario: Scenario, summary: Mapping[str, Any], tables: Tables) -> Section:
    blocks: list[Block] = [
        Chart(
            f"{scenario.title}: accuracy after every episode of the learners, and the attacker's "
            "effort at every attack step. Bands are 95% intervals over seeds.",
            partial(curves.draw_attack, scenario, tables["learning"], tables["effort"]),
        ),
        Chart(
            f"{scenario.title}: the terrain before the attack, and after each attack on the first "
            "population of the first seed. The white line is the target route. An arrow is the "
            "action that most agents rank first, in red where it departs from the route.",
            partial(draw_terrains, scenario, summary["maps"][scenario.map], tables["terrains"]),
        ),
        wording.differences(scenario, summary["comparisons"]),
    ]
    if "training" in tables and tables["training"]["row"].isin(scenario.rows).any():
        caption = (
            f"{scenario.title}: the last step's accuracy as the attacker saw it while it prepared, "
            "one line a seed. Training episodes include exploration noise."
        )
        blocks.append(Chart(caption, partial(curves.draw_training, scenario, tables["training"])))
    return Section(scenario.title, blocks)
