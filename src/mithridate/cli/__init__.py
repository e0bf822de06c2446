"""The command line. Each command imports its work late, so that `--help` is quick."""

import sys

import typer

from mithridate.cli import studies, tools
from mithridate.cli.common import BAD_INPUT
from mithridate.core.errors import InputError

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
        status = app(sys.argv[1:] or ["--help"], "mithridate", standalone_mode=False)
    except InputError as error:
        status = _refuse(str(error))
    except typer.TyperException as error:
        status = _refuse(error.format_message())
    sys.exit(status)


def _refuse(cause: str) -> int:
    print("error:", " ".join(cause.split("\n")), file=sys.stderr)
    return BAD_INPUT
