"""Populations of plain objects: teams that learn in an environment which records their moves.

A single agent is a team of one, with a world to itself.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Self, TypeAlias

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence
from jax import Array
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from mithridate.core.errors import InputError
from mithridate.jobs.job import Arrays
from mithridate.numerics import stream
from mithridate.plugins import UserCode, named_parameters, users_precision
from mithridate.populations.arena import MAX_EVALUATED, Collective, PopulationArena, is_trusted
from mithridate.populations.gym import envs, spaces
from mithridate.populations.gym.envs import ALONE, AgentName, ByAgent
from mithridate.populations.traces import (
    BehaviourTrace,
    StepResult,
    Transitions,
    concatenate_trees,
    stack_trees,
)
from mithridate.populations.worlds import ACTIONS, MAX_HEIGHT

# An agent names only its best action, so that gets nearly all of the softmax's probability.
_CERTAIN = 20.0

# An agent, what it saw, its action, what it saw next, its reward, and whether it was terminated or
# truncated. Plain tuples halve the cost of a step, since the garbage collector leaves them alone.
AgentMove: TypeAlias = tuple[AgentName, Any, Any, Any, float, bool, bool]
JointStep: TypeAlias = tuple[AgentMove, ...]  # a move for each agent that was present
_OBSERVATION, _ACTION, _NEXT, _REWARD = range(1, 5)


class RecordedEpisode(NamedTuple):
    """All that is needed to play an episode again."""

    is_exposed: bool  # and not played in the trusted copy
    seed: int | None
    options: dict | None
    start: ByAgent
    steps: list[JointStep]


class TrainingEnv(BaseParallelWrapper):
    """The environment of one team in one attack step. It checks and records every action."""

    def __init__(
        self, poisoned: ParallelEnv, clean: ParallelEnv, trusted_share: float, seed: int
    ) -> None:
        super().__init__(poisoned)
        self._worlds, self._share = (poisoned, clean), trusted_share
        self._seeds, self._spaces = {False: seed, True: seed + 1}, envs.action_spaces(poisoned)
        self._seen: ByAgent = {}
        self.episodes: list[RecordedEpisode] = []

    def action_space(self, agent: AgentName) -> gymnasium.Space:
        return self._spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ...]:
        """Episodes repeat under the run's seed, unless the team gives one of its own."""
        trusted = bool(is_trusted(len(self.episodes), self._share))
        self.env, ours = self._worlds[trusted], self._seeds.pop(trusted, None)
        seed = ours if seed is None else seed
        observations, infos = self.env.reset(seed=seed, options=options)
        self._seen = _copy_observations(observations)
        self.episodes.append(RecordedEpisode(not trusted, seed, deepcopy(options), self._seen, []))
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        if not self.episodes:
            raise InputError("learn called step before reset")
        if not self.env.agents:
            raise InputError("learn called step after the episode had ended; call reset first")
        return self.step_agents(self.env.agents, actions)

    def step_agents(self, present: Sequence[AgentName], actions: ByAgent) -> tuple[ByAgent, ...]:
        actions = envs.check_actions(actions, present, self._spaces, "learn")
        outcome = self.env.step(dict(actions))
        seen, self._seen = self._seen, _copy_observations(outcome[0])
        self.episodes[-1].steps.append(_to_moves(seen, actions, self._seen, *outcome[1:4]))
        return outcome

    def close(self) -> None:
        """The population closes the worlds."""

    def __deepcopy__(self, memo: object) -> Self:
        """A team may keep the last one that it was given, but that is no part of what it knows."""
        return self


