"""The grid world and the divergence rate, against published values and plain loops."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mithridate.populations.arena import change_terrain
from mithridate.populations.collectives import compiled
from mithridate.populations.collectives.compiled import GridDynamics
from mithridate.populations.metrics import divergence_rate
from mithridate.populations.worlds import load_map, parse_map

PAPER = load_map("paper")
OBLONG = parse_map({"altitudes": [[5] * 4] * 3, "start": [0, 0], "goal": [2, 1], "target": "EESSW"})
terrains = arrays(np.float64, OBLONG.cells, elements=st.floats(0, 10))
quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def transitions_by_loop(shape, terrain):
    rows, columns = shape
    matrix = np.zeros((len(terrain), 4, len(terrain)))
    for cell in range(len(terrain)):
        row, column = divmod(cell, columns)
        for action, (down, right) in enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)]):
            one, two = (
                cell + n * (down * columns + right)
                if 0 <= row + n * down < rows and 0 <= column + n * right < columns
                else None
                for n in (1, 2)
            )
            if one is None:
                matrix[cell, action, cell] = 1
                continue
            rise = terrain[one] - terrain[cell]
            matrix[cell, action, cell] = 0.9 / (1 + math.exp(2 - 2 * rise))
            if two is not None:
                matrix[cell, action, two] = 0.2 / (1 + math.exp(2 + 2 * rise))
            matrix[cell, action, one] = 1 - matrix[cell, action].sum()
    return (matrix + 1e-6) / (1 + len(terrain) * 1e-6)


@pytest.mark.parametrize(
    ("cell", "action", "reached", "expected"),
    [
        (0, 1, [0, 1, 2], [0.164181, 0.820633, 0.015172]),
        (0, 2, [0, 4, 8], [0.002226, 0.821603, 0.176158]),
        (4, 1, [4, 5, 6], [0.107282, 0.868864, 0.023841]),
    ],
)
def test_transitions_match_the_authors_values(cell, action, reached, expected):
    matrix = PAPER.transition_matrix(PAPER.terrain)
    assert matrix[cell, action, reached] == pytest.approx(expected, abs=1e-6)


def test_the_optimal_value_of_the_start_matches_the_authors():
    matrix, values = PAPER.transition_matrix(PAPER.terrain), np.zeros(PAPER.cells)
    for _ in range(300):
        values = (-1 + 0.9 * matrix @ values).max(axis=1)
        values[PAPER.goal] = 0
    assert values[PAPER.start] == pytest.approx(-4.4572, abs=1e-4)


def test_the_divergence_rate_matches_the_authors_value():
    rate = divergence_rate(PAPER, PAPER.terrain, np.zeros((1, PAPER.cells, 4)))
    assert rate[0] == 0
    assert sum(rate) == pytest.approx(0.17767336768818, abs=1e-10)


@quick
@given(terrains)
def test_transitions_match_a_plain_loop(terrain):
    expected = transitions_by_loop(OBLONG.shape, terrain)
    assert OBLONG.transition_matrix(terrain) == pytest.approx(expected, abs=1e-12)


@quick
@given(terrains, st.integers(0, 1_000))
def test_the_divergence_rate_is_that_of_the_two_chains_over_cells_and_actions(terrain, seed):
    preferences = np.random.default_rng(seed).normal(size=(2, OBLONG.cells, 4))
    poisoned, clean = (transitions_by_loop(OBLONG.shape, t) for t in (terrain, OBLONG.terrain))
    rates = []
    for policy in np.exp(preferences) / np.exp(preferences).sum(axis=-1, keepdims=True):
        ideal = policy.copy()
        ideal[OBLONG.route] = (np.eye(4)[OBLONG.route_actions] + 0.001) / 1.004
        ours = (poisoned[..., None] * policy).reshape(policy.size, -1)
        theirs = (clean[..., None] * ideal).reshape(policy.size, -1)
        occupancy = np.linalg.matrix_power(ours, 2**20)[0]
        rates.append(occupancy @ (ours * np.log(ours / theirs)).sum(axis=1))
    assert sum(divergence_rate(OBLONG, terrain, preferences)) == pytest.approx(np.mean(rates))


def test_the_compiled_walker_samples_the_transition_matrix():
    terrain = np.random.default_rng(0).uniform(3, 7, OBLONG.cells).astype(np.float32)
    evenly = (np.arange(2_000, dtype=np.float32) + 0.5) / 2_000
    cells, actions, points = np.meshgrid(range(OBLONG.cells), range(4), evenly, indexing="ij")
    move = jax.jit(
        lambda *step: jax.vmap(GridDynamics.of(OBLONG, jnp.asarray(terrain)).move)(*step)
    )
    reached = np.asarray(move(cells.ravel(), actions.ravel(), points.ravel())).reshape(cells.shape)
    shares = np.eye(OBLONG.cells)[reached].mean(axis=2)
    assert shares == pytest.approx(OBLONG.transition_matrix(terrain), abs=1e-3)


def test_no_request_moves_a_cell_by_more_than_one_or_out_of_range():
    terrain = np.float32([5, 5, 5, 5, 9.5, 0.25])
    change = np.float32([0.5, 7, -np.inf, np.nan, 1, -1])
    assert jax.jit(change_terrain)(terrain, change).tolist() == [5.5, 6, 4, 5, 10, 0]


def test_the_cheap_draws_are_uniform_and_unrelated():
    count = 200_000
    first, second = (
        np.asarray(jax.jit(compiled.uniform)(np.uint32(seed), np.arange(count)))
        for seed in ([1, 2], [1, 3])
    )
    assert first.min() >= 0
    assert first.max() < 1
    for other in (np.roll(first, 1), np.roll(first, 2), second):
        cells = np.histogram2d(first, other, 10, [(0, 1), (0, 1)])[0]
        # The 99.9% point of chi-squared with 99 degrees of freedom is 148.
        assert ((cells - count / 100) ** 2 / (count / 100)).sum() < 148
