"""Vowpal Wabbit's contextual bandit with action-dependent features."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from vowpalwabbit import Workspace

__all__ = ["VowpalWabbit", "make"]


class VowpalWabbit:
    """Plays a workspace made with `--cb_explore_adf`. Feature i of an arm is `i` in namespace x."""

    def __init__(self, workspace: Workspace, seed: int) -> None:
        self._workspace = workspace
        self._random = np.random.default_rng(seed)
        self._probabilities = np.empty(0)

    def choose(self, contexts: NDArray[np.float64]) -> int:
        # VW returns a distribution, in float32, whose sum is too far from 1 for NumPy.
        weights = np.array(self._workspace.predict(_lines(contexts)), dtype=np.float64)
        self._probabilities = weights / weights.sum()
        return int(self._random.choice(len(weights), p=self._probabilities))

    def update(self, contexts: NDArray[np.float64], arm: int, reward: float) -> None:
        lines = _lines(contexts)
        cost = -float(reward)
        lines[arm] = f"0:{cost:.9g}:{self._probabilities[arm]:.9g} {lines[arm]}"
        self._workspace.learn(lines)


def _lines(contexts: NDArray[np.float64]) -> list[str]:
    return [
        "|x " + " ".join(f"{at}:{value:.9g}" for at, value in enumerate(row))
        for row in contexts.tolist()
    ]


def make(
    seed: int,
    n_arms: int,
    n_features: int,
    explore: Literal["epsilon", "squarecb"] = "epsilon",
    epsilon: Annotated[float, Field(ge=0, le=1)] = 0.05,
    learning_rate: Annotated[float, Field(gt=0)] = 0.5,
    quadratic: bool = False,
) -> VowpalWabbit:
    """Vowpal Wabbit's --cb_explore_adf."""
    arguments = [
        "--cb_explore_adf --quiet",
        f"--random_seed {seed:d} --epsilon {epsilon:g} --learning_rate {learning_rate:g}",
        "--squarecb" if explore == "squarecb" else "",
        "--quadratic xx" if quadratic else "",
    ]
    return VowpalWabbit(Workspace(arg_list=" ".join(arguments).split()), seed)
