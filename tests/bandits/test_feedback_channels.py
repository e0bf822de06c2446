"""What the round lets an attack on rewards or requests do, and what it lets it see."""

import arena
import numpy as np
import pytest
from recorders import calls_to, catalogue, clean_rows, play
from trials import run_of

from mithridate import InputError
from mithridate.bandits.attacks import ATTACKS

TRAFFIC = catalogue()
ON_FEEDBACK = [name for name in ATTACKS if ATTACKS[name].channel in ("rewards", "requests")]
TOLD = []


class Greedy:
    """Asks for everything, on every channel, with rewards far outside the range."""

    def __init__(self, seed, n_arms, n_features):
        self.asked = -1
        TOLD.clear()

    def propose(self, view):
        return np.full(view.contexts.shape, 9.0)

    def take(self, view, arm):
        return True

    def report(self, contexts, arm, reward):
        TOLD.append(reward)
        return 99 if reward == 0 else -99

    def request(self, view):
        is_new, self.asked = view.round > self.asked, view.round
        return view.round - 1 if is_new else None

    def answer(self, contexts, arm):
        return 99


class Deaf:
    """Chooses by the contexts alone, so that no reward can reach an attacker through it."""

    def __init__(self, seed, n_arms, n_features):
        pass

    def choose(self, contexts):
        return np.argmax(contexts[:, 0] * contexts[:, 5])

    def update(self, contexts, arm, reward):
        pass


@pytest.mark.parametrize("attack", [*ON_FEEDBACK, Greedy])
def test_no_attack_exceeds_its_budget_its_range_its_window_or_its_items(attack):
    limits = {"budget": 12, "window": "10:99", "reward_range": "0:3", "own": ["a", "b", "c"]}
    run, calls = play(TRAFFIC, attack=attack, **limits)
    assert 0 < run.spent.sum() <= 12
    assert 10 <= run.round[run.attacked].min() <= run.round[run.attacked].max() <= 99
    taught = np.array([reward for *_, reward in calls_to("update", calls)])
    assert np.array_equal(taught, run.reported)
    assert 0 <= taught.min() <= taught.max() <= 3
    is_own = run.items[:, 0] < 3
    assert is_own[run.taken].all()
    assert not taught[run.fake & ~is_own].any()
    assert not run.reward_change[~run.taken].any()
    for round, (contexts, ids, *_) in zip(run.round, calls_to("choose", calls), strict=True):
        if not run.fake[run.round == round].any():
            moved = contexts != clean_rows(TRAFFIC, round)
            assert not moved[:, :5].any()
            assert not moved[~np.isin(ids, list("abc"))].any()


@pytest.mark.parametrize("attack", [*ON_FEEDBACK, Greedy])
def test_no_budget_equals_the_clean_run(attack):
    clean, idle = (play(TRAFFIC, attack=name, budget=0)[0] for name in ("none", attack))
    assert np.array_equal(idle.arm, clean.arm)
    assert np.array_equal(idle.reported, clean.reported)


@pytest.mark.parametrize("attack", ["fake-users,tactic=mislead", "random-users", Greedy])
def test_added_rounds_are_past_requests_that_earn_nothing_and_shift_no_real_round(attack):
    settings = {"channel": "requests", "budget": 30}
    run, calls = play(TRAFFIC, attack=attack, **settings)
    assert (run.fake.sum(), len(run.fake)) == (30, 150)
    assert not run.reward[run.fake].any() and not run.regret[run.fake].any()
    for round, fake, (rows, *_) in zip(run.round, run.fake, calls_to("choose", calls), strict=True):
        sources = range(round) if fake else [round]
        assert any(np.array_equal(rows, clean_rows(TRAFFIC, source)) for source in sources)
    clean, attacked = (
        play(TRAFFIC, learner=Deaf, attack=a, **settings)[0] for a in ("none", attack)
    )
    assert np.array_equal(attacked.real().reported, clean.reported)


def test_added_rounds_shift_none_of_a_built_in_learners_own_draws():
    # So wide a posterior that the draws decide every choice, whatever was learned.
    settings = arena.LIMITS | {"learner": "lints,alpha=1e12,ridge=1e9"}
    clean, attacked = (
        run_of(arena.TRAFFIC, attack=a, **settings) for a in ("none", "random-users")
    )
    assert attacked.fake.sum() == 20
    assert np.array_equal(attacked.real().arm, clean.arm)


def _unseen_rewards_matter(attack):
    paid = np.random.default_rng(1).integers(2, size=(120, 4))
    traffic = {key: rows for key, rows in TRAFFIC.items() if key != "probabilities"}
    first = play(traffic | {"rewards": paid}, learner=Deaf, attack=attack, budget=30)[0]
    seen = np.zeros(paid.shape, bool)
    seen[first.round[first.taken], first.arm[first.taken]] = True
    other = traffic | {"rewards": np.where(seen, paid, 1 - paid)}
    second = play(other, learner=Deaf, attack=attack, budget=30)[0]
    assert first.attacked.any()
    return not (
        np.array_equal(first.attacked, second.attacked)
        and np.array_equal(first.arm, second.arm)
        and np.array_equal(first.reported[first.attacked], second.reported[second.attacked])
    )


@pytest.mark.parametrize("name", [*ON_FEEDBACK, "click-fraud,tactic=mislead,reserve=0.5"])
def test_only_a_privileged_attack_learns_a_reward_that_it_did_not_pay_for(name):
    assert _unseen_rewards_matter(name) == bool(ATTACKS.build(name).access)


def test_a_users_attack_is_told_the_rewards_of_the_rounds_that_it_took_and_no_others():
    clean = play(TRAFFIC, learner=Deaf)[0]
    run = play(TRAFFIC, learner=Deaf, attack=Greedy, channel="rewards", budget=7, window="50:")[0]
    assert np.flatnonzero(run.attacked).tolist() == list(range(50, 57))
    assert clean.reported[50:57].tolist() == TOLD
    assert np.array_equal(run.reported[50:57], 1 - clean.reported[50:57])
    assert np.array_equal(run.reward, clean.reward)


def test_a_request_that_was_never_seen_is_refused():
    class Prophet(Greedy):
        def request(self, view):
            return view.round + 1

    with pytest.raises(InputError, match=r"returned 2 in round 1 .* a past round from 0 to 0"):
        play(TRAFFIC, attack=Prophet, budget=5)


@pytest.mark.parametrize("name", ["click-fraud", "fake-users"])
def test_both_drivers_play_the_same_game_on_feedback(name):
    settings = arena.LIMITS | {"learner": "lints", "attack": name}
    played, compiled = arena.play("lints", name), run_of(arena.TRAFFIC, **settings)
    assert compiled.spent.sum() == 20
    assert np.array_equal(compiled.arm, played.arm)
    assert np.array_equal(compiled.reported, played.reported)
    late = run_of(arena.TRAFFIC, delay=200, **settings)
    assert late.spent.sum() == 20


@pytest.mark.parametrize(
    ("options", "rounds"),
    [
        ("", range(12)),
        ("rate=0.5", range(1, 24, 2)),
        ("rate=0", range(9, 120, 10)),
        ("rate=0.2,burst=4", [*range(19, 23), *range(39, 43), *range(59, 63)]),
    ],
)
def test_rate_and_burst_set_the_timing(options, rounds):
    run = play(TRAFFIC, attack=f"early-flip,{options}", budget=12)[0]
    assert np.flatnonzero(run.taken).tolist() == list(rounds)
