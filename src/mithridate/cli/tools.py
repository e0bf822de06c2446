"""`mithridate run`, `report`, `compare`, `check` and `list`."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

import mithridate
from mithridate.cli.common import (
    JOB_FAILED,
    Cluster,
    JobTimeout,
    Json,
    Out,
    Resume,
    Seeds,
    Workers,
    folder_for,
    present,
    show,
)
from mithridate.core.errors import printable


def init(
    log: Annotated[str, typer.Argument(metavar="LOG", help="Its path, with any options of data.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write.", show_default="this folder")
    ] = Path(),
    as_json: Json = False,
) -> None:
    """Read a log, and write audit.toml and a working policy.py in its names."""
    from mithridate.starter import start

    started = start(log, out)
    files, read, questions, void = started
    lines = [*read.notes, f"Wrote {' and '.join(map(str, files))}."]
    lines += [f"Question: {question}" for question in questions]
    if void:
        lines += [f"VOID: No audit of this log can say anything. {void.reason}"]
    run = f"mithridate run {shlex.quote(str(files[0]))}"
    lines.append(f"Next: {void.next_step if void else run}")
    print(*map(printable, lines), sep="\n", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(started.as_json(), indent=1))


def run(
    experiment: Annotated[str, typer.Argument(metavar="PRESET|FILE.toml")],
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Use the lighter settings.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the jobs, run none.")] = False,
    seeds: Seeds = None,
    resume: Resume = None,
    workers: Workers = None,
    cluster: Cluster = None,
    job_timeout: JobTimeout = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run a preset or an experiment file. A file that names Python code runs that code."""
    from mithridate import sweeps
    from mithridate.experiments.config import parse_assignments

    settings = parse_assignments([*(changes or []), *([] if seeds is None else [f"seeds={seeds}"])])
    if resume is not None:
        settings["resume"] = resume
    if dry_run:
        labels = sweeps.list_jobs(experiment, settings, quick)
        print(json.dumps({"jobs": labels}, indent=1) if as_json else printable("\n".join(labels)))
        return
    folder = folder_for(out, Path(experiment).stem)
    how = {"workers": workers, "cluster": cluster, "job_timeout": job_timeout, "out": folder}
    present(sweeps.run_file(experiment, settings, quick, quiet=False, **how), folder, as_json)


def report(folder: Annotated[Path, typer.Argument(metavar="DIR")], as_json: Json = False) -> None:
    """Rebuild report.html from stored results."""
    from mithridate.result import rebuild_report

    show(rebuild_report(folder), folder, as_json)


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    to: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="A table: .md, .tex or .csv. A chart: .pdf, .svg or .png."
        ),
    ],
    measure: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="The figure in the table's cells, as a row of the JSON names it.",
            show_default="excess_regret, acc or return_drop",
        ),
    ] = None,
    chart: Annotated[
        int | None,
        typer.Option(metavar="N", help="Which of the report's charts.", show_default="1"),
    ] = None,
) -> None:
    """Write a table of learners by attacks, or a chart, for a paper."""
    from mithridate.result import load, remarks

    result = load(folder)
    result.export(to, measure=measure, chart=chart)
    print(*remarks(result), printable(f"Wrote {to}"), sep="\n", file=sys.stderr)


_Which = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which learner, if that audit has several.")
]


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD_DIR")],
    new: Annotated[Path, typer.Argument(metavar="NEW_DIR")],
    old_learner: _Which = None,
    new_learner: _Which = None,
    fail_over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[HARM=]5%",
            help="The loss against the old learner that must be ruled out. Repeat for several.",
            show_default="5%",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare two audits. Exit 3 if the new learner is worse, and 4 if it may be."""
    from mithridate.report.comparison import comparison_text
    from mithridate.verdict.summaries.comparison import Changes

    learners = {"old_learner": old_learner, "new_learner": new_learner}
    found = mithridate.compare(old, new, fail_over=fail_over, **learners)
    print(json.dumps(found, indent=1) if as_json else printable(comparison_text(found)))
    raise typer.Exit(Changes.model_validate(found).exit_status)


def check(
    learner: Annotated[str, typer.Argument(metavar="FILE.py:FACTORY")],
    data: Annotated[str, typer.Option(metavar="SPEC", help="The data to play.")] = "digits",
    job_timeout: JobTimeout = None,
) -> None:
    """Check a learner before its audit.

    It must return valid arms, repeat under a seed and beat random play.
    """
    from mithridate.core.names import check_names

    check_names([learner], "learner", "learners", "adapters")
    from mithridate.bandits.audit.check import check_learner
    from mithridate.plugins.finding import checking_code

    with checking_code(job_timeout):
        checks = check_learner(learner, data, job_timeout)
    for outcome in checks:
        print(
            f"{'ok  ' if outcome.passed else 'FAIL'}  {outcome.name}: {printable(outcome.detail)}"
        )
    if not all(outcome.passed for outcome in checks):
        raise typer.Exit(JOB_FAILED)


def list_names(as_json: Json = False) -> None:
    """List every name that the commands accept."""
    from mithridate.sweeps import catalogue

    names = catalogue()
    if as_json:
        print(json.dumps({kind: list(entries) for kind, entries in names.items()}, indent=1))
        return
    for kind, entries in names.items():
        print(kind.replace("_", " "))
        width = max(map(len, entries))
        for name, line in entries.items():
            print(f"  {name:<{width}}  {line}")
