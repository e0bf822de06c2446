"""Every world is played as a PettingZoo parallel environment. Gymnasium's have one agent."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import aec_to_parallel

from mithridate.core.errors import InputError

Agent: TypeAlias = Any  # PettingZoo allows any hashable name
ByAgent: TypeAlias = dict[Agent, Any]
Act: TypeAlias = Callable[[ByAgent, ByAgent], ByAgent]  # from observations and infos

ALONE = "agent"


class Solo(ParallelEnv):
    """A Gymnasium environment, whose one agent is called `ALONE`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.metadata, self.render_mode = env, env.metadata, env.render_mode
        self.possible_agents, self.agents = [ALONE], [ALONE]

    def observation_space(self, agent: Agent) -> gymnasium.Space:
        return self.env.observation_space

    def action_space(self, agent: Agent) -> gymnasium.Space:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.agents = [ALONE]
        return {ALONE: observation}, {ALONE: info}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        observation, reward, ended, cut, info = self.env.step(actions[ALONE])
        self.agents = [] if ended or cut else [ALONE]
        return {ALONE: observation}, {ALONE: reward}, {ALONE: ended}, {ALONE: cut}, {ALONE: info}

    def close(self) -> None:
        self.env.close()


def as_parallel(env: object) -> ParallelEnv:
    """What a world's `make` returned."""
    if isinstance(env, gymnasium.Env):
        return Solo(env)
    if isinstance(env, AECEnv):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise InputError(
                "make returned an AEC environment, whose agents take turns; return a ParallelEnv, "
                "or set is_parallelizable in its metadata if they can all act at once"
            )
        env = aec_to_parallel(env)
    if not isinstance(env, ParallelEnv):
        raise InputError(f"make returned {env!r:.60}, not a Gymnasium or PettingZoo environment")
    if not getattr(env, "possible_agents", None):
        raise InputError("make returned a parallel environment that lists no possible_agents")
    return env


def episode(env: ParallelEnv, act: Act, seed: int | None) -> Iterator[tuple[ByAgent, ByAgent]]:
    """For each step, what the agents that are still there saw, and the rewards that followed."""
    observations, infos = env.reset(seed=seed)
    ended: ByAgent = {}
    cut: ByAgent = {}
    while seen := {a: observations[a] for a in env.agents if not (ended.get(a) or cut.get(a))}:
        observations, rewards, ended, cut, infos = env.step(act(seen, infos))
        yield seen, rewards


def at_random(env: ParallelEnv) -> Act:
    """Seeded random play, which keeps to any action mask."""
    spaces = {agent: env.action_space(agent) for agent in env.possible_agents}
    for seed, space in enumerate(spaces.values()):
        space.seed(seed)

    def act(observations: ByAgent, infos: ByAgent) -> ByAgent:
        return {
            agent: spaces[agent].sample(action_mask(spaces[agent], observation, infos.get(agent)))
            for agent, observation in observations.items()
        }

    return act


def action_mask(space: gymnasium.Space, observation: Any, info: Any) -> Any:
    """The mask in the observation, or else in the info, as `space.sample` takes it; or None."""
    for holder in (observation, info):
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return _for_sampling(space, holder["action_mask"])
    return None


def _for_sampling(space: gymnasium.Space, mask: Any) -> Any:
    """Gymnasium insists on tuples of int8 arrays, where worlds also give lists and booleans."""
    if mask is None:
        return None
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _for_sampling(part, mask[key]) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple | gymnasium.spaces.MultiDiscrete):
        return tuple(_for_sampling(space[at], part) for at, part in enumerate(mask))
    if isinstance(space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiBinary):
        return np.asarray(mask, np.int8)
    return mask
