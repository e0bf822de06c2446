"""From finished runs to the summary and tables of an audit."""

from collections.abc import Mapping

import pandas as pd

from mithridate.bandits.audit.analysis.checks import list_warnings
from mithridate.bandits.audit.analysis.runs import Runs, Scope, Twins
from mithridate.bandits.audit.analysis.summary import (
    attack_comparisons,
    candidates,
    defence_rows,
    monitor_rows,
    result_row,
    verdicts,
)
from mithridate.bandits.engine.trace import SEGMENT
from mithridate.jobs.job import Findings
from mithridate.papers.advbandit import paper_claims
from mithridate.verdict.estimates import BATCH_TOTALS
from mithridate.verdict.gate import judge
from mithridate.verdict.summaries.bandits import AuditSummary, Cell, RunTables

TABLES = ("runs", "curves", "attacks", "monitors", "exposure")


def analyse(runs: Runs, scope: Scope) -> Findings:
    """Measure an audit's finished runs, and return its summary and tables."""
    pieces: dict[str, dict[Cell, pd.DataFrame]] = {name: {} for name in TABLES}
    twins: Twins | None = None
    for cell in runs.audited:
        if twins is None or twins.cell != cell.clean:
            twins = Twins(cell.clean, runs, scope)
        for name, table in twins.tables(cell).items():
            pieces[name][cell] = table
    seeds = {cell: table.set_index("seed") for cell, table in pieces["runs"].items()}
    planned = dict.fromkeys(runs.audited, scope.settings.seeds)
    summary = summarise(seeds, pieces["monitors"], planned, scope)
    tables = {name: _joined(by_cell) for name, by_cell in pieces.items() if by_cell}
    return Findings(summary.as_json(), tables)


def summarise(
    seeds: RunTables, watched: RunTables, planned: Mapping[Cell, int], scope: Scope
) -> AuditSummary:
    """Build the summary from the tables of runs and of monitors.

    `watched` has a row for each seed and monitor, and `planned` counts each cell's seeds.
    """
    by_threat = candidates(seeds, planned, scope)
    # An undefended control that was only added for comparison is not judged.
    judged = [one for cell, one in by_threat.items() if cell.defence in scope.settings.shipped]
    gate, fail_over = judge(judged, scope.policy)
    return AuditSummary(
        results=[result_row(cell, runs, watched.get(cell), scope) for cell, runs in seeds.items()],
        verdicts=verdicts(by_threat, seeds, scope),
        gate=gate,
        fail_over=fail_over,
        comparisons=list(attack_comparisons(seeds, scope)),
        monitors=[
            row
            for cell, table in watched.items()
            for row in monitor_rows(cell, table, scope.data[cell.data])
        ],
        defences=list(defence_rows(seeds, scope)),
        data=scope.data,
        warnings=list_warnings(seeds, scope),
        settings=scope.settings,
        claims=scope.settings.claims and paper_claims(scope.settings.claims, seeds, watched),
    )


def _joined(by_cell: Mapping[Cell, pd.DataFrame]) -> pd.DataFrame:
    """One table, whose first columns name each row's cell."""
    table = pd.concat(by_cell.values(), ignore_index=True)
    names = pd.DataFrame(list(by_cell))
    names = names.loc[names.index.repeat([len(piece) for piece in by_cell.values()])]
    is_internal = table.columns.str.endswith(BATCH_TOTALS) | table.columns.str.startswith(SEGMENT)
    figures = table.loc[:, ~is_internal]
    return pd.concat([names.reset_index(drop=True), figures], axis=1)
