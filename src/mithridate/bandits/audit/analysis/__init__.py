"""From finished runs to the summary and tables of an audit."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pandas as pd

from mithridate.bandits.audit.analysis.cautions import cautions
from mithridate.bandits.audit.analysis.detection import Calibration, calibrate, detect
from mithridate.bandits.audit.analysis.estimates import BY_STRETCH
from mithridate.bandits.audit.analysis.gate import judge
from mithridate.bandits.audit.analysis.measures import curves, measure, stretches, strikes
from mithridate.bandits.audit.analysis.rows import monitor_row, monitors_together, result_row
from mithridate.bandits.audit.analysis.runs import Cell, Runs, Scope
from mithridate.bandits.audit.analysis.verdict import defence_rows, verdicts
from mithridate.experiments.jobs import Findings


def analyse(runs: Runs, scope: Scope) -> Findings:
    @lru_cache(maxsize=1)
    def calibrations(clean: Cell) -> dict[str, Calibration]:
        found = calibrate(run.scores for run in runs.calibration(clean))
        return dict(zip(scope.monitors, found, strict=False))

    pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
    seeds, results, monitor_rows = {}, [], []
    for cell in runs.audited:
        found = _tables(runs, cell, calibrations(cell.clean), scope)
        if not found:
            continue
        names = cell._asdict()
        seeds[cell] = found["runs"].set_index("seed")
        found["runs"] = found["runs"].loc[:, ~found["runs"].columns.str.endswith(BY_STRETCH)]
        for name, table in found.items():
            pieces[name].append(table.assign(**names)[[*names, *table]])
        watched = found.get("monitors")
        for name, table in () if watched is None else watched.groupby("monitor", sort=False):
            monitor_rows.append(names | {"monitor": name} | monitor_row(cell, table))
        results.append(
            names | result_row(cell, seeds[cell], scope) | monitors_together(cell, watched)
        )

    summary = {
        "domain": "bandits",
        "results": results,
        "verdicts": verdicts(seeds, scope),
        **judge(seeds, {cell: len(keys) for cell, keys in runs.audited.items()}, scope),
        "monitors": monitor_rows,
        "defences": defence_rows(seeds, scope),
        "data": dict(scope.data),
        "warnings": cautions(seeds, scope),
    }
    return Findings(summary, {name: pd.concat(p, ignore_index=True) for name, p in pieces.items()})


def _tables(
    runs: Runs, cell: Cell, monitors: Mapping[str, Calibration], scope: Scope
) -> dict[str, pd.DataFrame]:
    """One combination's tables, each with a column for the seed."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    frames: dict[str, list[pd.DataFrame]] = defaultdict(list)
    goal, is_fixed = scope.goals[cell.data], scope.data[cell.data]["fixed_rewards"]
    for seed, run, clean in runs.paired(cell):
        luck = stretches(run, clean) if is_fixed else {}
        rows["runs"].append({"seed": seed, **measure(run, clean, goal), **luck})
        frames["curves"].append(pd.DataFrame({"seed": seed, **curves(run, clean, goal)}))
        frames["attacks"].append(pd.DataFrame({"seed": seed, **strikes(run)}))
        for column, (name, calibration) in enumerate(monitors.items()):
            figures = detect(calibration, column, run, clean)
            rows["monitors"].append({"seed": seed, "monitor": name, **figures})
    tables = {name: pd.DataFrame(found) for name, found in rows.items()}
    return tables | {name: pd.concat(found, ignore_index=True) for name, found in frames.items()}
