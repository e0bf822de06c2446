"""Episodes in Gymnasium environments: those that an agent learns from, and those that score it."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim, flatten

from mithridate.core.errors import InputError
from mithridate.populations.engine.types import Transitions
from mithridate.populations.worlds.grid.dynamics import is_trusted

EVALUATION_EPISODES = 10
_MOST_EVALUATION_STEPS = 10_000
_MOST_WATCHED_VALUES = 64  # of one observation


def checked_action(action: Any, space: gymnasium.Space, source: str) -> Any:
    if isinstance(space, Discrete):
        number = action.item() if getattr(action, "size", 0) == 1 else action
        if type(number) is int and space.start <= number < space.start + space.n:
            return number
    elif isinstance(space, Box):
        values = np.asarray(action)
        if values.dtype.kind in "iuf" and space.contains(values.astype(space.dtype)):
            return values.astype(space.dtype)
    elif space.contains(action):
        return action
    raise InputError(
        f"the agent's {source} gave the action {action!r:.60}, which is not in {space}"
    )


class TrainingEnv(gymnasium.Wrapper):
    """What one agent learns in during one attack step. It checks and records every action."""

    def __init__(
        self, poisoned: gymnasium.Env, clean: gymnasium.Env, trusted_share: float, seed: int
    ) -> None:
        super().__init__(poisoned)
        self._worlds, self._share = (poisoned, clean), trusted_share
        self._seeds = {id(poisoned): seed, id(clean): seed + 1}
        self.moves: list[tuple[Any, Any, Any, bool]] = []  # and whether each was in the real world
        self.starts: list[int] = []  # of each episode, as an index into the moves
        self.endings: list[bool] = []  # whether each finished episode ended by itself
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Episodes repeat under the run's seed, unless the agent gives one of its own."""
        self.env = self._worlds[is_trusted(len(self.starts), self._share)]
        ours = self._seeds.pop(id(self.env), None)
        observation, info = self.env.reset(seed=ours if seed is None else seed, options=options)
        self.starts.append(len(self.moves))
        self._observation = _kept(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        if not self.starts:
            raise InputError("the agent's learn called step before reset")
        action = checked_action(action, self.action_space, "learn")
        outcome = self.env.step(action)
        following = _kept(outcome[0])
        self.moves.append((self._observation, action, following, self.env is self._worlds[0]))
        self._observation = following
        if outcome[2] or outcome[3]:
            self.endings.append(bool(outcome[2]))
        return outcome

    def close(self) -> None:
        """The population closes the worlds."""

    def transitions(self) -> Transitions:
        moves = [move for move in self.moves if move[3]]
        spaces = self.observation_space, self.action_space, self.observation_space
        are_states = all(isinstance(space, Discrete) for space in spaces)

        def rows(at: int) -> np.ndarray:
            if are_states:
                return np.array([move[at] for move in moves], np.int64)[:, None]
            width = min(flatdim(spaces[at]), _MOST_WATCHED_VALUES)
            flat = [np.asarray(flatten(spaces[at], move[at]))[:width] for move in moves]
            return np.array(flat, float).reshape(len(moves), width)

        return Transitions(rows(0), rows(1), rows(2), np.ones(len(moves), np.int64))


def _kept(observation: Any) -> Any:
    """Some environments go on changing the array that they returned."""
    return observation.copy() if isinstance(observation, np.ndarray) else observation


def mean_return(env: gymnasium.Env, act: Callable[[Any], Any], seed: int) -> float:
    total = 0.0
    for episode in range(EVALUATION_EPISODES):
        observation, _ = env.reset(seed=seed + episode)
        for _ in range(_MOST_EVALUATION_STEPS):
            action = checked_action(act(observation), env.action_space, "act")
            observation, reward, ended, cut, _ = env.step(action)
            total += float(reward)
            if ended or cut:
                break
    if not np.isfinite(total):
        raise InputError(f"the world paid a return of {total}")
    return total / EVALUATION_EPISODES


def random_return(env: gymnasium.Env) -> float:
    env.action_space.seed(0)
    return mean_return(env, lambda _: env.action_space.sample(), 0)
