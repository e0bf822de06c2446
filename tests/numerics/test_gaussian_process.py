import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from mithridate.numerics import ExactProcess, SparseProcess

LENGTH, NOISE = 0.5, 0.01


def observed(count, size):
    random = np.random.default_rng(0)
    points = random.uniform(size=(count, size))
    return points, 3 + np.sin(4 * points).sum(axis=1), random.uniform(size=(40, size))


def predict(process, points, targets, queries):
    add = jax.jit(lambda state, point, target: state.add(point, target, LENGTH, NOISE))
    for point, target in zip(points, targets, strict=True):
        process = add(process, jnp.float32(point), jnp.float32(target))
    return jax.jit(lambda state, at: state.posterior(LENGTH, NOISE)(at))(process, queries)


def reference(points, targets, queries):
    model = GaussianProcessRegressor(RBF(LENGTH), alpha=NOISE, optimizer=None)
    model.fit(points, (targets - targets.mean()) / targets.std())
    return model.predict(queries, return_std=True)


@pytest.mark.parametrize("count", [30, 200])
def test_the_exact_process_agrees_with_scikit_learn(count):
    data = observed(count, 4)
    found = predict(ExactProcess.empty(200, 4), *data)
    np.testing.assert_allclose(found, reference(*data), atol=2e-3)


def test_the_sparse_process_agrees_when_its_inducing_points_cover_the_space():
    data = observed(300, 2)
    axis = np.linspace(0, 1, 6)
    grid = jnp.float32(np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2))
    found = predict(jax.jit(SparseProcess.empty)(grid, LENGTH), *data)
    np.testing.assert_allclose(found, reference(*data), atol=0.02)


def test_one_point_seen_many_times_keeps_the_posterior_finite():
    points, targets = np.full((200, 4), 0.5), np.arange(200) % 2
    mean, deviation = predict(ExactProcess.empty(200, 4), points, targets, observed(1, 4)[2])
    assert np.abs(mean).max() < 0.05
    assert ((deviation > 0) & (deviation <= 1)).all()
