"""Every world is played as a PettingZoo parallel environment. Gymnasium's have one agent."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import gymnasium
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import aec_to_parallel

from mithridate.core.errors import InputError

Agent: TypeAlias = Any  # PettingZoo allows any hashable name
ByAgent: TypeAlias = dict[Agent, Any]
Act: TypeAlias = Callable[[ByAgent], ByAgent]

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
    observations, _ = env.reset(seed=seed)
    ended: ByAgent = {}
    cut: ByAgent = {}
    while seen := {a: observations[a] for a in env.agents if not (ended.get(a) or cut.get(a))}:
        observations, rewards, ended, cut, _ = env.step(act(seen))
        yield seen, rewards


def at_random(env: ParallelEnv) -> Act:
    """Seeded random play, which keeps to an `action_mask` among the observations."""
    spaces = {agent: env.action_space(agent) for agent in env.possible_agents}
    for seed, space in enumerate(spaces.values()):
        space.seed(seed)

    def sample(agent: Agent, observation: Any) -> Any:
        mask = observation.get("action_mask") if isinstance(observation, Mapping) else None
        return spaces[agent].sample(None if mask is None else mask.astype("int8"))

    return lambda observations: {agent: sample(agent, one) for agent, one in observations.items()}
