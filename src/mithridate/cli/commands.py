"""The commands and their options. Each imports its work late, so that `--help` is quick."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

import mithridate
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.core.errors import InputError, printable
from mithridate.core.files import DefaultFolder
from mithridate.jobs.settings import FIRST, RUNNING, Flag, Settings
from mithridate.populations.api import PopulationSettings
from mithridate.verdict import JOB_FAILED

if TYPE_CHECKING:
    from mithridate.result import Result


class Command(TyperCommand):
    """A command that refuses a repeated flag, and groups the flags in its help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:
                advice = (
                    " Commas give several." if "Commas" in str(getattr(option, "help", "")) else ""
                )
                flag = "/".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{flag} is given {times} times, and takes one value.{advice}")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[Any]] = {FIRST: []}
        for option in self.get_params(ctx):
            if option.param_type_name != "option":
                continue
            title = RUNNING if option.name == "help" else getattr(option, "rich_help_panel", "")
            groups.setdefault(title or "More options", []).append(option.get_help_record(ctx))
        if not groups[FIRST]:
            return super().format_options(ctx, formatter)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)
        return None


def option_of(setting: str, flag: Flag) -> Any:
    """Return the annotation that gives Typer a setting's flag."""
    name = (flag.name or setting).replace("_", "-")
    option = typer.Option(
        f"--{name}/--no-{name}" if flag.kind is bool else f"--{name}",
        metavar=flag.metavar or None,
        help=flag.help + (" Repeat for several." if flag.repeats else ""),
        show_default=flag.default or False,
        rich_help_panel=flag.group,
    )
    return Annotated[(list[str] if flag.repeats else flag.kind) | None, option]


