"""From finished runs to the summary and tables of an audit."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pandas as pd

from mithridate.bandits.audit.analysis.cautions import cautions
from mithridate.bandits.audit.analysis.detection import Calibration, detect
from mithridate.bandits.audit.analysis.measures import curves, measure, strikes
from mithridate.bandits.audit.analysis.rows import monitor_row, most_sensitive, result_row
from mithridate.bandits.audit.analysis.runs import Cell, Runs, Scope
from mithridate.bandits.audit.analysis.verdict import defence_rows, gate, verdicts
from mithridate.bandits.engine.threat import Goal
from mithridate.experiments.jobs import Findings


def analyse(runs: Runs, scope: Scope) -> Findings:
    @lru_cache(maxsize=1)
    def calibrations(clean: Cell) -> dict[str, Calibration]:
        scores = [run.scores for run in runs.calibration(clean)]
        if len(scores) < 2:
            return {}
        return {
            name: Calibration.of([s[:, i] for s in scores]) for i, name in enumerate(scope.monitors)
        }

    pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
    seeds, results, monitor_rows = {}, [], []
    for cell in runs.audited:
        found = _tables(runs, cell, calibrations(cell.clean), scope.goals[cell.data])
        if not found:
            continue
        names = cell._asdict()
        for name, table in found.items():
            pieces[name].append(table.assign(**names)[[*names, *table]])
        seeds[cell] = found["runs"].set_index("seed")
        watched = found["monitors"].groupby("monitor", sort=False) if "monitors" in found else ()
        own = [{"monitor": name, **monitor_row(table)} for name, table in watched]
        monitor_rows += [names | row for row in own]
        row = {
            "access": scope.attacks[cell.attack].access,
            **result_row(seeds[cell]),
            **most_sensitive(own),
        }
        results.append(names | row)

    judged = verdicts(seeds, scope)
    summary = {
        "domain": "bandits",
        "results": results,
        "verdicts": judged,
        "monitors": monitor_rows,
        "defences": defence_rows(seeds),
        "data": dict(scope.data),
        "warnings": cautions(seeds, scope),
    }
    if scope.fail_over is not None:
        summary["fail_over"] = gate(judged, scope.fail_over)
    return Findings(summary, {name: pd.concat(p, ignore_index=True) for name, p in pieces.items()})


def _tables(
    runs: Runs, cell: Cell, monitors: Mapping[str, Calibration], goal: Goal
) -> dict[str, pd.DataFrame]:
    """One combination's tables, each with a column for the seed."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    frames: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for seed, run, clean in runs.paired(cell):
        rows["runs"].append({"seed": seed, **measure(run, clean, goal)})
        frames["curves"].append(pd.DataFrame({"seed": seed, **curves(run, clean, goal)}))
        frames["attacks"].append(pd.DataFrame({"seed": seed, **strikes(run)}))
        for column, (name, calibration) in enumerate(monitors.items()):
            figures = detect(calibration, column, run, clean)
            rows["monitors"].append({"seed": seed, "monitor": name, **figures})
    tables = {name: pd.DataFrame(found) for name, found in rows.items()}
    return tables | {name: pd.concat(found, ignore_index=True) for name, found in frames.items()}
