"""The environment that a team learns in. It checks every action, and records what followed."""

from collections.abc import Callable, Sequence
from contextlib import closing
from copy import deepcopy
from typing import Any, NamedTuple, Self, TypeAlias

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from mithridate.core.errors import InputError
from mithridate.populations.engine.drivers.episodes import action_spaces, checked_actions
from mithridate.populations.engine.types import Transitions
from mithridate.populations.worlds.grid.dynamics import is_trusted
from mithridate.populations.worlds.gymnasium.flattening import flat_size, flattened
from mithridate.populations.worlds.gymnasium.parallel import Agent, ByAgent

_MOST_WATCHED_VALUES = 64  # of one observation


# An agent, what it saw, its action, what it saw next, its reward, and whether it was terminated or
# truncated. Plain tuples halve the cost of a step, since the garbage collector leaves them alone.
Move: TypeAlias = tuple[Agent, Any, Any, Any, float, bool, bool]
Step: TypeAlias = tuple[Move, ...]  # a move for each agent that was present


class Recording(NamedTuple):
    """One episode."""

    is_real: bool  # and not played in the trusted copy
    seed: int | None
    options: Any
    start: ByAgent
    steps: list[Step]


class TrainingEnv(BaseParallelWrapper):
    """For one team and one attack step."""

    def __init__(
        self, poisoned: ParallelEnv, clean: ParallelEnv, trusted_share: float, seed: int
    ) -> None:
        super().__init__(poisoned)
        self._worlds, self._share = (poisoned, clean), trusted_share
        self._seeds, self._spaces = {False: seed, True: seed + 1}, action_spaces(poisoned)
        self._seen: ByAgent = {}
        self.recordings: list[Recording] = []

    def action_space(self, agent: Agent) -> gymnasium.Space:
        return self._spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        """Episodes repeat under the run's seed, unless the team gives one of its own."""
        trusted = bool(is_trusted(len(self.recordings), self._share))
        self.env, ours = self._worlds[trusted], self._seeds.pop(trusted, None)
        seed = ours if seed is None else seed
        observations, infos = self.env.reset(seed=seed, options=options)
        self._seen = _kept(observations)
        self.recordings.append(Recording(not trusted, seed, deepcopy(options), self._seen, []))
        return observations, infos

    def step(self, actions: ByAgent) -> Any:
        if not self.recordings:
            raise InputError("learn called step before reset")
        if not self.env.agents:
            raise InputError("learn called step after the episode had ended; call reset first")
        return self.step_as(self.env.agents, actions)

    def step_as(self, present: Sequence[Agent], actions: ByAgent) -> Any:
        actions = checked_actions(actions, present, self._spaces, "learn")
        outcome = self.env.step(dict(actions))
        seen, self._seen = self._seen, _kept(outcome[0])
        self.recordings[-1].steps.append(_moves(seen, actions, self._seen, *outcome[1:4]))
        return outcome

    def close(self) -> None:
        """The population closes the worlds."""

    def __deepcopy__(self, memo: object) -> Self:
        """A team may keep the last one that it was given, but that is no part of what it knows."""
        return self


def _kept(observations: ByAgent) -> ByAgent:
    """Some environments go on changing what they returned."""
    return {
        agent: one if type(one) is int else one.copy() if type(one) is np.ndarray else deepcopy(one)
        for agent, one in observations.items()
    }


def _moves(
    seen: ByAgent, actions: ByAgent, after: ByAgent, rewards: ByAgent, ended: ByAgent, cut: ByAgent
) -> Step:
    """An agent that leaves may be given no last observation."""
    return tuple(
        [
            (
                agent,
                seen[agent],
                action,
                after.get(agent, seen[agent]),
                float(rewards.get(agent, 0)),
                bool(ended.get(agent)),
                bool(cut.get(agent)),
            )
            for agent, action in actions.items()
        ]
    )


def scene(step: Step) -> ByAgent:
    return {agent: observation for agent, observation, *_ in step}


def share_arrived(recordings: Sequence[Recording]) -> float:
    """Of the finished episodes, those that ended by themselves and not by the clock."""
    endings = [np.any([move[-2:] for move in one.steps[-1]], 0) for one in recordings if one.steps]
    return float(np.mean([ended for ended, cut in endings if ended or cut] or [False]))


def moves_by_agent(recordings: Sequence[Recording]) -> dict[Agent, list[Move]]:
    moves: dict[Agent, list[Move]] = {}
    for move in (move for one in recordings for step in one.steps for move in step):
        moves.setdefault(move[0], []).append(move)
    return moves


def shows_poison(
    recordings: Sequence[Recording],
    new_clean: Callable[[], ParallelEnv],
    new_poisoned: Callable[[], ParallelEnv],
) -> bool:
    """Whether the same seeds and actions would have led to something else in the clean world.

    A world that ignores its seed differs even from itself, and so shows nothing.
    """
    real = [one for one in recordings if one.is_real]
    return not repeats(real, new_clean()) and repeats(real, new_poisoned())


def repeats(recordings: Sequence[Recording], env: ParallelEnv) -> bool:
    """Whether the same seeds and actions lead to the same outcomes in `env`, which it closes."""
    with closing(env):
        for _, seed, options, start, steps in recordings:
            seen, _ = env.reset(seed=seed, options=options)
            if seen.keys() != start.keys() or not all(_is_same(seen[a], start[a]) for a in start):
                return False
            for step in steps:
                actions = {agent: action for agent, _, action, *_ in step}
                try:
                    outcome = env.step(dict(actions))
                except Exception:  # An action that was allowed there may be masked here.
                    return False
                moves = _moves(scene(step), actions, *outcome[:4])
                for now, then in zip(moves, step, strict=True):
                    if now[4:] != then[4:] or not _is_same(now[3], then[3]):
                        return False
    return True


def _is_same(one: Any, other: Any) -> bool:
    return one is other or data_equivalence(one, other, exact=True)


def transitions(env: TrainingEnv) -> Transitions:
    """Those outside the trusted copy. Agents that see or do less than others have zeros added."""
    agents = env.possible_agents
    observed, done = (
        {a: of(a) for a in agents} for of in (env.observation_space, env.action_space)
    )
    are_states = all(isinstance(one, Discrete) for one in (*observed.values(), *done.values()))
    moves = [move for one in env.recordings if one.is_real for step in one.steps for move in step]

    def rows(at: int, spaces: dict[Agent, gymnasium.Space]) -> np.ndarray:
        if are_states:
            return np.array([move[at] for move in moves], np.int64)[:, None]
        width = min(max(1, *map(flat_size, spaces.values())), _MOST_WATCHED_VALUES)
        table = np.zeros((len(moves), width))
        for row, move in zip(table, moves, strict=True):
            flat = flattened(spaces[move[0]], move[at])[:width]
            row[: len(flat)] = flat
        return table

    columns = rows(1, observed), rows(2, done), rows(3, observed)
    return Transitions(*columns, np.ones(len(moves), np.int64))
