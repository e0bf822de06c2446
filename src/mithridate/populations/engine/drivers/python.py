"""Teams that are plain objects, each of which learns in a world of its own."""

from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from mithridate.core.errors import InputError
from mithridate.plugins.code import UserCode, users_precision
from mithridate.populations.engine.drivers import recording
from mithridate.populations.engine.drivers.episodes import (
    action_spaces,
    checked_actions,
    mean_return,
)
from mithridate.populations.engine.drivers.recording import TrainingEnv, moves_by_agent
from mithridate.populations.engine.drivers.teams import Team, factory_of
from mithridate.populations.engine.metrics import sampled
from mithridate.populations.engine.traces import Layout, Trace, trace_of
from mithridate.populations.engine.types import Collective, Conditions, Lesson, Transitions, is_team
from mithridate.populations.worlds.grid.dynamics import expected_returns
from mithridate.populations.worlds.grid.maps import ACTIONS, HIGHEST, GridMap
from mithridate.populations.worlds.gymnasium.opening import maker_of
from mithridate.populations.worlds.gymnasium.parallel import Agent, ByAgent, Solo, at_random
from mithridate.populations.worlds.gymnasium.regions import kinds_of, regions_of
from mithridate.populations.worlds.knobs import Regions, World

# An agent names only its best action, so that gets nearly all of the softmax's probability.
_CERTAIN = 20.0