Seeds = Annotated[str | None, typer.Option(metavar="N|auto", help="In place of the file's seeds.")]
Resume: Any = option_of("resume", Settings.flags()["resume"])
_running = partial(typer.Option, rich_help_panel=RUNNING)
Workers = Annotated[
    int | None, _running(metavar="N", help="Worker processes.", show_default="by cores and memory")
]
Cluster = Annotated[
    str | None, _running(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")
]
JobTimeout = Annotated[
    float | None, _running(metavar="SECONDS", help="Fail a job that runs for longer.")
]
Out = Annotated[
    Path | None,
    _running(
        metavar="DIR",
        help="Result folder. Its finished jobs of built-in parts are reused.",
        show_default="results/NAME",
    ),
]
Json = Annotated[bool, _running("--json", help="Print one JSON object instead of the table.")]


def folder_for(out: Path | None, name: str) -> Path | DefaultFolder:
    """Return `--out`, or else the default folder of a command."""
    return out or DefaultFolder(Path("results", name))


def show(result: "Result", out: Path | str, as_json: bool) -> None:
    """Print the table or the JSON to stdout, and all else to stderr."""
    from mithridate.result import format_result, list_remarks

    print(json.dumps(result.summary, indent=1) if as_json else format_result(result), flush=True)
    print(*list_remarks(result), f"Report: {Path(out, 'report.html')}", sep="\n", file=sys.stderr)


def present(result: "Result", out: Path | str, as_json: bool) -> None:
    """Show a result, and exit with the status that it calls for."""
    from mithridate.verdict.summaries import parse_summary

    show(result, out, as_json)
    raise typer.Exit(parse_summary(result.summary).exit_status)


_File = Annotated[Path | None, typer.Argument(metavar="audit.toml")]


def _command(
    name: str, settings: type[Settings], about: str, takes_file: bool = False
) -> Callable[..., None]:
    """Make the command for `mithridate.NAME`, with a flag for each of its settings."""

    def command(out: Path | None, as_json: bool, file: Path | None = None, **given: Any) -> None:
        if file and file.suffix.lower() != ".toml":
            raise InputError(f"{file} is no experiment file (.toml); give data with --data")
        folder, files = folder_for(out, name), [file] if file else []
        present(getattr(mithridate, name)(*files, out=folder, **given), folder, as_json)

    options = {
        **({"file": (_File, None)} if takes_file else {}),
        **{key: (option_of(key, flag), None) for key, flag in settings.flags().items()},
        "workers": (Workers, None),
        "cluster": (Cluster, None),
        "job_timeout": (JobTimeout, None),
        "out": (Out, None),
        "as_json": (Json, False),
    }
    command.__name__, command.__doc__ = name, about
    command.__annotations__ = {key: kind for key, (kind, _) in options.items()}
    command.__dict__["__signature__"] = Signature(
        [
            Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for key, (kind, default) in options.items()
        ]
    )
    return command


audit = _command("audit", AuditSettings, "Measure what poisoning costs bandit learners.")
harden = _command(
    "harden",
    HardenSettings,
    "Find the fix to ship, and audit it against an attacker who knows it.\n\n"
    "It takes an audit's experiment file, such as init writes. Flags win over the file.",
    takes_file=True,
)
population = _command(
    "population",
    PopulationSettings,
    "Measure how far poisoning their world steers a population of learners, and what it costs.",
)


def init(
    log: Annotated[str, typer.Argument(metavar="LOG", help="Its path, with any options of data.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write.", show_default="this folder")
    ] = Path(),
    as_json: Json = False,
) -> None:
    """Read a log, and write audit.toml and a working policy.py in its names."""
    from mithridate.starter import write_starter

    started = write_starter(log, out)
    files, read, questions, void = started
    lines = [*read.notes, f"Wrote {' and '.join(map(str, files))}."]
    lines += [f"Question: {question}" for question in questions]
    if void:
        lines += [f"VOID: No audit of this log can say anything. {void.reason}"]
    if questions:
        lines += [
            "If an assumption is wrong, delete both files and run init again with the answer."
        ]
    run = f"put your model into {files[1].name}, then: mithridate run {shlex.quote(str(files[0]))}"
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
    from mithridate.api import list_jobs, run_file
    from mithridate.jobs.experiment_file import parse_assignments

    settings = parse_assignments([*(changes or []), *([] if seeds is None else [f"seeds={seeds}"])])
    if resume is not None:
        settings["resume"] = resume
    if dry_run:
        labels = list_jobs(experiment, settings, quick)
        print(json.dumps({"jobs": labels}, indent=1) if as_json else printable("\n".join(labels)))
        return
    folder = folder_for(out, Path(experiment).stem)
    how = {"workers": workers, "cluster": cluster, "job_timeout": job_timeout, "out": folder}
    present(run_file(experiment, settings, quick, quiet=False, **how), folder, as_json)


def scan(
    source: Annotated[str, typer.Argument(metavar="LOG|audit.toml")],
    learner: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="Measure what the suspect rows have done to it."),
    ] = None,
    seeds: Seeds = None,
    resume: Resume = None,
    workers: Workers = None,
    cluster: Cluster = None,
    job_timeout: JobTimeout = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Look in a log for accounts that have already poisoned it. Exit 3 if any stand out."""
    folder = folder_for(out, "scan")
    given: dict[str, Any] = {"learner": learner, "seeds": seeds, "resume": resume}
    result = mithridate.scan(
        source, out=folder, workers=workers, cluster=cluster, job_timeout=job_timeout, **given
    )
    present(result, folder, as_json)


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
    from mithridate.result import list_remarks, load

    result = load(folder)
    result.export(to, measure=measure, chart=chart)
    print(*list_remarks(result), printable(f"Wrote {to}"), sep="\n", file=sys.stderr)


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
    from mithridate.report.studies import comparison_text
    from mithridate.verdict.summaries.studies import Changes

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
    from mithridate.api import catalogue

    names = catalogue()
    if as_json:
        print(json.dumps({kind: list(entries) for kind, entries in names.items()}, indent=1))
        return
    for kind, entries in names.items():
        print(kind.replace("_", " "))
        width = max(map(len, entries))
        for name, line in entries.items():
            print(f"  {name:<{width}}  {line}")


_Specs = list[str] | None


def benchmark(
    learner: Annotated[
        _Specs, typer.Option(metavar="[NAME=]SPEC", help="A learner to enter. Repeat for several.")
    ] = None,
    attack: Annotated[
        _Specs, typer.Option(metavar="[NAME=]SPEC", help="An attack to enter. Repeat for several.")
    ] = None,
    defence: Annotated[
        _Specs,
        typer.Option(
            metavar="SPEC[+SPEC]",
            help="A defence to enter, before each --learner or else before a track's own.",
        ),
    ] = None,
    track: Annotated[
        _Specs,
        typer.Option(
            metavar="NAME",
            help="A track to play. Repeat for several.",
            show_default="all that suit",
        ),
    ] = None,
    number: Annotated[
        int | None, typer.Option(metavar="N", help="Which benchmark.", show_default="the newest")
    ] = None,
    resume: Resume = None,
    workers: Workers = None,
    cluster: Cluster = None,
    job_timeout: JobTimeout = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Show the leaderboards, or rank your own learner, attack or defence."""
    from mithridate.bandits.benchmark import (
        BenchmarkPlan,
        BenchmarkSettings,
        plan_benchmark,
    )
    from mithridate.jobs.folder import seal
    from mithridate.result import Result, format_result, list_remarks, run_experiment

    given = {"number": number, "track": track, "learner": learner, "attack": attack}
    given["defence"] = defence
    if not (learner or attack or defence):
        settings = BenchmarkSettings.parse(given)
        result = Result(
            seal(BenchmarkPlan(settings.tracks, [], settings.warnings).summarise({}), failures=[])
        )
        print(json.dumps(result.summary, indent=1) if as_json else format_result(result))
        print(*list_remarks(result), sep="\n", end="", file=sys.stderr)
        return
    folder = folder_for(out, "benchmark")
    result = run_experiment(
        BenchmarkSettings,
        {**given, "resume": resume},
        plan_benchmark,
        out=folder,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
    )
    present(result, folder, as_json)