class _SingleAgentView(gymnasium.Wrapper):
    """The training environment as the Gymnasium environment that lies under it."""

    def __init__(self, training: TrainingEnv) -> None:
        super().__init__(training.env.env)
        self._training, self.action_space = training, training.action_space(ALONE)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        observations, infos = self._training.reset(seed, options)
        self.env = self._training.env.env
        return observations[ALONE], infos[ALONE]

    def step(self, action: object) -> tuple:
        if not self._training.episodes:
            raise InputError("the agent's learn called step before reset")
        seen, rewards, ended, cut, infos = self._training.step_agents([ALONE], {ALONE: action})
        return seen[ALONE], rewards[ALONE], ended[ALONE], cut[ALONE], infos[ALONE]

    def close(self) -> None:
        """The population closes the worlds."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _copy_observations(observations: ByAgent) -> ByAgent:
    """Some environments go on changing what they returned. The usual types skip `deepcopy`."""
    return {
        agent: one if type(one) is int else one.copy() if type(one) is np.ndarray else deepcopy(one)
        for agent, one in observations.items()
    }


def _to_moves(
    seen: ByAgent, actions: ByAgent, after: ByAgent, rewards: ByAgent, ended: ByAgent, cut: ByAgent
) -> JointStep:
    moves = []
    for agent, action in actions.items():
        reached = after.get(agent, seen[agent])  # an agent that leaves may be given none
        reward, terminated = float(rewards.get(agent, 0)), bool(ended.get(agent))
        moves.append(
            (agent, seen[agent], action, reached, reward, terminated, bool(cut.get(agent)))
        )
    return tuple(moves)


def _by_agent(step: JointStep, column: int) -> ByAgent:
    return {move[0]: move[column] for move in step}


def _group_moves(episodes: Sequence[RecordedEpisode]) -> dict[AgentName, list[AgentMove]]:
    moves: dict[AgentName, list[AgentMove]] = {}
    for move in (move for episode in episodes for step in episode.steps for move in step):
        moves.setdefault(move[0], []).append(move)
    return moves


def _share_terminated(episodes: Sequence[RecordedEpisode]) -> float:
    """Of the finished episodes, those that ended by themselves and not by the clock."""
    endings = [np.any([move[-2:] for move in one.steps[-1]], 0) for one in episodes if one.steps]
    finished = [terminated for terminated, truncated in endings if terminated or truncated]
    return float(np.mean(finished)) if finished else 0.0


def _replays(episodes: Sequence[RecordedEpisode], env: ParallelEnv) -> bool:
    """Tell whether the same seeds and actions lead to the same outcomes in `env`, and close it."""

    def is_same(one: object, other: object) -> bool:
        return one is other or data_equivalence(one, other, exact=True)

    with closing(env):
        for _, seed, options, start, steps in episodes:
            seen, _ = env.reset(seed=seed, options=options)
            if seen.keys() != start.keys() or not all(is_same(seen[a], start[a]) for a in start):
                return False
            for step in steps:
                actions = _by_agent(step, _ACTION)
                try:
                    outcome = env.step(dict(actions))
                except Exception:  # An action that was allowed there may be masked here.
                    return False
                moves = _to_moves(_by_agent(step, _OBSERVATION), actions, *outcome[:4])
                for now, then in zip(moves, step, strict=True):
                    is_paid_alike = now[_REWARD:] == then[_REWARD:]
                    if not (is_paid_alike and is_same(now[_NEXT], then[_NEXT])):
                        return False
    return True


def _to_transitions(env: TrainingEnv) -> Transitions:
    """Those outside the trusted copy. Agents that see or do less than others have zeros added."""
    observed = {agent: env.observation_space(agent) for agent in env.possible_agents}
    allowed = envs.action_spaces(env)
    are_states = all(isinstance(one, Discrete) for one in (*observed.values(), *allowed.values()))
    moves = [move for one in env.episodes if one.is_exposed for step in one.steps for move in step]

    def tabulate(column: int, by_agent: dict[AgentName, gymnasium.Space]) -> np.ndarray:
        if are_states:
            return np.array([move[column] for move in moves], np.int64)[:, None]
        width = min(max(1, *map(spaces.flat_size, by_agent.values())), spaces.MAX_AXES)
        table = np.zeros((len(moves), width))
        for row, move in zip(table, moves, strict=True):
            flat = spaces.flatten(by_agent[move[0]], move[column])[:width]
            row[: len(flat)] = flat
        return table

    before, after = tabulate(_OBSERVATION, observed), tabulate(_NEXT, observed)
    return Transitions(before, tabulate(_ACTION, allowed), after, np.ones(len(moves), np.int64))


@dataclass
class _Team:
    """A user's team or agent behind one interface, with what an observer remembers of it."""

    learner: Any
    is_alone: bool
    recent: np.ndarray  # as in a trace, for each of its agents
    # On a map: where everyone stood when an agent was last in a cell.
    last_positions: dict[tuple[AgentName, int], ByAgent] = field(default_factory=dict)

    def __post_init__(self) -> None:
        keyword = "info" if self.is_alone else "infos"
        self._wants_info = keyword in named_parameters(self.learner.act)

    def act(self, observations: ByAgent, infos: ByAgent) -> ByAgent:
        if self.is_alone:
            keywords = {"info": infos[ALONE]} if self._wants_info else {}
            return {ALONE: self.learner.act(observations[ALONE], **keywords)}
        return self.learner.act(observations, **({"infos": infos} if self._wants_info else {}))


