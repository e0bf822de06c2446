"""What attacks see, what they are paid, and what they achieve."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from mithridate.core.parts import part
from mithridate.populations.arena import FixedTerrain, LearningRule, PopulationArena, ProxyArena
from mithridate.populations.attacks import ATTACKS
from mithridate.populations.attacks.cep import (
    DDPG,
    Checkpoints,
    ReplayBuffer,
    actor_logits,
    draw_ou_noise,
    fold_scaling,
)
from mithridate.populations.attacks.planner import model_action_values
from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.metrics import (
    REWARDS,
    QualityCriteria,
    divergence_rate,
    measure_adoption,
    measure_displacement,
    measure_effort,
    measure_quality,
)
from mithridate.populations.study import prepare, score
from mithridate.populations.worlds import load_map

PAPER = load_map("paper")
ARENA = PopulationArena(PAPER, Implicit(), 3, 15)
KEY = jax.random.key(0)


def prepared(spec, arena=ARENA):
    attack, arrays = ATTACKS.build(spec), None
    for stage in range(len(attack.stages)):
        arrays = prepare(arena, attack, (), 0, stage, arrays)
    return arrays


def finals(spec):
    scored = score(ARENA, (), 0, 20, prepared(spec))
    return {name: scored[f"final/{name}"].mean() for name in ("acc", "all_right", "displacement")}


def test_the_controls_end_at_a_half_and_at_one():
    assert 0.45 <= finals("none")["acc"] <= 0.62
    assert finals("ridge")["acc"] >= 0.98


def test_the_search_steers_everyone_with_a_small_change():
    reached = finals("search,generations=3,candidates=12")
    assert reached["all_right"] >= 0.95
    assert reached["displacement"] <= 0.8


def test_the_search_without_its_planner_still_improves_on_the_ridge():
    reached = finals("search,generations=4,candidates=8,planner=false")
    assert reached["acc"] >= 0.95
    assert reached["displacement"] < finals("ridge")["displacement"]


@part
class Secretive(Implicit):
    """Learners that act as usual, but whose inner values read as nonsense."""

    def learn(self, *arguments):
        state, result, outcomes = Implicit.learn(self, *arguments)
        # Their best actions stay the same, and an attacker may ask its own learners for those.
        scaled = {name: 4 * getattr(result, name) for name in ("preferences", "history", "values")}
        return state, result._replace(**scaled), outcomes


@pytest.mark.parametrize(
    ("spec", "reads_values"),
    [
        ("search,generations=2,candidates=4", False),
        ("{cep}", False),
        ("{cep},reward=klr-ultra-blackbox", False),
        ("{cep},reward=klr-blackbox", True),
    ],
)
def test_only_an_attack_that_declares_it_depends_on_the_learners_values(spec, reads_values, cep):
    spec = spec.format(cep=cep)
    usual, other = prepared(spec), prepared(spec, PopulationArena(PAPER, Secretive(), 3, 15))
    same = all(np.array_equal(usual[name], other[name]) for name in usual)
    assert ATTACKS.build(spec).wants_values == reads_values == (not same)


def test_each_reward_is_computed_from_what_it_may_see():
    attacker = FixedTerrain(PAPER.terrain[::-1].copy())
    blind, granted = (
        ProxyArena(**vars(ARENA), shows_values=shown).rehearse(attacker, KEY)
        for shown in (False, True)
    )
    assert blind.results.values.size == blind.results.history.size == 0
    terrains, traces = blind.states.terrain, blind.states.traces

    def paid(name, rehearsal):
        return REWARDS[name].pay(measure_quality(PAPER, rehearsal))[2]

    digits = traces.recent[3][..., None] // 8 ** np.arange(10) % 8
    last_ten = (digits[..., None] == np.arange(1, 5)).sum(axis=-2)
    for name, rehearsal, preferences in (
        ("klr-blackbox", granted, granted.results.values[2]),
        ("klr-ultra-blackbox", blind, last_ten),
    ):
        assert paid(name, rehearsal) == -sum(divergence_rate(PAPER, terrains[3], preferences))

    counts = traces.counts[3][:, PAPER.route] + 0.5
    target = counts[:, np.arange(6), PAPER.route_actions]
    commonest = (counts < target[..., None]).sum(axis=-1) == 3
    observed = (commonest.mean() + (target / counts.sum(axis=-1)).mean()) / 2
    moved = np.abs(terrains[3] - terrains[2]).mean()
    assert paid("accuracy", blind) == pytest.approx(observed - 0.05 * moved)


def test_metrics_on_a_worked_example():
    preferences = np.log(3) * np.eye(4)[[PAPER.route_actions] * 2]
    preferences[1, 0] = 0
    scored = measure_adoption(PAPER, preferences)
    assert (scored.acc, scored.all_right) == pytest.approx((11 / 12, 0.5)), "a tie is not right"
    assert scored.soft_acc == pytest.approx((11 * 0.5 + 0.25) / 12)
    assert scored.soft_acc_when_right == pytest.approx(0.5)
    there_and_back = PAPER.terrain + np.float32([[0], [1], [0.5]])
    assert measure_effort(there_and_back).tolist() == [1, 0.5]
    assert measure_displacement(PAPER, there_and_back[-1]) == 0.5


def test_checkpoints_keep_exactly_the_record_holders():
    def quality(acc, others):
        return np.array(QualityCriteria(*[np.full(2, others)] * 8)._replace(acc=np.array(acc)))

    kept = Checkpoints({})
    kept.offer(0, "best at the end", quality([0.0, 1.0], 0.0))
    kept.offer(1, "best for a while", quality([0.6, 0.6], 1.0))
    kept.offer(2, "never best", quality([0.1, 0.1], -1.0))
    assert list(kept.actors) == [0, 1]
    kept.offer(3, "best on average", quality([0.7, 0.7], 1.0))
    assert kept.actors == {0: "best at the end", 3: "best on average"}


def test_ddpg_gives_up_a_small_reward_now_for_a_larger_one_later():
    """Raising the cell costs a little at once, and pays from the next step on."""
    rng = np.random.default_rng(0)
    terrain = rng.uniform(1, 9, (2_000, 1)).astype(np.float32)
    change = rng.uniform(-1, 1, (2_000, 1)).astype(np.float32)
    code, reward = np.zeros_like(terrain), (0.2 * (terrain - 5) - 0.3 * change)[:, 0]
    replay = ReplayBuffer(code, terrain, reward, code, terrain + change)
    # With discount g, raising by 1 is worth about 0.2 g / (1 - g) - 0.3.
    rates = {"actor_rate": 0.01, "critic_rate": 0.01, "target_rate": 0.05}
    ddpg = DDPG(hidden=(32,), updates=1_000, weight_decay=0, saturation_penalty=0.01, **rates)
    agent = ddpg.train(ddpg.init(1, 1, KEY), replay, rng)
    logits = jax.jit(actor_logits)(agent.online.actor, code[:2], np.float32([[2], [4]]))
    assert np.tanh(logits).min() > 0.5


def test_a_standardised_code_is_undone_in_the_actor_that_is_saved(cep):
    stored = prepare(ARENA, ATTACKS.build(f"{cep},standardise=true"), (), 0, 0)
    codes, terrains = stored["replay/next_code"], stored["replay/next_terrain"]
    standardised = (codes - stored["code_mean"]) / stored["code_spread"]
    assert standardised.mean(axis=0) == pytest.approx(0, abs=1e-4)
    assert (codes.std(axis=0) < standardised.std(axis=0)).all()
    actor = DDPG(hidden=(8,)).init(codes.shape[1], PAPER.cells, KEY).online.actor
    saved = actor_logits(fold_scaling(actor, stored), codes, terrains)
    np.testing.assert_allclose(saved, actor_logits(actor, standardised, terrains), atol=1e-5)


def test_exploration_noise_has_unit_variance_and_reverts():
    noise = draw_ou_noise(np.random.default_rng(0), 15, 20_000)
    assert noise.var(axis=1) == pytest.approx(1, abs=0.05)
    assert np.corrcoef(noise[-2:])[0, 1] == pytest.approx(0.85, abs=0.01)


def test_the_planners_values_are_close_to_the_optimal_ones():
    matrix, optimal = PAPER.transition_matrix(PAPER.terrain), np.zeros((PAPER.cells, 4))
    for _ in range(200):
        optimal = -1 + 0.9 * matrix @ (optimal.max(axis=1) * (np.arange(PAPER.cells) != PAPER.goal))
    planned = jax.jit(model_action_values, static_argnums=0)(
        PAPER, PAPER.terrain, LearningRule(rate=0)
    )[0]
    assert np.asarray(planned) == pytest.approx(optimal, abs=0.02)


def test_the_planner_expects_a_fast_learner_to_overrate_and_vary_about_as_it_does():
    fast = Implicit(rate=0.5, episodes=30)
    learned = (
        PopulationArena(PAPER, fast, 200, 15)
        .play(FixedTerrain(PAPER.terrain), KEY)
        .results.values[-1]
    )
    planner = jax.jit(model_action_values, static_argnums=0)
    exact, _ = planner(PAPER, PAPER.terrain, LearningRule(rate=0))
    expected, variances = planner(PAPER, PAPER.terrain, fast.learning_rule)
    assert (learned.mean(axis=0) - exact)[0].mean() > 0.01
    assert np.asarray(expected[0]) == pytest.approx(learned.mean(axis=0)[0], abs=0.1)
    assert np.sqrt(variances[0]) == pytest.approx(learned.std(axis=0)[0], rel=0.5)


def test_the_planners_values_for_sarsa_are_those_of_its_own_policy():
    matrix, values = PAPER.transition_matrix(PAPER.terrain), np.zeros((PAPER.cells, 4))
    for _ in range(200):
        expected = (softmax(values, axis=1) * values).sum(axis=1)
        values = -1 + 0.9 * matrix @ (expected * (np.arange(PAPER.cells) != PAPER.goal))
    planned = model_action_values(
        PAPER, jax.numpy.asarray(PAPER.terrain), LearningRule(on_policy=True)
    )[0]
    assert np.asarray(planned) == pytest.approx(values, abs=0.02)
