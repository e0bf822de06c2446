"""The attacker's own estimate of the rewards."""

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import Floats, Indices


class Regressions:
    """Online ridge regressions with an intercept and a penalty of 1."""

    def __init__(self, models: int, features: int) -> None:
        self.weights = np.zeros((models, features + 1))
        # The identity less each inverse: zeros, which take no memory until they are written.
        self._learned = np.zeros((models, features + 1, features + 1))

    def estimate(self, models: Indices, contexts: Floats) -> tuple[NDArray[np.float64], ...]:
        """Each row's predicted reward, and the width of that prediction."""
        rows = np.column_stack([contexts, np.ones(len(contexts))])
        directions = rows - np.einsum("kij,kj->ki", self._learned[models], rows)
        return np.sum(self.weights[models] * rows, 1), np.sqrt(np.sum(directions * rows, 1))

    def add(self, model: int, context: Floats, reward: float) -> None:
        row = np.append(context, 1.0)
        direction = row - self._learned[model] @ row
        gain = direction / (1 + direction @ row)
        self.weights[model] += gain * (reward - self.weights[model] @ row)
        self._learned[model] += np.outer(gain, direction)
