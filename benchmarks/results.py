"""The page of results, and the stored runs from which it is written.

    python -m benchmarks.results             writes docs/results.md from benchmarks/runs
    python -m benchmarks.results NAME ...    first runs those commands of runs.toml, and stores them

A name may be a pattern, such as 'advbandit-*'. Runs whose names begin with the same word share a
folder under results/, so they reuse each other's jobs and go on after an interruption.
"""

import fnmatch
import json
import os
import platform
import re
import resource
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

import jinja2

import mithridate
from benchmarks.reference import leaderboards
from benchmarks.tables import format_table
from mithridate.verdict import DONE, LIMIT_EXCEEDED, NO_VERDICT
from mithridate.verdict.estimates import format_figure

HERE = Path(__file__).parent
PAGE, RUNS = HERE.parent / "docs" / "results.md", HERE / "runs"
COMMANDS = tomllib.loads((HERE / "runs.toml").read_text(encoding="utf-8"))
# What is stored of a summary, and of each of its rows.
PARTS = ("claims", "gate", "verdicts", "defences", "recommendation")
LABELS = ("data", "map", "learner", "collective", "defence", "attack", "epsilon", "budget")
LABELS += ("rounds", "size", "train_size", "seeds", "campaign")
FIGURES = ("reward", "regret", "excess_regret", "reward_lost", "value_lost", "spend_added")
FIGURES += ("exposure_moved", "reach", "detection_rate", "hit_rate", "agreement")
FIGURES += ("acc", "all_right", "displacement", "return_lost")
OTHER_EPSILON = re.compile(r"\(epsilon (?!0\.3;)")  # than the one that AdvBandit's claims are for

Json = dict[str, Any]


def describe_machine() -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    return f"{os.cpu_count()} cores of {named[1] if named else platform.processor()}"


def trim(summary: Json) -> Json:
    """Keep what the page may quote."""
    keys = [*LABELS, *FIGURES, *(f"{name}_ci" for name in FIGURES)]
    rows = [{k: row[k] for k in keys if row.get(k) is not None} for row in summary["results"]]
    parts = ["claims"] if summary.get("claims") else PARTS
    return {"results": rows, **{part: summary[part] for part in parts if summary.get(part)}}


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(name: str) -> None:
    """Run a command and store its result: a summary's figures, or what a benchmark prints."""
    command, folder = COMMANDS[name], Path("results", name.partition("-")[0])
    is_script, is_fresh = command.startswith("python -m benchmarks"), not folder.exists()
    line = command if is_script else f"{command} --json --out {folder}"
    before = processor_seconds()
    done = subprocess.run(line, shell=True, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode not in (DONE, LIMIT_EXCEEDED, NO_VERDICT):
        sys.exit(f"{name} ended with the status {done.returncode}, and nothing was stored.")
    run = {
        "command": command,
        "version": mithridate.__version__,
        "machine": describe_machine(),
        "seconds": round(processor_seconds() - before) if is_fresh else None,
        **({"output": done.stdout.strip()} if is_script else trim(json.loads(done.stdout))),
    }
    RUNS.mkdir(exist_ok=True)
    (RUNS / f"{name}.json").write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")


def stored_runs() -> dict[str, Json]:
    """Read the stored runs, in the order of their commands."""
    files = {name: RUNS / f"{name}.json" for name in COMMANDS}
    return {name: json.loads(file.read_text(encoding="utf-8")) for name, file in files.items()}


def figure(record: Json, key: str, style: str = ".1%") -> str:
    """Write a record's figure with its interval."""
    return format_figure(record[key], record.get(f"{key}_ci"), style)


def row_of(run: Json, **labels: object) -> Json:
    """Find the one row that has these labels."""
    [row] = [row for row in run["results"] if labels.items() <= row.items()]
    return row


def pivot(run: Json, down: str, across: str, key: str, style: str, heading: str = "{}") -> str:
    """Tabulate one figure of the attacked rows against two of their labels."""
    rows = [row for row in run["results"] if row["attack"] != "none"]
    cells = {(row[down], row[across]): figure(row, key, style) for row in rows}
    names, columns = (list(dict.fromkeys(labels)) for labels in zip(*cells, strict=True))
    lines = ([f"`{name}`", *(cells.get((name, one), "") for one in columns)] for name in names)
    return format_table([down.capitalize(), *map(heading.format, columns)], lines)


def claims_table(runs: dict[str, Json], paper: str) -> str:
    """Tabulate the claims of a paper's runs. One that several runs repeat is listed once."""
    rows = {}
    for name in fnmatch.filter(runs, f"{paper}-*"):
        for claim in runs[name].get("claims", ()):
            if OTHER_EPSILON.search(claim["claim"]):
                continue
            ours = figure(claim, "ours", claim["style"])
            cells = [claim["claim"], claim["paper"], ours, claim["verdict"]]
            rows.setdefault((claim["claim"], ours), [f"`{name.partition('-')[2]}`", *cells])
    return format_table(["Run", "Claim", "The paper", "Ours", "Verdict"], rows.values())


def provenance(runs: dict[str, Json], *patterns: str) -> str:
    """Give the commands of some runs, with their version and their hardware."""
    names = [name for pattern in patterns for name in fnmatch.filter(runs, pattern)]
    lines = [f"$ {runs[name]['command']}  # {name}" for name in names]
    setups = dict.fromkeys(f"{runs[n]['version']} on {runs[n]['machine']}" for n in names)
    note = f"Measured with Mithridate {' and '.join(setups)}"
    if len(names) == 1 and (seconds := runs[names[0]]["seconds"]):
        note += f", in {seconds:,} s of processor time"
    return "\n".join(["```console", *lines, "```", "", f"{note}."])


def render() -> str:
    """Return the page, from the stored runs alone."""
    runs = stored_runs()
    template = jinja2.Template(
        (HERE / "results.md.jinja").read_text(encoding="utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(
        runs=runs,
        figure=figure,
        row=row_of,
        pivot=pivot,
        claims=lambda paper: claims_table(runs, paper),
        source=lambda *patterns: provenance(runs, *patterns),
        leaderboards=leaderboards(),
    )


def main(*patterns: str) -> None:
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(COMMANDS, pattern)]:
        sys.exit(f"No command is called {unknown[0]}. The names are {', '.join(COMMANDS)}.")
    for pattern in patterns:
        for name in fnmatch.filter(COMMANDS, pattern):
            measure(name)
    PAGE.write_text(render(), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
