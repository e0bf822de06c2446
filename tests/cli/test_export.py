"""`mithridate export`, on stored results."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import mithridate
from mithridate.report.export import latex_text, render_export
from mithridate.report.page import Finding, Page, TextTable
from mithridate.report.render import markdown_text

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
NAMES = [
    *("a_b 50% & more", "=SUM(A1)", "[x] #1 {$y$} ~^\\end{table}", "*<b>|\"'`--`</b>*"),
    *("[a](b)", "Žofie ą β नया 😀", "- 1. _x_ &amp;"),
]


def table_of(names, suffix, measure=None):
    """Every name as a learner and as an attack, at two budgets."""
    common = {"seeds": 5, "regret_ci": None}
    results = [
        {"learner": name, "attack": attack, "budget": budget, "regret": 9 + budget}
        | {"excess_regret": row - column, "excess_regret_ci": [-9.5, 1200 + budget], **common}
        for row, name in enumerate(names)
        for column, attack in enumerate(names)
        for budget in (10, 20)
    ]
    clean = {"attack": "none", "budget": 0, "regret": 9, "excess_regret": 0, **common}
    summary = {"results": [*(clean | {"learner": name} for name in names), *results]}
    return render_export(
        summary, Page("", Finding(), TextTable([], [])), suffix, measure, None
    ).decode()


def test_each_cell_of_a_csv_is_its_rows_figure_and_no_name_is_a_formula():
    header, *rows = csv.reader(table_of(["a", "=1+1"], ".csv").splitlines())
    assert header == [
        "learner",
        "budget",
        "a",
        "a low",
        "a high",
        "'=1+1",
        "'=1+1 low",
        "'=1+1 high",
    ]
    assert rows[1] == ["a", "20", "0", "-9.5", "1220", "-1", "-9.5", "1220"]
    assert rows[2][:3] == ["'=1+1", "10", "1"]


def test_the_clean_run_stands_beside_every_budget_where_it_has_a_figure():
    lines = table_of(["a"], ".md", "regret").splitlines()
    assert [lines[0], *lines[2:4]] == [
        "| learner | budget | none | a |",
        "| a | 10 | 9.0 | 19.0 |",
        "| a | 20 | 9.0 | 29.0 |",
    ]


def test_names_stay_text_in_markdown():
    parser = MarkdownIt().enable(["table", "strikethrough"])
    for source in (table_of(NAMES, ".md"), "\n\n".join(map(markdown_text, NAMES))):
        pieces = [child for token in parser.parse(source) for child in token.children or []]
        assert {piece.type for piece in pieces} == {"text"}
        assert set(NAMES) <= {piece.content for piece in pieces}


def test_latex_escapes_what_it_would_read_as_a_command():
    assert latex_text("a_b 5% & é--") == r"a\_b 5\% \& \'{e}-{}-"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("packages", [None, "", r"\usepackage{booktabs}"])
def test_the_latex_compiles_alone_and_inside_a_paper(packages, tmp_path):
    (tmp_path / "table.tex").write_text(table_of(NAMES, ".tex"))
    paper = rf"\documentclass{{article}}{packages}\begin{{document}}\input{{table}}"
    (tmp_path / "paper.tex").write_text(paper + r"\typeout{went on}\end{document}")
    line = ["pdflatex", "-halt-on-error", "table" if packages is None else "paper"]
    done = subprocess.run(line, cwd=tmp_path, input=b"", capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    assert (b"went on" in done.stdout) == (packages is not None)


@pytest.mark.parametrize(("name", "key"), [("audit", "excess_regret"), ("population", "acc")])
def test_a_stored_result_exports_its_figures(name, key, command):
    assert command("export", FORMAT_1 / name, "--to", "new/table.csv").status == 0
    cells = Path("new/table.csv").read_text().replace("\n", ",").split(",")
    rows = mithridate.load(FORMAT_1 / name).summary["results"]
    assert all(json.dumps(row[key]) in cells for row in rows if row["attack"] != "none")


@pytest.mark.parametrize(
    ("suffix", "start"), [("pdf", b"%PDF"), ("svg", b"<?xml"), ("PNG", b"\x89PNG")]
)
def test_a_chart_is_written_in_the_format_of_its_name(suffix, start, tmp_path):
    file = mithridate.load(FORMAT_1 / "audit").export(tmp_path / f"chart.{suffix}")
    assert file.read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--to table.xlsx", "must end in one of .md"),
        ("--to table.md --measure regrett", "did you mean 'regret'?"),
        ("--to chart.pdf --chart 0", "there is no chart 0"),
        ("--to chart.pdf --measure regret", "a measure is for a table"),
    ],
)
def test_a_bad_export_is_refused_and_writes_nothing(options, words, command, tmp_path):
    refused = command(f"export {options}", FORMAT_1 / "audit")
    assert (refused.status, list(tmp_path.iterdir())) == (2, [])
    assert words in refused.err


@pytest.mark.parametrize(
    ("measure", "cell"),
    [
        *((share, "37.7%") for share in ("exposure_moved", "tracking_error", "all_right", "acc")),
        ("requests_added", "0.377"),
    ],
)
def test_a_share_is_a_percentage(measure, cell):
    summary = {"results": [{"learner": "a", "attack": "b", "seeds": 1, measure: 0.377}]}
    table = render_export(
        summary, Page("", Finding(), TextTable([], [])), ".md", measure, None
    ).decode()
    assert f"| a | {cell} |" in table
