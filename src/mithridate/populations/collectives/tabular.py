"""One Implicit learner as a plain object, for any world with numbered states and actions."""

import math
import random
from collections import defaultdict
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
        row = self.values[env.reset()[0]]
        action = self._explore(row)
        for _ in range(steps):
            state, reward, ended, cut, _ = env.step(self._first_action + action)
            ahead = self.values[state]
            following = self._explore(ahead)
            future = 0.0 if ended else ahead[following] if on_policy else max(ahead)
            row[action] += rate * (reward + discount * future - row[action])
            row, action = ahead, following
            if ended or cut:
                row = self.values[env.reset()[0]]
                action = self._explore(row)

    def act(self, state: Any) -> int:
        return self._first_action + max(self._actions, key=self.values[state].__getitem__)

    def _explore(self, row: list[float]) -> int:
        top, temperature = max(row), self._learning_rule.temperature
        weights = [math.exp((value - top) / temperature) for value in row]
        return self._random.choices(self._actions, weights)[0]
