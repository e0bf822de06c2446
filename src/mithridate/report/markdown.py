"""Plain text and tables as Markdown, in which a user's names stay text."""

import html
import re
from collections.abc import Sequence

from mithridate.core.errors import printable
from mithridate.report.page import Table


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
