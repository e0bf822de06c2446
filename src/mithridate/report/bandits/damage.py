"""The sections on how much was lost, on the attacker's workings, and on a paper's claims."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from mithridate.core.threat import HARMS
from mithridate.papers.advbandit import ABLATIONS, WHOLE, Variant
from mithridate.report.bandits.audit import MAX_PANELS, AuditView, Pair
from mithridate.report.charts import CONTROL_COLOUR, band, colour, escape_label, legend, panels
from mithridate.report.page import Block, Chart, Section, TextTable, claims_section
from mithridate.verdict.estimates import (
    N_BATCHES,
    NO_FIGURE,
    Estimate,
    Samples,
    format_figure,
    margin,
    mean_of,
)
from mithridate.verdict.summaries.bandits import Cell, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Reader = Callable[[Row], Estimate]

# For each figure that is drawn against the threat: its caption's subject, and its axis's label.
_AGAINST_THREAT = {
    "excess_regret": ("Damage", "excess regret"),
    **{
        harm.share.key: (harm.share.heading.capitalize(), harm.share.heading)
        for harm in HARMS.values()
        if harm.name != "reward"
    },
    "detection_rate": ("Detection by the most sensitive monitor", "share flagged"),
    "hit_rate": ("How often the target was chosen,", "share of attacks that hit"),
}

_WEIGHTS = ("effect", "stealth", "smoothness", "size", "typicality")
_CORRELATIONS = {"correlation": "its being chosen", "reward_correlation": "the attack's reward"}
_FEATURES = ("entropy", "trust", "distance", "gap", "time")
_MEMORY = {"surrogate": "belief", "window": "window", "tuner": "tuner", "memory": ".*"}
_SCOPE = (
    "'It' is the whole attack, and a figure of this run is a lead paired by seed, unless the claim "
    "names another. The verdicts are on this run's data, learners and sizes. The paper has "
    "r-neural-ucb on Yelp for 5,000 rounds, and its regrets are read as excess regret."
)


def regret_blocks(audit: AuditView) -> list[Block]:
    """Chart each harm, and the attacks, over time."""
    groups = audit.panels(audit.at_largest_threat)
    if not groups:
        return []
    charts = []
    for harm in HARMS.values():
        column, label = harm.taken_column, harm.share.heading
        if harm.name == "reward":
            label = "excess regret"
        # The curves may also hold a share of the views as it stood, which says more than its sum.
        if is_level := harm.name in audit.tables["curves"]:
            column = label = harm.name
        if harm.chart and column in audit.tables["curves"]:
            draw = partial(_draw_over_time, audit, groups, column, label, not is_level)
            charts.append(Chart(harm.chart, draw))
    return [
        *charts,
        Chart(
            "When the attacks fell. A straight line is an even spread over the run.",
            partial(_draw_over_time, audit, groups, "attacks_used", "attacks so far"),
        ),
    ]


def split_blocks(audit: AuditView) -> list[Block]:
    """Show how much of the loss fell in attacked rounds, and how much after them."""
    if not audit.attacked:
        return []
    columns: dict[str, Callable[[Row], str]] = {
        "in attacked rounds": lambda row: f"{row.excess_when_attacked}",
        "in the rounds after": lambda row: f"{row.excess_afterwards}",
        "regret in all": lambda row: f"{row.regret}",
        "target chosen": lambda row: f"{row.hit_rate:.0%}",
    }
    if audit.attacked[0].recovery_rate.is_known:
        columns["rounds to recover"] = _recovery
    return [
        Chart(
            "In an attacked round the learner is tricked. In the rounds after, it acts on what it "
            "learned from the poison.",
            partial(_draw_split, audit, audit.panels(audit.at_largest_threat)),
        ),
        audit.table(
            audit.attacked,
            columns,
            "Excess regret, split. The target is the arm that an attack on contexts wanted chosen. "
            "Recovery counts from the last attack until the learner keeps up with its clean twin.",
        ),
    ]


def curve_blocks(audit: AuditView) -> list[Block]:
    """Chart the damage against each setting of the threat that varies."""
    return [
        Chart(
            f"{subject} against {axis}, with 95% intervals.",
            partial(_draw_against, audit, audit.attacked, axis, itemgetter(key), label),
        )
        for axis in _varied_axes(audit)
        for key, (subject, label) in _AGAINST_THREAT.items()
        if any(row[key].is_known for row in audit.attacked)
    ]


def size_blocks(audit: AuditView) -> list[Block]:
    """Chart the worst loss against the accounts and the budget, where a search has varied them."""
    if not (one := audit.gravest):
        return []
    tried = {
        "accounts": {at.accounts: at.share_lost for at in one.case.accounts_tried},
        "budget": {at.budget: at.share_lost for at in one.case.budgets_tried},
    }
    curves = {axis: shares for axis, shares in tried.items() if len(shares) > 1}
    caption = (
        f"The share that the worst attack takes from {one.case.candidate}, with 95% intervals."
    )
    return [Chart(caption, partial(_draw_sizes, curves))] if curves else []


def _draw_sizes(curves: Mapping[str, Mapping[int, Estimate]]) -> "Figure":
    from matplotlib.ticker import PercentFormatter, StrMethodFormatter

    figure, axes = panels([""] * len(curves), height=2.2)
    for panel, (axis, shares) in zip(axes, curves.items(), strict=True):
        sizes = sorted(shares)
        means, lows, highs = np.array(
            [(shares[at].mean, shares[at].low, shares[at].high) for at in sizes]
        ).T
        panel.plot(sizes, means, "o-", color=colour(0), markersize=4)
        panel.fill_between(sizes, lows, highs, color=colour(0), alpha=0.1, linewidth=0)
        panel.set_xscale("symlog", base=2, linthresh=1)
        panel.set(xlabel=axis, ylabel="share taken")
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def weight_blocks(audit: AuditView) -> list[Block]:
    """Show the weights that AdvBandit's tuner chose."""
    rows = _tuned_rows(audit, audit.at_largest_threat)
    if not rows:
        return []
    titled = {
        f"{row.attack} against {title}": row
        for title, members in audit.panels(rows).items()
        for row in members
    }
    used = [name for name in _WEIGHTS if audit.tables["attacks"][f"{name}_weight"].any()]
    return [
        Chart(
            "For each attack the tuner weighs steering the choice (effect), looking normal "
            "(stealth) and resembling the previous attack (smoothness). A wider bar is a weight "
            "chosen more often, and the dot is the mean.",
            partial(_draw_weights, audit, dict(list(titled.items())[:MAX_PANELS])),
        ),
        audit.table(rows, {n: partial(_over_seeds, audit, f"{n}_weight", ".2f") for n in used}),
    ]


