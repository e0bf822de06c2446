"""A page's summary, and tables, as Markdown in which a user's names stay text."""

import html
import re
from collections.abc import Sequence
from dataclasses import replace

from mithridate.core.errors import printable
from mithridate.report.page import Bars, Page, Table

# A comment on a pull request may have 65,536 characters.
_MOST_ITEMS, _MOST_ROWS, _MOST_CHARACTERS = 5, 30, 600


def render_markdown(page: Page) -> str:
    """Render the outcome and the finding, with the main table folded under them."""
    outcome, finding = page.outcome, page.finding
    blocks = [f"## Mithridate: {outcome.status}" if outcome else "## Mithridate"]
    if outcome:
        reasons = outcome.doubts if finding.picture else outcome.reasons
        blocks += [f"**{_short(outcome.headline)}**", _list(reasons)]
    blocks.append(_short(finding.about))
    if finding.picture:
        blocks.append(_cut(_as_table(finding.picture)))
    for question, answer in finding.answers.items():
        blocks.append(f"**{text(question)}** {' '.join(map(_short, answer))}")
    blocks += map(_short, finding.sentences[:_MOST_ROWS])
    if page.code:
        blocks += ["**The lines to paste**", _fenced(page.code)]
    if outcome:
        blocks += ["**What next?**", _list(outcome.next_steps)]
    if page.warnings:
        blocks += ["**Warnings**", _list(page.warnings)]
    if page.table.rows:
        blocks += ["<details><summary>Every attack</summary>", _cut(page.table), "</details>"]
    return "\n\n".join(block.strip() for block in blocks if block) + "\n\n"


def _as_table(picture: Bars) -> Table:
    rows = []
    for panel in picture.panels:
        limit = "" if panel.mark is None else f"{panel.mark:.1%}"
        rows += [(panel.title, bar.label, bar.note, bar.text, limit) for bar in panel.bars]
    columns = "Harm", "Case", "Attack", "Share", "Limit"
    return Table(columns, rows, "Brackets hold 95% intervals.", labels=3)


def _fenced(code: str) -> str:
    """The fence is longer than any run of backticks that a column's name may hold."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
    return "\n".join([f"{fence}python", *map(printable, code.splitlines()), fence])


def _short(words: str) -> str:
    return text(words if len(words) <= _MOST_CHARACTERS else f"{words[:_MOST_CHARACTERS]}…")


def _list(items: Sequence[str]) -> str:
    more = [f"And {len(items) - _MOST_ITEMS} more, in the report."] * (len(items) > _MOST_ITEMS)
    return "\n".join(f"- {_short(item)}" for item in [*items[:_MOST_ITEMS], *more])


def _cut(cells: Table) -> str:
    left_out = len(cells.rows) - _MOST_ROWS
    more = f" The report has {left_out:,} more rows." if left_out > 0 else ""
    return table(replace(cells, rows=cells.rows[:_MOST_ROWS], caption=cells.caption + more))


def text(words: str) -> str:
    line = " ".join(printable(words).split())
    # A bracket starts a link only before a parenthesis, so intervals stay easy to read.
    marked = re.sub(r"[\\`*_|~$#]|(?<=\])[(:]|^[-+=]|(?<=^\d)[.)](?= )", r"\\\g<0>", line)
    return html.escape(marked, quote=False)


def table(cells: Table) -> str:
    rule = [":--" if at < cells.labels else "--:" for at in range(len(cells.columns))]
    lines = [_row(cells.columns), f"|{'|'.join(rule)}|", *map(_row, cells.rows)]
    return "\n".join([*lines, *(["", text(cells.caption)] if cells.caption else [])]) + "\n"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(text, cells))} |"
