"""A result for other tools: a table as LaTeX, Markdown or CSV, a chart, or JUnit XML."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, get_args
from xml.etree import ElementTree

import numpy as np

from mithridate.core.errors import InputError, nearest_hint, printable
from mithridate.core.threat import HARMS, Harm
from mithridate.report.page import Page, TextTable
from mithridate.report.render import markdown_table
from mithridate.verdict import Status
from mithridate.verdict.summaries import AnySummary
from mithridate.verdict.summaries.common import Check, Gate
from mithridate.verdict.summaries.studies import BenchmarkSummary, ScanSummary
from mithridate.verdict.wording import join_names

_LINE_CHARACTERS, _PAGE_ROWS = 80, 40  # the most that a page of LaTeX holds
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

Json = Mapping[str, Any]

_TABLES, _FIGURES = (".md", ".tex", ".csv"), (".pdf", ".svg", ".png")
_USUAL = ("excess_regret", "acc", "return_drop")
_THREATS = ("epsilon", "budget", "train_size")  # which a clean run does not have
_AXES = ("defence", "track", "data", "map", "size", "rounds", *_THREATS)
_STATED = (
    *("data", "map", "size", "history", "rounds", "channel", "harm"),
    *("budget", "epsilon", "accounts", "seeds"),
)
# How the keys of the figures that are shares end.
_SHARES = (
    *(harm.share.key for harm in HARMS.values()),
    *(harm.name for harm in HARMS.values() if harm.is_share),
    *("_lost", "_rate", "_share", "reach"),
    *("agreement", "tracking_error", "unsupported"),
    *("acc", "all_right", "poison_met", "reconstruction"),
)

_TestOutcome = Literal["failure", "error", "skipped"] | None


def render_export(
    summary: Json, page: Page, suffix: str, measure: str | None, chart: int | None
) -> bytes:
    """Render a table of `measure`, or the chart of that number, in the format of a suffix."""
    if suffix in _FIGURES:
        if measure is not None:
            raise InputError(f"a measure is for a table, and {suffix} is for a chart")
        return _chart(page, suffix, 1 if chart is None else chart)
    if suffix not in _TABLES:
        raise InputError(f"the file's name must end in one of {', '.join(_TABLES + _FIGURES)}")
    if chart is not None:
        raise InputError(f"a chart needs a name that ends in one of {', '.join(_FIGURES)}")
    if summary.get("domain") == "scan":
        raise InputError("a scan has no table of attacks; its findings are in summary.json")
    is_ranking = "leaderboard" in summary and measure is None
    matrix = _leaderboard(summary) if is_ranking else _by_attack(summary, measure)
    # A table must not look sounder than its audit.
    doubts = ["Some jobs failed."] if summary.get("failures") else []
    doubts += [page.outcome.headline] if page.outcome and page.outcome.status == "void" else []
    matrix = matrix._replace(caption=" ".join([matrix.caption, *doubts]))
    if suffix == ".csv":
        return _as_csv(matrix).encode()
    return (markdown_table if suffix == ".md" else _latex_document)(_as_text(matrix)).encode()


def render_junit(summary: AnySummary) -> str:
    """Render the gate's checks as JUnit XML.

    It keeps to both usual schemas: Jenkins's, and Ant's, which wants every attribute here.
    """
    cases = list(_cases(summary))
    outcomes = [case.outcome for case in cases]
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name="mithridate", package="mithridate", id="0", time="0")
    suite.attrib |= {
        "tests": str(len(cases)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "skipped": str(outcomes.count("skipped")),
        "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}",
        "hostname": "localhost",
    }
    _add(suite, "properties")
    for case in cases:
        element = _add(suite, "testcase", classname=case.candidate, name=case.name, time="0")
        if case.outcome:
            kind = {} if case.outcome == "skipped" else {"type": case.status}
            _add(element, case.outcome, case.message, message=case.message, **kind)
    _add(suite, "system-out", "\n".join(case.message for case in cases if not case.outcome))
    _add(suite, "system-err", "\n".join(summary.warnings))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def _latex_document(cells: TextTable) -> str:
    """Render a table as LaTeX. One that is too large for a page is cut into several."""
    floats = [
        _float(cells, cells.rows[start : start + _PAGE_ROWS], columns)
        for columns in _column_groups(cells)
        for start in range(0, len(cells.rows), _PAGE_ROWS)
    ]
    return "\n".join([_START, *floats, "\\MithridateEnd\n"])


def latex_text(words: str) -> str:
    """Escape a text for LaTeX."""
    line = " ".join(unicodedata.normalize("NFC", words).split())
    return re.sub(r"-(?=-)", "-{}", "".join(map(_character, line)))


def _character(sign: str) -> str:
    if sign.isascii() and sign.isprintable():
        return _SPECIAL.get(sign, sign)
    letter, *accents = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    return f"\\anychar{{{sign if sign.isprintable() else ''}}}{{{ord(sign):04X}}}"


def _latex_figure(cell: str) -> str:
    """In mathematics, for its minus signs."""
    if not re.fullmatch(r"[-+\d.,%\[\] e]+", cell):
        return latex_text(cell)
    digits = re.sub(r",(?=\d)", "{,}", cell).replace("%", r"\%")
    return "$" + digits.replace(" [", r"\ [") + "$"


def _column_groups(cells: TextTable) -> Iterator[list[int]]:
    widths = [max(map(len, column)) + 2 for column in zip(cells.columns, *cells.rows, strict=True)]
    labels = list(range(cells.labels))
    group: list[int] = []
    for column in range(cells.labels, len(widths)):
        if group and sum(widths[at] for at in (*labels, *group, column)) > _LINE_CHARACTERS:
            yield [*labels, *group]
            group = []
        group.append(column)
    yield [*labels, *group]


def _float(cells: TextTable, rows: Sequence[Sequence[str]], columns: list[int]) -> str:
    def line(row: Sequence[str], labels: int) -> str:
        return (
            " & ".join((latex_text if at < labels else _latex_figure)(row[at]) for at in columns)
            + r" \\"
        )

    body = [
        rf"\caption[]{{{latex_text(cells.caption)}}}",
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


class _Entry(NamedTuple):
    mean: float | None = None
    low: float | None = None
    high: float | None = None


class _Matrix(NamedTuple):
    label_names: Sequence[str]
    columns: Sequence[str]
    rows: Sequence[tuple[Sequence[Any], Sequence[_Entry]]]
    caption: str
    is_share: bool


def _chart(page: Page, suffix: str, number: int) -> bytes:
    from matplotlib import rc_context

    if not 1 <= number <= len(page.charts):
        raise InputError(f"there is no chart {number}: the report has {len(page.charts)}")
    content = io.BytesIO()
    # Publishers refuse Type 3 fonts, which are Matplotlib's default.
    with rc_context({"pdf.fonttype": 42}):
        figure = page.charts[number - 1].draw()
        figure.savefig(content, format=suffix[1:], bbox_inches="tight", dpi=200)
    return content.getvalue()


def _entry(row: Json, key: str) -> _Entry:
    return _Entry(row.get(key), *(row.get(f"{key}_ci") or ()))


def _leaderboard(summary: Json) -> _Matrix:
    labels, figures = ("track", "kind", "access", "rank", "name"), ("score", "clean_score", "loss")
    entries = [row.as_json() for row in BenchmarkSummary.model_validate(summary).rows]
    rows = [
        ([entry.get(key, "") for key in labels], [_entry(entry, key) for key in figures])
        for entry in entries
    ]
    caption = f"Benchmark {summary['benchmark']}, with 95% intervals."
    for track, settings in summary.get("settings", {}).items():
        caption += f" {track}: {_stated([settings])}."
    return _Matrix(labels, [key.replace("_", " ") for key in figures], rows, caption, is_share=True)


def _stated(rows: Sequence[Json]) -> str:
    """Name the data, the threat and the seeds of some rows, so that a table stands by itself."""
    has_contexts = any("contexts" in (row.get("channel") or ()) for row in rows)
    clauses = []
    for key in (key for key in _STATED if has_contexts or key != "epsilon"):
        values = (one for row in rows if (one := row.get(key)) not in (None, 0, ""))
        names = dict.fromkeys(str(one) for value in values for one in np.ravel(value).tolist())
        clauses += [f"{key} {join_names(names)}"] if names else []
    return "; ".join(clauses)


def _by_attack(summary: Json, measure: str | None) -> _Matrix:
    results: Sequence[Json] = summary.get("results", [])
    if not (attacked := [row for row in results if row["attack"] != "none"]):
        raise InputError("there is nothing to export: no attacked run finished")
    player = "learner" if "learner" in attacked[0] else "collective"
    numeric = {key for row in results for key, value in row.items() if type(value) in (int, float)}
    measure = measure or next((key for key in _USUAL if key in numeric), _USUAL[0])
    if measure not in numeric:
        hint = nearest_hint(measure, sorted(numeric - {*_AXES}))
        raise InputError(f"these results have no figure {measure!r}; {hint}")
    axes = [player, *(key for key in _AXES if len({row.get(key) for row in attacked} - {None}) > 1)]
    by_attack: dict[str, list[Json]] = {}
    for row in results:
        by_attack.setdefault(row["attack"], []).append(row)
    if not any(row.get(measure) for row in by_attack.get("none", [])):
        by_attack.pop("none", None)  # It loses nothing against itself.

    def find(rows: Sequence[Json], labels: Sequence[Any]) -> Json:
        return next((row for row in rows if _fits(row, dict(zip(axes, labels, strict=True)))), {})

    spelt = dict.fromkeys(tuple(row.get(key) for key in axes) for row in attacked)
    whole = [labels for labels in spelt if None not in labels] or list(spelt)
    rows = [
        (labels, [_entry(find(rows, labels), measure) for rows in by_attack.values()])
        for labels in whole
    ]
    settings = summary.get("settings", {})
    played = [settings.get(row.get("track"), {}) | row for row in attacked]
    seeds = " or ".join(map(str, sorted({row.get("seeds", "all") for row in played})))
    caption = f"{measure.replace('_', ' ').capitalize()} under each attack: " + (
        "one seed, so no interval." if seeds == "1" else f"the mean of {seeds} seeds"
    )
    if seeds != "1":
        caption += ", with its 95% interval." if f"{measure}_ci" in attacked[0] else "."
    limits = {key: settings.get(key) for key in ("history", "accounts")}
    if stated := _stated([*(row | {"seeds": None} for row in played), limits]):
        caption += f" Played with {stated}."
    return _Matrix(axes, list(by_attack), rows, caption, measure.endswith(_SHARES))


def _fits(row: Json, labels: Json) -> bool:
    return all(
        row.get(key) in (value, None) or (key in _THREATS and row["attack"] == "none")
        for key, value in labels.items()
    )


def _as_text(matrix: _Matrix) -> TextTable:
    sizes = [abs(figure.mean) for _, row in matrix.rows for figure in row if figure.mean]
    decimals = max(0, 2 - math.floor(math.log10(max(sizes, default=1))))
    form = "z.1%" if matrix.is_share else f"z,.{decimals}f"

    def cell(figure: _Entry) -> str:
        if figure.mean is None:
            return "n/a"
        bounds = "" if None in figure else f" [{figure.low:{form}}, {figure.high:{form}}]"
        return f"{figure.mean:{form}}{bounds}"

    rows = [[*map(str, labels), *map(cell, figures)] for labels, figures in matrix.rows]
    columns = [*matrix.label_names, *matrix.columns]
    return TextTable(columns, rows, matrix.caption, labels=len(matrix.label_names))


def _as_csv(matrix: _Matrix) -> str:
    """Each figure is unrounded, and is followed by the two ends of its interval."""
    header = [f"{name}{end}" for name in matrix.columns for end in ("", " low", " high")]
    rows = [[*labels, *(x for figure in row for x in figure)] for labels, row in matrix.rows]
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(map(spreadsheet_cell, [*matrix.label_names, *header]))
    writer.writerows(map(spreadsheet_cell, row) for row in rows)
    return content.getvalue()


def spreadsheet_cell(cell: Any) -> Any:
    """Put a quote before any text that a spreadsheet would run as a formula."""
    is_risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_risky else cell


class _TestCase(NamedTuple):
    candidate: str
    name: str
    outcome: _TestOutcome
    status: str
    message: str


def _cases(summary: AnySummary) -> Iterator[_TestCase]:
    gate, judged = summary.gate, _gravest_checks(summary.gate)
    shipped = {candidate for candidate, _ in judged}
    ranked = [case for verdict in summary.verdicts for case in verdict.ranking]
    measured = [(case.candidate, harm) for case in ranked for harm in case.harms]
    for candidate, harm in sorted({*judged, *measured}):
        if gate and (check := judged.get((candidate, harm))):
            yield _TestCase(
                candidate, harm, _outcome(check.status, gate), check.status, check.reason
            )
        elif candidate in shipped or not gate:
            yield _TestCase(candidate, harm, "skipped", "", f"No limit was set on {harm}.")
    if gate and gate.status not in {check.status for check in judged.values()}:
        reasons = " ".join(gate.reasons)
        yield _TestCase("mithridate", "gate", _outcome(gate.status, gate), gate.status, reasons)
    if isinstance(summary, ScanSummary):
        reasons = " ".join(finding.reason for finding in summary.findings)
        outcome: _TestOutcome = "failure" if reasons else None
        yield _TestCase(summary.log, "scan", outcome, "found", reasons or "Nothing stands out.")
    if summary.failures:
        causes = "\n".join(f"{failure.job}: {failure.error}" for failure in summary.failures)
        yield _TestCase("mithridate", "jobs", "error", "job failed", causes)


def _gravest_checks(gate: Gate | None) -> dict[tuple[str, Harm], Check]:
    """By candidate and harm, over all the data sets and budgets."""
    checks = sorted(gate.checks if gate else (), key=lambda one: get_args(Status).index(one.status))
    return {(check.candidate, check.harm): check for check in reversed(checks)}


def _outcome(status: Status, gate: Gate) -> _TestOutcome:
    """What was not measured is an error, and never a pass."""
    if status == "inconclusive" and not gate.strict:
        return "skipped"
    return None if status == "pass" else "failure" if status == "fail" else "error"


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {k: _xml_text(v) for k, v in attributes.items()})
    element.text = _xml_text(text)
    return element


def _xml_text(text: str) -> str:
    """XML cannot hold some characters even when they are escaped."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(text))
