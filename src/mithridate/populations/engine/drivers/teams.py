"""Teams, and a single agent as a team of one."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol, Self

import gymnasium

from mithridate.core.errors import InputError
from mithridate.plugins.code import UserCode, named_parameters
from mithridate.populations.engine.drivers.recording import TrainingEnv
from mithridate.populations.engine.types import Collective, is_team
from mithridate.populations.worlds.gymnasium.parallel import ALONE, ByAgent


class Team(Protocol):
    def learn(self, env: TrainingEnv, steps: int) -> None: ...

    def act(self, observations: ByAgent, infos: ByAgent) -> ByAgent: ...


NewTeam = Callable[[int, ByAgent, ByAgent], Team]  # from a seed, and the two spaces of each agent


def factory_of(kind: Collective | UserCode, stack: ExitStack) -> NewTeam:
    loaded: Any = stack.enter_context(kind.loaded()) if isinstance(kind, UserCode) else None

    def make(**facts: Any) -> Any:
        if isinstance(kind, UserCode):
            return kind.make(loaded, facts)
        assert kind.new_agent is not None
        return kind.new_agent(**facts)

    def new_team(seed: int, observed: ByAgent, done: ByAgent) -> Team:
        if is_team(kind):
            return _UsersTeam(make(seed=seed, observation_spaces=observed, action_spaces=done))
        return _TeamOfOne(
            make(seed=seed, observation_space=observed[ALONE], action_space=done[ALONE])
        )

    return new_team


class _UsersTeam:
    """Its `act` is also given `infos`, which may hold action masks, if it names that."""

    def __init__(self, team: Any) -> None:
        self._team, self._wants_infos = team, "infos" in named_parameters(team.act)

    def learn(self, env: TrainingEnv, steps: int) -> None:
        self._team.learn(env, steps)

    def act(self, observations: ByAgent, infos: ByAgent) -> Any:
        if self._wants_infos:
            return self._team.act(observations, infos=infos)
        return self._team.act(observations)


class _TeamOfOne:
    def __init__(self, agent: Any) -> None:
        self._agent, self._wants_info = agent, "info" in named_parameters(agent.act)

    def learn(self, env: TrainingEnv, steps: int) -> None:
        self._agent.learn(_OwnView(env), steps)

    def act(self, observations: ByAgent, infos: ByAgent) -> ByAgent:
        if self._wants_info:
            return {ALONE: self._agent.act(observations[ALONE], info=infos[ALONE])}
        return {ALONE: self._agent.act(observations[ALONE])}


class _OwnView(gymnasium.Wrapper):
    """The training environment as the Gymnasium environment that lies under it."""

    def __init__(self, training: TrainingEnv) -> None:
        super().__init__(training.env.env)
        self._training, self.action_space = training, training.action_space(ALONE)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self._training.reset(seed, options)
        self.env = self._training.env.env
        return observations[ALONE], infos[ALONE]

    def step(self, action: Any) -> Any:
        if not self._training.recordings:
            raise InputError("the agent's learn called step before reset")
        seen, rewards, ended, cut, infos = self._training.step_as([ALONE], {ALONE: action})
        return seen[ALONE], rewards[ALONE], ended[ALONE], cut[ALONE], infos[ALONE]

    def close(self) -> None:
        """The population closes the worlds."""

    def __deepcopy__(self, memo: object) -> Self:
        return self
