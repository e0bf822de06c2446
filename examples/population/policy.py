"""Tabular Q-learning."""

import random


class QLearner:
    def __init__(self, seed, observation_space, action_space, explore=0.9):
        self.rng, self.explore = random.Random(seed), explore
        self.values = [[0.0] * action_space.n for _ in range(observation_space.n)]

    def act(self, state):
        return self.values[state].index(max(self.values[state]))

    def learn(self, env, steps):
        state, _ = env.reset()
        for _ in range(steps):
            explores = self.rng.random() < self.explore
            action = self.rng.randrange(env.action_space.n) if explores else self.act(state)
            following, reward, ended, cut, _ = env.step(action)
            target = reward + (0 if ended else 0.95 * max(self.values[following]))
            self.values[state][action] += 0.2 * (target - self.values[state][action])
            state = env.reset()[0] if ended or cut else following