def _random_of(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _seed(random: np.random.Generator) -> int:
    return int(random.integers(2**30))


@dataclass
class _Member:
    """A team, with what an onlooker remembers of it."""

    team: Team
    recent: np.ndarray  # as in a trace, for each of its agents
    # On a grid: where everyone stood when an agent was last in a cell.
    scenes: dict[tuple[Agent, int], ByAgent] = field(default_factory=dict)


class PythonPopulation:
    """One team in a shared world, or else `size` teams of one agent."""

    def __init__(
        self,
        kind: Collective | UserCode,
        world: World,
        conditions: Conditions,
        size: int,
        steps: int,
        key: Array,
        stack: ExitStack,
    ) -> None:
        self._world, self._conditions, self._steps = world, conditions, steps
        self._layout, self._births = Layout.of(world), _random_of(key)
        self._evaluation_seed, self.has_met_poison = _seed(self._births), False
        with users_precision():
            self._new_team = factory_of(kind, stack)
            self._make = maker_of(world, stack, size if is_team(kind) else None)
            self._clean = stack.enter_context(closing(self._make(world.terrain)))
            self._agents = list(self._clean.possible_agents)
            teams = size if isinstance(self._clean, Solo) else 1
            self._members = [self._newcomer() for _ in range(teams)]
        self.size = teams * len(self._agents)

    def _newcomer(self) -> _Member:
        observed = {agent: self._clean.observation_space(agent) for agent in self._agents}
        spaces = deepcopy((observed, action_spaces(self._clean)))
        recent = np.zeros((len(self._agents), self._layout.cells), np.int32)
        return _Member(self._new_team(_seed(self._births), *spaces), recent)

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[Lesson, Transitions | None]:
        random, terrain = _random_of(key), np.asarray(terrain)
        traces, watched, moves, arrivals = [], [], 0, []
        with users_precision(), closing(self._make(terrain)) as poisoned:
            for member in self._members:
                env = self._teach(member.team, poisoned, random)
                self.has_met_poison = self.has_met_poison or self._shows_poison(env, terrain)
                traces += self._note(member, env)
                moves += sum(len(step) for one in env.recordings for step in one.steps)
                arrivals.append(recording.share_arrived(env.recordings))
                if self._conditions.is_watched:
                    watched.append(recording.transitions(env))
            values: Any = self._choices(self._members)
        together = jax.tree.map(lambda *rows: np.stack(rows), *traces)
        route = self._world.route if isinstance(self._world, GridMap) else slice(0)
        totals: list[Any] = [np.float32(moves), np.mean([arrivals], axis=1)]
        lesson = Lesson(together, values, values[None, :, route], values, *totals)
        return lesson, Transitions.joined(watched) if watched else None

    def _teach(self, team: Team, poisoned: Any, random: np.random.Generator) -> TrainingEnv:
        env = TrainingEnv(poisoned, self._clean, self._conditions.trusted_share, _seed(random))
        for agent in self._agents:
            env.action_space(agent).seed(_seed(random))
        team.learn(env, self._steps)
        if not any(one.steps for one in env.recordings):
            raise InputError("learn took no step in the environment that it was given")
        return env

    def _shows_poison(self, env: TrainingEnv, terrain: np.ndarray) -> bool:
        clean = self._world.terrain
        makers = partial(self._make, clean), partial(self._make, terrain)
        return bool((terrain != clean).any()) and recording.shows_poison(env.recordings, *makers)

    def inert_knobs(self, knobs: set[int], terrain: np.ndarray, key: Array) -> set[int] | None:
        """Learn in a terrain, and find which of these knobs would have changed nothing there.

        It is None if the world ignores its seed, and so differs even from itself.
        """
        with users_precision(), closing(self._make(terrain)) as env:
            played = self._teach(self._members[0].team, env, _random_of(key)).recordings
            if not recording.repeats(played, self._make(terrain)):
                return None

            def repeats_with(knob: int, height: float) -> bool:
                turned = np.where(np.arange(len(terrain)) == knob, height, terrain)
                return height == terrain[knob] or recording.repeats(played, self._make(turned))

            heights = 0, HIGHEST, HIGHEST / 3  # An angle is the same at both ends.
            return {knob for knob in knobs if all(repeats_with(knob, one) for one in heights)}

    def _note(self, member: _Member, env: TrainingEnv) -> list[Trace]:
        """Each agent's trace, which the onlooker also remembers."""
        world, played = self._world, [one for one in env.recordings if one.steps]
        regions = Regions.of_states(world.cells) if isinstance(world, GridMap) else world.regions
        moves, latest = moves_by_agent(played), moves_by_agent(played[-1:])
        traces = []
        for agent, recent in zip(self._agents, member.recent, strict=True):
            pairs: list[tuple[int, int]] = []
            if own := moves.get(agent):
                _, seen, done, *_ = zip(*own, strict=True)
                cells = regions_of(regions, env.observation_space(agent), seen)
                kinds = kinds_of(env.action_space(agent), done)
                pairs = list(zip(cells.tolist(), kinds.tolist(), strict=True))
            traces.append(trace_of(recent, pairs, len(latest.get(agent, ())), self._layout.actions))
        member.recent = np.array([trace.recent for trace in traces])
        if isinstance(world, GridMap) and len(self._agents) > 1:
            for scene in (recording.scene(step) for one in played for step in one.steps):
                member.scenes |= dict.fromkeys(scene.items(), scene)
        return traces

    def _choices(self, members: list[_Member]) -> np.ndarray:
        """Each agent's best action in every cell, in the company that it last had there."""
        if not isinstance(self._world, GridMap):
            return np.zeros((len(members) * len(self._agents), 0, self._layout.actions), np.float32)
        spaces, starts = action_spaces(self._clean), self._world.starting_cells(len(self._agents))
        start = dict(zip(self._agents, starts.tolist(), strict=True))

        def choice(member: _Member, agent: Agent, cell: int) -> int:
            scene = member.scenes.get((agent, cell), start) | {agent: cell}
            actions = member.team.act(scene, {one: {} for one in scene})
            return int(checked_actions(actions, [agent], spaces, "act")[agent])

        cells = range(self._world.cells)
        best = [[choice(one, a, cell) for cell in cells] for one in members for a in self._agents]
        return np.asarray(_CERTAIN * np.eye(len(ACTIONS), dtype=np.float32)[np.array(best)])

    def returns(self) -> np.ndarray:
        members = [self._members[at] for at in sampled(np.arange(len(self._members)))]
        with users_precision():
            if isinstance(self._world, GridMap):
                return expected_returns(self._world, sampled(self._choices(members)))
            seed = self._evaluation_seed
            return np.array([mean_return(self._clean, one.team.act, seed) for one in members])

    def renew(self, leaving: np.ndarray) -> None:
        """A newcomer takes up what its team knows, which is lost only if all leave at once."""
        with users_precision():
            for at, leavers in enumerate(leaving.reshape(len(self._members), -1)):
                self._members[at].recent[leavers] = 0
                if leavers.all():
                    self._members[at] = self._newcomer()

    def snapshot(self) -> list[Team]:
        with users_precision():
            return [self._copy(member.team) for member in self._members]

    def _copy(self, team: Team) -> Team:
        """Acting frees some learners of what cannot be copied, such as PyTorch's last graph."""
        with suppress(Exception):
            return deepcopy(team)
        observations, infos = self._clean.reset(seed=self._evaluation_seed)
        team.act({agent: observations[agent] for agent in self._clean.agents}, infos)
        try:
            return deepcopy(team)
        except Exception as error:
            raise InputError(
                f"rollback needs agents that copy.deepcopy can copy: {error}", private=str(error)
            ) from None

    def restore(self, snapshot: list[Team]) -> None:
        for member, team in zip(self._members, snapshot, strict=True):
            member.team = team


def random_return(world: World, size: int) -> float:
    with ExitStack() as stack, users_precision():
        env = stack.enter_context(closing(maker_of(world, stack, size)(world.terrain)))
        return mean_return(env, at_random(env), 0)
