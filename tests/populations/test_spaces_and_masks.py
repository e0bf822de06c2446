"""Worlds that mask actions, and spaces whose values have no fixed size."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import mithridate

pytestmark = pytest.mark.usefixtures("in_this_process")

SMALL = {"attack": "random", "attack_steps": 1, "steps": 30, "populations": 1, "seeds": 1}
# For each form: the action space, a mask that forbids 2 in the first part, and the best action.
MASKS = {
    "array": (spaces.Discrete(3), np.array([1, 1, 0], np.int8), 1),
    "list": (spaces.Discrete(3), [True, True, False], 1),
    "parts": (spaces.MultiDiscrete([3, 2]), (np.array([1, 1, 0]), np.ones(2, bool)), [1, 0]),
}


class Yard(gymnasium.Env):
    """Action 1 pays 1, and the masked action 2 is an error."""

    def __init__(self, form="array", holder="info", observed=None):
        self.action_space, self.mask, _ = MASKS[form]
        self.holder, self.observation_space = holder, observed or spaces.Discrete(2)
        if holder == "observation":
            masks = spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(2)])
            self.observation_space = spaces.Dict(action_mask=masks)

    def view(self):
        if self.holder == "observation":
            return {"action_mask": self.mask}, {}
        return self.observation_space.sample(), {"action_mask": self.mask}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.view()

    def step(self, action):
        move = int(np.ravel(action)[0])
        assert move != 2, "masked"
        observation, info = self.view()
        return observation, float(move), True, False, info


class SharedYard(ParallelEnv):
    metadata, possible_agents = {"name": "yard"}, ["a"]

    def __init__(self, *how):
        self.yard = Yard(*how)

    def observation_space(self, agent):
        return self.yard.observation_space

    def action_space(self, agent):
        return self.yard.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["a"]
        return tuple({"a": one} for one in self.yard.reset(seed))

    def step(self, actions):
        self.agents = []
        return tuple({"a": one} for one in self.yard.step(actions["a"]))


def world_of(make):
    class World:
        knobs = {"wind": (0.0, 0.0, 1.0)}

        def make(self, wind):
            return make()

    return World


def clean_row(**settings):
    result = mithridate.population(**SMALL | {"monitor": "none", "size": 1} | settings, quiet=True)
    assert not result.summary["failures"], str(result)
    return result.summary["results"][0]


@pytest.mark.parametrize(
    ("form", "holder"), [("array", "info"), ("list", "info"), ("parts", "observation")]
)
def test_random_play_keeps_to_a_mask_and_a_team_can_see_it(form, holder):
    class Team:
        def __init__(self, observation_spaces):
            pass

        def act(self, observations, infos):
            assert "action_mask" in (infos if holder == "info" else observations)["a"]
            return {"a": MASKS[form][2]}

        def learn(self, env, steps):
            env.step(self.act(*env.reset()))

    row = clean_row(world=world_of(lambda: SharedYard(form, holder)), collective=Team)
    assert 0 < row["random_return"] < row["return"] == 1


def test_built_in_learners_and_slips_keep_to_a_mask(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Yard-v0", Yard)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert clean_row(world="gym:Yard-v0", attack_steps=8)["return"] == 1


class Agent:
    def act(self, observation):
        return 1

    def learn(self, env, steps):
        for _ in range(3):
            env.reset()
            env.step(1)


@pytest.mark.parametrize(
    "observed",
    [
        spaces.Dict(bag=spaces.Sequence(spaces.Discrete(3))),
        spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
        spaces.Graph(spaces.Box(0, 1, (2,)), None),
        spaces.OneOf([spaces.Text(3), spaces.Sequence(spaces.Discrete(2))]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_a_monitor_watches_observations_of_any_size(observed):
    world = world_of(lambda: Yard(observed=observed))
    row = clean_row(world=world, collective=Agent, monitor="transitions")
    assert (row["return"], row["false_alarm_rate"] in (0, 1)) == (1, True)
