"""The options that every experiment command takes, and how such a command ends."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from mithridate.result import Result

JOB_FAILED, BAD_INPUT, LOSS_EXCEEDED = 1, 2, 3

Seeds = Annotated[
    int | None, typer.Option(metavar="N", help="Run seeds 0 to N-1.", show_default="5")
]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Worker processes.", show_default="one a core")
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")
]
Out = Annotated[
    Path, typer.Option(metavar="DIR", help="Result folder. Finished jobs in it are reused.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of the table.")]


def present(result: "Result", out: Path, as_json: bool) -> None:
    """Print a result, and exit with the status that it calls for."""
    summary = result.summary
    print(json.dumps(summary, indent=1, allow_nan=False) if as_json else result, flush=True)
    for failure in summary["failures"]:
        print(f"\nFailed: {failure['job']}\n{failure['error']}", file=sys.stderr)
    for warning in summary["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"Report: {out / 'report.html'}", file=sys.stderr)
    if summary["failures"]:
        raise typer.Exit(JOB_FAILED)
    if summary.get("fail_over", {}).get("exceeded_by"):
        raise typer.Exit(LOSS_EXCEEDED)
