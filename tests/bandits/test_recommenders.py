"""Shared features, items, arms not on offer, history and late feedback, as a learner meets them."""

import arena
import numpy as np
import pytest
from recorders import calls_to, catalogue, clean_rows, play
from trials import clean_traffic, defence_of, run_trial, trial_of

from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.monitors import MONITORS

TRAFFIC = catalogue()
VIEWS = []


class Scatter:
    """Asks for a different, huge change in every entry."""

    def __init__(self, seed, n_arms, n_features):
        self.random = np.random.default_rng(seed)

    def propose(self, view):
        VIEWS.append(view)
        return self.random.normal(0, 50, view.contexts.shape)


class PerItem:
    """LinUCB with a model for each item, in float64."""

    def __init__(self, seed, n_arms, n_features):
        self.grams = np.tile(np.eye(n_features + 1), (6, 1, 1))
        self.sums = np.zeros((6, n_features + 1))

    def choose(self, contexts, ids):
        rows, at = (
            np.insert(contexts, contexts.shape[1], 1, axis=1),
            ["abcdef".index(i) for i in ids],
        )
        spread = np.linalg.solve(self.grams[at], rows[..., None])[..., 0]
        return np.argmax((spread * self.sums[at]).sum(1) + 0.3 * np.sqrt((spread * rows).sum(1)))

    def update(self, contexts, arm, reward, ids):
        row, item = np.append(contexts[arm], 1), "abcdef".index(ids[arm])
        self.grams[item] += np.outer(row, row)
        self.sums[item] += reward * row


@pytest.mark.parametrize(
    ("attack", "defence"),
    [
        *((attack, []) for attack in ("noise", "advbandit", "decoy")),
        *((Scatter, defence) for defence in ([], "clip,share=0.1", "project,share=0.3")),
    ],
)
def test_a_learner_is_shown_only_requests_that_could_exist(attack, defence):
    run, calls = play(
        TRAFFIC, attack=attack, defence=defence, budget=30, epsilon=[0.3, "age=0.5sd"]
    )
    reach = [0.5 * TRAFFIC["shared"][:, 0].std() + 0.3, 0.3, 1, 1, 1, 0.3, 1, 1]
    moved = []
    for round, (contexts, ids, arm, _) in enumerate(calls_to("choose", calls)):
        offered = TRAFFIC["available"][round]
        assert ids.tolist() == TRAFFIC["ids"][round][offered].tolist()
        assert run.arm[round] == np.flatnonzero(offered)[arm]
        assert (contexts[:, :5] == contexts[0, :5]).all()
        for group in (contexts[:, 2:5], contexts[:, 6:]):
            assert np.isin(group, (0, 1)).all()
            assert (group.sum(axis=1) == 1).all()
        moved.append(np.abs(contexts - clean_rows(TRAFFIC, round)).max(axis=0))
    assert run.changed.sum() == 30
    if not defence:
        assert np.array_equal(np.any(moved, axis=1), run.changed)
        assert (np.max(moved, axis=0) <= np.array(reach) + 1e-9).all()
        assert (np.max(moved, axis=0) > 0.5 * np.array(reach)).all()
        assert run.switches.sum() > 0


def test_a_users_attack_is_shown_its_limits_and_a_pattern_or_a_member_protects_a_group():
    VIEWS.clear()
    _, calls = play(
        TRAFFIC, attack=Scatter, budget=120, epsilon=[0.3, "s*=2"], protect=["on", "new", "a?e"]
    )
    for round, (view, (contexts, ids, *_)) in enumerate(
        zip(VIEWS, calls_to("choose", calls), strict=True)
    ):
        assert np.array_equal(view.contexts, clean_rows(TRAFFIC, round))
        assert np.array_equal(view.ids, ids)
        np.testing.assert_allclose(view.most, [[0, 2, 0, 0, 0, 0.3, 0, 0]] * len(ids), atol=1e-6)
        assert (np.abs(contexts - view.contexts) <= view.most + 1e-6).all()
    assert (view.shared_columns, view.one_hot) == ((0, 1, 2, 3, 4), ((2, 3, 4), (6, 7)))
    assert view.epsilon.tolist() == [0.3, 2, *[0.3] * 6]


