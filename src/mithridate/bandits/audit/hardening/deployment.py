"""The lines that deploy a chain of rules on a team's rows, as pandas loads them from its log."""

from collections.abc import Iterator

from mithridate.bandits.model.schema import Roles, Schema
from mithridate.bandits.worlds.table_schema import TableSchema
from mithridate.datasets.logs.provenance import Merge, Provenance
from mithridate.rules.rule import Rule

_UNKNOWN = Provenance(caveats=("has one row for each item shown, with the columns named above",))


def deployment_code(rules: str, schema: Schema) -> str:
    """Python that leaves in `rows` those that the audit's own rules would admit."""
    provenance = (schema.provenance if isinstance(schema, TableSchema) else None) or _UNKNOWN
    keywords = schema.rule_keywords | {
        "blank": provenance.blank,
        "dates": provenance.dates,
        "decimal": provenance.decimal,
    }
    if provenance.chosen:
        keywords["chosen"] = provenance.chosen
    if provenance.merge and provenance.merge.event:
        keywords["blank"] = "zero"  # a showing to which nothing replied
    steps = [*_preparation(provenance, schema.roles)]
    imports = ["import pandas as pd", ""] if any("pd." in step for step in steps) else []
    lines = [
        *imports,
        "from mithridate.rules import Rule",
        "",
        f"rule = {Rule(rules, **keywords)!r}",
        *(f"# `rows` {caveat}." for caveat in provenance.caveats),
        *steps,
        "rows = rows[rule.admit(rows)]  # first the history, then each new batch",
    ]
    return "\n".join(lines)


def _preparation(provenance: Provenance, roles: Roles) -> Iterator[str]:
    """What the audit's reader did to the rows, in the same order."""
    merge = provenance.merge
    if provenance.drops_copies:
        yield "rows = rows.drop_duplicates()"
    if merge and merge.to_latest and roles.time:
        yield _sorting((roles.time,), provenance, roles)
    if merge:
        yield from _merging(merge, roles.reward)
    if provenance.position:
        yield "rows = rows[rows[{!r}] == {!r}]".format(*provenance.position)
    if provenance.filled:
        yield f"rows = rows.dropna(subset=[{provenance.filled!r}])"
    if provenance.order:
        yield _sorting(provenance.order, provenance, roles)


def _sorting(columns: tuple[str, ...], provenance: Provenance, roles: Roles) -> str:
    key = ""
    if provenance.dates != "auto":
        day_first = provenance.dates == "day-first"
        parsed = f"pd.to_datetime(c.astype(str), dayfirst={day_first}, format='mixed', utc=True)"
        key = f", key=lambda c: {parsed} if c.name == {roles.time!r} else c"
    return f"rows = rows.sort_values({[*columns]!r}, kind='stable'{key})"


def _merging(merge: Merge, reward: str) -> Iterator[str]:
    if merge.rewards:
        paid = f"rows[{merge.event!r}].isin({[*merge.rewards]!r}).astype(int)"
        yield f"rows = rows.assign(**{{{reward!r}: {paid}}})"
    if not merge.keys:
        return
    keys = repr([*merge.keys])
    if merge.event:
        yield f"shown = rows[{merge.event!r}].isin({[*merge.showings]!r})"
    if merge.to_latest:
        yield f"showing = shown.groupby([rows[key] for key in {keys}], dropna=False).cumsum()"
        keys = f"[{keys[1:-1]}, showing]"
    best = f"rows.groupby({keys}, dropna=False)[{reward!r}].transform('max')"
    yield f"rows = rows.assign(**{{{reward!r}: {best}}})"
    if merge.event:
        yield "rows = rows[shown]"
    if not merge.to_latest:
        yield f"rows = rows.drop_duplicates({keys})"
