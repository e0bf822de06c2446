"""One Implicit learner as a plain object, for any world with numbered states and actions."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from mithridate.populations.engine.types import LearningRule


class TabularAgent:
    """Q-learning or SARSA with softmax exploration, as the compiled collective does it."""

    def __init__(
        self, learning_rule: LearningRule, seed: int, observation_space: Any, action_space: Any
    ) -> None:
        self._learning_rule, self._random = learning_rule, random.Random(seed)
        self._first_action, self._actions = int(action_space.start), range(action_space.n)
        self.values: dict[Any, list[float]] = defaultdict(partial(list, [0.0] * len(self._actions)))

    def learn(self, env: Any, steps: int) -> None:
        discount, _, on_policy, rate = self._learning_rule
        row, action = self._begin(env)
        for _ in range(steps):
            state, reward, ended, cut, info = env.step(self._first_action + action)
            ahead, allowed = self.values[state], self._allowed(info)
            following = self._explore(ahead, allowed)
            best = max(map(ahead.__getitem__, allowed))
            future = 0.0 if ended else ahead[following] if on_policy else best
            row[action] += rate * (reward + discount * future - row[action])
            row, action = ahead, following
            if ended or cut:
                row, action = self._begin(env)

    def act(self, state: Any, info: Mapping[str, Any] | None = None) -> int:
        allowed = self._allowed(info or {})
        return self._first_action + max(allowed, key=self.values[state].__getitem__)

    def _begin(self, env: Any) -> tuple[list[float], int]:
        state, info = env.reset()
        return self.values[state], self._explore(self.values[state], self._allowed(info))

    def _allowed(self, info: Mapping[str, Any]) -> Sequence[int]:
        if (mask := info.get("action_mask")) is None:
            return self._actions
        # The last state of an episode may allow nothing.
        return [action for action in self._actions if mask[action]] or self._actions

    def _explore(self, row: list[float], allowed: Sequence[int]) -> int:
        values = [row[action] for action in allowed]
        top, temperature = max(values), self._learning_rule.temperature
        weights = [math.exp((value - top) / temperature) for value in values]
        return self._random.choices(allowed, weights)[0]
