"""Running a study, and the result that every command returns."""

import sys
from contextlib import ExitStack
from html import escape
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from mithridate.core.errors import printable
from mithridate.experiments.executors import open_workers
from mithridate.experiments.folder import (
    REPORT,
    check_ours,
    placed,
    read_folder,
    seal,
    write_folder,
)
from mithridate.experiments.jobs import Contents, Findings, Study
from mithridate.experiments.runner import run_jobs
from mithridate.experiments.store import JobStore, claim, write_atomically
from mithridate.report import build_page
from mithridate.report.html import render_html
from mithridate.report.terminal import render_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Folder = str | PathLike[str]


class Result:
    """The outcome of an experiment. Prints as a table and shows its report in a notebook."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @property
    def summary(self) -> dict[str, Any]:
        """The object that `--json` prints and summary.json holds."""
        return self._findings.summary

    @property
    def frame(self) -> pd.DataFrame:
        """One row for each combination, with means over seeds."""
        return pd.DataFrame(self.summary["results"])

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The detailed tables, by the name of their Parquet file."""
        return self._findings.tables

    def plot(self) -> "Figure":
        """The first chart of the report."""
        charts = build_page(self.summary, self.tables).charts
        if not charts:
            raise ValueError("there is nothing to plot: no attacked run finished")
        return charts[0].draw()

    def save(self, folder: Folder) -> Path:
        """Write the tables, summary.json and report.html; return the report's path."""
        check_ours(Path(folder), Contents(self.summary["domain"], self.tables))
        with claim(Path(folder)):
            _written(self._findings, Path(folder))
        return Path(folder, REPORT)

    def __repr__(self) -> str:
        return "\n".join([table_text(self), *remarks(self)])

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles out of the notebook.
        page = escape(_report(self._findings))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'


def load(folder: Folder) -> Result:
    """Open a result folder.

    Args:
        folder: What `--out` or `Result.save` wrote, in this release or an earlier one.

    Example:
        print(mithridate.load("results/audit").frame)
    """
    return Result(read_folder(Path(folder)))


def table_text(result: Result) -> str:
    return render_text(build_page(result.summary, result.tables))


def remarks(result: Result) -> list[str]:
    """The failures and warnings, without which the table may mislead."""
    failures = [f"\nFailed: {one['job']}\n{one['error']}" for one in result.summary["failures"]]
    warnings = [f"Warning: {warning}" for warning in result.summary["warnings"]]
    return list(map(printable, failures + warnings))


def _report(findings: Findings) -> str:
    return render_html(build_page(findings.summary, findings.tables))


def rebuild_report(folder: Path) -> Result:
    findings = read_folder(folder)
    write_atomically(folder / REPORT, _report(findings).encode())
    return Result(findings)


def _written(findings: Findings, folder: Path) -> Findings:
    findings = placed(findings, folder)
    write_folder(findings, _report(findings), folder)
    return findings


def run_study(
    study: Study,
    *,
    out: Folder | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    quiet: bool = False,
) -> Result:
    """Run a study's jobs, resuming from `out` and saving there if it is given."""
    jobs = study.jobs
    with ExitStack() as stack:
        largest = max(job.memory for job in jobs)
        pool = stack.enter_context(open_workers(workers, cluster, job_timeout, largest))
        folder = Path(stack.enter_context(TemporaryDirectory()) if out is None else out)
        check_ours(folder, study.contents)
        stack.enter_context(claim(folder))
        for note in () if quiet else study.notes:
            print(printable(note), file=sys.stderr)
        store = JobStore(folder / "jobs")
        failures = run_jobs(jobs, store, pool, quiet)
        while not failures and (more := study.more_jobs(store)):
            failures = run_jobs(more, store, pool, quiet)
        findings = seal(study.summarise(store), failures=[f._asdict() for f in failures])
        return Result(findings if out is None else _written(findings, folder))
