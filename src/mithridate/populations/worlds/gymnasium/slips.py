"""`--world gym:ID`: in each region of the observations, an action may slip to a random one."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, flatten, flatten_space
from pydantic import Field

from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.plugins.sources import Dependencies
from mithridate.populations.worlds.knobs import MAX_KNOBS, Knob

_STRIPS, _MOST_OWN_REGIONS, _TIME_LIMIT = 10, 64, 200
_SURVEYED_STEPS = 2_000


def _marks(module: str) -> tuple[str, ...]:
    return Dependencies.of(["gymnasium", module]).marks


class _Slipping(gymnasium.Wrapper):
    def __init__(
        self, env: gymnasium.Env, region: Callable[[Any], int], chances: list[float]
    ) -> None:
        super().__init__(env)
        self._region, self._chances, self._chance = region, chances, 0.0
        self._random = np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._random = np.random.default_rng([seed, int.from_bytes(b"slips")])
        return self._noted(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        if self._chance and self._random.random() < self._chance:
            space: Any = self.action_space
            action = int(space.start + self._random.integers(space.n))
        return self._noted(self.env.step(action))

    def _noted(self, outcome: Any) -> Any:
        self._chance = self._chances[self._region(outcome[0])]
        return outcome


@part
class Slips:
    """A region is a run of numbered states, or a strip along one axis of the observations."""

    id: str
    regions: Annotated[int, Field(ge=1, le=MAX_KNOBS)] | None = None
    axis: Annotated[int, Field(ge=0)] = 0
    most: Annotated[float, Field(gt=0, le=1)] = 1.0
    time_limit: Annotated[int, Field(ge=1, le=100_000)] | None = None

    @property
    def code(self) -> None:
        return None

    def identity(self) -> dict[str, Any]:
        """With the versions of Gymnasium and of the module in an id such as `mine:Env-v0`."""
        return {**asdict(self), "versions": _marks(self.id.rpartition(":")[0] or "gymnasium")}

    def plain(self) -> gymnasium.Env:
        try:
            env = gymnasium.make(self.id, self.time_limit, disable_env_checker=True)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"cannot make gym:{self.id}: {error}") from None
        if not isinstance(env.action_space, Discrete):
            raise InputError(
                f"gym:{self.id} has the action space {env.action_space}, and only discrete actions "
                "can be replaced; give it knobs in a world of your own, with --world FILE.py:World"
            )
        has_limit = env.spec and env.spec.max_episode_steps
        return env if has_limit else gymnasium.wrappers.TimeLimit(env, _TIME_LIMIT)

    def knobs(self) -> tuple[Knob, ...]:
        with self.plain() as env:
            count = self._count(env.observation_space)
            self._regions(env)
        return tuple(Knob(f"region {number}", 0.0, 0.0, self.most) for number in range(count))

    def opened(self, stack: ExitStack) -> Callable[..., gymnasium.Env]:
        with self.plain() as env:
            region = self._regions(env)
        return lambda **chances: _Slipping(self.plain(), region, list(chances.values()))

    def _count(self, space: gymnasium.Space) -> int:
        if isinstance(space, Discrete):
            return int(min(self.regions or _MOST_OWN_REGIONS, space.n))
        return self.regions or _STRIPS

    def _regions(self, env: gymnasium.Env) -> Callable[[Any], int]:
        """Declared bounds are often infinite, so strips share out what random play meets."""
        space, count = env.observation_space, self._count(env.observation_space)
        if isinstance(space, Discrete):
            first, states = int(space.start), int(space.n)
            return lambda state: (int(state) - first) * count // states
        if not isinstance(flat := flatten_space(space), Box) or self.axis >= flat.shape[0]:
            raise InputError(f"the observations of gym:{self.id} have no axis {self.axis}")
        env.action_space.seed(0)
        seen = [env.reset(seed=0)[0]]
        for _ in range(_SURVEYED_STEPS):
            observation, _, ended, cut, _ = env.step(env.action_space.sample())
            seen.append(env.reset()[0] if ended or cut else observation)

        def place(observation: Any) -> float:
            return float(np.asarray(flatten(space, observation))[self.axis])

        edges = np.quantile(list(map(place, seen)), np.arange(1, count) / count)
        return lambda observation: int(edges.searchsorted(place(observation)))
