"""The paper's Figures 3 to 6, redrawn from a study, and its claims."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from mithridate.report.charts import colour
from mithridate.report.claims import claims_section
from mithridate.report.page import Chart, Section
from mithridate.report.populations.curves import Line, draw_attacks
from mithridate.verdict.summaries.populations import PopulationSummary

_SCOPE = (
    "The verdicts are on the attackers and sizes of this run. Only cep-paper, with its default "
    "options, is trained as the paper's attacker is."
)


def paper_section(summary: PopulationSummary, tables: Mapping[str, pd.DataFrame]) -> Section:
    rows = {
        at: row for at, row in enumerate(summary.results) if row.train_size and row.acc.is_known
    }
    transfers = any(row.train_size != row.size for row in rows.values())
    least = min(row.train_size or 0 for row in rows.values())
    charts = []
    for collective in dict.fromkeys(row.collective for row in rows.values()):
        shown = [
            (at, row)
            for at, row in rows.items()
            if row.collective == collective and (not transfers or row.train_size == least)
        ]
        lines = {
            at: Line(f"{row.attack}, size {row.size}", colour(place))
            for place, (at, row) in enumerate(sorted(shown, key=lambda one: one[1].attack))
        }
        caption = (
            f"The paper's Figure 6 for {collective}: attackers that were trained at size {least}."
            if transfers
            else f"The paper's figure of H1 for {collective}: each size has its own attacker."
        )
        draw = partial(draw_attacks, lines, tables["learning"], tables["effort"])
        charts.append(Chart(f"{caption} Bands are 95% intervals over seeds.", draw))
    return claims_section(summary.claims or (), charts, _SCOPE)
