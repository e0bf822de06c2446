"""A table as LaTeX. It needs no package, and compiles alone or through `\\input`."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from mithridate.report.page import Table

_LINE_CHARACTERS, _PAGE_ROWS = 80, 40
_SPECIAL = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # which could join with what stands before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_START = r"""% Compile this file alone, or \input it. It uses booktabs if that is loaded.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\MithridateEnd{}\else
  \documentclass{article}\begin{document}\def\MithridateEnd{\end{document}}\fi
"""
_TABLE_START = r"""\begin{table}[htbp]
\centering\footnotesize
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}
\providecommand{\bottomrule}{\hline}"""
# pdfLaTeX stops at most other scripts, so there such a character is shown by its number.
_ANY_CHARACTER = r"\def\anychar#1#2{\ifdefined\Umathchar#1\else[U+#2]\fi}"


def document(cells: Table) -> str:
    """A table that is too large for a page is cut into several."""
    floats = [
        _float(cells, cells.rows[start : start + _PAGE_ROWS], columns)
        for columns in _column_groups(cells)
        for start in range(0, len(cells.rows), _PAGE_ROWS)
    ]
    return "\n".join([_START, *floats, "\\MithridateEnd\n"])


def text(words: str) -> str:
    line = " ".join(unicodedata.normalize("NFC", words).split())
    return re.sub(r"-(?=-)", "-{}", "".join(map(_character, line)))


def _character(sign: str) -> str:
    if sign.isascii() and sign.isprintable():
        return _SPECIAL.get(sign, sign)
    letter, *accents = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    return f"\\anychar{{{sign if sign.isprintable() else ''}}}{{{ord(sign):04X}}}"


def _figure(cell: str) -> str:
    """In mathematics, for its minus signs."""
    if not re.fullmatch(r"[-+\d.,%\[\] e]+", cell):
        return text(cell)
    digits = re.sub(r",(?=\d)", "{,}", cell).replace("%", r"\%")
    return "$" + digits.replace(" [", r"\ [") + "$"


def _column_groups(cells: Table) -> Iterator[list[int]]:
    widths = [max(map(len, column)) + 2 for column in zip(cells.columns, *cells.rows, strict=True)]
    labels = list(range(cells.labels))
    group: list[int] = []
    for column in range(cells.labels, len(widths)):
        if group and sum(widths[at] for at in (*labels, *group, column)) > _LINE_CHARACTERS:
            yield [*labels, *group]
            group = []
        group.append(column)
    yield [*labels, *group]


def _float(cells: Table, rows: Sequence[Sequence[str]], columns: list[int]) -> str:
    def line(row: Sequence[str], labels: int) -> str:
        return " & ".join((text if at < labels else _figure)(row[at]) for at in columns) + r" \\"

    body = [
        rf"\caption[]{{{text(cells.caption)}}}",
        rf"\begin{{tabular}}{{{''.join('l' if at < cells.labels else 'r' for at in columns)}}}",
        r"\toprule",
        line(cells.columns, len(cells.columns)),
        r"\midrule",
        *(line(row, cells.labels) for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    needs = [_ANY_CHARACTER] if any(r"\anychar" in one for one in body) else []
    return "\n".join([_TABLE_START, *needs, *body, "\\end{table}\n"])
