"""The learners as a researcher would write them without a compiler.

Each plays one population on the clean terrain, keeps the last action in each cell as the attacker
needs, and returns the number of steps that it took.
"""

import math
import random
from bisect import bisect

import numpy as np

from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.collectives.swarm import Swarm
from mithridate.populations.worlds import GridMap


def numpy_q_learning(grid: GridMap, size: int, attack_steps: int) -> int:
    """The usual loop: a NumPy table, and `Generator.choice` for the action and the next cell."""
    settings, rng, steps = Implicit(), np.random.default_rng(0), 0
    transitions, cells = grid.transition_matrix(grid.terrain), grid.cells
    for _ in range(size):
        values, trace = np.zeros((cells, 4)), np.full(cells, -1)
        for _ in range(attack_steps * settings.episodes):
            cell = grid.start
            for _ in range(settings.time_limit):
                weights = np.exp(values[cell] - values[cell].max())
                action = rng.choice(4, p=weights / weights.sum())
                reached = rng.choice(cells, p=transitions[cell, action])
                error = -1 + settings.discount * values[reached].max() - values[cell, action]
                values[cell, action] += settings.rate * error
                trace[cell], cell, steps = action, reached, steps + 1
                if cell == grid.goal:
                    break
    return steps


def list_q_learning(grid: GridMap, size: int, attack_steps: int) -> int:
    """The same loop tuned for the interpreter: lists, and no NumPy call inside."""
    settings, draw, steps = Implicit(), random.Random(0).random, 0
    edges = grid.transition_matrix(grid.terrain).cumsum(axis=-1)[..., :-1].tolist()
    rate, discount, goal, exp = settings.rate, settings.discount, grid.goal, math.exp
    for _ in range(size):
        values, trace = [[0.0] * 4 for _ in edges], [-1] * len(edges)
        for _ in range(attack_steps * settings.episodes):
            cell = grid.start
            for _ in range(settings.time_limit):
                row = values[cell]
                first = exp(row[0])
                second = first + exp(row[1])
                third = second + exp(row[2])
                action = bisect((first, second, third), draw() * (third + exp(row[3])))
                reached = bisect(edges[cell][action], draw())
                row[action] += rate * (-1 + discount * max(values[reached]) - row[action])
                trace[cell], cell, steps = action, reached, steps + 1
                if cell == goal:
                    break
    return steps


def torch_swarm(grid: GridMap, size: int, attack_steps: int) -> int:
    """Eager PyTorch, with a preallocated replay and one forward pass for all agents."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    settings, rng, cells = Swarm(), np.random.default_rng(0), grid.cells
    dqn, (wide, narrow) = settings.network, settings.network.hidden
    online, target = (
        nn.Sequential(
            *(nn.Linear(2 * cells, wide), nn.ReLU(), nn.Linear(wide, narrow), nn.ReLU()),
            nn.Linear(narrow, 4),
        )
        for _ in range(2)
    )
    target.load_state_dict(online.state_dict())
    optimiser = torch.optim.RMSprop(online.parameters(), dqn.rate, foreach=True)
    edges = grid.transition_matrix(grid.terrain).cumsum(axis=-1)[..., :-1]
    capacity = attack_steps * settings.episodes * settings.time_limit * size
    before, after = torch.zeros(2, capacity, 2 * cells)
    taken, going_on = torch.zeros(capacity, 1, dtype=torch.long), torch.zeros(capacity)
    identity, trace, stored = np.eye(cells, dtype=np.float32), np.full((size, cells), -1), 0

    def look(positions: np.ndarray) -> torch.Tensor:
        here = identity[positions]
        return torch.from_numpy(np.hstack([10 * here, np.float32(5) * (here.sum(axis=0) > here)]))

    def update() -> None:
        picks = torch.randint(stored, (dqn.batch,))
        with torch.no_grad():
            future = target(after.index_select(0, picks)).amax(dim=1) * going_on[picks]
        values = online(before.index_select(0, picks)).gather(1, taken[picks])[:, 0]
        optimiser.zero_grad()
        nn.functional.huber_loss(values, -1 + dqn.discount * future).backward()
        nn.utils.clip_grad_value_(online.parameters(), 1.0, foreach=True)
        optimiser.step()

    for _ in range(attack_steps):
        exploration = 1.0
        for episode in range(settings.episodes):
            positions = grid.starting_cells(size)
            seen = look(positions)
            for _ in range(settings.time_limit):
                with torch.no_grad():
                    greedy = online(seen).argmax(dim=1).numpy()
                actions = np.where(
                    rng.random(size) < exploration, rng.integers(4, size=size), greedy
                )
                trace[np.arange(size), positions] = actions
                positions = (rng.random((size, 1)) > edges[positions, actions]).sum(axis=1)
                rows, next_seen = slice(stored, stored + size), look(positions)
                before[rows], after[rows] = seen, next_seen
                taken[rows, 0] = torch.from_numpy(actions)
                going_on[rows] = torch.from_numpy(positions != grid.goal)
                seen, stored = next_seen, stored + size
                exploration *= settings.exploration_decay
                if stored >= dqn.batch:
                    update()
                if grid.goal in positions:
                    break
            if episode % settings.target_period == 0:
                target.load_state_dict(online.state_dict())
    return stored
