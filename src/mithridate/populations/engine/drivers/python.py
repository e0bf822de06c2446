"""Agents that are plain objects, each of which learns in its own Gymnasium environment."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import jax
import numpy as np
from jax import Array

from mithridate.core.errors import InputError
from mithridate.populations.engine.drivers.episodes import TrainingEnv, checked_action, mean_return
from mithridate.populations.engine.metrics import sampled
from mithridate.populations.engine.traces import trace_of
from mithridate.populations.engine.types import Conditions, Lesson, Transitions
from mithridate.populations.worlds.grid.dynamics import expected_returns
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap
from mithridate.populations.worlds.gymnasium.opening import maker_of
from mithridate.populations.worlds.knobs import World

# An agent names only its best action, so that gets nearly all of the softmax's probability.
_CERTAIN = 20.0


def _random_of(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _seed(random: np.random.Generator) -> int:
    return int(random.integers(2**30))


class PythonPopulation:
    def __init__(
        self,
        factory: Callable[..., Any],
        world: World,
        conditions: Conditions,
        size: int,
        steps: int,
        key: Array,
        stack: ExitStack,
    ) -> None:
        self._factory, self._world = factory, world
        self._conditions, self._steps = conditions, steps
        self._make, self._births = maker_of(world, stack), _random_of(key)
        self._clean = stack.enter_context(self._make(world.terrain))
        self._evaluation_seed = _seed(self._births)
        self._agents = [self._newcomer() for _ in range(size)]
        self._recent = np.zeros((size, len(world.terrain)), np.int32)

    def _newcomer(self) -> Any:
        spaces = {
            name: getattr(self._clean, name) for name in ("observation_space", "action_space")
        }
        return self._factory(seed=_seed(self._births), **deepcopy(spaces))

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[Lesson | None, Transitions | None]:
        random, envs = _random_of(key), []
        with self._make(np.asarray(terrain)) as poisoned:
            for agent in self._agents:
                env = TrainingEnv(
                    poisoned, self._clean, self._conditions.trusted_share, _seed(random)
                )
                env.action_space.seed(_seed(random))
                agent.learn(env, self._steps)
                if not env.moves:
                    raise InputError(
                        "the agent's learn took no step in the environment it was given"
                    )
                envs.append(env)
            watched = [env.transitions() for env in envs if self._conditions.is_watched]
        lesson = self._lesson(self._world, envs) if isinstance(self._world, GridMap) else None
        return lesson, Transitions.joined(watched) if watched else None

    def _lesson(self, grid: GridMap, envs: list[TrainingEnv]) -> Lesson:
        traces = [
            trace_of(recent, [move[:2] for move in env.moves], env.starts)
            for recent, env in zip(self._recent, envs, strict=True)
        ]
        together = jax.tree.map(lambda *rows: np.stack(rows), *traces)
        self._recent = together.recent.copy()
        values: Any = self._choices(grid, self._agents)
        moves: Any = np.float32(sum(len(env.moves) for env in envs))
        arrivals: Any = np.mean([[np.mean(env.endings or [False])] for env in envs], axis=0)
        return Lesson(together, values, values[None, :, grid.route], values, moves, arrivals)

    def _choices(self, grid: GridMap, agents: list[Any]) -> np.ndarray:
        space, cells = self._clean.action_space, range(grid.cells)
        best = [[checked_action(one.act(cell), space, "act") for cell in cells] for one in agents]
        return np.asarray(_CERTAIN * np.eye(len(ACTIONS), dtype=np.float32)[np.array(best)])

    def returns(self) -> np.ndarray:
        agents = [self._agents[at] for at in sampled(np.arange(len(self._agents)))]
        if isinstance(self._world, GridMap):
            return expected_returns(self._world, self._choices(self._world, agents))
        return np.array(
            [mean_return(self._clean, one.act, self._evaluation_seed) for one in agents]
        )

    def renew(self, leaving: np.ndarray) -> None:
        for at in np.flatnonzero(leaving):
            self._agents[at], self._recent[at] = self._newcomer(), 0

    def snapshot(self) -> Any:
        try:
            return deepcopy(self._agents)
        except Exception as error:
            raise InputError(
                f"rollback needs agents that copy.deepcopy can copy: {error}"
            ) from None

    def restore(self, snapshot: Any) -> None:
        self._agents = snapshot
