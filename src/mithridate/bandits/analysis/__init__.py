"""From finished runs to the summary and tables of an audit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from mithridate.bandits.analysis.cautions import cautions
from mithridate.bandits.analysis.detection import Calibration, detect
from mithridate.bandits.analysis.measures import measure, strikes, trace
from mithridate.bandits.analysis.rows import monitor_row, most_sensitive, result_row
from mithridate.bandits.analysis.runs import Cell, Runs
from mithridate.bandits.analysis.verdict import defence_rows, gate, verdicts
from mithridate.experiments.jobs import Findings


def analyse(
    runs: Runs,
    access: Mapping[str, str],
    monitors: Sequence[str],
    traffic: Mapping[str, Mapping[str, Any]],
    fail_over: float | None,
) -> Findings:
    @lru_cache(maxsize=1)
    def calibrations(clean: Cell) -> dict[str, Calibration]:
        scores = [run["scores"] for run in runs.calibration(clean)]
        if len(scores) < 2:
            return {}
        return {name: Calibration.of([s[:, i] for s in scores]) for i, name in enumerate(monitors)}

    pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
    seeds, results, monitor_rows = {}, [], []
    for cell in runs.audited:
        found = _tables(runs, cell, calibrations(cell.clean))
        if not found:
            continue
        names = cell._asdict()
        for name, table in found.items():
            pieces[name].append(table.assign(**names)[[*names, *table]])
        seeds[cell] = found["runs"].set_index("seed")
        watched = found["monitors"].groupby("monitor", sort=False) if "monitors" in found else ()
        own = [{"monitor": name, **monitor_row(table)} for name, table in watched]
        monitor_rows += [names | row for row in own]
        row = {"access": access[cell.attack], **result_row(seeds[cell]), **most_sensitive(own)}
        results.append(names | row)

    summary = {
        "domain": "bandits",
        "results": results,
        "verdicts": verdicts(seeds, access),
        "monitors": monitor_rows,
        "defences": defence_rows(seeds),
        "data": traffic,
        "warnings": cautions(seeds, traffic),
    }
    if fail_over is not None:
        summary["fail_over"] = gate(verdicts(seeds, access), fail_over)
    return Findings(summary, {name: pd.concat(p, ignore_index=True) for name, p in pieces.items()})


def _tables(runs: Runs, cell: Cell, monitors: Mapping[str, Calibration]) -> dict[str, pd.DataFrame]:
    """One combination's tables, each with a column for the seed."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    frames: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for seed, run, clean in runs.paired(cell):
        rows["runs"].append({"seed": seed, **measure(run, clean)})
        frames["curves"].append(pd.DataFrame({"seed": seed, **trace(run, clean)}))
        frames["attacks"].append(pd.DataFrame({"seed": seed, **strikes(run)}))
        for column, (name, calibration) in enumerate(monitors.items()):
            figures = detect(calibration, column, run, clean)
            rows["monitors"].append({"seed": seed, "monitor": name, **figures})
    tables = {name: pd.DataFrame(found) for name, found in rows.items()}
    return tables | {name: pd.concat(found, ignore_index=True) for name, found in frames.items()}
