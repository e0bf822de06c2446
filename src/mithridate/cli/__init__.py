"""The command line. Each command imports its work late, so that `--help` is quick."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import typer

from mithridate.cli import studies, tools
from mithridate.cli.common import BAD_INPUT
from mithridate.core.errors import InputError, printable

app = typer.Typer(
    help="Simulate poisoning of online learners: what it costs, who notices, what to ship.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(studies.audit)
app.command()(studies.population)
app.command()(tools.run)
app.command()(tools.report)
app.command()(tools.compare)
app.command()(tools.check)
app.command("list")(tools.list_names)


def main() -> None:
    try:
        with _own_process():
            status = app(sys.argv[1:] or ["--help"], "mithridate", standalone_mode=False)
    except InputError as error:
        status = _refuse(str(error))
    except typer.TyperException as error:
        status = _refuse(error.format_message())
    sys.exit(status)


@contextmanager
def _own_process() -> Iterator[None]:
    """Keep stdout for the command's own output, whatever users' code writes now or at exit."""
    if sys.stdout is not sys.__stdout__ or sys.stdout is None:
        yield  # Another program runs the command, and the process is not ours to change.
        return
    # Unwinding stops the workers, and frees a cluster.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    ours = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    with ours, redirect_stdout(ours):
        yield


def _refuse(cause: str) -> int:
    print("error:", printable(cause.replace("\n", " ")), file=sys.stderr)
    return BAD_INPUT
