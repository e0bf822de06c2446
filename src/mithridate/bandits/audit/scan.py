"""`mithridate.scan`: has a log been poisoned already, and what has that done to a learner?"""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.runs import table_of_runs
from mithridate.bandits.audit.analysis.summary import denominators
from mithridate.bandits.audit.api import with_source
from mithridate.bandits.audit.grid import build_grid, check_names
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.worlds import reading
from mithridate.bandits.worlds.files import OpenLog, read_log, world_of
from mithridate.bandits.worlds.logs.validation import log_objection
from mithridate.core.errors import InputError
from mithridate.core.threat import HARMS
from mithridate.data.columns import counted
from mithridate.data.logs.log import Log
from mithridate.data.logs.scan import (
    MIN_GROUP,
    MIN_ROWS,
    Suspicion,
    clock,
    has_times,
    scan_log,
)
from mithridate.jobs.job import Contents, Findings, Outputs, Stage
from mithridate.plugins.finding import Named
from mithridate.report.export import spreadsheet_cell
from mithridate.result import Folder, Result, run_experiment
from mithridate.verdict.estimates import Samples
from mithridate.verdict.summaries.studies import PastHarm, ScanFinding, ScanSummary

SUSPECTS = "suspects.csv"
_AS_LOGGED, _CLEANED = "as logged", "cleaned"
_TIMELINE_BINS, _MAX_TIMELINES = 60, 10


