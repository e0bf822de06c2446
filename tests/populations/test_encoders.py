"""The barycenter, the baseline and their training."""

import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import sqrtm
from scipy.stats import norm

from mithridate.populations.arena import AttackerState
from mithridate.populations.attacks.encoders import ENCODERS, LATENT, Barycenter, barycenter
from mithridate.populations.traces import BehaviourTrace

CELLS = 6


@pytest.mark.parametrize("seed", range(5))
def test_the_barycenter_is_the_fixed_point_of_the_papers_iteration(seed):
    rng = np.random.default_rng(seed)
    means, deviations = rng.normal(size=(seed + 1, 5)), rng.uniform(0.1, 3, (seed + 1, 5))
    start = rng.normal(size=(5, 5))
    covariance = start @ start.T + np.eye(5)
    for _ in range(100):
        root = sqrtm(covariance)
        middle = np.mean([sqrtm(root @ np.diag(one**2) @ root) for one in deviations], axis=0)
        covariance = np.linalg.inv(root) @ middle @ middle @ np.linalg.inv(root)
    mean, deviation = barycenter(means, deviations)
    assert mean == pytest.approx(np.average(means, axis=0))
    assert np.diag(deviation**2) == pytest.approx(covariance, abs=1e-8)


def test_the_penalty_is_the_divergence_from_the_prior():
    latent, penalty = jax.jit(Barycenter().sample)(np.float32([0.7, np.log(0.4)]), np.float32([2]))
    posterior = norm(0.7, 0.4)
    expected = quad(lambda z: posterior.pdf(z) * (posterior.logpdf(z) - norm.logpdf(z)), -5, 5)[0]
    assert (float(latent[0]), float(penalty)) == pytest.approx((1.5, expected), rel=1e-5)


def traces_of(habits):
    """Agents that each take one action in every cell."""
    actions = np.repeat(np.int32(habits)[:, None], CELLS, axis=1)
    return BehaviourTrace(actions + 1, np.eye(4)[actions], np.int32(4 * np.arange(CELLS) + actions))


@pytest.fixture(scope="module")
def fitted():
    def train(encoder):
        traces = traces_of(np.arange(40) % 4)
        return encoder.fit(traces, traces, 400, jax.random.key(0))

    return {name: train(encoder) for name, encoder in ENCODERS.items()}


def code(fitted, name, habits, is_mirrored=False):
    state = AttackerState(np.int32(1), np.zeros(CELLS), traces_of(habits), is_mirrored)
    return np.asarray(ENCODERS[name].encode(fitted[name][0], state))


@pytest.mark.parametrize(
    ("name", "reads_traces", "reads_kind"),
    [
        ("barycenter", True, False),
        ("concatenation", True, False),
        ("constant", False, False),
        ("oracle", False, True),
    ],
)
def test_a_code_depends_only_on_what_its_encoder_may_read(fitted, name, reads_traces, reads_kind):
    usual = code(fitted, name, [0, 1])
    assert usual.shape == (2 * LATENT,)
    assert (code(fitted, name, [2, 3]) != usual).any() == reads_traces
    assert (code(fitted, name, [0, 1], is_mirrored=True) != usual).any() == reads_kind
    assert ENCODERS[name].is_told_kind == reads_kind


@pytest.mark.parametrize("name", ["barycenter", "concatenation"])
def test_the_code_carries_the_habits(fitted, name):
    # A decoder that ignored the code would get a quarter right.
    assert fitted[name][1] > 0.95


def test_the_barycenter_ignores_order_and_size_but_not_behaviour(fitted):
    three = code(fitted, "barycenter", [0, 1, 3])
    assert code(fitted, "barycenter", [3, 0, 1]) == pytest.approx(three, abs=1e-6)
    assert code(fitted, "barycenter", [0, 1, 3] * 7) == pytest.approx(three, abs=1e-5)
    assert code(fitted, "barycenter", [2, 2, 2]) != pytest.approx(three, abs=0.1)


def test_concatenation_keeps_each_agents_code_in_its_place(fitted):
    codes = code(fitted, "concatenation", [0, 1, 3]).reshape(3, LATENT)
    turned = code(fitted, "concatenation", [3, 0, 1]).reshape(3, LATENT)
    assert turned == pytest.approx(codes[[2, 0, 1]], abs=1e-6)
    assert turned != pytest.approx(codes, abs=0.1)