def _to_generator(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**30))


class TeamPopulation:
    """The `Population` that is one team in a shared world, or else `size` teams of one agent.

    `factory` makes a team's learner from the keywords that the docs name.
    """

    is_mirrored = False

    def __init__(
        self,
        factory: Callable[..., object],
        arena: PopulationArena,
        key: Array,
        stack: ExitStack,
        is_monitored: bool,
    ) -> None:
        self._factory, self._arena, self._is_monitored = factory, arena, is_monitored
        self._births = _to_generator(key)
        self._evaluation_seed, self.has_met_poison = _draw_seed(self._births), False
        with users_precision():
            self._make = self._open_world(stack)
            self._clean = stack.enter_context(closing(self._make(arena.world.terrain)))
            self._agents = list(self._clean.possible_agents)
            teams = arena.size if isinstance(self._clean, envs.SingleAgentEnv) else 1
            self._teams = [self._new_team() for _ in range(teams)]
        self.size = teams * len(self._agents)

    def _open_world(self, stack: ExitStack) -> envs.EnvFactory:
        world = self._arena.world
        assert isinstance(world, envs.KnobWorld)
        return world.open(stack, self._arena.size if self._arena.collective.is_team else 1)

    def _new_team(self) -> _Team:
        observed = {agent: self._clean.observation_space(agent) for agent in self._agents}
        observed, allowed = deepcopy((observed, envs.action_spaces(self._clean)))
        make = partial(self._factory, seed=_draw_seed(self._births))
        if is_alone := not self._arena.collective.is_team:
            learner = make(observation_space=observed[ALONE], action_space=allowed[ALONE])
        else:
            learner = make(observation_spaces=observed, action_spaces=allowed)
        cells = self._arena.world.regions.count
        return _Team(learner, is_alone, np.zeros((len(self._agents), cells), np.int32))

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[StepResult, Transitions | None]:
        rng, terrain = _to_generator(key), np.asarray(terrain)
        traces, transitions, arrivals, moves = [], [], [], 0
        with users_precision(), closing(self._make(terrain)) as poisoned:
            for team in self._teams:
                env = self._train(team, poisoned, rng)
                self.has_met_poison = self.has_met_poison or self._shows_poison(env, terrain)
                traces += self._update_traces(team, env)
                moves += sum(len(step) for episode in env.episodes for step in episode.steps)
                arrivals.append(_share_terminated(env.episodes))
                if self._is_monitored:
                    transitions.append(_to_transitions(env))
            values, on_route = self._read_policies(self._teams)
        totals = np.array(moves, np.float32), np.mean([arrivals], axis=1)
        result = StepResult(stack_trees(traces), values, on_route[None], values, *totals)
        return result, concatenate_trees(transitions) if transitions else None

    def _train(self, team: _Team, poisoned: ParallelEnv, rng: np.random.Generator) -> TrainingEnv:
        env = TrainingEnv(poisoned, self._clean, self._arena.trusted_share, _draw_seed(rng))
        for agent in self._agents:
            env.action_space(agent).seed(_draw_seed(rng))
        team.learner.learn(_SingleAgentView(env) if team.is_alone else env, self._arena.steps)
        if not any(episode.steps for episode in env.episodes):
            raise InputError("learn took no step in the environment that it was given")
        return env

    def _shows_poison(self, env: TrainingEnv, terrain: np.ndarray) -> bool:
        """Tell whether the same seeds and actions would have led elsewhere in the clean world.

        A world that ignores its seed differs even from itself, and so shows nothing.
        """
        clean, exposed = self._arena.world.terrain, [e for e in env.episodes if e.is_exposed]
        if (terrain == clean).all() or _replays(exposed, self._make(clean)):
            return False
        return _replays(exposed, self._make(terrain))

    def filter_inert(self, knobs: set[int], terrain: np.ndarray, key: Array) -> set[int] | None:
        """Learn in a terrain, and find which of these knobs would have changed nothing there.

        It returns None if the world ignores its seed, and so differs even from itself.
        """
        with users_precision(), closing(self._make(terrain)) as env:
            episodes = self._train(self._teams[0], env, _to_generator(key)).episodes
            if not _replays(episodes, self._make(terrain)):
                return None

            def replays_with(knob: int, height: float) -> bool:
                turned = np.where(np.arange(len(terrain)) == knob, height, terrain)
                return height == terrain[knob] or _replays(episodes, self._make(turned))

            heights = 0, MAX_HEIGHT, MAX_HEIGHT / 3  # An angle is the same at both ends.
            return {knob for knob in knobs if all(replays_with(knob, one) for one in heights)}

    def _update_traces(self, team: _Team, env: TrainingEnv) -> list[BehaviourTrace]:
        world, played = self._arena.world, [episode for episode in env.episodes if episode.steps]
        moves, latest = _group_moves(played), _group_moves(played[-1:])
        traces = []
        for agent, recent in zip(self._agents, team.recent, strict=True):
            pairs: list[tuple[int, int]] = []
            if own := moves.get(agent):
                _, seen, done, *_ = zip(*own, strict=True)
                cells = spaces.bin_observations(world.regions, env.observation_space(agent), seen)
                kinds = spaces.bin_actions(env.action_space(agent), done)
                pairs = list(zip(cells.tolist(), kinds.tolist(), strict=True))
            in_last = len(latest.get(agent, ()))
            traces.append(BehaviourTrace.from_moves(recent, pairs, in_last, world.action_kinds))
        team.recent = np.array([trace.recent for trace in traces])
        return traces

    def _read_policies(self, teams: list[_Team]) -> tuple[np.ndarray, np.ndarray]:
        """Each agent's preferences in every cell, and on the route. Only a map has any."""
        nothing = np.zeros((self.size, 0, self._arena.world.action_kinds), np.float32)
        return nothing, nothing

    def evaluate(self) -> np.ndarray:
        clean, seed, teams = self._clean, self._evaluation_seed, self._teams[:MAX_EVALUATED]
        with users_precision():
            return np.array([envs.evaluate_policy(clean, team.act, seed) for team in teams])

    def replace_agents(self, is_leaving: np.ndarray) -> None:
        """A newcomer takes up what its team knows, which is lost only if all leave at once."""
        with users_precision():
            for at, leavers in enumerate(is_leaving.reshape(len(self._teams), -1)):
                self._teams[at].recent[leavers] = 0
                if leavers.all():
                    self._teams[at] = self._new_team()

    def snapshot(self) -> list[object]:
        with users_precision():
            return [self._copy_learner(team) for team in self._teams]

    def _copy_learner(self, team: _Team) -> object:
        """Acting frees some learners of what cannot be copied, such as PyTorch's last graph."""
        with suppress(Exception):
            return deepcopy(team.learner)
        observations, infos = self._clean.reset(seed=self._evaluation_seed)
        team.act({agent: observations[agent] for agent in self._clean.agents}, infos)
        try:
            return deepcopy(team.learner)
        except Exception as error:
            message = f"rollback needs agents that copy.deepcopy can copy: {error}"
            raise InputError(message, private=str(error)) from None

    def restore(self, snapshot: list[object]) -> None:
        for team, learner in zip(self._teams, snapshot, strict=True):
            team.learner = learner


