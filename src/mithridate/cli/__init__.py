"""The entry point of `mithridate`: its commands by name, its errors and its signals."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from mithridate import __version__
from mithridate.cli.commands import (
    Command,
    audit,
    benchmark,
    check,
    compare,
    export,
    harden,
    init,
    list_names,
    population,
    report,
    run,
    scan,
)
from mithridate.core.child import open_outlet
from mithridate.core.errors import InputError, printable
from mithridate.core.files import remove_abandoned
from mithridate.core.masking import Secrets, active_secrets, using_secrets
from mithridate.verdict import BAD_INPUT

_SECONDS_TO_STOP = 10
_SIGNALS: list[int] = []  # those that have asked this process to end

app = typer.Typer(
    help="Simulate poisoning of online learners: what it costs, who notices, what to ship.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "init": init,
    "run": run,
    "audit": audit,
    "harden": harden,
    "scan": scan,
    "population": population,
    "benchmark": benchmark,
    "report": report,
    "export": export,
    "compare": compare,
    "check": check,
    "list": list_names,
}
for name, function in _COMMANDS.items():
    app.command(name, cls=Command)(function)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"mithridate {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    remove_abandoned()
    with _own_process(), using_secrets(Secrets(sys.argv)):
        try:
            status = app(sys.argv[1:] or ["--help"], "mithridate", standalone_mode=False)
        except InputError as error:
            status = _refuse(str(error))
        except typer.TyperException as error:
            status = _refuse(error.format_message())
    sys.exit(status)


@contextmanager
def _own_process() -> Iterator[None]:
    """Go on when nobody reads the output any more, and end with the status of a signal."""
    if sys.stdout is not sys.__stdout__ or sys.stdout is None:
        yield  # Another program runs the command, and the process is not ours to change.
        return
    # Stdout is for the command's own output, whatever a library in C writes.
    sys.stdout, sys.stderr = open_outlet(os.dup(1)), open_outlet(2)
    os.dup2(2, 1)

    def stop(number: int, _: object) -> None:
        """Unwinding stops the workers, and frees a cluster. A library may swallow that, though."""
        _SIGNALS.append(number)
        last_resort = threading.Timer(_SECONDS_TO_STOP, os._exit, [128 + number])
        last_resort.daemon = True
        last_resort.start()
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        yield
    finally:
        # DuckDB turns what a signal raises into an error of its own, and may go on with its query,
        # for which an ordinary exit would wait.
        if _SIGNALS:
            atexit._run_exitfuncs()
            os._exit(128 + _SIGNALS[0])


def _refuse(cause: str) -> int:
    if not _SIGNALS:
        print(
            "error:",
            printable(active_secrets().mask_message(cause.replace("\n", " "))),
            file=sys.stderr,
        )
    return BAD_INPUT