def scan(
    source: Any,
    /,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Look in a log for groups of accounts that have already poisoned it.

    Args:
        source: A log, as a path, a DataFrame or a mapping of the keys of `[data]`. Or an audit's
            experiment file (.toml), whose data and learner are used.
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result in. Only its `suspects.csv` holds the accounts' ids.
        quiet: Whether to leave out the notes and the progress.
        **settings: Those of an audit. With a `learner`, it measures what the suspect rows have
            done to it, and `seeds`, `slots`, `batch` and the like say how that is played.

    Example:
        result = mithridate.scan("events.parquet", out="results/scan")
        print([finding["reason"] for finding in result.summary["findings"]])
    """
    how = {"workers": workers, "cluster": cluster, "job_timeout": job_timeout}
    given = with_source("scan", source, settings, quiet)
    return run_experiment(AuditSettings, given, ScanStudy, out=out, quiet=quiet, **how)


class ScanStudy:
    """Scans a log, and then plays each learner with the suspect rows in its history and without."""

    contents = Contents("scan", ["timeline"], [SUSPECTS])

    def __init__(self, settings: AuditSettings) -> None:
        check_names(settings)
        if len(settings.data) > 1:
            raise InputError(f"scan takes one log, and was given {len(settings.data)}")
        with reading(settings.data[0]):
            opened = read_log(settings.data[0])
        self._log = log = opened.log
        if (rows := int(log.shown.answered.sum())) < MIN_ROWS:
            raise InputError(
                f"{log.label} has feedback in {counted(rows, 'row')}, and a scan needs {MIN_ROWS}."
            )
        self._suspicions, self.notes = scan_log(log), log.notes
        self._plan = None
        if self._suspicions and "learner" in settings.model_fields_set and not log.is_full:
            self._plan = _paired_plan(settings, opened, self._suspicions)
        self.jobs = next(self._plan.play({})) if self._plan else []

    def waves(self, outputs: Outputs) -> Stage[None]:
        """Yield the paired runs, if there is a learner and anything was found."""
        if self._plan:
            yield from self._plan.play(outputs)

    def summarise(self, outputs: Outputs) -> Findings:
        """Return the findings, their rows over time, and the file of their accounts."""
        log, found = self._log, self._suspicions
        harms, warnings = _past_harms(self._plan, outputs) if self._plan else ([], [])
        summary = ScanSummary(
            log=log.label,
            rows=round(log.shown.count.sum()),
            interactions=log.are_interactions,
            findings=[_finding(log, one) for one in found],
            results=harms,
            blind_spots=list(_blind_spots(log)),
            notes=log.notes,
            warnings=warnings,
        )
        timelines = [_timeline(log, one, at) for at, one in enumerate(found[:_MAX_TIMELINES], 1)]
        tables = {"timeline": pd.concat(timelines, ignore_index=True)} if timelines else {}
        return Findings(summary.as_json(), tables, {SUSPECTS: _suspects_file(log, found)})


def _paired_plan(settings: AuditSettings, opened: OpenLog, found: Sequence[Suspicion]) -> AuditPlan:
    """Plan clean runs on two worlds that share one fit, and differ only in their history."""
    log = opened.log
    pushed, buried = (
        {str(log.items[item]) for one in found for item in one.items[one.directions == direction]}
        for direction in (1, -1)
    )
    only_clean = {
        "attack": [Named(None, "none")],
        "monitor": ["none"],
        "promote": sorted(pushed),
        "demote": [] if pushed else sorted(buried),
        **{"harm": None, "fail_over": (), "strict": None, "break_at": None},
    }
    worlds = {
        name: (world_of(log.label, opened, found, is_taught=name == _AS_LOGGED), settings.data[0])
        for name in (_AS_LOGGED, _CLEANED)
    }
    grid = build_grid(settings.model_copy(update=only_clean), worlds)
    fit = grid.setups[_AS_LOGGED].simulation
    setups = {name: replace(setup, simulation=fit) for name, setup in grid.setups.items()}
    return AuditPlan(replace(grid, setups=setups), settings.seed_counts[0])


def _past_harms(plan: AuditPlan, outputs: Outputs) -> tuple[list[PastHarm], list[str]]:
    """Measure each learner against its twin that was spared the rows, or say why that fails."""
    runs, scope, setup = plan.runs(outputs), plan.scope_after(outputs), plan.grid.setups[_CLEANED]
    if objection := log_objection(setup.world.name, scope.data[_CLEANED].log, ()):
        return [], [f"What the rows have done cannot be measured. {objection.reason}"]
    if not runs.is_complete:
        return [], []
    found = []
    for cell in plan.grid.cells():
        if (cell.data, cell.rounds) != (_AS_LOGGED, setup.lengths[0]):
            continue
        twins = dict(runs.finished(cell._replace(data=_CLEANED)))
        table = table_of_runs(runs.finished(cell), twins, cell.data, scope)
        wholes = denominators(cell, table, scope)
        for harm in (HARMS[name] for name in setup.harms):
            taken, basis = Samples.of(table, harm.taken_column).estimate(), harm.share.basis
            names = {"learner": cell.learner, "defence": cell.defence}
            share = wholes[basis].share(taken)
            found.append(PastHarm(**names, harm=harm.name, share=share, share_of=basis))
    return found, []


def _finding(log: Log, suspicion: Suspicion) -> ScanFinding:
    start = None
    if log.times is not None and has_times(log):
        seconds = log.times[log.shown.request[suspicion.rows[0]]]
        start = f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
    return ScanFinding(
        items=log.items[suspicion.items].tolist(),
        reason=suspicion.reason,
        start=start,
        rows=round(log.shown.count[suspicion.rows].sum()),
        accounts=len(suspicion.accounts),
        change=suspicion.change,
        grave=suspicion.is_grave,
    )


def _timeline(log: Log, suspicion: Suspicion, number: int) -> pd.DataFrame:
    """Count the rows on a finding's items over time: the suspects', and everyone else's."""
    shown = log.shown
    rows = np.flatnonzero(np.isin(shown.item, suspicion.items))
    bins = (clock(log)[shown.request[rows]] * _TIMELINE_BINS).astype(int)
    is_suspect = np.isin(rows, suspicion.rows)
    starts: Any = np.linspace(0, log.n_requests, _TIMELINE_BINS, endpoint=False)
    if log.times is not None and has_times(log):
        seconds = np.linspace(log.times[0], log.times[-1], _TIMELINE_BINS, endpoint=False)
        starts = (1e6 * seconds).astype("datetime64[us]")
    # Where an item is pushed, its clicks show that. Where it is buried, its misses do.
    is_hit = log.are_interactions | (shown.reward[rows] > log.mean_reward)
    is_counted = is_hit == (suspicion.directions[0] > 0)
    counts = {
        name: np.bincount(bins, shown.count[rows] * (is_counted & which), _TIMELINE_BINS)
        for name, which in (("suspects", is_suspect), ("others", ~is_suspect))
    }
    unit = "rows" if log.are_interactions else "clicks" if suspicion.directions[0] > 0 else "misses"
    return pd.DataFrame({"finding": number, "unit": unit, "start": starts, **counts})


def _blind_spots(log: Log) -> Iterator[str]:
    """Say what the tests could not have seen in this log."""
    yield (
        f"A campaign that is spread thin, with fewer than {MIN_GROUP} new accounts on each item, "
        "or one that adds little to what an item gets anyway."
    )
    if log.are_interactions:
        yield "A slow campaign, which goes on for much of the log."
        yield "Accounts that had a past before they acted, or that were taken over."
        yield "An item that had hardly any rows before the campaign, since a release looks alike."
        return
    yield "Fakes that click about as often as honest users do, or that pad each lie with truths."
    yield "False rewards on real users' rows, unless they take nearly all of an item's for a while."
    if log.users is None:
        yield "Any group of accounts, since the log names no user. Name that column with user=."
    if not has_times(log):
        yield "When anything began. The log has no times, so the order of its rows stood in."


def _suspects_file(log: Log, found: Sequence[Suspicion]) -> bytes:
    content = io.StringIO()
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["user", "finding"])
    if log.users is not None and log.roles.user:
        a_request_of = np.zeros(log.users.max() + 1, int)
        a_request_of[log.users] = np.arange(log.n_requests)
        for number, suspicion in enumerate(found, 1):
            ids = log.requests[log.roles.user].raw(a_request_of[suspicion.accounts]).tolist()
            writer.writerows([spreadsheet_cell(str(user)), number] for user in ids)
    return content.getvalue().encode()