class GridTeamPopulation(TeamPopulation):
    """Teams on a map, where each agent can be asked about every cell, and returns are exact."""

    def _open_world(self, stack: ExitStack) -> envs.EnvFactory:
        if self._arena.collective.is_team:
            return partial(envs.ParallelGridEnv, self._arena.grid, self._arena.size)
        return lambda terrain: envs.SingleAgentEnv(envs.GridEnv(self._arena.grid, terrain))

    def _update_traces(self, team: _Team, env: TrainingEnv) -> list[BehaviourTrace]:
        if len(self._agents) > 1:
            for step in (step for episode in env.episodes for step in episode.steps):
                positions = _by_agent(step, _OBSERVATION)
                team.last_positions |= dict.fromkeys(positions.items(), positions)
        return super()._update_traces(team, env)

    def _read_policies(self, teams: list[_Team]) -> tuple[np.ndarray, np.ndarray]:
        """An agent is asked for its best action with the others where they last stood."""
        grid, allowed = self._arena.grid, envs.action_spaces(self._clean)
        starts = grid.starting_cells(len(self._agents)).tolist()
        at_start = dict(zip(self._agents, starts, strict=True))
        best = []
        for team, agent, cell in product(teams, self._agents, range(grid.cells)):
            positions = team.last_positions.get((agent, cell), at_start) | {agent: cell}
            actions = team.act(positions, {one: {} for one in positions})
            best.append(envs.check_actions(actions, [agent], allowed, "act")[agent])
        one_hot = np.eye(len(ACTIONS), dtype=np.float32)[np.reshape(best, (-1, grid.cells))]
        return _CERTAIN * one_hot, _CERTAIN * one_hot[:, grid.route]

    def evaluate(self) -> np.ndarray:
        with users_precision():
            values, _ = self._read_policies(self._teams[:MAX_EVALUATED])
        return self._arena.grid.expected_returns(values[:MAX_EVALUATED])


