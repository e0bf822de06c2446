"""The attacks work, against LinUCB."""

import arena
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binomtest
from trials import runs_of

from mithridate.bandits.attacks.decoy import ChoiceCounts, LinearShadow
from mithridate.bandits.model.problem import Problem


def attacked(name, monitors="none", epsilon=0.3, seeds=3):
    """Several seeds' runs, end to end."""
    limits = {"rounds": 1_000, "budget": 60, "epsilon": epsilon}
    runs = runs_of(range(seeds), attack=name, monitor=monitors, **limits)
    keys = ("regret", "reward", "scores", "attacked")
    return {key: np.concatenate([getattr(run, key) for run in runs]) for key in keys}


def test_the_suite_does_far_more_damage_than_noise_and_only_the_stealthy_attack_hides():
    monitors = ["context", "gradient", "jump", "forest"]
    # The harm of noise varies most between seeds. It needs no fitted surrogate, so seeds are cheap.
    noise, calm = (attacked(name, seeds=12) for name in ("noise,surrogate.steps=1", "none"))
    from_noise = np.mean(noise["regret"] - calm["regret"])
    clean = attacked("none", monitors)
    thresholds = np.quantile(clean["scores"], 0.95, axis=0)
    for name in ("advbandit", "decoy", "stealthy-decoy"):
        run = attacked(name, monitors)
        assert np.mean(run["regret"] - clean["regret"]) > 1.5 * from_noise > 0, name
        flagged = (run["scores"][run["attacked"]] > thresholds).mean(axis=0).max()
        assert (flagged < 0.2) == (name == "stealthy-decoy"), name


def test_with_a_small_epsilon_the_decoy_attack_picks_rounds_that_it_can_turn():
    clean, run = attacked("none"), attacked("decoy", epsilon=0.03)
    assert np.mean((clean["reward"] - run["reward"])[run["attacked"]]) > 0.15


@pytest.mark.parametrize(
    "name", ["fixed-pgd", "zeroth-order", "greedy", "bandit-prior", "one-point"]
)
def test_each_baseline_picks_its_target_more_often_than_chance(name):
    played = arena.play("linucb", name, budget=60)
    hits, arms = (played.arm == played.target)[played.changed], arena.REWARDS.shape[1]
    assert binomtest(hits.sum(), len(hits), 1 / arms, alternative="greater").pvalue < 0.05


def test_the_memory_counts_choices_of_the_very_same_context_in_untouched_rounds():
    rows = jnp.eye(4)
    note, memory = jax.jit(ChoiceCounts.note), ChoiceCounts.empty()
    for slate, arm, trusted in [([0, 1], 1, True), ([1, 2], 0, True), ([3, 1], 0, True)]:
        memory = note(memory, rows[np.array(slate)], arm, trusted)
    memory = note(memory, rows[:2], 0, False)
    chosen, offered = memory.recall(rows)
    assert chosen.tolist() == [0, 2, 0, 1]
    assert offered.tolist() == [0, 3, 0, 1]


def test_the_shadow_finds_a_decoy_harmful_when_it_resembles_what_pays():
    slates = np.random.default_rng(0).normal(size=(64, 4, 2)).astype(np.float32)
    follow, shadow = jax.jit(LinearShadow.follow), LinearShadow.empty(Problem(4, 2, 64, 0))
    for slate in slates:
        best = slate[:, 0].argmax()
        shadow = follow(shadow, slate, np.eye(4, dtype=np.float32)[best], slate, best)
    harmless, harmful = jax.jit(LinearShadow.reward_after)(
        shadow, jnp.array([[0.0, 0.0], [3.0, 3.0]])
    )
    assert harmless > 0.7
    assert harmful < harmless - 0.1
