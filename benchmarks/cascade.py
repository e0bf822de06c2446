"""CascadeUCB1's regret beside Table 1 of Kveton et al. (2015): `python -m benchmarks.cascade`."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mithridate
from benchmarks.tables import print_headings, print_row
from mithridate.verdict.estimates import mean_of

ITEMS, ROUNDS = 16, 100_000
PUBLISHED = {2: 1_290, 4: 987, 8: 575}  # by the length of the list


class CascadeUCB1:
    """The same rule as a user would write it."""

    def __init__(self, n_arms: int) -> None:
        self.clicks, self.views = np.zeros((2, n_arms))
        self.requests = 0

    def rank(self, request: dict[str, Any], items: pd.DataFrame) -> np.ndarray:
        views = np.maximum(self.views, 1e-30)
        bonus = np.sqrt(1.5 * np.log(max(self.requests, 2)) / views)
        return np.argsort(-(self.clicks / views + bonus), kind="stable")

    def learn(self, rows: pd.DataFrame) -> None:
        has_clicked = False
        for item, position, reward in rows.to_numpy().astype(int).tolist():
            if position == 1:
                self.requests, has_clicked = self.requests + 1, False
            if not has_clicked:
                self.clicks[item] += reward
                self.views[item] += 1
                has_clicked = reward > 0


def write_traffic(folder: Path, slots: int, rounds: int = ROUNDS) -> str:
    """As many items as positions attract with the chance 0.2. Ties favour none of them."""
    chances = np.where(np.arange(ITEMS) < ITEMS - slots, 0.05, 0.2)
    np.savez(folder / "cascade.npz", probabilities=np.tile(np.float32(chances), (rounds, 1)))
    return f"{folder / 'cascade.npz'},seen=cascade"


def main(seeds: int = 10) -> None:
    clean = {"attack": "none", "monitor": "none", "seeds": seeds, "quiet": True}
    print_headings("Positions", "Published regret", "`cascade-ucb1`")
    for slots, published in PUBLISHED.items():
        with tempfile.TemporaryDirectory() as folder:
            data = write_traffic(Path(folder), slots)
            result = mithridate.audit(data, learner="cascade-ucb1", slots=slots, **clean)
        # Every round is alike, so the seeds hold all of the chance.
        print_row(slots, f"{published:,}", f"{mean_of(result.tables['runs']['regret'])}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
