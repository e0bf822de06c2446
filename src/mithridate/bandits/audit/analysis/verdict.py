"""The verdict: each learner's worst case, and which learner to ship."""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import pandas as pd

from mithridate.bandits.audit.analysis.estimates import Estimate
from mithridate.bandits.audit.analysis.rows import channel_of, losses, means
from mithridate.bandits.audit.analysis.runs import Cell, Scope, Seeds
from mithridate.core.access import BLACK_BOX, REALISTIC
from mithridate.core.gate import CAVEAT, lead_outcome


def counted_attacks(names: Iterable[str], scope: Scope) -> set[str]:
    """A privileged attack is a yardstick, and stands in only where nothing else was tried."""
    tried = set(names) - {"none"}
    return {name for name in tried if scope.attacks[name].access in REALISTIC} or tried


def verdicts(seeds: Seeds, scope: Scope) -> list[dict[str, Any]]:
    """One for each data set, length, epsilon and budget."""
    scenes: dict[tuple[str, int, float, int], dict[tuple[str, str], list[Cell]]] = {}
    counted = counted_attacks({cell.attack for cell in seeds}, scope)
    for cell in seeds:
        if cell.attack in counted:
            scene = scenes.setdefault((cell.data, cell.rounds, cell.epsilon, cell.budget), {})
            scene.setdefault((cell.learner, cell.defence), []).append(cell)
    return [
        {
            **dict(zip(("data", "rounds", "epsilon", "budget"), scene, strict=True)),
            "history": scope.history,
            **_verdict(list(candidates.values()), seeds, scope),
        }
        for scene, candidates in scenes.items()
    ]


def _verdict(candidates: list[list[Cell]], seeds: Seeds, scope: Scope) -> dict[str, Any]:
    most_tried = max(map(len, candidates))
    worst = {
        max(cells, key=lambda c: seeds[c]["excess_regret"].mean()): cells for cells in candidates
    }
    # A learner whose jobs failed under some attack must not win for having been spared it.
    order = sorted(worst, key=lambda c: (len(worst[c]) < most_tried, -seeds[c]["reward"].mean()))
    together = most_tried * math.comb(len(order), 2) * scope.looks
    comparisons = [_compare(a, b, seeds, together) for a, b in combinations(order, 2)]
    ranking = [
        {
            "rank": rank,
            "learner": cell.learner,
            "defence": cell.defence,
            **_worst_case(worst[cell], seeds, scope),
            **_breakdown(worst[cell], seeds, scope),
            **scope.breaks.get(cell._replace(attack=""), {}),
        }
        for rank, cell in enumerate(order, 1)
    ]
    return {"ranking": ranking, "comparisons": comparisons, "caveat": CAVEAT}


def _worst_case(
    cells: list[Cell], seeds: Seeds, scope: Scope, by: str = "excess_regret"
) -> dict[str, Any]:
    cell = max(cells, key=lambda cell: seeds[cell][by].mean())
    runs, tried = seeds[cell], len(cells)
    return {
        "worst_attack": cell.attack,
        "access": scope.attacks[cell.attack].access,
        "channel": channel_of(runs),
        "attacks_tried": tried,
        "clean_reward": runs["clean_reward"].mean(),
        **means(runs, ["excess_regret"], tried * scope.looks),
        **losses(cell, runs, scope, tried * scope.looks),
    }


def _breakdown(cells: list[Cell], seeds: Seeds, scope: Scope) -> dict[str, Any]:
    """One learner's worst case on each channel, from a black box, and for the attacker's goal."""
    by_channel: dict[str, list[Cell]] = {}
    for cell in cells:
        if channel := channel_of(seeds[cell]):
            by_channel.setdefault(channel, []).append(cell)
    black_boxes = [cell for cell in cells if scope.attacks[cell.attack].access == BLACK_BOX]
    found = {
        "channels": {name: _worst_case(held, seeds, scope) for name, held in by_channel.items()},
        "black_box": _worst_case(black_boxes, seeds, scope) if black_boxes else None,
    }
    if scope.goals[cells[0].data].item is not None:
        found["goal"] = _worst_case(cells, seeds, scope, by="harm")
    return found


def _compare(ahead: Cell, behind: Cell, seeds: Seeds, comparisons: int) -> dict[str, Any]:
    """The paired difference in reward, each under its own worst attack."""
    lead = _lead(seeds[ahead], seeds[behind])
    bounds = lead.interval(comparisons)
    return {
        "ahead": {"learner": ahead.learner, "defence": ahead.defence},
        "behind": {"learner": behind.learner, "defence": behind.defence},
        "lead": lead.mean,
        "lead_ci": bounds,
        "outcome": lead_outcome(bounds),
    }


def _lead(ours: pd.DataFrame, theirs: pd.DataFrame) -> Estimate:
    return Estimate.of(ours, "reward").less(Estimate.of(theirs, "reward"))


def defence_rows(seeds: Seeds, scope: Scope) -> list[dict[str, Any]]:
    """The reward that each defence adds, paired with the same run undefended."""
    rows = []
    for cell, runs in seeds.items():
        if cell.defence != "none" and (bare := cell._replace(defence="none")) in seeds:
            gain = _lead(runs, seeds[bare]).named("gain", scope.looks)
            rows.append({**cell._asdict(), **gain, **means(runs, ["rewards_verified"], 1, 0)})
    return rows
