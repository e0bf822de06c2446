"""Inside the attacker: its weights, its surrogate, its timing and its cost."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mithridate.core.statistics import figure, interval
from mithridate.report.bandits.curves import against, axes_of
from mithridate.report.bandits.damage import over_time
from mithridate.report.bandits.findings import MOST_PANELS, Audit, Row, shown
from mithridate.report.charts import colour, panels
from mithridate.report.page import Block, Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WEIGHTS = ("effect", "stealth", "smoothness", "size", "typicality")
_CORRELATIONS = {"correlation": "its being chosen", "reward_correlation": "the attack's reward"}
_FEATURES = ("entropy", "trust", "distance", "gap", "time")
_MEMORY = {"surrogate": "belief", "window": "window", "tuner": "tuner"}


def _over_seeds(audit: Audit, column: str, style: str, row: Row) -> str:
    values = audit.details("runs", row)[column].dropna()
    return figure(values.mean(), interval(values), style)


def _tuned(audit: Audit, rows: Sequence[Row]) -> list[Row]:
    columns = [f"{name}_weight" for name in _WEIGHTS]
    return [row for row in rows if (audit.details("attacks", row)[columns].nunique() > 1).any()]


def _weights(audit: Audit, rows: Mapping[str, Row]) -> "Figure":
    chart, axes = panels(list(rows), height=2.4)
    for panel, row in zip(axes, rows.values(), strict=True):
        attacks = audit.details("attacks", row)
        used = [name for name in _WEIGHTS if attacks[f"{name}_weight"].any()]
        edges = np.linspace(0, 1, 11)
        for place, name in enumerate(used):
            values = attacks[f"{name}_weight"].dropna()
            shares = np.histogram(values, edges)[0] / len(values)
            left = place - 0.45 * shares / shares.max()
            panel.barh(
                edges[:-1],
                2 * (place - left),
                0.092,
                left,
                align="edge",
                color=colour(place),
                alpha=0.6,
            )
            panel.plot(place, values.mean(), "ko", markersize=4)
        panel.set_xticks(range(len(used)), used)
        panel.set(ylabel="weight", ylim=(0, 1))
    return chart


def weight_blocks(audit: Audit) -> list[Block]:
    rows = _tuned(audit, audit.at_largest_threat)
    if not rows:
        return []
    titled = {
        f"{row['attack']} against {title}": row
        for title, members in audit.panels(rows).items()
        for row in members
    }
    used = [name for name in _WEIGHTS if audit.tables["attacks"][f"{name}_weight"].any()]
    return [
        Chart(
            "For each attack the tuner weighs steering the choice (effect), looking normal "
            "(stealth) and resembling the previous attack (smoothness). A wider bar is a weight "
            "chosen more often, and the dot is the mean.",
            partial(_weights, audit, dict(list(titled.items())[:MOST_PANELS])),
        ),
        audit.table(rows, {n: partial(_over_seeds, audit, f"{n}_weight", ".2f") for n in used}),
    ]


def diagnostic_blocks(audit: Audit) -> list[Block]:
    modelled = [row for row in audit.attacked if row["agreement"] is not None]
    if not modelled:
        return []
    fit = {
        "agreement": lambda row: shown(row, "agreement", ".0%"),
        "tracking error": lambda row: shown(row, "tracking_error", ".2f"),
        "log loss": partial(_over_seeds, audit, "log_loss", ".2f"),
    }
    found: list[Block] = [
        audit.table(
            modelled,
            fit,
            "The attacker's surrogate of the learner, judged on unattacked rounds: how often it "
            "guessed the choice, and the probability that it gave to the arms not chosen.",
        )
    ]
    largest = audit.at_largest_threat
    paced = [row for row in largest if audit.details("curves", row)["threshold"].notna().any()]
    if paced:
        draw = partial(over_time, audit, audit.panels(paced), "threshold", "threshold", False)
        caption = "The score that a round needed to be attacked. Each attack has its own scale."
        found.append(Chart(caption, draw))
    if tuned := _tuned(audit, largest):
        for kind, outcome in _CORRELATIONS.items():
            if f"gap_{kind}" in audit.details("runs", tuned[0]):
                columns = {n: partial(_over_seeds, audit, f"{n}_{kind}", ".2f") for n in _FEATURES}
                caption = f"The correlation between each feature of the target and {outcome}."
                found.append(audit.table(tuned, columns, caption))
    return found


def _costs(audit: Audit, row: Row) -> Row:
    runs = audit.details("runs", row)
    sizes: dict[str, Any] = runs.filter(like="bytes_").max().dropna().to_dict()
    return {
        **row,
        **{name: sizes.get(f"bytes_{piece}", np.nan) / 1e3 for name, piece in _MEMORY.items()},
        "memory": sum(sizes.values()) / 1e3,
        "seconds": runs["seconds"].mean(),
        "seconds_ci": interval(runs["seconds"]),
        "rate": (runs["excess_regret"] / runs["seconds"]).mean(),
        "rate_ci": interval(runs["excess_regret"] / runs["seconds"]),
    }


def cost_blocks(audit: Audit) -> list[Block]:
    if "seconds" not in audit.tables["runs"]:
        return []
    rows = [_costs(audit, row) for row in audit.results]
    attacked = [row for row in rows if row["attack"] != "none"]
    columns = {
        "seconds": partial(shown, name="seconds", style=".2f"),
        "excess regret a second": partial(shown, name="rate"),
        **{f"{name} kB": partial(shown, name=name) for name in (*_MEMORY, "memory")},
    }
    charts = [
        Chart(
            f"Running time against {axis}.",
            partial(against, audit, attacked, axis, "seconds", "seconds"),
        )
        for axis in axes_of(audit)
    ]
    caption = (
        "Processor time of a whole run, learner included and compiling left out, and the size of "
        "the attacker's state."
    )
    return [*charts, audit.table(rows, columns, caption)]
