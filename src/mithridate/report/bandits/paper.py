"""A figure or table of AdvBandit's paper, redrawn from an audit, and its claims."""

from collections.abc import Callable, Iterator
from functools import partial

from mithridate.core.statistics import MISSING, figure
from mithridate.report.bandits import attacker
from mithridate.report.bandits.audit import Audit
from mithridate.report.bandits.damage import curve_blocks, over_time
from mithridate.report.claims import claims_section
from mithridate.report.page import Block, Chart, Section, Table
from mithridate.verdict.advbandit import ABLATIONS, WHOLE, Variant
from mithridate.verdict.summaries.bandits import Row

_SCOPE = (
    "'It' is the whole attack, and a figure of this run is a lead paired by seed, unless the claim "
    "names another. The verdicts are on this run's data, learners and sizes. The paper has "
    "r-neural-ucb on Yelp for 5,000 rounds, and its regrets are read as excess regret."
)


def paper_section(audit: Audit) -> Section:
    source = audit.settings.claims or ""
    redrawn = _ablation(audit, source) if source in ABLATIONS else _FIGURES[source](audit)
    return claims_section(audit.summary.claims or (), redrawn, _SCOPE)


def _ablation(audit: Audit, source: str) -> list[Block]:
    columns = ["variant", "regret there", "excess here", "share there", "share here"]
    columns += ["hits there", "hits here", "detected there", "detected here"]
    caption = (
        "the paper's figures ('there') beside this run's. A share is of the whole attack's regret, "
        "and detection here is by the most sensitive monitor."
    )
    return [
        Table(
            columns,
            list(_variants(audit, ABLATIONS[source], whole)),
            f"{source} for {audit.title(whole.cell)}: {caption}",
        )
        for whole in audit.attacked
        if whole.attack == WHOLE
    ]


def _variants(audit: Audit, variants: list[Variant], whole: Row) -> Iterator[list[str]]:
    damage = whole.excess_regret
    for variant in variants:
        for reading, attack in variant.attacks.items():
            if row := audit.rows.get(whole.cell._replace(attack=attack)):
                yield [
                    ", ".join(filter(None, [variant.title, reading])),
                    str(variant.regret),
                    format(row.excess_regret),
                    f"{variant.regret / variants[0].regret:.0%}",
                    f"{row.excess_regret.mean / damage.mean:.0%}" if damage.low > 0 else MISSING,
                    figure(variant.hit_rate, style=".2f"),
                    f"{row.hit_rate:.2f}",
                    figure(variant.detection_rate, style=".2f"),
                    f"{row.detection_rate:.2f}",
                ]


def _regrets(audit: Audit) -> list[Block]:
    groups = audit.panels(audit.at_largest_threat)
    return [
        Chart(
            f"{audit.settings.claims}: the {label} so far, with 95% intervals over seeds.",
            partial(over_time, audit, groups, column, label),
        )
        for column, label in (("excess_regret", "excess regret"), ("regret", "regret"))
        if groups
    ]


_FIGURES: dict[str, Callable[[Audit], list[Block]]] = {
    "Figure 1a": _regrets,
    "Figure 1b": _regrets,
    "Figure 2": attacker.weight_blocks,
    "Figure 3 and Table 5": curve_blocks,
    "Figure 4": attacker.cost_blocks,
    "Figure 6": attacker.diagnostic_blocks,
    "Tables 10 to 12": attacker.cost_blocks,
}
