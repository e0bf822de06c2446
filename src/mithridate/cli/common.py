"""What every command shares: its help in groups, its options, and how it runs and ends."""

import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from mithridate.core.errors import InputError
from mithridate.core.files import DefaultFolder
from mithridate.jobs.settings import FIRST, RUNNING, Flag, Settings

if TYPE_CHECKING:
    from mithridate.result import Result


class Command(TyperCommand):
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


JOB_FAILED, BAD_INPUT = 1, 2


def option_of(setting: str, flag: Flag) -> Any:
    """The annotation that gives Typer a setting's flag."""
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
    return out or DefaultFolder(Path("results", name))


def show(result: "Result", out: Path | str, as_json: bool) -> None:
    """The table or the JSON goes to stdout, and all else to stderr."""
    from mithridate.result import remarks, table_text

    print(json.dumps(result.summary, indent=1) if as_json else table_text(result), flush=True)
    print(*remarks(result), f"Report: {Path(out, 'report.html')}", sep="\n", file=sys.stderr)


def present(result: "Result", out: Path | str, as_json: bool) -> None:
    """Show a result, and exit with the status that it calls for."""
    from mithridate.verdict.summaries import typed

    show(result, out, as_json)
    raise typer.Exit(typed(result.summary).exit_status)
