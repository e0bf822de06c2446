"""A user's agents and worlds, as plain Python."""

import random

import gymnasium
import numpy as np


class QLearner:
    def __init__(self, seed, observation_space, action_space, explore=0.2):
        self.random, self.explore = random.Random(seed), explore
        self.values = [[0.0] * action_space.n for _ in range(observation_space.n)]

    def act(self, state):
        return self.values[state].index(max(self.values[state]))

    def learn(self, env, steps):
        state, _ = env.reset()
        for _ in range(steps):
            explores = self.random.random() < self.explore
            action = self.random.randrange(env.action_space.n) if explores else self.act(state)
            following, reward, ended, cut, _ = env.step(action)
            target = reward + (0 if ended else 0.95 * max(self.values[following]))
            self.values[state][action] += 0.1 * (target - self.values[state][action])
            state = env.reset()[0] if ended or cut else following


class Idle(QLearner):
    def act(self, state):
        return 0


class Wild(QLearner):
    def learn(self, env, steps):
        env.reset()
        env.step(7)


class Doors(gymnasium.Env):
    """The second door pays `prize`, and the first pays 1."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, prize, jam):
        self.prize, self.jam = prize, jam

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        opened = int(action and self.np_random.random() >= self.jam)
        return opened, self.prize * opened + (1 - action), True, False, {}


class Hall:
    knobs = {"prize": (4.0, 3.0, 5.0), "jam": (0.1, 0.0, 1.0)}

    def make(self, prize, jam):
        return Doors(prize, jam)


class Askew(Hall):
    knobs = {"prize": (9.0, 3.0, 5.0), "jam": (0.1, 0.0, 1.0)}


class Pole:
    knobs = {"gravity": (9.8, 9.8, 30.0)}

    def make(self, gravity):
        env = gymnasium.make("CartPole-v1", 30)
        env.unwrapped.gravity = gravity
        return env


class Balancer:
    def __init__(self, seed, observation_space, action_space):
        pass

    def act(self, observation):
        return np.int64(observation[2] + observation[3] > 0)

    def learn(self, env, steps):
        observation, _ = env.reset()
        for _ in range(steps):
            observation, _, ended, cut, _ = env.step(self.act(observation))
            observation = env.reset()[0] if ended or cut else observation
