"""Running a study, and the result that every command returns."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from mithridate.core.errors import InputError, printable
from mithridate.core.files import DefaultFolder, temporary_folder, write_atomically
from mithridate.core.masking import Secrets, active_secrets, using_secrets
from mithridate.jobs import folder as stored
from mithridate.jobs.experiment_file import StoredExperiment, read_toml
from mithridate.jobs.job import WORKER_BYTES, Findings, Job, Study, versions
from mithridate.jobs.runner import JobFailure, JobStore, lock_folder, run_waves
from mithridate.jobs.settings import Settings
from mithridate.jobs.workers import open_workers
from mithridate.plugins.finding import checking_code
from mithridate.report import build_page
from mithridate.report.export import render_export, render_junit
from mithridate.report.page import Page
from mithridate.report.render import render_html, render_markdown, render_text
from mithridate.verdict.summaries import parse_summary, upgrade_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Folder = str | PathLike[str]
S = TypeVar("S", bound=Settings)

_HOW_TO_RESUME = (
    "To keep the jobs that have finished, run the same command with --resume. Leave it out if your "
    "code, or anything that it imports or reads, has changed."
)


class Result:
    """The outcome of an experiment. It prints as a table, and shows its report in a notebook.

    `mithridate.audit`, `harden`, `population`, `run` and `load` return one. A failed job or gate
    raises nothing: look at `summary["failures"]` and `summary["gate"]`.

    Example:
        result = mithridate.audit("shop", learner="linucb", attack="click-fraud")
        print(result.frame[["attack", "reward_lost"]])
        result.save("results/shop")
    """

    def __init__(
        self,
        findings: Findings,
        experiment: StoredExperiment | None = None,
        failures: Sequence[JobFailure] = (),
    ) -> None:
        self._findings, self._experiment = findings, experiment
        self._tracebacks = {failure.job: failure.error for failure in failures}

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
        """Draw the first chart of the report.

        Returns:
            A Matplotlib figure.

        Raises:
            ValueError: If the report has no chart.
        """
        charts = self._page.charts
        if not charts:
            raise ValueError("there is nothing to plot: no attacked run gave a figure")
        return charts[0].draw()

    def save(self, folder: Folder) -> Path:
        """Write a result folder, which `mithridate.load` opens.

        Args:
            folder: Where to write. An earlier result of the same kind in it is replaced.

        Returns:
            The path of its report.

        Raises:
            InputError: If that would replace a file that Mithridate did not write.
        """
        stored.check_ours(Path(folder), stored.contents_of(self._findings))
        with lock_folder(Path(folder)):
            self._place_in(Path(folder))._write(Path(folder))
        return Path(folder, stored.REPORT)

    def export(self, to: Folder, *, measure: str | None = None, chart: int | None = None) -> Path:
        """Write a table of learners by attacks (.md, .tex, .csv) or a chart (.pdf, .svg, .png).

        Args:
            to: The file, whose ending decides its format.
            measure: The figure in the table's cells, as a row of the JSON names it.
            chart: Which of the report's charts, counted from 1.

        Returns:
            The path of the file.
        """
        path = Path(to)
        write_atomically(
            path, render_export(self.summary, self._page, path.suffix.lower(), measure, chart)
        )
        return path

    @cached_property
    def _page(self) -> Page:
        return build_page(self.summary, self.tables)

    def _place_in(self, folder: Path) -> "Result":
        placed = Result(stored.place_attachments(self._findings, folder), self._experiment)
        placed._tracebacks = self._tracebacks
        return placed

    def _write(self, folder: Path) -> None:
        documents = {
            stored.REPORT: render_html(self._page),
            stored.MARKDOWN: render_markdown(self._page),
            stored.JUNIT: render_junit(parse_summary(self.summary)),
        }
        if self._experiment:
            documents[stored.EXPERIMENT] = self._experiment.as_toml(folder)
        stored.write_folder(self._findings, documents, folder)

    def __repr__(self) -> str:
        return "\n".join([format_result(self), *list_remarks(self)])

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles out of the notebook.
        page = escape(render_html(self._page))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'


def load(folder: Folder) -> Result:
    """Open a result folder. It runs no code from it, and unpickles nothing.

    Args:
        folder: What `--out` or `Result.save` wrote, in this release or an earlier one.

    Returns:
        The result.

    Raises:
        InputError: If the folder holds no whole result.

    Example:
        print(mithridate.load("results/audit").frame)
    """
    folder, experiment = Path(folder), None
    findings = stored.read_folder(folder)
    findings.summary = upgrade_summary(findings.summary)
    if stored.EXPERIMENT in stored.list_signed(folder):
        with suppress(InputError):
            experiment = StoredExperiment(read_toml(folder / stored.EXPERIMENT), folder.resolve())
    return Result(findings, experiment)


def format_result(result: Result) -> str:
    """Return a result's table and finding as the terminal shows them."""
    return render_text(result._page)


