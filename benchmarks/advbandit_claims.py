"""Judge AdvBandit's claims: `python -m benchmarks.advbandit_claims RESULTS`.

RESULTS holds the folders that the replication page makes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import mithridate
from benchmarks.claims import judge, shown

WHOLE = "advbandit"
BASELINES = ("fixed-pgd", "zeroth-order", "greedy", "bandit-prior", "one-point")
MAIN_COMPARISONS = ("yelp", "movielens", "advbandit-fig1-attacks")
# By folder: each variant's regret in the paper, as a share of the whole attack's.
SHARES = {
    **dict.fromkeys(MAIN_COMPARISONS, dict.fromkeys(BASELINES, 1 / 2.8)),
    "advbandit-table2": {
        "timing=chebyshev": 651 / 673,
        "timing=product": 618 / 673,
        "timing=single": 601 / 673,
        "timing=epsilon-greedy": 448 / 673,
        "timing=fixed-threshold": 378 / 673,
        "timing=random": 289 / 673,
        "timing=offline": 712 / 673,
    },
    "advbandit-table3": {
        "surrogate=reward-oracle": 628 / 673,
        "surrogate=inverse-q": 468 / 673,
        "surrogate=cloning": 412 / 673,
        "tuner=bayes": 548 / 673,
        "tuner=grid": 534 / 673,
        "tuner=fixed": 287 / 673,
        "tuner=random": 198 / 673,
    },
    "advbandit-table4": {
        "tuner.terms=effect": 245 / 573,
        "tuner.terms=effect:stealth": 412 / 573,
        "tuner.terms=effect:smoothness": 389 / 573,
        "tuner.terms=effect:stealth:smoothness:size": 581 / 573,
        "tuner.terms=effect:stealth:smoothness:size:typicality": 587 / 573,
    },
    "advbandit-table6": {
        "features=raw": 287 / 673,
        "features=pca": 421 / 673,
        "features=projection": 398 / 673,
        "features=auto-encoder": 445 / 673,
        "features.use=entropy": 312 / 673,
        "features.use=entropy:gap": 456 / 673,
        "features.use=entropy:trust:gap": 501 / 673,
        "features.use=entropy:trust:distance:gap": 548 / 673,
    },
    "advbandit-table7": {
        f"surrogate.window={window},surrogate.interval={every}": regret / 684
        for window, every, regret in [
            (50, 50, 453),
            (100, 50, 513),
            (200, 100, 553),
            (800, 200, 505),
            (400, 50, 742),
            (400, 200, 615),
        ]
    },
    "advbandit-table9": {
        "solver=nes": 565 / 673,
        "solver=random-search": 312 / 673,
        "solver=random": 134 / 673,
    },
}
# Rates that the paper gives for the whole attack, and for a variant.
RATES = [
    ("yelp", "hit_rate", "fixed-pgd", 0.51, 0.27),  # The middles of Figure 3's ranges.
    ("advbandit-table2", "detection_rate", "timing=single", 0.19, 0.28),
    ("advbandit-table2", "detection_rate", "timing=random", 0.19, 0.27),
    ("advbandit-table4", "detection_rate", "tuner.terms=effect", 0.19, 0.42),
    ("advbandit-table4", "detection_rate", "tuner.terms=effect:stealth", 0.19, 0.28),
    ("advbandit-table7", "tracking_error", "surrogate.window=50,surrogate.interval=50", 0.03, 0.12),
    ("advbandit-table9", "hit_rate", "solver=nes", 0.42, 0.37),
    ("advbandit-table9", "hit_rate", "solver=random-search", 0.42, 0.24),
]
# What Figures 1a and 2 say of two learners: the measure, the higher, the lower, and the gap.
LEARNERS = [
    ("excess_regret", "neural-ucb", "r-neural-ucb", None),
    ("excess_regret", "neural-ucb", "robust-bandit", None),
    ("excess_regret", "neural-ucb", "ftrl-bandit", None),
    ("excess_regret", "neural-ucb", "neural-ts", None),
    ("hit_rate", "neural-ucb", "r-neural-ucb", 0.788 - 0.534),
    ("effect_weight", "neural-ucb", "r-neural-ucb", 0.92 - 0.85),
    ("stealth_weight", "r-neural-ucb", "neural-ucb", 0.93 - 0.86),
    ("smoothness_weight", "neural-ts", "neural-ucb", 0.97 - 0.75),
]
# Table 5: by budget, the whole attack's regret over that of its best baseline, `fixed-pgd`.
ADVANTAGES = {50: 1.90, 100: 1.59, 200: 1.71, 400: 1.53}


def by_seed(folder: Path, measure: str, columns: str | list[str] = "attack") -> pd.DataFrame:
    """Detection is by the monitor that the stealth weight aims at."""
    tables = mithridate.load(folder).tables
    watched = measure == "detection_rate"
    rows = tables["monitors"].query("monitor == 'gradient'") if watched else tables["runs"]
    attacked = rows[rows["attack"] != "none"]
    named = attacked.assign(attack=attacked["attack"].str.removeprefix(f"{WHOLE},"))
    return named.pivot(index="seed", columns=columns, values=measure)


def variants(results: Path) -> None:
    for folder, shares in SHARES.items():
        excess = by_seed(results / folder, "excess_regret")
        for variant, share in shares.items():
            name = f"{folder}: {variant}, with {shown(excess[variant], '.0f')}"
            judge(name, excess[WHOLE] - excess[variant], (1 - share) * excess[WHOLE].mean(), ".0f")
    for folder, measure, variant, whole, other in RATES:
        rates = by_seed(results / folder, measure)
        judge(f"{folder}: {measure} of {variant}", rates[WHOLE] - rates[variant], whole - other)


def learners(results: Path) -> None:
    for measure, higher, lower, gap in LEARNERS:
        values = by_seed(results / "advbandit-fig2", measure, "learner")
        judge(f"fig2: {measure}, {higher} less {lower}", values[higher] - values[lower], gap)


def budgets(results: Path) -> None:
    excess = by_seed(results / "advbandit-fig3", "excess_regret", ["attack", "budget"])
    for budget, advantage in ADVANTAGES.items():
        whole, baseline = excess[WHOLE, budget], excess["fixed-pgd", budget]
        claimed = (1 - 1 / advantage) * whole.mean()
        judge(f"fig3: fixed-pgd at budget {budget}", whole - baseline, claimed, ".0f")
    print("fig3: the power of the budget | 0.90 |", shown(_power_by_seed(excess[WHOLE])))


def _power_by_seed(excess: pd.DataFrame) -> pd.Series:
    """Jackknife values, since one seed's excess may be negative and have no logarithm."""

    def power(seeds: pd.DataFrame) -> float:
        return float(np.polyfit(np.log(seeds.columns), np.log(seeds.mean()), 1)[0])

    without = pd.Series([power(excess.drop(seed)) for seed in excess.index])
    return len(excess) * power(excess) - (len(excess) - 1) * without


if __name__ == "__main__":
    print("claim | the lead claimed | the lead measured | verdict")
    for claims in (variants, learners, budgets):
        claims(Path(sys.argv[1]))
