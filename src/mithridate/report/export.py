"""A result's table of learners by attacks, or one of its charts, as a file for a paper."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.harms import HARMS
from mithridate.report import latex, markdown
from mithridate.report.page import Page, Table

Row = Mapping[str, Any]

_TABLES, _FIGURES = (".md", ".tex", ".csv"), (".pdf", ".svg", ".png")
_USUAL = ("excess_regret", "acc", "return_drop")
_THREATS = ("epsilon", "budget", "train_size")  # which a clean run does not have
_AXES = ("defence", "track", "data", "map", "size", "rounds", *_THREATS)
# How the keys of the figures that are shares end.
_SHARES = (
    *(harm.share.key for harm in HARMS.values()),
    *(harm.name for harm in HARMS.values() if harm.per_view),
    *("_lost", "_rate", "_share", "reach"),
    *("agreement", "tracking_error", "unsupported"),
    *("acc", "all_right", "poison_met", "reconstruction"),
)


class _Figure(NamedTuple):
    mean: float | None = None
    low: float | None = None
    high: float | None = None


class _Matrix(NamedTuple):
    label_names: Sequence[str]
    columns: Sequence[str]
    rows: Sequence[tuple[Sequence[Any], Sequence[_Figure]]]
    caption: str
    is_share: bool


def exported(
    summary: Row, page: Page, suffix: str, measure: str | None, chart: int | None
) -> bytes:
    if suffix in _FIGURES:
        if measure is not None:
            raise InputError(f"a measure is for a table, and {suffix} is for a chart")
        return _chart(page, suffix, 1 if chart is None else chart)
    if suffix not in _TABLES:
        raise InputError(f"the file's name must end in one of {', '.join(_TABLES + _FIGURES)}")
    if chart is not None:
        raise InputError(f"a chart needs a name that ends in one of {', '.join(_FIGURES)}")
    is_ranking = "leaderboard" in summary and measure is None
    matrix = _leaderboard(summary["leaderboard"]) if is_ranking else _by_attack(summary, measure)
    # A table must not look sounder than its audit.
    doubts = ["Some jobs failed."] if summary.get("failures") else []
    doubts += [page.outcome.headline] if page.outcome and page.outcome.status == "void" else []
    matrix = matrix._replace(caption=" ".join([matrix.caption, *doubts]))
    if suffix == ".csv":
        return _as_csv(matrix).encode()
    return (markdown.table if suffix == ".md" else latex.document)(_as_text(matrix)).encode()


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


def _figure(row: Row, key: str) -> _Figure:
    return _Figure(row.get(key), *(row.get(f"{key}_ci") or ()))


def _leaderboard(entries: Sequence[Row]) -> _Matrix:
    labels = ("kind", "rank", "name")
    rows = [([entry[key] for key in labels], [_figure(entry, "score")]) for entry in entries]
    return _Matrix(labels, ["score"], rows, "Scores, with their 95% intervals.", is_share=True)


def _by_attack(summary: Row, measure: str | None) -> _Matrix:
    results: Sequence[Row] = summary.get("results", [])
    if not (attacked := [row for row in results if row["attack"] != "none"]):
        raise InputError("there is nothing to export: no attacked run finished")
    player = "learner" if "learner" in attacked[0] else "collective"
    numeric = {key for row in results for key, value in row.items() if type(value) in (int, float)}
    measure = measure or next((key for key in _USUAL if key in numeric), _USUAL[0])
    if measure not in numeric:
        hint = nearest_hint(measure, sorted(numeric - {*_AXES}))
        raise InputError(f"these results have no figure {measure!r}; {hint}")
    axes = [player, *(key for key in _AXES if len({row.get(key) for row in attacked} - {None}) > 1)]
    by_attack: dict[str, list[Row]] = {}
    for row in results:
        by_attack.setdefault(row["attack"], []).append(row)
    if not any(row.get(measure) for row in by_attack.get("none", [])):
        by_attack.pop("none", None)  # It loses nothing against itself.

    def find(rows: Sequence[Row], labels: Sequence[Any]) -> Row:
        return next((row for row in rows if _fits(row, dict(zip(axes, labels, strict=True)))), {})

    spelt = dict.fromkeys(tuple(row.get(key) for key in axes) for row in attacked)
    whole = [labels for labels in spelt if None not in labels] or list(spelt)
    rows = [
        (labels, [_figure(find(rows, labels), measure) for rows in by_attack.values()])
        for labels in whole
    ]
    seeds = " or ".join(map(str, sorted({row["seeds"] for row in results})))
    caption = f"{measure.replace('_', ' ').capitalize()} under each attack: " + (
        "one seed, so no interval." if seeds == "1" else f"the mean of {seeds} seeds"
    )
    if seeds != "1":
        caption += ", with its 95% interval." if f"{measure}_ci" in attacked[0] else "."
    return _Matrix(axes, list(by_attack), rows, caption, measure.endswith(_SHARES))


def _fits(row: Row, labels: Row) -> bool:
    return all(
        row.get(key) in (value, None) or (key in _THREATS and row["attack"] == "none")
        for key, value in labels.items()
    )


def _as_text(matrix: _Matrix) -> Table:
    sizes = [abs(figure.mean) for _, row in matrix.rows for figure in row if figure.mean]
    decimals = max(0, 2 - math.floor(math.log10(max(sizes, default=1))))
    form = "z.1%" if matrix.is_share else f"z,.{decimals}f"

    def cell(figure: _Figure) -> str:
        if figure.mean is None:
            return "n/a"
        bounds = "" if None in figure else f" [{figure.low:{form}}, {figure.high:{form}}]"
        return f"{figure.mean:{form}}{bounds}"

    rows = [[*map(str, labels), *map(cell, figures)] for labels, figures in matrix.rows]
    columns = [*matrix.label_names, *matrix.columns]
    return Table(columns, rows, matrix.caption, labels=len(matrix.label_names))


def _as_csv(matrix: _Matrix) -> str:
    """Each figure is unrounded, and is followed by the two ends of its interval."""
    header = [f"{name}{end}" for name in matrix.columns for end in ("", " low", " high")]
    rows = [[*labels, *(x for figure in row for x in figure)] for labels, row in matrix.rows]
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(map(_no_formula, [*matrix.label_names, *header]))
    writer.writerows(map(_no_formula, row) for row in rows)
    return content.getvalue()


def _no_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts with one of these signs."""
    is_risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_risky else cell