def list_remarks(result: Result) -> list[str]:
    """Return the failures and warnings, without which the table may mislead."""
    failures = [
        f"\nFailed: {one['job']}\n{result._tracebacks.get(one['job'], one['error'])}"
        for one in result.summary["failures"]
    ]
    warnings = [f"Warning: {warning}" for warning in result.summary["warnings"]]
    return list(map(printable, failures + warnings))


def rebuild_report(folder: Path) -> Result:
    """Write a result folder's report anew, and return the result."""
    result = load(folder)
    try:
        report = render_html(result._page)
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{folder} holds damaged results: {error!r}") from error
    write_atomically(folder / stored.REPORT, report.encode())
    return result


def run_experiment(
    kind: type[S],
    given: Mapping[str, Any],
    plan: Callable[[S], Study],
    *,
    out: Folder | None = None,
    quiet: bool = False,
    **how: Any,
) -> Result:
    """Parse a user's settings, plan their study and run it.

    Args:
        kind: The class of the domain's settings.
        given: The settings as the user gave them. None stands for the default.
        plan: Makes the study from the parsed settings.
        out, quiet, **how: As `run_study` takes them.
    """
    given = {key: value for key, value in given.items() if value is not None}
    with masking_secrets([given, how.get("cluster")]), checking_code(how.get("job_timeout")):
        settings = kind.parse(given)
        study = plan(settings)
        # Running the stored experiment again must play the user's code again.
        given.pop("resume", None)
        experiment = StoredExperiment.of({"domain": study.contents.domain, **given})
        experiment = experiment._replace(settings=active_secrets().mask(experiment.settings))
        return run_study(
            study, out=out, quiet=quiet, experiment=experiment, resume=settings.resume, **how
        )


@contextmanager
def masking_secrets(settings: object) -> Iterator[None]:
    """Keep the secrets in some settings out of what is shown, stored and raised."""
    with using_secrets(secrets := Secrets(settings)):
        try:
            yield
        except InputError as error:
            if secrets:
                raise InputError(secrets.mask_message(str(error))) from None
            raise


def run_study(
    study: Study,
    *,
    out: Folder | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    quiet: bool = False,
    experiment: StoredExperiment | None = None,
    resume: bool = False,
) -> Result:
    """Run a study's jobs, and save the result in `out` if that is given.

    The jobs that `out` holds are reused, but those that depend on users' code only with `resume`.
    """
    jobs: dict[str, Job] = {}
    with ExitStack() as stack:
        largest = max((job.memory for job in study.jobs), default=WORKER_BYTES)
        pool = stack.enter_context(open_workers(workers, cluster, job_timeout, largest))
        folder = stack.enter_context(temporary_folder()) if out is None else Path(out)
        stored.check_ours(folder, study.contents)
        stack.enter_context(lock_folder(folder))
        _say(study.notes, quiet)
        store = JobStore(folder / "jobs")
        if not resume:
            store.discard_user_jobs()
        try:
            failures = run_waves(study.waves(store), store, pool, quiet, jobs)
            findings = stored.mask_findings(study.summarise(store), active_secrets())
        except (KeyboardInterrupt, SystemExit):
            _suggest_resuming(jobs.values(), out, quiet)
            raise
        if failures:
            _suggest_resuming(jobs.values(), out, quiet)
        more_keys = {"failures": [failure.stored for failure in failures], "versions": versions()}
        result = Result(stored.seal(findings, **more_keys), experiment, failures)
        if out is None:
            return result
        result = result._place_in(folder)
        if isinstance(out, DefaultFolder) and (kept := stored.set_aside(folder, result._findings)):
            _say([f"The earlier result in {folder} is now in {kept}"], quiet)
        result._write(folder)
        return result


def _suggest_resuming(jobs: Iterable[Job], out: Folder | None, quiet: bool) -> None:
    if out is not None and any(job.depends_on_user_code for job in jobs):
        _say([_HOW_TO_RESUME], quiet)


def _say(lines: Sequence[str], quiet: bool) -> None:
    if lines and not quiet:
        print(*map(printable, lines), sep="\n", file=sys.stderr)
