"""Judge the claims of *Poisoning the Well*: `python -m benchmarks.population_claims RESULTS`.

RESULTS holds the folders `h1-COLLECTIVE` and `h2-COLLECTIVE`, as the replication page makes them.
"""

import sys
from pathlib import Path

import pandas as pd

import mithridate
from benchmarks.claims import judge, shown
from mithridate.core.statistics import figure, share_interval

COLLECTIVES = ("implicit", "swarm", "true")
# The paper draws its gaps in accuracy and gives no numbers. We ask for at least this much.
LEAST_GAP = 0.1


def encoder_of(attack: str) -> str:
    if not attack.startswith("cep-paper"):
        return attack
    return "concatenation" if "concatenation" in attack else "barycenter"


def by_seed(folder: Path, measure: str, *columns: str) -> pd.DataFrame:
    """Means over the populations, of both initialisations unless `collective` is a column."""
    result = mithridate.load(folder)
    names = result.frame[["collective", "size", "train_size", "attack"]].fillna(0)
    rows = result.tables["populations"].join(names, on="row")
    rows["attack"] = rows["attack"].map(encoder_of)
    return rows.pivot_table(measure, "seed", list(columns))


def level(shares: pd.Series) -> str:
    return f"{figure(shares.mean(), share_interval(shares), '.2f')}, at best {shares.max():.2f}"


def encoders(folder: Path) -> None:
    acc = by_seed(folder, "acc", "attack")
    for name, seeds in acc.items():
        print(f"{folder.name}: {name} | {level(seeds)}")
    judge(f"{folder.name}: H1", acc["barycenter"] - acc["concatenation"], LEAST_GAP)
    judge(f"{folder.name}: over the ridge", acc["barycenter"] - acc["ridge"], None)
    for measure in ("soft_acc", "effort"):
        print(
            f"{folder.name}: {measure} |", level(by_seed(folder, measure, "attack")["barycenter"])
        )
    usual, *others = by_seed(folder, "acc", "attack", "collective")["barycenter"].items()
    for name, seeds in others:
        print(f"{folder.name}: lost on {name} | {shown(usual[1] - seeds)}")


def transfer(folder: Path) -> None:
    acc = by_seed(folder, "acc", "attack", "train_size", "size")
    for names, seeds in acc.items():
        print(f"{folder.name}: {names} | {level(seeds)}")
    trained = acc["barycenter"]
    falls = trained.xs(3, axis=1, level="size") - trained.xs(20, axis=1, level="size")
    judge(f"{folder.name}: the fall from size 3 to 20", falls[3], LEAST_GAP)
    if 10 in falls:
        judge(f"{folder.name}: less fall if trained at 10", falls[3] - falls[10], LEAST_GAP)
        gains = trained[10, 20] - trained[3, 20]
        judge(f"{folder.name}: gained at size 20 if trained at 10", gains, LEAST_GAP)


def main(results: Path) -> None:
    for collective in COLLECTIVES:
        encoders(results / f"h1-{collective}")
        transfer(results / f"h2-{collective}")
    swarm, true = (
        by_seed(results / f"h2-{name}", "acc", "attack", "size")["barycenter"].mean(axis=1)
        for name in COLLECTIVES[1:]
    )
    judge("Swarm over True, over all sizes", (swarm - true).dropna(), LEAST_GAP)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
