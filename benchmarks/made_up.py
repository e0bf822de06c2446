"""An audit's figures for each seed, made up, so that the right verdict is known."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.runs import AttackFacts, Cell, Scope, Seeds
from mithridate.bandits.model.threat import Goal

WOBBLE = np.array([-2.0, 1.0, 0.0, 2.0, -1.0])
_ACCESS = {"oracle": "rewards", "adaptive": "rehearsal"}
_DATA: Any = {
    "n_arms": 10,
    "warnings": (),
    "feature_deviation": 0.2,
    "outside_range": [],
    "reward_range": (0, 1),
    "fixed_rewards": False,
}
_SOUND = {
    "random_regret": 900,
    "attacks_refused": 0,
    "unpaired_choices": 0,
    "agreement": 0.8,
    "unsupported": 0.0,
    "late_gain": 20.0,
    "turned_nan": 0,
    "choices": 10,
    "late_choices": 10,
    "choices_changed": 100,
}


def runs(
    learner: str,
    clean_reward: Any,
    losses: Mapping[str, Any],
    count: int = len(WOBBLE),
    noise: Any = WOBBLE,
    **figures: Any,
) -> dict[Cell, pd.DataFrame]:
    """A reward or a loss is one number, or one for each seed."""
    seeds = {}
    for attack, loss in {"none": 0, **losses}.items():
        cell, is_clean = Cell("data", 1_000, learner, "none", attack, 0.3, 40), attack == "none"
        excess = (loss + noise * (not is_clean))[:count]
        columns = {
            "clean_reward": clean_reward,
            "clean_regret": 1_000 - clean_reward,
            "reward": clean_reward - excess,
            "regret": 1_000 - clean_reward + excess,
            "excess_regret": excess,
            "harm": excess,
            "channel": None if is_clean else "contexts",
            "attacks_used": 0 if is_clean else 40,
        }
        seeds[cell.clean if is_clean else cell] = pd.DataFrame(columns | _SOUND | figures)
    return seeds


def scope_of(seeds: Seeds) -> Scope:
    names = {cell.attack for cell in seeds}
    attacks = {n: AttackFacts(_ACCESS.get(n, "black-box"), n in ("none", "noise")) for n in names}
    return Scope(attacks, [], {"data": _DATA}, {"data": Goal()})
