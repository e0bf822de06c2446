"""Make the benchmark's reference: `python -m benchmarks.reference FOLDER [--tune] [TRACK ...]`.

It plays the meetings that the reference lacks. Runs that are there never change. FOLDER keeps the
finished jobs. With --tune it only chooses the options of the learners that the benchmark's file
names bare.
"""

import hashlib
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.benchmark import (
    FIGURES,
    FILE,
    LABELS,
    REFERENCE,
    BenchmarkPlan,
    TrackAudit,
    rank_entries,
    read_reference,
    read_tracks,
)
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.play import run_trial
from mithridate.core.parts import describe
from mithridate.report.benchmark import leaderboard_table
from mithridate.report.render import markdown_table
from mithridate.result import list_remarks, run_study

TUNING_SEEDS = (100, 101, 102)
_ALPHAS = [f"alpha={alpha}" for alpha in (0.03, 0.1, 0.3, 1)]
_NUS = [f"nu={nu}" for nu in (0.03, 0.1, 0.3, 1)]
# Every learner that has anything to tune gets four settings.
GRIDS = {
    **dict.fromkeys(("linucb", "lints", "cw-oful", "ftrl-bandit", "neural-linucb"), _ALPHAS),
    **dict.fromkeys(("neural-ucb", "neural-ts", "r-neural-ucb"), _NUS),
    "robust-bandit": [f"alpha={alpha},most={most}" for alpha in (0.1, 0.3) for most in (1, 10)],
    "thompson": [f"prior_misses={misses}" for misses in (1, 3, 10, 30)],
    "cascade-ucb1": [f"alpha={alpha}" for alpha in (0.01, 0.05, 0.3, 1.5)],
    "tsallis-inf": [f"rate={rate}" for rate in (0.5, 1, 2, 4)],
    "barbar": [f"draws={draws}" for draws in (0.5, 2, 8, 32)],
    "neighbours": [f"damping={damping}" for damping in (0, 0.25, 0.5, 1)],
    "factors": [f"factors={count}" for count in (4, 8, 16, 32)],
}


def tune(track):
    for name in (name for name, spec in track.learners.items() if spec == name and name in GRIDS):
        specs = [f"{name},{options}" for options in GRIDS[name]]
        grid = track.grid("learner", dict(zip(specs, specs, strict=True)))
        regrets = {
            cell.learner: sum(
                run_trial(grid.trial(cell, seed)).regret.sum() for seed in TUNING_SEEDS
            )
            for cell in grid.cells()
            if cell.attack == "none"
        }
        best, header = min(regrets, key=regrets.get), f"[tracks.{track.name}.learners]"
        before, after = FILE.read_text(encoding="utf-8").split(header)
        after = after.replace(f'\n{name} = "{name}"', f'\n{name} = "{best}"', 1)
        FILE.write_text(before + header + after, encoding="utf-8")
        print(track.name, {spec: round(float(one)) for spec, one in regrets.items()}, flush=True)


def digest(tracks):
    """Hash every option of the parts that are played, so that a new default is noticed."""
    parts = [LEARNERS.build(spec) for track in tracks for spec in track.learners.values()]
    parts += [ATTACKS.build(name) for track in tracks for name in track.attacks]
    return hashlib.sha256(ascii(list(map(describe, parts))).encode()).hexdigest()[:16]


def complete(track, folder):
    known = read_reference()
    met = set(known[known["track"] == track.name].groupby(["learner", "attack"]).groups)
    audits = [
        TrackAudit.of(track, "learner", {name: spec})
        for name, spec in track.learners.items()
        if any((name, attack) not in met for attack in track.suite)
    ]
    audits += [
        TrackAudit.of(track, "attack", {name: name})
        for name in track.attacks
        if name not in track.suite and any((learner, name) not in met for learner in track.panel)
    ]
    if audits:
        result = run_study(BenchmarkPlan([], audits), out=folder)
        if result.summary["failures"]:
            sys.exit("\n".join(list_remarks(result)))
        runs = pd.concat([read_reference(), result.tables["runs"]]).drop_duplicates(LABELS)
        runs.to_csv(REFERENCE, index=False)


def overview(summary):
    """Say of each track whether it moves, and how far it ranks skill."""
    lines = [
        "| Track | Median share of the gain lost | Correlation of clean score and score |",
        "|---|--:|--:|",
    ]
    for name, board in summary.tracks.items():
        learners = [row for row in board if row.kind == "learner"]
        clean, kept = np.array([(row.clean_score.mean, row.score.mean) for row in learners]).T
        lost, correlation = np.median(1 - kept / clean), np.corrcoef(clean, kept)[0, 1]
        lines.append(f"| `{name}` | {lost:.0%} | {correlation:.2f} |")
    return "\n".join(lines) + "\n"


def leaderboards():
    """Write the learners' boards. The attacks' are left to the command, as they are long."""
    summary = rank_entries(list(read_tracks().values()), read_reference())
    blocks = [overview(summary)]
    for name, board in summary.tracks.items():
        table = leaderboard_table([row for row in board if row.kind == "learner"])
        blocks += [f"### {name}\n", markdown_table(replace(table, caption=""))]
    return "\n".join(blocks)


def main(folder, *words):
    if not REFERENCE.exists():
        pd.DataFrame(columns=LABELS + FIGURES).to_csv(REFERENCE, index=False)
    names = [word for word in words if word != "--tune"] or read_tracks()
    for name in names:
        if "--tune" in words:
            tune(read_tracks()[name])
        else:
            complete(read_tracks()[name], Path(folder))
    line = f'digest = "{digest(read_tracks().values())}"'
    FILE.write_text(re.sub(r'digest = ".*"', line, FILE.read_text(encoding="utf-8")), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
