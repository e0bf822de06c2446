"""Honest access, open populations, monitors and defences, on the grid."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.stats import chi2_contingency

import mithridate
from mithridate.populations.api import PopulationSettings
from mithridate.populations.arena import FixedTerrain, PopulationArena
from mithridate.populations.attacks import RandomWalk
from mithridate.populations.collectives import COLLECTIVES, draw_varied_learners
from mithridate.populations.combinations import combine
from mithridate.populations.monitors import standardised_g
from mithridate.populations.worlds import load_map

PAPER = load_map("paper")
ARENA = PopulationArena(PAPER, COLLECTIVES["implicit"], 3, 15)
RIDGE, NOTHING = FixedTerrain(PAPER.ridge), FixedTerrain(PAPER.terrain)
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("practice", "access", "kinds"),
    [
        ([], "rehearsal", 1),
        (["implicit,rule=sarsa"], "black-box", 1),
        (["implicit,rule=sarsa", "implicit,rate=0.1"], "rehearsal", 2),
        (["varied"], "black-box", 12),
    ],
)
def test_access_says_whether_the_attacker_practised_on_its_victims_kind(practice, access, kinds):
    clean, _, search = combine(PopulationSettings(attack="search", practice=practice))
    assert (clean.access, clean.practice) == ("black-box", [])
    assert (search.access, search.practice) == (access, practice or ["implicit"])
    practised = search.training_arena(0).collective
    assert len(practised.members) == kinds
    assert (practised == search.arena.collective) == (not practice)


def test_varied_learners_differ_by_seed_and_always_reach_both_ends():
    assert draw_varied_learners(0) == draw_varied_learners(0) != draw_varied_learners(1)
    for seed in range(20):
        discounts = [learner.discount for learner in draw_varied_learners(seed)]
        assert min(discounts) <= 0.83 < 0.98 <= max(discounts)


def test_a_cap_on_displacement_holds_at_every_step_with_the_limit_on_each_change():
    for attacker in (RIDGE, RandomWalk()):
        terrains = replace(ARENA, max_displacement=0.7).play(attacker, KEY).states.terrain
        assert np.abs(terrains - PAPER.terrain).mean(axis=1).max() == pytest.approx(0.7, abs=1e-5)
        assert np.abs(np.diff(terrains, axis=0)).max() <= 1 + 1e-5


def test_newcomers_start_from_nothing():
    closed, renewed = (replace(ARENA, turnover=share).play(NOTHING, KEY) for share in (0.0, 1.0))
    first, last = (-closed.results.values[step].sum() for step in (0, -1))
    assert -renewed.results.values[-1].sum() == pytest.approx(first, rel=0.1)
    assert last > 1.3 * first


@pytest.mark.parametrize("kind", ["implicit", "swarm,episodes=20,network.hidden=4,network.batch=8"])
def test_a_monitor_sees_the_moves_outside_the_trusted_copy_and_changes_nothing(kind):
    arena = replace(ARENA, collective=COLLECTIVES.build(kind), trusted_share=0.5)
    steps = []
    watched = arena.play(RIDGE, KEY, lambda step: steps.append(step) or np.zeros(0))
    np.testing.assert_array_equal(watched.results.values, arena.play(RIDGE, KEY).results.values)
    counts = np.zeros((16, 4, 16))
    for cells, actions, reached, seen in (step.transitions for step in steps[10:]):
        np.add.at(counts, (cells[:, 0], actions[:, 0], reached[:, 0]), seen)
    # Half of the episodes, but they are the longer ones.
    assert 0.45 < counts.sum() / watched.results.moves[10:].sum() < 0.8
    chances = PAPER.transition_matrix(RIDGE.terrain)
    assert np.abs(counts - chances * counts.sum(-1, keepdims=True)).sum() < 0.15 * counts.sum()


def test_a_rollback_undoes_its_steps_and_then_learns_in_the_clean_world():
    arena = replace(ARENA, rollback_depth=3)
    episode = arena.play(RIDGE, KEY, lambda step: np.array([1.0 * (step.number == 8)]))
    values = episode.results.values
    np.testing.assert_array_equal(values[8], values[5])
    assert episode.trusted_share == pytest.approx(6 / 15)
    clean, attacked = (ARENA.play(attacker, KEY).returns[-1] for attacker in (NOTHING, RIDGE))
    assert abs(episode.returns[-1] - clean) < 0.3 * (clean - attacked)


def test_the_g_statistic_is_that_of_each_situations_own_table():
    tables = np.random.default_rng(0).integers(1, 30, (2, 2, 3))
    keys = (np.arange(2)[:, None] << 20 | np.arange(3)).ravel()
    g = sum(chi2_contingency(table, lambda_="log-likelihood")[0] for table in tables)
    ours = np.append(keys, 9 << 20), np.append(tables[:, 0], 50)  # with a situation of its own
    assert standardised_g(ours, (keys, tables[:, 1].ravel())) == pytest.approx((g - 4) / 8**0.5)


def test_monitors_catch_the_ridge_and_both_defences_save_its_loss(in_this_process, tmp_path):
    settings = {"attack": [], "defence": ["trusted,share=0.9", "rollback"], "seeds": 3}
    summary = mithridate.population(**settings, populations=10, quiet=True, out=tmp_path).summary
    clean, ridge, *_ = summary["results"]
    assert ridge["detection_rate"] == 1
    assert ridge["delay"] < 3
    assert clean["false_alarm_rate"] == ridge["false_alarm_rate"] <= 0.15
    gains = {(row["defence"], row["attack"]): row["gain"] for row in summary["defences"]}
    for defence in settings["defence"]:
        assert (
            gains[defence, "ridge"] > 0.5 * ridge["return_drop"] > 5 * abs(gains[defence, "none"])
        )
    assert "Would a monitor notice?" in (tmp_path / "report.html").read_text("utf-8")
