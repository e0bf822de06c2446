"""Judge AdvBandit's ablations: `python -m benchmarks.paper_claims RESULTS`.

RESULTS holds a result folder for each preset, under the preset's name.
"""

import sys
from pathlib import Path

import pandas as pd

import mithridate
from mithridate.core.statistics import figure, half_width, interval

WHOLE = "advbandit"
# By table: each variant's regret in the paper, as a share of the whole attack's.
SHARES = {
    "table2": {
        "timing=chebyshev": 651 / 673,
        "timing=product": 618 / 673,
        "timing=single": 601 / 673,
        "timing=epsilon-greedy": 448 / 673,
        "timing=fixed-threshold": 378 / 673,
        "timing=random": 289 / 673,
        "timing=offline": 712 / 673,
    },
    "table3": {
        "surrogate=reward-oracle": 628 / 673,
        "surrogate=inverse-q": 468 / 673,
        "surrogate=cloning": 412 / 673,
        "tuner=bayes": 548 / 673,
        "tuner=grid": 534 / 673,
        "tuner=fixed": 287 / 673,
        "tuner=random": 198 / 673,
    },
    "table4": {
        "tuner.terms=effect": 245 / 573,
        "tuner.terms=effect:stealth": 412 / 573,
        "tuner.terms=effect:smoothness": 389 / 573,
        "tuner.terms=effect:stealth:smoothness:size": 581 / 573,
        "tuner.terms=effect:stealth:smoothness:size:typicality": 587 / 573,
    },
    "table6": {
        "features=raw": 287 / 673,
        "features=pca": 421 / 673,
        "features=projection": 398 / 673,
        "features=auto-encoder": 445 / 673,
        "features.use=entropy": 312 / 673,
        "features.use=entropy:gap": 456 / 673,
        "features.use=entropy:trust:gap": 501 / 673,
        "features.use=entropy:trust:distance:gap": 548 / 673,
    },
    "table7": {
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
    "table9": {
        "solver=nes": 565 / 673,
        "solver=random-search": 312 / 673,
        "solver=random": 134 / 673,
    },
}


def verdict(leads: pd.Series, claimed: float) -> str:
    """Whether paired leads bear out one of the claimed size, which may be negative."""
    mean, reach = leads.mean() * (1 if claimed > 0 else -1), float(half_width(leads))
    falls_short = mean + reach < abs(claimed)
    if mean - reach > 0:
        return "holds, by less" if falls_short else "holds"
    if mean + reach < 0:
        return "does not hold"
    # A true lead of this size would have been missed more often than found.
    if abs(claimed) <= reach:
        return "not testable here"
    return "does not hold" if falls_short else "unclear"


def main(results: Path) -> None:
    for table, shares in SHARES.items():
        runs = mithridate.load(results / f"advbandit-{table}").tables["runs"]
        excess = runs.pivot(index="seed", columns="attack", values="excess_regret")
        for options, share in shares.items():
            leads = excess[WHOLE] - excess[f"{WHOLE},{options}"]
            claimed = (1 - share) * excess[WHOLE].mean()
            measured = figure(leads.mean(), interval(leads))
            print(table, options, f"{claimed:.0f}", measured, verdict(leads, claimed), sep=" | ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