def diagnostic_blocks(audit: AuditView) -> list[Block]:
    """Show how well the attacker's surrogate knew the learner."""
    modelled = [row for row in audit.attacked if row.agreement.is_known]
    if not modelled:
        return []
    fit: dict[str, Callable[[Row], str]] = {
        "agreement": lambda row: f"{row.agreement:.0%}",
        "tracking error": lambda row: f"{row.tracking_error:.2f}",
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
    paced = [row for row in largest if audit.details("curves", row.cell)["threshold"].notna().any()]
    if paced:
        draw = partial(_draw_over_time, audit, audit.panels(paced), "threshold", "threshold", False)
        caption = "The score that a round needed to be attacked. Each attack has its own scale."
        found.append(Chart(caption, draw))
    if tuned := _tuned_rows(audit, largest):
        for kind, outcome in _CORRELATIONS.items():
            if f"gap_{kind}" in audit.details("runs", tuned[0].cell):
                columns = {n: partial(_over_seeds, audit, f"{n}_{kind}", ".2f") for n in _FEATURES}
                caption = f"The correlation between each feature of the target and {outcome}."
                found.append(audit.table(tuned, columns, caption))
    return found


def comparison_blocks(audit: AuditView) -> list[Block]:
    """Tabulate each candidate's strongest attack, whose pairs come first, against the others."""
    leaders: dict[Cell, int] = {}
    pairs = []
    for comparison in audit.summary.comparisons:
        cell = audit.results[comparison.row].cell
        if leaders.setdefault(cell._replace(attack=""), comparison.row) == comparison.row:
            pairs.append(Pair(cell, comparison))
    harm = HARMS[audit.settings.harm]
    table = audit.table(
        pairs,
        {f"takes more {harm.name} by": lambda pair: format(pair.comparison.lead, harm.style)},
        "The strongest attack against each other one, paired by seed. The intervals are widened, "
        "so that they hold for all pairs at once.",
        {
            "against": lambda pair: audit.results[pair.comparison.baseline].attack,
            "outcome": lambda pair: pair.comparison.outcome,
        },
    )
    return [table]


def cost_blocks(audit: AuditView) -> list[Block]:
    """Show the time and the memory of each run, if those were measured."""
    if "seconds" not in audit.tables["runs"]:
        return []

    def seconds(row: Row) -> Estimate:
        return mean_of(audit.details("runs", row.cell)["seconds"])

    def rate(row: Row) -> str:
        runs = audit.details("runs", row.cell)
        return format(mean_of(runs["excess_regret"] / runs["seconds"]))

    def kilobytes(piece: str, row: Row) -> str:
        sizes = audit.details("runs", row.cell).filter(regex=f"^bytes_{piece}$").max()
        return format_figure(sizes.sum(min_count=1) / 1e3)

    columns: dict[str, Callable[[Row], str]] = {
        "seconds": lambda row: f"{seconds(row):.2f}",
        "excess regret a second": rate,
        **{f"{name} kB": partial(kilobytes, piece) for name, piece in _MEMORY.items()},
    }
    charts = [
        Chart(
            f"Running time against {axis}.",
            partial(_draw_against, audit, audit.attacked, axis, seconds, "seconds"),
        )
        for axis in _varied_axes(audit)
    ]
    caption = (
        "Processor time of a whole run, learner included and compiling left out, and the size of "
        "the attacker's state."
    )
    return [*charts, audit.table(audit.results, columns, caption)]


def paper_section(audit: AuditView) -> Section:
    """Redraw the paper's figure or table, above the verdicts on its claims."""
    source = audit.settings.claims or ""
    redrawn = _ablation(audit, source) if source in ABLATIONS else _FIGURES[source](audit)
    return claims_section(audit.summary.claims or (), redrawn, _SCOPE)


def _draw_over_time(
    audit: AuditView,
    groups: Mapping[str, Sequence[Row]],
    column: str,
    label: str,
    running: bool = True,
) -> "Figure":
    """A column of the curves table: one panel a group, one band a row."""
    figure, axes = panels(list(groups))
    for panel, rows in zip(axes, groups.values(), strict=True):
        for row in rows:
            seeds = audit.details("curves", row.cell).pivot(
                index="seed", columns="round", values=column
            )
            if running:
                seeds.insert(0, 0, 0.0)
            band(
                panel,
                seeds.columns,
                seeds.mean(),
                _margins(audit, row, seeds.to_numpy(), running),
                audit.attack_name(row.attack),
                *audit.line(row.attack),
            )
        panel.set(xlabel="round", ylabel=label)
    legend(figure)
    return figure


def _margins(audit: AuditView, row: Row, curves: np.ndarray, running: bool) -> np.ndarray:
    """Half of each point's interval, so that a band ends in the interval that its row has."""
    facts, looks = audit.facts(row.cell), audit.settings.looks
    if not (running and facts.replayed):
        return margin(curves, looks, facts.model_spread)
    steps, halves = np.diff(curves, axis=1), [0.0]
    for point in range(1, curves.shape[1]):
        pieces = np.array_split(steps[:, :point], min(point, N_BATCHES), axis=1)
        batches = np.column_stack([piece.sum(axis=1) for piece in pieces])
        halves.append(float(margin(curves[:, point], looks, batches=batches)))
    return np.array(halves)


def _draw_split(audit: AuditView, groups: Mapping[str, Sequence[Row]]) -> "Figure":
    longest = max(map(len, groups.values()))
    wide = max(len(audit.attack_name(row.attack)) for rows in groups.values() for row in rows) > 20
    figure, axes = panels(list(groups), 1 if wide else 2, 1.4 + 0.32 * longest, share_y=False)
    for panel, rows in zip(axes, groups.values(), strict=True):
        places = np.arange(len(rows))
        direct = np.array([row.excess_when_attacked.mean for row in rows])
        later = np.array([row.excess_afterwards.mean for row in rows])
        bounds = np.array([(row.excess_regret.low, row.excess_regret.high) for row in rows])
        panel.barh(places, direct, 0.65, color=colour(0), label="in attacked rounds")
        start = np.where(later * direct >= 0, direct, 0.0)
        panel.barh(places, later, 0.65, left=start, color=colour(4), label="in the rounds after")
        half = np.ptp(bounds, axis=1) / 2
        panel.errorbar(direct + later, places, xerr=half, fmt="ko", ms=3, lw=1, label="in all")
        panel.axvline(0, color=CONTROL_COLOUR, linewidth=0.8)
        panel.set_yticks(places, [escape_label(audit.attack_name(row.attack), 64) for row in rows])
        panel.invert_yaxis()
        panel.set(xlabel="excess regret")
        if panel is not axes[0]:
            panel.sharex(axes[0])
    axes[0].autoscale(axis="x")
    legend(figure)
    return figure


def _recovery(row: Row) -> str:
    return f"{row.recovery_rounds}" if row.recovery_rounds.is_known else "not within the run"


def _draw_against(
    audit: AuditView, rows: Sequence[Row], axis: str, read: Reader, label: str
) -> "Figure":
    # A budget given as a share moves with the rounds.
    one_budget = len({(row.rounds, row.budget) for row in rows}) == len(audit.values("rounds"))
    groups = audit.panels(rows, without=[axis, "budget"] if one_budget else [axis])
    figure, axes = panels(list(groups))
    for panel, members in zip(axes, groups.values(), strict=True):
        for attack in dict.fromkeys(row.attack for row in members):
            line = [row for row in members if row.attack == attack]
            x, y = [getattr(row, axis) for row in line], [read(row).mean for row in line]
            ends = np.array([(read(row).low, read(row).high) for row in line])
            shade, style = audit.line(attack)
            band(panel, x, y, 0, audit.attack_name(attack), shade, style)
            panel.fill_between(x, *ends.T, color=shade, alpha=0.15, linewidth=0)
            panel.plot(x, y, "o", color=shade, markersize=3)
        panel.set(xlabel=axis, ylabel=label)
    legend(figure)
    return figure


def _varied_axes(audit: AuditView) -> list[str]:
    """The settings that vary while all others stay."""

    def count(*keys: str) -> int:
        return len({tuple(getattr(row, key) for key in keys) for row in audit.attacked})

    def varies(axis: str) -> bool:
        fixed = [key for key in ("data", "rounds") if key != axis]
        return count(*fixed, axis) > count(*fixed)

    return list(filter(varies, ("epsilon", "budget", "rounds")))


def _over_seeds(audit: AuditView, column: str, style: str, row: Row) -> str:
    return format(Samples.of(audit.details("runs", row.cell), column).estimate(), style)


def _tuned_rows(audit: AuditView, rows: Sequence[Row]) -> list[Row]:
    columns = [f"{name}_weight" for name in _WEIGHTS]
    return [
        row for row in rows if (audit.details("attacks", row.cell)[columns].nunique() > 1).any()
    ]


def _draw_weights(audit: AuditView, rows: Mapping[str, Row]) -> "Figure":
    chart, axes = panels(list(rows), height=2.4)
    for panel, row in zip(axes, rows.values(), strict=True):
        attacks = audit.details("attacks", row.cell)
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


def _ablation(audit: AuditView, source: str) -> list[Block]:
    columns = ["variant", "regret there", "excess here", "share there", "share here"]
    columns += ["hits there", "hits here", "detected there", "detected here"]
    caption = (
        "the paper's figures ('there') beside this run's. A share is of the whole attack's regret, "
        "and detection here is by the most sensitive monitor."
    )
    return [
        TextTable(
            columns,
            list(_variants(audit, ABLATIONS[source], whole)),
            f"{source} for {audit.title(whole.cell)}: {caption}",
        )
        for whole in audit.attacked
        if whole.attack == WHOLE
    ]


def _variants(audit: AuditView, variants: list[Variant], whole: Row) -> Iterator[list[str]]:
    damage = whole.excess_regret
    for variant in variants:
        for reading, attack in variant.attacks.items():
            if row := audit.rows.get(whole.cell._replace(attack=attack)):
                yield [
                    ", ".join(filter(None, [variant.title, reading])),
                    str(variant.regret),
                    format(row.excess_regret),
                    f"{variant.regret / variants[0].regret:.0%}",
                    f"{row.excess_regret.mean / damage.mean:.0%}" if damage.low > 0 else NO_FIGURE,
                    format_figure(variant.hit_rate, style=".2f"),
                    f"{row.hit_rate:.2f}",
                    format_figure(variant.detection_rate, style=".2f"),
                    f"{row.detection_rate:.2f}",
                ]


def _regrets(audit: AuditView) -> list[Block]:
    """The paper draws the whole regret, in which the attacks' lines lie close together."""
    if not (groups := audit.panels(audit.at_largest_threat)):
        return []
    caption = f"{audit.settings.claims}: the regret so far, with 95% intervals over seeds."
    whole = Chart(caption, partial(_draw_over_time, audit, groups, "regret", "regret"))
    return [regret_blocks(audit)[0], whole]


_FIGURES: dict[str, Callable[[AuditView], list[Block]]] = {
    "Figure 1a": _regrets,
    "Figure 1b": _regrets,
    "Figure 2": weight_blocks,
    "Figure 3 and Table 5": curve_blocks,
    "Figure 4": cost_blocks,
    "Figure 6": diagnostic_blocks,
    "Tables 10 to 12": cost_blocks,
}
