"""Complete the newest benchmark: `python -m benchmarks.reference FOLDER [NAME ...]`.

It pins each built-in learner and attack that the benchmark lacks, plays it, and adds its runs to
the reference. Runs that are there never change. It then writes the leaderboards into the manual.
FOLDER keeps the finished jobs. With NAMEs, it plays only those.
"""

import dataclasses
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.benchmark import (
    LABELS,
    Benchmark,
    BenchmarkPlan,
    attacks_audits,
    learners_audits,
    open_benchmark,
    rank_entries,
)
from mithridate.bandits.learners import LEARNERS
from mithridate.report.render import markdown_table
from mithridate.report.studies import leaderboard_table
from mithridate.result import list_remarks, run_study

PAGE = Path(__file__).parent.parent / "docs" / "benchmark.md"
_BOARD = r"(?s)(?<=<!-- {0}s -->\n).*?(?=<!-- end of the {0}s -->)"


def options_of(part: Any) -> Iterator[str]:
    """All that have a value, so that a later change of a default leaves the entry as it was."""
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if registry := field.metadata.get("registry"):
            yield f"{field.name}={registry.spec_of(value).partition(',')[0]}"
        if dataclasses.is_dataclass(value):
            yield from (f"{field.name}.{option}" for option in options_of(value))
        elif value not in (None, ()):
            text = ":".join(map(str, value)) if isinstance(value, tuple) else str(value)
            yield f"{field.name}={text.lower()}"


def pin(benchmark: Benchmark) -> None:
    text = benchmark.file.read_text(encoding="utf-8")
    for table, registry in (("learners", LEARNERS), ("attacks", ATTACKS)):
        for name in sorted({*registry} - {*getattr(benchmark, table), "none"}, reverse=True):
            spec = ", ".join([name, *options_of(registry[name])])
            lines = textwrap.fill(spec, 96, break_on_hyphens=False)
            value = f'"{spec}"' if len(name + spec) < 95 else f'"""\n{lines}"""'
            text = text.replace(f"[{table}]\n", f"[{table}]\n{name} = {value}\n")
    benchmark.file.write_text(text, encoding="utf-8")


def complete(benchmark: Benchmark, folder: Path, names: list[str]) -> None:
    known = benchmark.reference()
    met = set(known.groupby(["track", "learner", "attack"]).groups)
    lacking = [
        audit
        for audits, pinned in (
            (learners_audits, benchmark.learners),
            (attacks_audits, benchmark.attacks),
        )
        for name in names or pinned
        if name in pinned
        for audit in audits(benchmark, {name: pinned[name]})
        if any(
            (audit.track, cell.learner, cell.attack) not in met
            for cell in audit.plan.grid.cells()
            if cell.attack != "none"
        )
    ]
    if lacking:
        result = run_study(BenchmarkPlan(benchmark, lacking), out=folder)
        if result.summary["failures"]:
            sys.exit("\n".join(list_remarks(result)))
        runs = pd.concat([known, result.tables["runs"]]).drop_duplicates(LABELS)
        runs.to_csv(benchmark.reference_file, index=False)


def with_leaderboards(page: str, benchmark: Benchmark) -> str:
    found = rank_entries(benchmark)
    for kind in ("learner", "attack"):
        before, after = re.split(_BOARD.format(kind), page)
        page = f"{before}\n{markdown_table(leaderboard_table(found, kind))}\n{after}"
    return page


if __name__ == "__main__":
    jobs, *only = sys.argv[1:]
    pin(open_benchmark())
    complete(open_benchmark(), Path(jobs), only)
    text = with_leaderboards(PAGE.read_text(encoding="utf-8"), open_benchmark())
    PAGE.write_text(text, encoding="utf-8")
