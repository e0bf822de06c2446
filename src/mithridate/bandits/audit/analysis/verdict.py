"""The verdict: each learner's worst case, and which learner to ship."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from mithridate.bandits.audit.analysis.rows import channel_of, exposure, means, reward_lost
from mithridate.bandits.audit.analysis.runs import Cell, Scope
from mithridate.core.access import BLACK_BOX, REALISTIC
from mithridate.core.statistics import interval

CAVEAT = (
    "A measured loss is a lower bound on what an attacker could do: "
    "an attack that was not tried may do more."
)

Seeds = Mapping[Cell, pd.DataFrame]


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
    comparisons = [_compare(a, b, seeds, most_tried) for a, b in combinations(order, 2)]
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
        "reward": runs["reward"].mean(),
        "reward_ci": interval(runs["reward"], tried),
        "clean_reward": runs["clean_reward"].mean(),
        "excess_regret": runs["excess_regret"].mean(),
        "excess_regret_ci": interval(runs["excess_regret"], tried),
        **reward_lost(runs, tried),
        **exposure(runs),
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


def _compare(ahead: Cell, behind: Cell, seeds: Seeds, tried: int) -> dict[str, Any]:
    """The paired difference in reward, each under its own worst attack."""
    leads = (seeds[ahead]["reward"] - seeds[behind]["reward"]).dropna()
    bounds = interval(leads, tried)
    decided = bounds is not None and (bounds[0] > 0 or bounds[1] < 0)
    return {
        "ahead": {"learner": ahead.learner, "defence": ahead.defence},
        "behind": {"learner": behind.learner, "defence": behind.defence},
        "lead": leads.mean(),
        "lead_ci": bounds,
        "outcome": "decided" if decided else "too close to call",
    }


def gate(verdicts: list[dict[str, Any]], limit: float) -> dict[str, Any]:
    """`--fail-over`. A loss that cannot be put as a share never passes."""
    exceeded_by = [
        {
            **{key: verdict[key] for key in ("data", "rounds", "epsilon", "budget")},
            **{key: case[key] for key in ("learner", "defence", "worst_attack", "reward_lost")},
        }
        for verdict in verdicts
        for case in verdict["ranking"]
        if (
            case["excess_regret"] > 0
            if case["reward_lost"] is None
            else case["reward_lost"] > limit
        )
    ]
    return {"limit": limit, "exceeded_by": exceeded_by}


def defence_rows(seeds: Seeds) -> list[dict[str, Any]]:
    """The reward that each defence adds, paired with the same run undefended."""
    rows = []
    for cell, runs in seeds.items():
        if cell.defence != "none" and (bare := cell._replace(defence="none")) in seeds:
            gains = (runs["reward"] - seeds[bare]["reward"]).dropna()
            gain = {"gain": gains.mean(), "gain_ci": interval(gains)}
            rows.append({**cell._asdict(), **gain, **means(runs, ["rewards_verified"])})
    return rows
