"""Several populations that meet the same terrain."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from mithridate.populations.engine.types import Lesson, Population, Transitions

_fold_in = jax.jit(jax.random.fold_in)


class MixedPopulation:
    def __init__(self, members: Sequence[Population]) -> None:
        self._members, self._sizes = members, [one.size for one in members]
        self.size = sum(self._sizes)

    @property
    def has_met_poison(self) -> bool:
        return any(one.has_met_poison for one in self._members)

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[Lesson, Transitions | None]:
        steps = [one.learn(terrain, _fold_in(key, at)) for at, one in enumerate(self._members)]
        moves = [transitions for _, transitions in steps if transitions is not None]
        lesson = self._joined([lesson for lesson, _ in steps])
        return lesson, Transitions.joined(moves) if moves else None

    def _joined(self, lessons: Sequence[Lesson]) -> Lesson:
        """Members play different numbers of episodes, so each one's are thinned to the fewest."""
        fewest = min(len(lesson.history) for lesson in lessons)

        def thinned(episodes: Any) -> np.ndarray:
            return np.asarray(episodes)[(1 + np.arange(fewest)) * len(episodes) // fewest - 1]

        by_agent = [(one.traces, one.preferences, one.values) for one in lessons]
        traces, preferences, values = jax.tree.map(lambda *rows: np.concatenate(rows), *by_agent)
        history: Any = np.concatenate([thinned(one.history) for one in lessons], axis=1)
        arrivals: Any = np.average([thinned(one.arrivals) for one in lessons], 0, self._sizes)
        moves: Any = np.sum([one.moves for one in lessons])
        return Lesson(traces, preferences, history, values, moves, arrivals)

    def returns(self) -> np.ndarray:
        return np.concatenate([one.returns() for one in self._members])

    def renew(self, leaving: np.ndarray) -> None:
        parts = np.split(leaving, np.cumsum(self._sizes)[:-1])
        for one, part in zip(self._members, parts, strict=True):
            one.renew(part)

    def snapshot(self) -> Any:
        return [one.snapshot() for one in self._members]

    def restore(self, snapshot: Any) -> None:
        for one, own in zip(self._members, snapshot, strict=True):
            one.restore(own)
