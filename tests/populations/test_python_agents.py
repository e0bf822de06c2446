"""What the referee owes a user's agent, and the worlds that `gym:` makes."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

from mithridate import InputError, plugins
from mithridate.gym import GridEnv
from mithridate.plugins.finding import from_any
from mithridate.populations.arena import FixedTerrain, PopulationArena
from mithridate.populations.attacks import ATTACKS, RandomWalk
from mithridate.populations.collectives import implicit
from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.gym.envs import load_world
from mithridate.populations.gym.spaces import bin_actions, bin_observations
from mithridate.populations.gym.teams import OwnCollective, TrainingEnv
from mithridate.populations.study import prepare, score
from mithridate.populations.worlds import Regions, load_map

OWN = Path(__file__).parent / "own.py"
PAPER, KEY = load_map("paper"), jax.random.key(0)


def agent(name):
    return OwnCollective(from_any("agent", f"{OWN}:{name}"))


def arena_in(world, learner="QLearner"):
    return PopulationArena(load_world(f"{OWN}:{world}", world), agent(learner), 1, 3, steps=200)


@pytest.mark.parametrize(
    ("world", "is_met"), [("Hall", True), ("DeadHall", False), ("DeadUnseededHall", False)]
)
def test_poison_is_met_only_where_a_knob_changes_what_follows_an_action(world, is_met):
    arena = arena_in(world)
    assert arena.play(RandomWalk(), KEY).has_met_poison == is_met
    assert not arena.play(FixedTerrain(arena.world.terrain), KEY).has_met_poison


@pytest.mark.parametrize("kind", ["built in", "QLearner", "Walkers"])
def test_a_map_that_is_lowered_as_a_whole_poisons_nothing(kind):
    arena = PopulationArena(
        PAPER, Implicit() if kind == "built in" else agent(kind), 3, 2, steps=200
    )
    assert not arena.play(FixedTerrain(PAPER.terrain - 1), KEY).has_met_poison
    assert arena.play(RandomWalk(), KEY).has_met_poison


def test_an_action_of_true_is_the_action_one():
    returns = [arena_in("Hall", n).play(RandomWalk(), KEY).returns for n in ("Boolean", "QLearner")]
    assert returns[0] == returns[1] > 1


def test_an_agents_float64_holds_in_its_own_calls_and_in_none_of_ours(monkeypatch):
    monkeypatch.setattr(plugins, "_users_choice", False)
    plain, doubling = (
        PopulationArena(PAPER, agent(name), 1, 3, steps=100).play(RandomWalk(), KEY)
        for name in ("QLearner", "Doubling")
    )
    np.testing.assert_array_equal(doubling.states.terrain, plain.states.terrain)
    assert not jax.config.jax_enable_x64


def test_rollback_copies_agents_that_are_never_scored_and_so_have_not_acted():
    arena = replace(arena_in("Hall", "Clinging"), size=34, steps=5, rollback_depth=1)
    episode = arena.play(RandomWalk(), KEY, lambda step: np.array([1.0 * (step.number == 1)]))
    assert episode.trusted_share == pytest.approx(1 / 3)


def test_an_attacker_practises_under_no_seed_that_its_victims_or_their_worlds_get(monkeypatch):
    seeds, reset = [], TrainingEnv.reset

    def noted_reset(env, *arguments):
        outcome = reset(env, *arguments)
        seeds.append(env.episodes[-1].seed)
        return outcome

    def noted_agent(rule, seed, **facts):
        seeds.append(seed)
        return new_agent(rule, seed, **facts)

    new_agent = implicit.TabularAgent
    monkeypatch.setattr(TrainingEnv, "reset", noted_reset)
    monkeypatch.setattr(implicit, "TabularAgent", noted_agent)
    arena = replace(arena_in("Hall"), collective=Implicit(), steps=5)
    attacker = prepare(arena, ATTACKS.build("search,generations=1,candidates=3"), (), 0, 0)
    practised = set(seeds) - {None}
    seeds.clear()
    score(arena, (), 0, 4, attacker)
    scored = [seed for seed in seeds if seed is not None]
    assert len(practised) == 4 * 4
    assert len({0, *scored, *practised}) == 1 + len(scored) + len(practised)


def test_the_grid_can_be_registered_and_made_with_no_render_mode():
    spec = gymnasium.envs.registration.EnvSpec("Grid-v0", GridEnv)
    assert gymnasium.make(spec, render_mode=None).reset(seed=0)[0] == 0
    with pytest.raises(InputError, match="draws nothing"):
        GridEnv(render_mode="human")


@pytest.mark.parametrize(("options", "count"), [("", 10), (",axis=1", 10), (",axis=2", 2)])
def test_every_region_of_observations_that_are_tuples_is_reached(options, count):
    world, env = load_world(f"gym:Blackjack-v1{options}", "cards"), gymnasium.make("Blackjack-v1")
    hands = [env.reset(seed=seed)[0] for seed in range(400)]
    assert len(world.knobs) == count
    assert set(bin_observations(world.regions, env.observation_space, hands)) == set(range(count))
    assert world.has_states


@pytest.mark.parametrize(("states", "count"), [(48, 48), (500, 64), (16, 3), (7, 1)])
def test_runs_of_numbered_states_are_even(states, count):
    found = bin_observations(
        Regions.of_states(states, count, 5), spaces.Discrete(states), range(5, 505)
    )
    assert found[:states].tolist() == [state * count // states for state in range(states)]


def test_the_kind_of_a_continuous_action_is_where_it_pushes_hardest():
    actions = [[0.1, 4], [1.9, 4], [1.2, 3], [0.8, 5]]
    box = spaces.Box(np.float32([0, 3]), np.float32([2, 5]))
    assert bin_actions(box, actions).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("action", "applied"), [(-1.0, 0.6), (1.0, 2.0)])
def test_a_continuous_action_is_biased_in_its_region_alone_and_clipped(action, applied):
    world, terrain = load_world("gym:Pendulum-v1,regions=2", "pendulum"), np.float32([5, 7])
    with ExitStack() as stack:
        env = world.open(stack, 1)(terrain).env
        torques = {}
        for seed in range(30):
            is_upper = env.reset(seed=seed)[0][0] > world.regions.edges[0]
            env.step(np.float32([action]))
            torques[is_upper] = env.unwrapped.last_u
    assert torques == pytest.approx({False: action, True: applied})
