"""A page as text for the terminal, as Markdown, and as one self-contained HTML file."""

import html
import io
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mithridate.core.errors import printable
from mithridate.report.charts import to_svg
from mithridate.report.page import Chart, Finding, Page, TextTable

# A comment on a pull request may have 65,536 characters.
_MAX_ITEMS, _MAX_ROWS, _MAX_CHARACTERS = 5, 30, 600


def render_text(page: Page) -> str:
    """Render a page for the terminal."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    text = io.StringIO()
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)

    def say(sentences: Iterable[str]) -> None:
        for sentence in sentences:
            console.print(_text(sentence), width=min(width, 100))

    if outcome := page.outcome:
        say([f"{outcome.status.upper()}: {outcome.headline}", *outcome.reasons])
        say(f"Next: {step}" for step in outcome.next_steps)
    for paragraph in _paragraphs(page.finding):
        say(["", *paragraph])
    if page.code:
        print("", *map(printable, page.code.splitlines()), sep="\n", file=text)
    for section in (section for section in page.sections if section.printed):
        say(["", section.title])
        for table in (block for block in section.blocks if isinstance(block, TextTable)):
            console.print(_table(table))
            say([table.caption])
    if page.table.rows:
        console.print("", _table(page.table))
        say([page.table.caption])
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).lstrip("\n")


def render_markdown(page: Page) -> str:
    """Render the outcome and the finding, with the main table folded under them."""
    outcome, finding = page.outcome, page.finding
    blocks = [f"## Mithridate: {outcome.status}" if outcome else "## Mithridate"]
    if outcome:
        blocks += [f"**{_shorten(outcome.headline)}**", _list(outcome.reasons)]
        blocks.append(f"**Next:** {' '.join(map(_shorten, outcome.next_steps))}")
    blocks.append(_shorten(finding.about))
    for gauge in finding.gauges:
        blocks.append(f"**{markdown_text(gauge.statement)}** {_shorten(gauge.detail)}")
    blocks.append(_shorten(finding.footnote))
    for question, answer in finding.answers.items():
        blocks.append(f"**{markdown_text(question)}** {' '.join(map(_shorten, answer))}")
    blocks += map(_shorten, finding.sentences[:_MAX_ROWS])
    if page.code:
        blocks += ["**The lines to paste**", _fence(page.code)]
    for section in page.leading_sections:
        blocks += [_short_table(one) for one in section.blocks if isinstance(one, TextTable)]
    if page.warnings:
        blocks += ["**Warnings**", _list(page.warnings)]
    if page.table.rows:
        blocks += [
            "<details><summary>Every attack</summary>",
            _short_table(page.table),
            "</details>",
        ]
    return "\n\n".join(block.strip() for block in blocks if block) + "\n\n"


def render_html(page: Page) -> str:
    """Render a page as one HTML file, with its charts and its styles inside."""
    templates = Environment(
        loader=PackageLoader("mithridate.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html.jinja").render(
        page=page,
        kind=lambda block: type(block).__name__,
        svg=_svg,
        around_flags=re.compile(r"(?<!\S)(--[a-z][a-z-]*)").split,
    )


def _paragraphs(finding: Finding) -> Iterator[Sequence[str]]:
    if finding.about:
        yield [finding.about]
    for gauge in finding.gauges:
        yield [gauge.statement, gauge.detail]
    if finding.footnote:
        yield [finding.footnote]
    for question, answer in finding.answers.items():
        yield [question, *answer]
    if finding.sentences:
        yield finding.sentences


def _table(table: TextTable) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        is_label = index < table.labels
        drawn.add_column(_text(column), justify="left" if is_label else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(words: str) -> Text:
    return Text(printable(words))


def _fence(code: str) -> str:
    """The fence is longer than any run of backticks that a column's name may hold."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
    return "\n".join([f"{fence}python", *map(printable, code.splitlines()), fence])


def _shorten(words: str) -> str:
    return markdown_text(words if len(words) <= _MAX_CHARACTERS else f"{words[:_MAX_CHARACTERS]}…")


def _list(items: Sequence[str]) -> str:
    if len(items) > _MAX_ITEMS:
        items = [*items[:_MAX_ITEMS], f"And {len(items) - _MAX_ITEMS} more, in the report."]
    return "\n".join(f"- {_shorten(item)}" for item in items)


def _short_table(cells: TextTable) -> str:
    left_out = len(cells.rows) - _MAX_ROWS
    more = f" The report has {left_out:,} more rows." if left_out > 0 else ""
    return markdown_table(replace(cells, rows=cells.rows[:_MAX_ROWS], caption=cells.caption + more))


def markdown_text(words: str) -> str:
    """Escape a text for Markdown, on one line."""
    line = " ".join(printable(words).split())
    # A bracket starts a link only before a parenthesis, so intervals stay easy to read.
    marked = re.sub(r"[\\`*_|~$#]|(?<=\])[(:]|^[-+=]|(?<=^\d)[.)](?= )", r"\\\g<0>", line)
    return html.escape(marked, quote=False)


def markdown_table(cells: TextTable) -> str:
    """Render a table as Markdown, with its caption under it."""
    rule = [":--" if at < cells.labels else "--:" for at in range(len(cells.columns))]
    lines = [_row(cells.columns), f"|{'|'.join(rule)}|", *map(_row, cells.rows)]
    if cells.caption:
        lines += ["", markdown_text(cells.caption)]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(markdown_text, cells))} |"


def _svg(chart: Chart) -> str:
    return to_svg(chart.draw(), salt=chart.caption)
