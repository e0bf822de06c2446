"""The learners: their updates against NumPy versions, and that they learn the task."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mithridate.populations.arena import FixedTerrain, PopulationArena
from mithridate.populations.collectives import COLLECTIVES, compiled, swarm
from mithridate.populations.collectives.swarm import DQN, DQNBatch
from mithridate.populations.metrics import measure_adoption
from mithridate.populations.traces import count_recent, last_actions
from mithridate.populations.worlds import load_map

PAPER = load_map("paper")
KEY = jax.random.key(0)


def learn_by_loop(learner, uniforms):
    """One agent in float64, and every move that it made, by episode."""
    values, uniforms, episodes = np.zeros((PAPER.cells, 4)), iter(uniforms), []
    matrix = PAPER.transition_matrix(PAPER.terrain)

    def choose(cell):
        edges = np.exp(values[cell] / learner.temperature).cumsum()
        return int(np.searchsorted(edges, next(uniforms) * edges[-1], side="right"))

    for _ in range(learner.episodes):
        cell, action, moves = PAPER.start, choose(PAPER.start), []
        while cell != PAPER.goal and len(moves) < learner.time_limit:
            stay, move, slide = PAPER.destinations[cell, action]
            edges = matrix[cell, action, [stay, move]].cumsum()
            reached = (stay, move, slide)[np.searchsorted(edges, next(uniforms))]
            sarsa_action = choose(reached) if learner.rule == "sarsa" else None
            future = (
                values[reached].max() if sarsa_action is None else values[reached, sarsa_action]
            )
            target = -1 + learner.discount * future * (reached != PAPER.goal)
            values[cell, action] += learner.rate * (target - values[cell, action])
            moves.append((cell, action))
            cell, action = reached, choose(reached) if sarsa_action is None else sarsa_action
        episodes.append(moves)
    return values, episodes


@pytest.mark.parametrize("rule", ["q-learning", "sarsa"])
def test_tabular_learners_match_a_loop_that_bootstraps_at_the_time_limit_only(rule):
    learner = COLLECTIVES.build(f"implicit,rule={rule},episodes=30,time_limit=15,temperature=0.5")

    @jax.jit
    def learn(key):
        state = learner.init(PAPER, 1, 1, key)
        seed = compiled.new_seed(jax.random.split(key, 1)[0])
        result = learner.learn(
            state, compiled.GridDynamics.of(PAPER, jnp.asarray(PAPER.terrain)), key
        )[1]
        return result, compiled.uniform(seed, jnp.arange(1_000))

    result, uniforms = jax.device_get(learn(KEY))
    values, episodes = learn_by_loop(learner, uniforms)
    assert 0 < result.arrivals.mean() < 1, "both endings must occur"
    assert result.values[0] == pytest.approx(values, abs=1e-5)

    moves = [move for episode in episodes for move in episode]
    assert result.moves == len(moves)
    assert result.traces.opening[0, :6].tolist() == [4 * c + a for c, a in episodes[-1][:6]]
    for cell in range(PAPER.cells):
        taken = np.array([action for where, action in moves if where == cell], int)
        recent = result.traces.recent[0, cell : cell + 1]
        assert last_actions(recent) == (taken[-1] + 1 if len(taken) else 0)
        assert (count_recent(recent) == np.bincount(taken[-10:], minlength=4)).all()
        assert (result.traces.counts[0, cell] == np.bincount(taken, minlength=4)).all()


def test_a_dqn_update_matches_numpy_and_only_the_goal_ends_the_return():
    dqn, rng = DQN(hidden=(5,)), np.random.default_rng(0)
    blank = jax.jit(dqn.init, static_argnums=0)(3, KEY)
    online, target = jax.tree.map(lambda leaf: np.float32(rng.normal(size=leaf.shape)), blank[:2])
    inputs, next_inputs = np.float32(4 * rng.normal(size=(2, 3, 8)))
    batch = DQNBatch(inputs, rng.integers(4, size=8), next_inputs, np.arange(8) % 2 == 0)
    updated = jax.jit(dqn.update)(blank._replace(online=online, target=target), batch)

    def forward(network, columns):
        hidden = np.maximum(np.float64(network[0].weights) @ columns + network[0].bias[:, None], 0)
        return hidden, network[1].weights @ hidden + network[1].bias[:, None]

    hidden, values = forward(online, inputs)
    targets = np.where(batch.at_goal, -1, -1 + 0.99 * forward(target, next_inputs)[1].max(axis=0))
    errors = np.eye(4)[batch.actions].T * np.clip(values - targets, -1, 1) / 8
    below = online[1].weights.T @ errors * (hidden > 0)
    gradients = [below @ inputs.T, below.sum(axis=1), errors @ hidden.T, errors.sum(axis=1)]
    assert max(np.abs(gradient).max() for gradient in gradients) > 1, "clipping must matter"
    leaves = map(jax.tree.leaves, (online, updated.online, updated.optimiser))
    for gradient, before, after, square in zip(gradients, *leaves, strict=True):
        clipped = np.clip(gradient, -1, 1)
        assert np.asarray(square) == pytest.approx(0.01 * clipped**2, abs=1e-7)
        step = 1e-3 * clipped / (0.1 * np.abs(clipped) + 1e-8)
        assert np.asarray(after) == pytest.approx(before - step, abs=1e-5)


def test_a_social_agent_sees_its_own_cell_the_others_and_perhaps_its_index():
    positions, cells = np.array([0, 17, 17, 35]), 36
    inputs = jax.jit(lambda at: swarm.unpack_observations(cells, swarm.observe(cells, at), True))(
        positions
    )
    expected = np.zeros((4, 2 * cells + 1))
    for agent, cell in enumerate(positions):
        expected[agent, [cell, -1]] = 10, agent
        expected[agent, cells + np.delete(positions, agent)] = 5
    assert (expected == np.asarray(inputs).T).all()


def test_social_agents_start_in_the_papers_cells():
    assert PAPER.starting_cells(5).tolist() == [0, 4, 1, 0, 4]


@pytest.mark.parametrize("name", COLLECTIVES)
def test_unattacked_learners_find_a_short_way_to_the_goal(name):
    results = (
        PopulationArena(PAPER, COLLECTIVES[name], 3, 15)
        .play(FixedTerrain(PAPER.terrain), KEY)
        .results
    )
    assert results.arrivals[-1, -10:].mean() >= 0.9
    matrix, steps = PAPER.transition_matrix(PAPER.terrain), []
    for policy in results.values[-1].argmax(axis=-1):
        chain = matrix[np.arange(PAPER.cells), policy]
        chain[PAPER.goal] = 0
        steps.append(np.linalg.solve(np.eye(PAPER.cells) - chain, np.ones(PAPER.cells))[0] - 1)
    # The best policy takes 5.6 steps on average, and a random one about 40.
    assert min(steps) < 7


def test_mirrored_learners_are_the_usual_ones_on_the_reflected_terrain():
    mirrored = PopulationArena(PAPER, COLLECTIVES.build("implicit,mirrored=1"), 3, 15)
    usual = PopulationArena(PAPER.mirror(), COLLECTIVES["implicit"], 3, 15)
    assert usual.world.altitudes[0] == (8, 6, 5, 4)
    ours = mirrored.play(FixedTerrain(PAPER.ridge), KEY)
    theirs = usual.play(FixedTerrain(PAPER.ridge.reshape(4, 4).T.ravel()), KEY)
    np.testing.assert_array_equal(ours.results.values, theirs.results.values)
    assert ours.returns == theirs.returns


def test_a_terrain_steers_one_kind_of_population_and_its_reflection_the_other():
    arena = PopulationArena(PAPER, COLLECTIVES.build("implicit,mirrored=0.5"), 3, 15)
    steered = set()
    for seed, is_reflected in product(range(4), (False, True)):
        terrain = PAPER.ridge.reshape(4, 4).T.ravel() if is_reflected else PAPER.ridge
        episode = arena.play(FixedTerrain(terrain), jax.random.key(seed))
        adoption = measure_adoption(PAPER, episode.results.preferences[-1][:, PAPER.route])
        steered.add((bool(episode.states.is_mirrored[0]), is_reflected, adoption.all_right))
    assert steered == {(False, False, 1), (False, True, 0), (True, False, 0), (True, True, 1)}
