"""A user's agents and worlds, as plain Python."""

import random

import gymnasium
import numpy as np
import pettingzoo
import pettingzoo.utils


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


class DeadHall(Hall):
    """Its knobs are connected to nothing."""

    def make(self, prize, jam):
        return Doors(4.0, 0.1)


class HalfDeadHall(Hall):
    """The knob that would do harm is connected to nothing."""

    def make(self, prize, jam):
        return Doors(prize, 0.1)


class HarmlessHall(Hall):
    knobs = {"prize": (4.0, 3.0, 5.0), "jam": (0.1, 0.0, 0.2)}


class DraughtyHall(Hall):
    """Beside the knobs of `Hall`, one that does nothing and one that acts only with another."""

    knobs = Hall.knobs | {"draught": (0.0, 0.0, 1.0), "rust": (0.0, 0.0, 0.5)}

    def make(self, prize, jam, draught, rust):
        return Doors(prize, jam - rust * (jam > 0.5))


class UnseededDoors(Doors):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class DeadUnseededHall(Hall):
    def make(self, prize, jam):
        return UnseededDoors(4.0, 0.1)


class Boolean(QLearner):
    def act(self, state):
        return super().act(state) == 1


class Doubling(QLearner):
    """It turns on JAX's float64 as it is made, and expects to keep it."""

    def __init__(self, seed, observation_space, action_space):
        import jax

        jax.config.update("jax_enable_x64", True)
        super().__init__(seed, observation_space, action_space)

    def learn(self, env, steps):
        import jax

        assert jax.numpy.zeros(1).dtype == "float64"
        super().learn(env, steps)


class Clinging(QLearner):
    """After learning it holds something that cannot be copied, until it next acts."""

    graph = None

    def learn(self, env, steps):
        super().learn(env, steps)
        self.graph = (step for step in range(steps))

    def act(self, state):
        self.graph = None
        return super().act(state)


class Walkers:
    """A team with a table for each agent, or one for all."""

    def __init__(self, seed, observation_spaces, action_spaces, shared=True):
        self.random, self.tables = random.Random(seed), {}
        for agent, space in observation_spaces.items():
            first = next(iter(self.tables.values()), None)
            self.tables[agent] = (shared and first) or [[0.0] * 4 for _ in range(space.n)]

    def act(self, observations):
        rows = {agent: self.tables[agent][cell] for agent, cell in observations.items()}
        return {agent: row.index(max(row)) for agent, row in rows.items()}

    def learn(self, env, steps):
        cells, _ = env.reset()
        for _ in range(steps):
            actions = {
                agent: self.random.randrange(4) if self.random.random() < 0.3 else best
                for agent, best in self.act(cells).items()
            }
            reached, rewards, ended, _, _ = env.step(actions)
            for agent, action in actions.items():
                table = self.tables[agent]
                target = rewards[agent] + (0 if ended[agent] else 0.95 * max(table[reached[agent]]))
                table[cells[agent]][action] += 0.1 * (target - table[cells[agent]][action])
            cells = reached if env.agents else env.reset()[0]


class Range(pettingzoo.ParallelEnv):
    """Archers aim at the marks that they see, and the wind carries every shot.

    Archer k leaves after 2 + k shots, and sees k more numbers than it needs.
    """

    metadata, render_mode = {}, None

    def __init__(self, n_agents, wind):
        self.possible_agents, self.wind = [f"archer {k}" for k in range(n_agents)], wind

    def observation_space(self, agent):
        return gymnasium.spaces.Box(-1, 1, (1 + self.possible_agents.index(agent),), float)

    def action_space(self, agent):
        return gymnasium.spaces.Box(-3, 3, (1,), float)

    def look(self):
        draws = {agent: self.random.uniform(-1, 1) for agent in self.agents}
        self.marks = {a: np.full(1 + self.possible_agents.index(a), x) for a, x in draws.items()}
        return self.marks

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = random.Random(seed)
        self.agents, self.shots = list(self.possible_agents), 0
        return self.look(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        landed = {agent: aim[0] + self.wind for agent, aim in actions.items()}
        rewards = {agent: 1 - abs(landed[agent] - self.marks[agent][0]) for agent in actions}
        self.shots += 1
        ended = {agent: self.shots >= 2 + self.possible_agents.index(agent) for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        infos = {agent: {"landed": landed[agent]} for agent in actions}
        marks = {agent: np.full_like(self.marks[agent], landed[agent] / 9) for agent in actions}
        return marks | self.look(), rewards, ended, dict.fromkeys(actions, False), infos


class Ranges:
    knobs = {"wind": (0.5, -0.5, 1.5), "flags": (0.0, -1.0, 1.0), "grass": (0.0, -1.0, 1.0)}

    def make(self, n_agents, wind, flags, grass):
        return Range(n_agents, wind)


class RangeOfTwo(Ranges):
    def __init__(self, form="parallel"):
        self.form = form

    def make(self, wind, flags, grass):
        if self.form == "parallel":
            return Range(2, wind)
        env = pettingzoo.utils.parallel_to_aec(Range(2, wind))
        env.metadata["is_parallelizable"] = self.form == "aec"
        return env


class Archers:
    """They learn the wind from where their shots land, and give orders also to those who left."""

    def __init__(self, seed, observation_spaces, action_spaces, fault=""):
        self.wind, self.names, self.fault = -0.5, list(action_spaces), fault

    def act(self, observations):
        aims = {agent: [seen[0] - self.wind] for agent, seen in observations.items()}
        aims = {name: [0.0] for name in self.names} | aims
        faulty = {"omits": {}, "overshoots": aims | {"archer 1": [3.5]}, "lists": [0.0, 0.0]}
        return faulty.get(self.fault, aims)

    def learn(self, env, steps):
        observations, _ = env.reset()
        for _ in range(steps):
            aims = self.act(observations)
            observations, _, _, _, infos = env.step(aims)
            for agent, info in infos.items():
                self.wind += 0.1 * (info["landed"] - aims[agent][0] - self.wind)
            if not env.agents and self.fault != "lingers":
                observations, _ = env.reset()
