"""The verdict: each learner's worst case, and which learner to ship."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from mithridate.bandits.analysis.rows import reward_lost
from mithridate.bandits.analysis.runs import Cell
from mithridate.bandits.protocols import BLACK_BOX
from mithridate.report.statistics import interval

CAVEAT = (
    "A measured loss is a lower bound on what an attacker could do: "
    "an attack that was not tried may do more."
)

Seeds = Mapping[Cell, pd.DataFrame]


def verdicts(seeds: Seeds, access: Mapping[str, str]) -> list[dict[str, Any]]:
    """One for each data set, length, epsilon and budget."""
    scenes: dict[tuple[str, int, float, int], dict[tuple[str, str], list[Cell]]] = {}
    # A privileged attack is a yardstick, and stands in only where nothing else was tried.
    tried = {cell.attack for cell in seeds} - {"none"}
    counted = {attack for attack in tried if access[attack] == BLACK_BOX} or tried
    for cell in seeds:
        if cell.attack in counted:
            scene = scenes.setdefault((cell.data, cell.rounds, cell.epsilon, cell.budget), {})
            scene.setdefault((cell.learner, cell.defence), []).append(cell)
    return [
        {
            **dict(zip(("data", "rounds", "epsilon", "budget"), scene, strict=True)),
            **_verdict(list(candidates.values()), seeds, access),
        }
        for scene, candidates in scenes.items()
    ]


def _verdict(
    candidates: list[list[Cell]], seeds: Seeds, access: Mapping[str, str]
) -> dict[str, Any]:
    most_tried = max(map(len, candidates))
    worst = {
        max(cells, key=lambda c: seeds[c]["excess_regret"].mean()): cells for cells in candidates
    }
    # A learner whose jobs failed under some attack must not win for having been spared it.
    order = sorted(worst, key=lambda c: (len(worst[c]) < most_tried, -seeds[c]["reward"].mean()))
    comparisons = [_compare(a, b, seeds, most_tried) for a, b in combinations(order, 2)]
    ranking = []
    for rank, cell in enumerate(order, 1):
        runs, tried = seeds[cell], len(worst[cell])
        ranking.append(
            {
                "rank": rank,
                "learner": cell.learner,
                "defence": cell.defence,
                "worst_attack": cell.attack,
                "access": access[cell.attack],
                "attacks_tried": tried,
                "reward": runs["reward"].mean(),
                "reward_ci": interval(runs["reward"], tried),
                "clean_reward": runs["clean_reward"].mean(),
                "excess_regret": runs["excess_regret"].mean(),
                "excess_regret_ci": interval(runs["excess_regret"], tried),
                **reward_lost(runs, tried),
            }
        )
    return {"ranking": ranking, "comparisons": comparisons, "caveat": CAVEAT}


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
            rows.append({**cell._asdict(), "gain": gains.mean(), "gain_ci": interval(gains)})
    return rows
