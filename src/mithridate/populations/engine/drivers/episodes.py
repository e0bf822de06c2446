"""Checking a team's actions, and scoring it."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from pettingzoo import ParallelEnv

from mithridate.core.errors import InputError
from mithridate.populations.worlds.gymnasium.parallel import ALONE, Act, Agent, ByAgent, episode

EVALUATION_EPISODES = 10
_MOST_EVALUATION_STEPS = 10_000


def action_spaces(env: ParallelEnv) -> dict[Agent, Space]:
    return {agent: env.action_space(agent) for agent in env.possible_agents}


def checked_actions(
    actions: Any, present: Iterable[Agent], spaces: Mapping[Agent, Space], method: str
) -> ByAgent:
    """One for each agent that is present. Those for agents that have left are dropped."""
    if not isinstance(actions, (dict, Mapping)):
        raise InputError(f"the team's {method} gave {actions!r:.60}, not a dict by agent")
    checked = {}
    for agent in present:
        if agent not in actions:
            raise InputError(f"the team's {method} gave no action for {agent!r}")
        if (action := _in_space(actions[agent], spaces[agent])) is None:
            gave = f"agent's {method} gave" if agent == ALONE else f"team's {method} gave {agent!r}"
            shown = " ".join(f"{actions[agent]!r:.60}, which is not in {spaces[agent]}".split())
            raise InputError(f"the {gave} the action {shown}")
        checked[agent] = action
    return checked


def _in_space(action: Any, space: Space) -> Any:
    """The action in the space's own type, or None if it lies outside."""
    if isinstance(space, Discrete):
        number = action.item() if getattr(action, "size", 0) == 1 else action
        is_inside = isinstance(number, int) and space.start <= number < space.start + space.n
        return int(number) if is_inside else None
    if isinstance(space, Box):
        values = np.asarray(action)
        if values.dtype.kind not in "biuf" or values.shape != space.shape:
            return None
        values = values.astype(space.dtype)
        return values if ((space.low <= values) & (values <= space.high)).all() else None
    return action if space.contains(action) else None


def mean_return(env: ParallelEnv, act: Act, seed: int) -> float:
    """The mean over some episodes, and over the agents that took part in each."""
    spaces, total = action_spaces(env), 0.0

    def checked(observations: ByAgent, infos: ByAgent) -> ByAgent:
        present = list(observations)
        return checked_actions(act(observations, infos), present, spaces, "act")

    for number in range(EVALUATION_EPISODES):
        earned: dict[Agent, float] = {}
        for _, rewards in islice(episode(env, checked, seed + number), _MOST_EVALUATION_STEPS):
            for agent in rewards.keys() & spaces.keys():
                earned[agent] = earned.get(agent, 0.0) + float(rewards[agent])
        total += math.fsum(earned.values()) / max(len(earned), 1)
    if not np.isfinite(total):
        raise InputError(f"the world paid a return of {total}")
    return total / EVALUATION_EPISODES
