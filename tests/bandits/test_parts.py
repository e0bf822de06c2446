"""One contract for each kind of AdvBandit's parts."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mithridate.bandits.attacks.advbandit.features import FEATURES, assess
from mithridate.bandits.attacks.advbandit.solvers import SOLVERS, Objective
from mithridate.bandits.attacks.advbandit.timing import TIMINGS, Objectives
from mithridate.bandits.attacks.advbandit.tuners import TUNERS
from mithridate.bandits.attacks.surrogates import SURROGATES, ObservedRound
from mithridate.bandits.compiled import ContextView, Hints, Slate
from mithridate.bandits.engine.trace import WEIGHT_NAMES
from mithridate.bandits.model.problem import Problem
from mithridate.numerics import Ring

KEY = jax.random.key(0)
PROBLEM = Problem(n_arms=4, n_features=6, rounds=400, max_attacks=60, n_items=4)
SLATES = np.random.default_rng(0).normal(size=(600, 4, 6)).astype(np.float32)
SCORES = SLATES[..., 0] + 0.5 * np.abs(SLATES[..., 1])


def slate_of(contexts):
    places = contexts.shape[:-1]
    return Slate(contexts, jnp.broadcast_to(jnp.arange(4), places), jnp.ones(places, bool))


def view_of(contexts, round=0, budget_left=60, rounds=400):
    reach = jnp.full_like(contexts, 0.3)
    facts = replace(PROBLEM, rounds=rounds), jnp.int32(round), rounds, jnp.int32(budget_left)
    key = jax.random.fold_in(KEY, round)
    hints = Hints(jnp.zeros(4), jnp.zeros(4), scheduled=jnp.int32(-1), choice=jnp.int32(0))
    return ContextView(*facts, key, slate_of(contexts), -reach, reach, reach, hints)


def fitted(surrogate):
    def fit():
        watched = ObservedRound(
            slate_of(SLATES[:400]), SCORES[:400].argmax(1), np.zeros(400, bool), SCORES[:400]
        )
        window = Ring(jax.tree.map(jnp.asarray, watched), jnp.int32(400))
        return replace(surrogate, steps=300).refit(surrogate.init(KEY, PROBLEM)[0], window, KEY)

    return jax.jit(fit)()


@pytest.fixture(scope="module")
def belief():
    return fitted(SURROGATES["maxent"])


@pytest.mark.parametrize("name", SURROGATES)
def test_every_surrogate_predicts_choices_that_it_has_not_seen(name):
    surrogate = SURROGATES[name]
    logits = jax.jit(surrogate.logits)(fitted(surrogate), slate_of(SLATES[400:]))
    assert np.mean(logits.argmax(axis=1) == SCORES[400:].argmax(axis=1)) > 0.7


@pytest.mark.parametrize("name", FEATURES)
def test_all_features_come_standardised_in_the_size_that_they_state(belief, name):
    features = FEATURES[name]

    def step(state, turn):
        view = view_of(*turn)
        return features.describe(state, assess(SURROGATES["maxent"], belief, view), view)

    turns = SLATES[:400], np.arange(400)
    rows = jax.jit(lambda: jax.lax.scan(step, features.init(KEY, PROBLEM), turns)[1])()
    assert rows.shape == (400, 2, features.size(PROBLEM))
    size = np.sqrt(np.mean(np.square(rows[50:]), axis=(0, 1)))
    assert ((size > 0.5) & (size < 2)).all()


@pytest.mark.parametrize("name", TIMINGS)
def test_every_timing_rule_spends_the_budget_and_the_choosy_prefer_large_gaps(name):
    timing, objectives = TIMINGS[name], np.random.default_rng(0).random((3_000, 3), np.float32)

    def step(carry, turn):
        (state, left), (now, round) = carry, turn
        state, decision = timing.decide(
            state, Objectives(*now), view_of(SLATES[0], round, left, 3_000)
        )
        strike = decision.strike & (left > 0)
        return (state, left - strike), strike

    turns = objectives, np.arange(3_000)
    struck = np.asarray(jax.jit(lambda: jax.lax.scan(step, (timing.init(), 120), turns)[1])())
    assert 0.95 * 120 <= struck.sum() <= 120
    assert (objectives[struck, 1].mean() > 0.65) == (name not in ("random", "every-round"))


@pytest.mark.parametrize("name", TUNERS)
def test_every_tuner_stays_in_the_unit_cube_and_the_adaptive_find_good_weights(name):
    tuner = TUNERS[name]

    def step(state, key):
        inputs = 0.3 * jax.random.normal(jax.random.fold_in(key, 1), (5,))
        weights = tuner.suggest(state, inputs, key)
        return tuner.learn(state, inputs, weights, -((weights[0] - 0.2) ** 2)), weights

    keys = jax.random.split(KEY, 60)
    weights = np.asarray(
        jax.jit(lambda: jax.lax.scan(step, tuner.init(KEY, PROBLEM, 5), keys))()[1]
    )
    assert weights.shape == (60, len(tuner.terms))
    assert ((weights >= 0) & (weights <= 1)).all()
    adaptive = name not in ("random", "fixed", "effect-only")
    assert (np.abs(weights[40:, 0] - 0.2).mean() < 0.17) == adaptive


@pytest.mark.parametrize("name", SOLVERS)
def test_every_solver_keeps_its_bounds_and_all_but_random_signs_descend(name):
    view = view_of(SLATES[0])
    view = replace(view, least=view.least.at[:, 0].set(0.0), most=view.most.at[:, 0].set(0.0))
    change = jax.jit(lambda: SOLVERS[name].solve(jnp.sum, view))()
    assert ((view.least <= change) & (change <= view.most)).all()
    assert (change.sum() < 0.5 * view.least.sum()) == (name != "random")


def test_each_weight_lowers_its_own_term(belief):
    surrogate = SURROGATES["maxent"]

    def terms_after(weights, contexts):
        view = view_of(contexts)
        seen = assess(surrogate, belief, view)
        objective = Objective(surrogate, belief, seen, 0.3 * jnp.sign(SLATES[0]), view)
        change = SOLVERS["pgd"].solve(
            lambda at: objective.weighted(WEIGHT_NAMES, weights, at), view
        )
        return jnp.stack([getattr(objective, name)(change) for name in WEIGHT_NAMES])

    solve = jax.jit(jax.vmap(terms_after, (None, 0)))
    even = np.full(5, 0.2, np.float32)
    before = solve(even, SLATES[400:420]).mean(axis=0)
    for index, name in enumerate(WEIGHT_NAMES):
        after = solve(even + np.eye(5, dtype=np.float32)[index], SLATES[400:420]).mean(axis=0)
        assert after[index] < 0.98 * before[index], name