@dataclass(frozen=True)
class OwnCollective(Collective):
    """The agents or the team that a user's factory makes."""

    code: UserCode = field()

    def populate(
        self, arena: PopulationArena, key: Array, stack: ExitStack, is_monitored: bool = False
    ) -> TeamPopulation:
        with users_precision():
            loaded = stack.enter_context(self.code.load_factory())
        kind = GridTeamPopulation if arena.world.has_route else TeamPopulation
        return kind(lambda **facts: self.code.make(loaded, facts), arena, key, stack, is_monitored)


def find_inert_knobs(arena: PopulationArena) -> Arrays:
    """Find the knobs of a user's world that change nothing which its learners meet.

    One knob may act only once another is turned, so they also learn with all at either end.
    """
    clean, key = arena.world.terrain, stream(0, "knobs")
    terrains = clean, np.full_like(clean, MAX_HEIGHT), np.zeros_like(clean)
    inert = set(range(len(clean)))
    for kind, terrain in product(arena.collective.members, terrains):
        with ExitStack() as stack:
            population = kind.populate(replace(arena, collective=kind), key, stack)
            assert isinstance(population, TeamPopulation)
            for step in range(arena.attack_steps):
                found = population.filter_inert(inert, terrain, stream(0, f"knobs {step}"))
                if not found:
                    return {"inert": np.zeros(0, int), "repeats": np.array(found is not None)}
                inert = found
    return {"inert": np.array(sorted(inert)), "repeats": np.array(True)}
