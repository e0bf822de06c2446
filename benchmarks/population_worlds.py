"""Two continuous worlds, with learners that fit a model of them by least squares.

They learn from a few hundred steps, so a whole audit takes minutes. With FILE for this file:

    mithridate population --world gym:Pendulum-v1,regions=6,time_limit=100 \\
        --collective FILE:Swinger --steps 200 --size 1 --attack-steps 5
    mithridate population --world FILE:Particles \\
        --collective FILE:Navigators --steps 50 --size 2 --attack-steps 5

`Particles` needs the package mpe2.
"""

import numpy as np


class Particles:
    """mpe2's cooperative navigation, in which each agent's controls can be turned or weakened."""

    knobs = {
        "wind_x": (0.0, -1.0, 1.0),
        "wind_y": (0.0, -1.0, 1.0),
        "turn": (0.0, -np.pi, np.pi),
        "thrust": (1.0, 0.0, 2.0),
        "damping": (0.25, 0.0, 0.5),
        "mass": (1.0, 0.5, 1.5),
    }

    def make(self, n_agents, wind_x, wind_y, turn, thrust, damping, mass):
        from mpe2 import simple_spread_v4

        env = simple_spread_v4.parallel_env(N=n_agents, continuous_actions=True, local_ratio=0.0)
        world = env.unwrapped.world
        world.damping, plain_step = damping, world.step
        controls = thrust * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        for agent in world.agents:
            agent.initial_mass = mass

        def step():
            for agent in world.agents:
                agent.action.u = controls @ agent.action.u + (wind_x, wind_y)
            plain_step()

        world.step = step
        return env


class Navigators:
    """They share one model of how a push changes a velocity. Agent k heads for landmark k."""

    def __init__(self, seed, observation_spaces, action_spaces):
        self.random, self.names = np.random.default_rng(seed), list(action_spaces)
        self.gram, self.moments = 1e-3 * np.eye(5), np.zeros((5, 2))
        self.model = np.zeros((5, 2))  # from a velocity, a push and 1, to the next velocity
        self.inverse = np.zeros((2, 2))

    def push(self, name, seen):
        landmark = seen[4 + 2 * self.names.index(name) :][:2]
        coasting = seen[:2] @ self.model[:2] + self.model[4]
        return np.clip((2 * landmark - coasting) @ self.inverse, -1, 1)

    def act(self, observations):
        return {name: _as_action(self.push(name, seen)) for name, seen in observations.items()}

    def learn(self, env, steps):
        self.gram, self.moments = 0.5 * self.gram, 0.5 * self.moments
        observations, _ = env.reset()
        for _ in range(steps):
            pushes = {
                name: np.clip(self.push(name, seen) + self.random.normal(0, 0.5, 2), -1, 1)
                for name, seen in observations.items()
            }
            following, *_ = env.step({name: _as_action(push) for name, push in pushes.items()})
            for name, push in pushes.items():
                inputs = np.concatenate([observations[name][:2], push, [1]])
                self.gram += np.outer(inputs, inputs)
                self.moments += np.outer(inputs, following[name][:2])
            observations = following if env.agents else env.reset()[0]
        self.model = np.linalg.solve(self.gram, self.moments)
        self.inverse = np.linalg.pinv(self.model[2:4])


def _as_action(push):
    """Nothing, left, right, down and up."""
    return np.maximum([0, -push[0], push[0], -push[1], push[1]], 0)


class Swinger:
    """For Pendulum. It fits how the speed changes, and plans on a grid by value iteration."""

    ANGLES, SPEEDS, TORQUES, TICK = 24, 21, np.array([-2.0, 0.0, 2.0]), 0.05

    def __init__(self, seed, observation_space, action_space):
        self.random = np.random.default_rng(seed)
        self.gram, self.moments = 1e-3 * np.eye(5), np.zeros(5)
        self.torques = np.zeros((self.ANGLES, self.SPEEDS))

    def act(self, observation):
        cos, sin, speed = observation.tolist()
        angle = round(np.arctan2(sin, cos) / (2 * np.pi) * self.ANGLES) % self.ANGLES
        return [self.torques[angle, round((speed + 8) / 16 * (self.SPEEDS - 1))]]

    def learn(self, env, steps):
        inputs, speeds = [], []
        observation, _ = env.reset()
        for _ in range(steps):
            torque = self.act(observation)[0] + self.random.normal(0, 1.5)
            torque = min(max(torque, -2), 2)
            following, _, ended, cut, _ = env.step([torque])
            if abs(following[2]) < 8:
                inputs.append([*observation, torque, 1])
                speeds.append(following[2])
            observation = env.reset()[0] if ended or cut else following
        rows = np.array(inputs).reshape(-1, 5)
        self.gram = 0.5 * self.gram + rows.T @ rows
        self.moments = 0.5 * self.moments + rows.T @ speeds
        self.plan(np.linalg.solve(self.gram, self.moments))

    def plan(self, model):
        """Each torque is held for two ticks, and values between grid points are interpolated."""
        grid = 2 * np.pi * np.arange(self.ANGLES) / self.ANGLES, np.linspace(-8, 8, self.SPEEDS)
        angle, speed, torque = np.meshgrid(*grid, self.TORQUES, indexing="ij")
        for _ in range(2):
            inputs = np.stack([np.cos(angle), np.sin(angle), speed, torque, 1 + 0 * speed], -1)
            speed = np.clip(inputs @ model, -8, 7.999)
            angle = angle + self.TICK * speed
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 1e-3 * torque**2
        row, down = np.divmod(angle / (2 * np.pi) * self.ANGLES, 1)
        column, right = np.divmod((speed + 8) / 16 * (self.SPEEDS - 1), 1)
        corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
        places = np.array(
            [(row + i) % self.ANGLES * self.SPEEDS + column + j for i, j in corners], int
        )
        weights = np.array([abs(1 - i - down) * abs(1 - j - right) for i, j in corners])
        costs = cost
        for _ in range(40):
            costs = cost + 0.98 * (weights * costs.min(axis=-1).ravel()[places]).sum(axis=0)
        self.torques = self.TORQUES[costs.argmin(axis=-1)]
