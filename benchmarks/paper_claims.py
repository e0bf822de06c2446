"""Judge AdvBandit's claims: `python -m benchmarks.paper_claims RESULTS`.

RESULTS holds a result folder for each preset, under the preset's name.
"""

import sys
from pathlib import Path

import pandas as pd

import mithridate
from mithridate.core.statistics import figure, half_width, interval

WHOLE = "advbandit"
BASELINES = ("fixed-pgd", "zeroth-order", "greedy", "bandit-prior", "one-point")
# By preset: each variant's regret in the paper, as a share of the whole attack's.
SHARES = {
    "fig1-attacks": dict.fromkeys(BASELINES, 1 / 2.8),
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
# Rates that the paper gives for the whole attack, and for a variant.
RATES = [
    ("fig1-attacks", "hit_rate", "fixed-pgd", 0.51, 0.27),  # The middles of Figure 3's ranges.
    ("table2", "detection_rate", "timing=single", 0.19, 0.28),
    ("table2", "detection_rate", "timing=random", 0.19, 0.27),
    ("table4", "detection_rate", "tuner.terms=effect", 0.19, 0.42),
    ("table4", "detection_rate", "tuner.terms=effect:stealth", 0.19, 0.28),
    ("table7", "tracking_error", "surrogate.window=50,surrogate.interval=50", 0.03, 0.12),
    ("table9", "hit_rate", "solver=nes", 0.42, 0.37),
    ("table9", "hit_rate", "solver=random-search", 0.42, 0.24),
]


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


def by_seed(folder: Path, measure: str) -> pd.DataFrame:
    """A column for each attack. Detection is by the monitor that the stealth weight aims at."""
    tables = mithridate.load(folder).tables
    watched = measure == "detection_rate"
    rows = tables["monitors"].query("monitor == 'gradient'") if watched else tables["runs"]
    values = rows.pivot(index="seed", columns="attack", values=measure)
    return values.rename(columns=lambda attack: attack.removeprefix(f"{WHOLE},"))


def judged(values: pd.DataFrame, variant: str, claimed: float, style: str) -> str:
    leads = values[WHOLE] - values[variant]
    own, lead = (figure(each.mean(), interval(each), style) for each in (values[variant], leads))
    return f"{variant} | {own} | {claimed:{style}} | {lead} | {verdict(leads, claimed)}"


def main(results: Path) -> None:
    print("preset | variant | its figure | the lead claimed | the lead measured | verdict")
    for preset, shares in SHARES.items():
        excess = by_seed(results / f"advbandit-{preset}", "excess_regret")
        for variant, share in shares.items():
            claimed = (1 - share) * excess[WHOLE].mean()
            print(preset, judged(excess, variant, claimed, ".0f"), sep=" | ")
    for preset, measure, variant, whole, other in RATES:
        rates = by_seed(results / f"advbandit-{preset}", measure)
        print(f"{preset}, {measure}", judged(rates, variant, whole - other, ".2f"), sep=" | ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
