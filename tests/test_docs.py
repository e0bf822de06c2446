"""The examples in the README and the docs run, and their links resolve.

The `sh` and `python` blocks of a page run in order, in one empty folder; its Python blocks share
their variables. A block of any language whose first line is `# NAME.ext` is saved as that file.
The commands of `console` blocks take long, and so are run only up to their first job.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import mithridate
from benchmarks import results
from docs import make_reference
from mithridate import Result
from mithridate.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = [page for page in PAGES if page not in (make_reference.PAGE, results.PAGE)]

FIGURE = re.compile(r"-?[\d.,]+%? \[-?[\d.,]+%?, -?[\d.,]+%?\]")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
BUILT_IN_DATA = r"(?:digits|likes|market|shop|synthetic|wine)\b"


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def saved_as_file(code):
    if named := FILE_NAME.match(code):
        Path(named[1]).write_text(code, encoding="utf-8")
    return bool(named)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The ids that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python"} & {language for language, _ in blocks(page)}],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    variables = {"__name__": "__main__"}
    for language, code in blocks(page):
        if saved_as_file(code):
            continue
        if language == "python":
            exec(compile(code, f"a block of {page.name}", "exec"), variables)
        elif language == "sh":
            shell = ["bash", "-euo", "pipefail", "-c", code]
            done = subprocess.run(shell, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
    # In Python a failed job raises nothing.
    summaries = [value.summary for value in variables.values() if isinstance(value, Result)]
    assert not [failure for summary in summaries for failure in summary["failures"]]


def long_commands(page):
    """The arguments of each. Digits stand in for the data that a reader would bring."""
    text = "".join(code for language, code in blocks(page) if language == "console")
    text = re.sub(rf"(--data |--set data=)(?!{BUILT_IN_DATA})\S+", r"\1digits", text)
    lines = re.findall(r"^(?:\$ )?mithridate (.*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def save_a_log(name):
    """DuckDB takes the format from the name."""
    columns = "range % 3 as item, (hash(range) % 4 = 0)::int as click"
    duckdb.sql(f"copy (select {columns} from range(3000)) to '{name}'")


class ReadyForWorkersError(Exception):
    pass


@pytest.mark.parametrize("page", list(filter(long_commands, PAGES)), ids=lambda page: page.name)
def test_the_long_commands_reach_their_first_job(page, tmp_path, monkeypatch):
    def stop(*_):
        raise ReadyForWorkersError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mithridate.result.open_workers", stop)
    for _, code in (block for one in (*PAGES, page) for block in blocks(one)):
        saved_as_file(code)
    for arguments in long_commands(page):
        if arguments[0] == "init":
            Path("policy.py").unlink(missing_ok=True)  # another page's
            save_a_log(arguments[1])
            app(arguments, "mithridate", standalone_mode=False)
            continue
        with pytest.raises(ReadyForWorkersError):
            app(arguments, "mithridate", standalone_mode=False)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples" / "README.md"], ids=lambda p: p.name
)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            broken.append(link)
    assert not broken


def test_every_public_name_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in MANUAL)
    members = [name for name in vars(Result) if not name.startswith("_")]
    assert [name for name in [*mithridate.__all__, *members] if f".{name}" not in text] == []


@pytest.mark.parametrize("generator", [make_reference, results])
def test_a_generated_page_is_current(generator):
    assert generator.PAGE.read_text(encoding="utf-8") == generator.render(), "run make docs"


def test_each_stored_run_is_of_its_command():
    assert {name: run["command"] for name, run in results.stored_runs().items()} == results.COMMANDS
    assert {file.stem for file in results.RUNS.iterdir()} == results.COMMANDS.keys()


def test_only_the_readme_repeats_figures_and_they_are_those_of_the_results():
    readme, *others = (set(FIGURE.findall(prose(page))) for page in MANUAL)
    assert readme
    assert readme <= set(FIGURE.findall(prose(results.PAGE)))
    assert not any(others)