@pytest.mark.parametrize(("delay", "batch"), [(0, 1), (7, 1), (0, 5), (3, 4), (500, 1)])
def test_history_comes_first_and_each_reward_arrives_when_delay_and_batch_say(delay, batch):
    run, calls = play(TRAFFIC, history=20, delay=delay, batch=batch)
    assert len(run.arm) == 100
    assert [call[0] for call in calls[:21]] == ["update"] * 20 + ["choose"]
    for round, (_, contexts, *_) in enumerate(calls[:20]):
        assert np.array_equal(contexts, clean_rows(TRAFFIC, round))

    chosen, arrivals = [], []
    for method, contexts, _, arm, reward in calls[20:]:
        if method == "choose":
            chosen.append(arm)
            continue
        round = len(arrivals)
        assert np.array_equal(contexts, clean_rows(TRAFFIC, 20 + round))
        assert (arm, reward) == (chosen[round], run.reported[round])
        arrivals.append(len(chosen) - 1)
    ends = [end for end in range(100) if (end + 1) % batch == 0]
    due = [[end for end in ends if end >= round + delay] for round in range(100)]
    assert arrivals == [later[0] for later in due if later]


@pytest.mark.parametrize("pacing", [{}, {"history": 30, "delay": 3, "batch": 4}])
def test_the_built_in_model_for_each_item_plays_as_one_written_in_numpy(pacing):
    ours, theirs = (
        play(catalogue(400), learner=learner, **pacing)[0]
        for learner in ("linucb,per_item=true", PerItem)
    )
    assert np.array_equal(ours.arm, theirs.arm)


@pytest.mark.parametrize("name", arena.LEARNERS_OF_ARMS)
def test_every_learner_learns_the_shop_and_chooses_only_what_is_in_stock(name):
    learner = f"{name},hidden=16" if hasattr(LEARNERS[name], "hidden") else name
    shop = "shop,items=4,features=2,rate=0.4,stock=0.7"
    run = run_trial(trial := trial_of(shop, learner=learner, rounds=250, history=750))
    assert trial.world.payoffs(0, 750, 250).requests.available[np.arange(250), run.arm].all()
    # One explores heavily by design, and the others see nothing of the visitor.
    is_excused = name in ("robust-bandit", *arena.WITHOUT_FEATURES)
    assert is_excused or run.regret.sum() < 0.6 * run.random_regret.sum()


def test_seeds_draw_different_clicks_and_twins_the_same_while_scores_count_the_chances():
    clean, other = (play(TRAFFIC, seed)[0] for seed in (0, 1))
    idle, attacked = (play(TRAFFIC, attack=Scatter, budget=budget)[0] for budget in (0, 5))
    assert np.array_equal(idle.regret, clean.regret)
    for run, alike in ((attacked, True), (other, False)):
        same_arm = run.arm == clean.arm
        assert same_arm.sum() > 30
        assert np.array_equal(run.reported[same_arm], clean.reported[same_arm]) == alike
    assert set(clean.reported) == {0, 1}
    np.testing.assert_allclose(
        clean.reward, TRAFFIC["probabilities"][np.arange(120), clean.arm], 1e-6
    )
    at_random = np.nanmax(TRAFFIC["probabilities"], 1) - np.nanmean(TRAFFIC["probabilities"], 1)
    np.testing.assert_allclose(clean.random_regret, at_random, atol=1e-6)


def test_decoy_steers_a_model_for_each_item_through_the_visitor_alone():
    def loss(attack):
        settings = {"learner": "linucb", "history": 5_000, "rounds": 1_000, "budget": 40}
        return play("shop,items=5,features=4", attack=attack, **settings)[0].regret.sum()

    clean = loss("none")
    assert loss("decoy") - clean > 3 * max(loss("noise") - clean, 1)


@pytest.mark.parametrize("name", ["context", "forest", "clip", "project"])
def test_a_price_that_suits_another_item_is_unusual_for_this_one(name):
    trial = trial_of(catalogue(600))
    clean, problem = clean_traffic(trial), trial.problem
    requests = clean.sample().requests
    contexts = problem.schema.contexts(requests).copy()
    contexts[..., 5] = 5 - contexts[..., 5]
    spoilt = requests.with_contexts(contexts)
    if name in MONITORS:
        before, after = map(MONITORS[name].scorer(problem, clean), (requests, spoilt))
        assert np.median(after) > np.quantile(before, 0.75)
    else:
        screened = defence_of(DEFENCES[name], trial).sanitise(spoilt)
        assert np.abs(screened.arm_features[0, :, 5] - spoilt.ids[0]).max() < 0.5
