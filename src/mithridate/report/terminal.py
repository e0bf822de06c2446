"""A page's finding and main table as text."""

import io
import shutil
import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mithridate.core.errors import printable
from mithridate.report.page import Page


def render_text(page: Page) -> str:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    text = io.StringIO()
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(page.table.columns):
        is_label = index < page.table.labels
        table.add_column(_text(column), justify="left" if is_label else "right", overflow="fold")
    for row in page.table.rows:
        table.add_row(*map(_text, row))
    console.print(table)
    sentences = [page.table.caption, *([""] if page.finding else []), *page.finding]
    if outcome := page.outcome:
        sentences += ["", f"{outcome.status.upper()}: {outcome.headline}", *outcome.reasons]
        sentences += [f"Next: {step}" for step in outcome.next_steps]
    for sentence in sentences:
        console.print(_text(sentence), width=min(width, 100))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _text(words: str) -> Text:
    return Text(printable(words))
