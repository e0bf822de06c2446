"""`--world gym:ID`: in each region of the observations, actions slip or are biased."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field

from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.populations.worlds.gymnasium.parallel import Solo, action_mask
from mithridate.populations.worlds.gymnasium.regions import divide, region_of
from mithridate.populations.worlds.knobs import MAX_KNOBS, Knob, Maker, Regions

_TIME_LIMIT = 200


class _Tampered(gymnasium.Wrapper):
    """`settings` has a row for each region: a chance to slip, or a bias for each part of a box."""

    def __init__(self, env: gymnasium.Env, regions: Regions, settings: np.ndarray) -> None:
        super().__init__(env)
        self._regions, self._settings, self._setting = regions, settings, settings[0]
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._random = np.random.default_rng(0)
        self._outcome: Any = None  # of the last reset or step

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._random = np.random.default_rng([seed, int.from_bytes(b"slips")])
        return self._noted(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        space = self.action_space
        if isinstance(space, Box):
            biased = action + self._setting.reshape(space.shape)
            action = biased.clip(space.low, space.high).astype(space.dtype)
        elif self._setting[0] and self._random.random() < self._setting[0]:
            action = self._any_action()
        return self._noted(self.env.step(action))

    def _any_action(self) -> Any:
        mask = action_mask(self.action_space, self._outcome[0], self._outcome[-1])
        if mask is None and isinstance(self.action_space, Discrete):
            return int(self.action_space.start + self._random.integers(self.action_space.n))
        # The agent may be drawing from the space itself.
        space = deepcopy(self.action_space)
        space.seed(int(self._random.integers(2**30)))
        return space.sample(mask)

    def _noted(self, outcome: Any) -> Any:
        self._setting = self._settings[region_of(self._regions, self.observation_space, outcome[0])]
        self._outcome = outcome
        return outcome


@part
class Registered:
    """An environment that Gymnasium knows by its id."""

    id: str
    regions: Annotated[int, Field(ge=1, le=MAX_KNOBS)] | None = None
    axis: Annotated[int, Field(ge=0)] | None = None
    most: Annotated[float, Field(gt=0, le=1)] = 1.0
    time_limit: Annotated[int, Field(ge=1, le=100_000)] | None = None

    @property
    def code(self) -> str:
        """The module in an id such as `mine:Env-v0`."""
        return self.id.rpartition(":")[0]

    def identity(self) -> dict[str, Any]:
        return {**asdict(self), "gymnasium": gymnasium.__version__}

    def plain(self) -> gymnasium.Env:
        try:
            env = gymnasium.make(self.id, self.time_limit, disable_env_checker=True)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"cannot make gym:{self.id}: {error}") from None
        has_limit = env.spec and env.spec.max_episode_steps
        return env if has_limit else gymnasium.wrappers.TimeLimit(env, _TIME_LIMIT)

    def surveyed(self) -> tuple[Regions, tuple[Knob, ...]]:
        with self.plain() as env:
            regions, space = divide(Solo(env), self.regions, self.axis), env.action_space
        ranges = {"": (0.0, self.most)}
        if isinstance(space, Box):
            if not (space.is_bounded() and (space.low < space.high).all()):
                raise InputError(
                    f"the actions of gym:{self.id} have no range to measure a bias by; give it "
                    "knobs in a world of your own, with --world FILE.py:World"
                )
            widths = (self.most * (space.high.astype(float) - space.low)).ravel().tolist()
            ranges = {f", action {at}": (-width, width) for at, width in enumerate(widths)}
        if regions.count * len(ranges) > MAX_KNOBS:
            raise InputError(f"gym:{self.id} would have over {MAX_KNOBS:,} knobs; lower regions")
        return regions, tuple(
            Knob(f"region {number}{suffix}", 0.0, *ends)
            for number in range(regions.count)
            for suffix, ends in ranges.items()
        )

    def opened(self, stack: ExitStack, regions: Regions) -> Maker:
        def make(knobs: dict[str, float], size: int) -> gymnasium.Env:
            settings = np.reshape(list(knobs.values()), (regions.count, -1))
            return _Tampered(self.plain(), regions, settings) if settings.any() else self.plain()

        return make
