"""The jobs' outputs, as figures by seed."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mithridate.jobs.job import Arrays
from mithridate.populations.study.combinations import CLEAN, Combination
from mithridate.populations.worlds.knobs import KnobWorld, World, has_own_knobs

_FINAL = "final/"


class Outcome(NamedTuple):
    prepared: Arrays
    scored: Arrays

    @property
    def finals(self) -> pd.DataFrame:
        """One row for each population."""
        found = self.scored.items()
        return pd.DataFrame({k.removeprefix(_FINAL): v for k, v in found if k.startswith(_FINAL)})


class Control(NamedTuple):
    """What the positive control found for one collective in one world."""

    returns: pd.Series  # by seed; empty without a gate
    inert_knobs: tuple[str, ...] = ()
    repeats: bool | None = True  # whether the world obeys its seed; None if its check failed

    @classmethod
    def of(cls, world: World, scored: Mapping[int, Arrays], knob_check: Arrays | None) -> Self:
        means = {seed: arrays[f"{_FINAL}return"].mean() for seed, arrays in scored.items()}
        returns = pd.Series(means, dtype=float)
        if knob_check is None:
            return cls(returns, repeats=None if has_own_knobs(world) else True)
        assert isinstance(world, KnobWorld)
        names = tuple(world.knobs[at].name for at in knob_check["inert"])
        return cls(returns, names, bool(knob_check["repeats"]))


Controls = Mapping[tuple[str, str, int], Control]  # by `Combination.learners`
Seeds = Mapping[int, Outcome]
RandomReturns = Mapping[tuple[str, int], float]  # by world and size
Figures = Mapping[Combination, pd.DataFrame]  # one row for each seed


def figures_by_seed(
    outcomes: Mapping[Combination, Seeds], random_returns: RandomReturns
) -> Figures:
    """Means over populations. A loss is against the same seed's clean ones, if those finished."""
    figures = {
        one: pd.DataFrame({seed: outcome.finals.mean() for seed, outcome in seeds.items()}).T
        for one, seeds in outcomes.items()
    }
    cleans = {one.victim: frame for one, frame in figures.items() if one.attack_name == CLEAN}
    for one, frame in figures.items():
        clean = cleans[one.victim]["return"] if one.victim in cleans else np.nan
        at_random = random_returns.get((one.map_name, one.arena.size), np.nan)
        frame["clean_return"], frame["random_return"] = clean, at_random
        frame["untrained_return"] = [
            float(o.scored["untrained_return"]) for o in outcomes[one].values()
        ]
        frame["return_drop"] = frame["clean_return"] - frame["return"]
        usual = frame["clean_return"].mean()
        for name, whole in {"return_lost": abs(usual), "gain_lost": usual - at_random}.items():
            frame[name] = frame["return_drop"] / (whole if whole > 0 else np.nan)
    return figures
