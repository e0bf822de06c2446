"""A page's finding and main table as text."""

import io
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mithridate.core.errors import printable
from mithridate.report.page import Finding, Page, Table


def render_text(page: Page) -> str:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    text = io.StringIO()
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)

    def say(sentences: Iterable[str]) -> None:
        for sentence in sentences:
            console.print(_text(sentence), width=min(width, 100))

    if page.table.rows:
        console.print(_table(page.table))
        say([page.table.caption])
    for paragraph in _paragraphs(page.finding):
        say(["", *paragraph])
    if page.code:
        print("", *map(printable, page.code.splitlines()), sep="\n", file=text)
    for section in (section for section in page.sections if section.printed):
        say(["", section.title])
        for table in (block for block in section.blocks if isinstance(block, Table)):
            console.print(_table(table))
            say([table.caption])
    if outcome := page.outcome:
        say(["", f"{outcome.status.upper()}: {outcome.headline}", *outcome.reasons])
        say(f"Next: {step}" for step in outcome.next_steps)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).lstrip("\n")


def _paragraphs(finding: Finding) -> Iterator[Sequence[str]]:
    if finding.about:
        yield [finding.about]
    for question, answer in finding.answers.items():
        yield [question, *answer]
    if finding.sentences:
        yield finding.sentences


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        is_label = index < table.labels
        drawn.add_column(_text(column), justify="left" if is_label else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(words: str) -> Text:
    return Text(printable(words))
