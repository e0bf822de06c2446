"""Which items gained and lost views."""

from mithridate.report.bandits.findings import Audit, Standing
from mithridate.report.page import Block, Table
from mithridate.verdict.records import Estimate

_MOST_ITEMS, _MOST_TABLES = 10, 4


def blocks(audit: Audit) -> list[Block]:
    if "exposure" not in audit.tables or not (gravest := audit.gravest):
        return []
    rivals = [one for one in audit.standings if one.verdict is gravest.verdict]
    tables = [_table(audit, one) for one in rivals[:_MOST_TABLES]]
    return [table for table in tables if table.rows]


def _table(audit: Audit, one: Standing) -> Table:
    """The attacker's own items first, and then those that moved most."""
    cell = one.worst("exposure") if "exposure" in one.case.harms else one.cell
    facts, items = audit.facts(cell), audit.details("exposure", cell)
    aims = {str(item): "promoted" for item in facts.promoted}
    aims |= {str(item): "demoted" for item in facts.demoted}
    moved = sorted(items.itertuples(), key=lambda row: (row.item not in aims, -abs(row.change)))
    rows = [
        [
            row.item + (f" ({aims[row.item]})" if row.item in aims else ""),
            f"{row.clean_exposure:.1%}",
            f"{row.exposure:.1%}",
            format(
                Estimate(row.change, bounds if row.change_low <= row.change_high else None), ".1%"
            ),
        ]
        for row in moved[:_MOST_ITEMS]
        for bounds in [(row.change_low, row.change_high)]
    ]
    caption = (
        f"Each item's share of the views that {audit.title(cell)} gives, on clean traffic and "
        f"under {audit.attack_name(cell.attack)}. The file exposure.parquet has them all."
    )
    return Table(["item", "clean", "attacked", "change"], rows, caption)
