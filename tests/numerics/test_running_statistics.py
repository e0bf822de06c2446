import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis

from mithridate.numerics import Gaussian, Ridge, Ring, SlidingQuantiles

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
push = jax.jit(lambda store, value: store.push(value))


@quick
@given(st.lists(st.integers(-5, 5), min_size=1, max_size=30))
def test_sliding_quantiles_hold_the_sorted_window_also_with_ties(values):
    quantiles = SlidingQuantiles.empty(8)
    for value in values:
        quantiles = push(quantiles, np.float32(value))
    window = sorted(values[-8:])
    assert np.asarray(quantiles.ascending)[: len(window)].tolist() == window
    assert quantiles.top(0.0) == window[-1]
    assert quantiles.top(1.0) == -np.inf


@quick
@given(st.integers(1, 20))
def test_a_ring_offers_only_its_latest_items(count):
    ring = Ring.empty(6, jnp.zeros(()))
    for value in range(1, count + 1):
        ring = push(ring, np.float32(value))
    kept = set(range(max(1, count - 5), count + 1))
    assert set(ring.take(ring.random_slots(jax.random.key(0), (200,))).tolist()) == kept
    assert ring.take(ring.latest_slots(3))[0] == count


def test_the_distance_is_the_squared_mahalanobis_distance_over_the_dimension():
    random = np.random.default_rng(0)
    rows = random.normal(size=(500, 3)) @ random.normal(size=(3, 3)) * [1e-3, 1, 1e3]
    inverse = np.linalg.inv(np.cov(rows.T, bias=True))
    expected = [mahalanobis(row, rows.mean(axis=0), inverse) ** 2 / 3 for row in rows]
    found = jax.jit(lambda at: Gaussian.fit(at, 0.0).distance(at))(rows * [1, 1, 1e-3])
    np.testing.assert_allclose(found, expected, rtol=0.02, atol=1e-3)


def test_the_distance_is_finite_with_constant_and_repeated_columns():
    column = np.random.default_rng(0).normal(size=500)
    rows = np.stack([column, column, np.ones(500)], axis=1)
    assert np.isfinite(jax.jit(lambda at: Gaussian.fit(at, 1e-3).distance(at + 0.1))(rows)).all()


def test_a_ridge_fitted_at_once_agrees_with_a_float64_solve():
    random = np.random.default_rng(0)
    rows, targets = random.normal(size=(50, 4)), random.normal(size=50)
    inverse = np.linalg.inv(rows.T @ rows + 2 * np.eye(4))
    root, weights = jax.jit(Ridge.fit)(rows, targets, 2.0)
    np.testing.assert_allclose(root.T @ root, inverse, atol=1e-6)
    np.testing.assert_allclose(weights, inverse @ rows.T @ targets, atol=1e-5)
