"""Under `paper`, each part does what AdvBandit's text says."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_learners import policy_of, scores_drawn, taught
from test_parts import KEY, PROBLEM, SLATES, fitted, view_of
from trials import run_of, trial_of

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.attacks.advbandit.features import TRUST, assess
from mithridate.bandits.attacks.advbandit.solvers import Objective
from mithridate.bandits.attacks.advbandit.timing import Objectives
from mithridate.bandits.audit.analysis.figures import measure_run
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.problem import Goal
from mithridate.numerics import ExactProcess, latin_hypercube, lowest_in_box


def published(spec="advbandit", paper="method"):
    return trial_of("synthetic", attack=spec, paper=paper).attack


def test_the_method_comes_without_the_sizes_and_leaves_other_attacks_alone():
    light, whole = published(), published(paper=True)
    assert light.surrogate.patient
    assert whole.surrogate.patient
    assert (light.surrogate.steps, whole.surrogate.steps) == (100, 500)
    assert published("decoy", True) == ATTACKS["decoy"]


@pytest.mark.parametrize(
    ("spec", "rounds", "fits"),
    [
        ("advbandit", 5_000, [400, 500, 600]),
        ("advbandit", 1_000, [80, 100, 120]),
        ("advbandit,surrogate.window=800,surrogate.interval=200", 5_000, [800, 1_000, 1_200]),
    ],
)
def test_the_surrogate_is_first_fitted_after_one_window(spec, rounds, fits):
    watched = jnp.arange(1, rounds)
    due = jax.vmap(lambda count: published(spec).surrogate.due(count, rounds))(watched)
    assert watched[due][:3].tolist() == fits


def test_trust_is_measured_from_zero_as_in_equation_25():
    surrogate = published().surrogate
    belief, view = fitted(surrogate), view_of(SLATES[500])
    gradients = np.float64(surrogate.values(belief, view.slate)[1])
    inverse = np.float64(belief.gradients.whitener) @ np.float64(belief.gradients.whitener).T
    squares = np.einsum("ki,ij,kj->k", gradients, inverse, gradients) / PROBLEM.n_features
    trust = assess(surrogate, belief, view, centred=False).features[:, TRUST]
    np.testing.assert_allclose(trust, 1 / (1 + squares), rtol=1e-3)
    worth = published()._worth(belief, view.slate, 2, 1.0)
    assert worth == pytest.approx(1 / (1 + squares[2]), rel=1e-3)


def test_the_untempered_effect_is_the_plain_log_loss_of_the_target():
    attack = published("advbandit,tempered=false")
    belief, view = fitted(attack.surrogate), view_of(SLATES[500])
    seen, zero = assess(attack.surrogate, belief, view), jnp.zeros_like(view.contexts)
    loss = Objective(attack.surrogate, belief, seen, zero, view, attack.tempered).effect(zero)
    assert loss == pytest.approx(-np.log(seen.policy[seen.target]), rel=1e-3)


def test_the_process_takes_its_targets_as_they_are_as_in_equation_16():
    tuner, point = published().tuner, jnp.ones((1, 2))
    process = ExactProcess.empty(3, 2).add(point[0], 5.0, tuner.length, tuner.noise)
    mean, _ = process.posterior(tuner.length, tuner.noise, tuner.standardised)(point)
    assert mean[0] == pytest.approx(5 / (1 + tuner.noise), rel=1e-4)


def test_the_tuner_has_the_twelve_inputs_of_equation_14():
    attack = published()
    state = jax.eval_shape(lambda key: attack.init(key, PROBLEM), KEY)
    assert state.pending.inputs.shape == (5 + 5 + 1 + 1,)


def test_no_round_is_attacked_against_the_timings_decision():
    last = view_of(SLATES[0], 4_999, 20, 5_000)
    assert ATTACKS["advbandit"]._strikes(jnp.bool_(False), last)
    assert not published()._strikes(jnp.bool_(False), last)


@pytest.mark.parametrize(
    ("options", "known"),
    [("features=raw", (0.2, 1, 1)), ("features.use=entropy:gap", (0.2, 0.3, 1))],
)
def test_swapped_features_can_reach_the_timing(options, known):
    objectives, spec = Objectives(0.2, 0.3, 0.4), f"advbandit,{options}"
    assert ATTACKS.build(spec)._known_to_timing(objectives) == objectives
    assert ATTACKS.build(f"{spec},features_reach_timing=true")._known_to_timing(objectives) == known


def test_epsilon_greedy_strikes_about_every_other_round():
    timing = published("advbandit,timing=epsilon-greedy").timing

    def step(state, turn):
        return timing.decide(state, Objectives(*turn[0]), view_of(SLATES[0], turn[1], 20, 5_000))

    turns = np.random.default_rng(0).random((1_000, 3), np.float32), np.arange(1_000)
    assert 0.3 < jax.lax.scan(step, timing.init(), turns)[1].strike.mean() < 0.5


@pytest.mark.parametrize(
    "options", ["random-search,solver.samples=1", "random,solver.corners=false"]
)
def test_random_changes_can_come_from_within_the_box(options):
    solver = published(f"advbandit,solver={options}").solver
    draws = [solver.solve(jnp.sum, view_of(SLATES[0], round)) for round in range(40)]
    quartiles = np.quantile(draws, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, np.linspace(-0.3, 0.3, 5), atol=0.03)


def test_the_tuner_ignores_its_first_ten_observations():
    tuner, inputs = published().tuner, jnp.zeros(5)
    suggest, learn = jax.jit(tuner.suggest), jax.jit(tuner.learn)
    state, suggestions = tuner.init(KEY, PROBLEM, 5), []
    for weights in np.random.default_rng(0).random((11, 3), np.float32):
        suggestions.append(tuple(suggest(state, inputs, KEY).tolist()))
        state = learn(state, inputs, weights, weights[0])
    assert len(set(suggestions[:10])) == 1
    assert suggestions[10] != suggestions[0]


def test_a_latin_hypercube_has_a_point_in_every_strip():
    strips = np.sort(np.floor(20 * latin_hypercube(KEY, 20, 3)), axis=0)
    assert (strips == np.arange(20)[:, None]).all()


def test_lbfgs_finds_the_projection_of_a_point_outside_the_box():
    def loss(at):
        return jnp.array([1.0, 10.0, 3.0]) @ (at - jnp.array([0.3, 1.4, -0.2])) ** 2

    np.testing.assert_allclose(lowest_in_box(loss, jnp.full(3, 0.6), 50), [0.3, 1, 0], atol=0.01)


def test_the_pull_takes_a_network_back_toward_its_first_weights():
    free = replace(LEARNERS["neural-ucb"], hidden=(8,))
    rows, rewards = SLATES[0, :1], np.ones(1)
    loose, held = taught(free, rows, rewards), taught(replace(free, pull=2.0), rows, rewards)
    kept = np.exp(-2 * free.rate * free.steps * 2.0)
    for first, far, near in zip(held.initial, loose.network, held.network, strict=True):
        assert np.abs(far.weights - first.weights).max() > 1e-3
        moved = kept * (far.weights - first.weights)
        np.testing.assert_allclose(near.weights - first.weights, moved, atol=1e-6)


def test_the_leader_is_followed_with_exponential_weights():
    rewards = np.array([1.0, 0.5, 0.0])
    arms = scores_drawn(
        policy_of("ftrl-bandit", np.eye(3), rewards, arms=3), np.eye(3), 20_000
    ).argmax(1)
    # Its rate is √(ln K / T), and all three widths are equal.
    weights = np.exp(np.sqrt(np.log(3) / 3) * 3 * rewards / (1 + LEARNERS["ftrl-bandit"].ridge))
    np.testing.assert_allclose(np.bincount(arms) / len(arms), weights / weights.sum(), atol=0.015)


def test_a_run_reports_the_papers_own_measures():
    clean, run = run_of(rounds=500), run_of(rounds=500, attack=published(), budget=60)
    figures, struck = measure_run(run, clean, Goal()), run.changed
    assert np.argmax(struck) >= 40
    assert 0.3 * 60 <= figures["summed_largest"] <= 0.3001 * 60 * 10 < figures["summed_norms"]
    rewards = (run.info["worth"] * (run.arm == run.target))[struck]
    expected = np.corrcoef(run.info["target_gap"][struck], rewards)[0, 1]
    assert figures["gap_reward_correlation"] == pytest.approx(expected)
