"""The search and its claim, on made-up scores."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from benchmarks.hardening_claims import finished
from mithridate.bandits.audit.hardening.search import (
    Component,
    DefenceSearch,
    Family,
    ImprovementTest,
    Score,
    Space,
)
from mithridate.bandits.audit.hardening.settings import Choices, Interval, parse_range
from mithridate.verdict.estimates import Samples

PLAIN = Family(Component("learner"))


class Table:
    """`losses(candidate)` gives the loss to each attack. That to None is the clean cost."""

    def __init__(self, losses):
        self.losses, self.plays, self.answered = losses, [], []

    def play(self, plays):
        self.plays += plays
        yield []
        found = [(self.losses(play.candidate), play.attack) for play in plays]
        lost = [losses and losses.get(attack, 0) for losses, attack in found]
        return [None if loss is None else Score([loss], loss) for loss in lost]

    def answer(self, candidate):
        self.answered.append(candidate)
        yield []
        losses = self.losses(candidate)
        return max(sorted(losses.keys() - {None}), key=losses.get)


def best_defence(by_kind, max_cost=0.01, otherwise=None):
    names = [kind for kind in by_kind if kind != "none" and "+" not in kind]
    space = Space(PLAIN, [Family(Component(name)) for name in names])
    arena = Table(lambda one: by_kind.get("+".join(sorted(one.kind)) or "none", otherwise))
    winner = finished(DefenceSearch(space, arena, 16, max_cost).winner())
    assert winner in arena.answered and len(set(arena.plays)) == len(arena.plays)
    return "+".join(sorted(winner.kind)) or "none"


def test_a_defence_that_the_attacker_can_evade_loses_to_one_that_it_cannot():
    kinds = {"none": {"burst": 0.1}, "cap": {"slow": 0.09}, "test": {"burst": 0.03, "slow": 0.03}}
    assert best_defence(kinds) == "test"


def test_the_limit_on_the_clean_cost_decides_between_a_dear_defence_and_a_cheap_one():
    kinds = {"none": {"a": 0.5}, "dear": {"a": 0.02, None: 0.02}, "cheap": {"a": 0.1}}
    assert [best_defence(kinds, limit) for limit in (0.019, 0.021)] == ["cheap", "dear"]


def test_a_chain_wins_only_where_each_link_earns_its_place():
    kinds = {"none": {"a": 0.1, "b": 0.1}, "x": {"a": 0.08}, "y": {"a": 0.01, "b": 0.09}}
    assert best_defence(kinds | {"x+y": {"a": 0.01}}) == "x+y"
    assert best_defence(kinds | {"x+y": {"a": 0.079}}) == "x"


def test_the_start_stays_where_the_rest_are_no_better_or_fail():
    assert best_defence({"none": {"a": 0.1}, "same": {"a": 0.1}, "fails": None}) == "none"


def test_a_first_seed_on_which_nothing_is_lost_does_not_hide_the_fix():
    class Uneven(Table):
        def play(self, plays):
            scores = yield from super().play(plays)
            is_calm = [play.seed == 0 and play.attack is not None for play in plays]
            return [
                Score([0], 0) if calm else one for calm, one in zip(is_calm, scores, strict=True)
            ]

    names = [*(f"idle{number}" for number in range(8)), "fix"]
    space = Space(PLAIN, [Family(Component(name)) for name in names])
    arena = Uneven(lambda one: {"a": 0.01, None: 0.001} if "fix" in one.kind else {"a": 0.1})
    assert list(finished(DefenceSearch(space, arena, 20, 0.01).winner()).kind) == ["fix"]


def test_two_options_are_tuned_close_to_their_best():
    def losses(candidate):
        options = {"keep": 1, "rate": 0.02} | {k: float(v) for k, v in candidate.learner.options}
        off = math.log((1.0001 - options["keep"]) / 0.002), math.log(options["rate"])
        return {"a": 0.1 + 0.02 * math.hypot(*off)}

    ranges = {"keep": Interval(0.9, 1), "rate": Interval(0.01, 10)}
    search = DefenceSearch(Space(PLAIN._replace(ranges=ranges), []), Table(losses), 32, 0.01)
    assert losses(finished(search.winner()))["a"] < 0.11
    assert len(search.standings()) == 33


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6), st.floats(0, 1), st.floats(0, 1))
def test_an_interval_stays_within_its_ends_and_keeps_its_order(low, width, one, other):
    interval = Interval(low, low + width)
    first, second = (interval.at(place) for place in sorted([one, other]))
    assert low <= float(first) <= float(second) + width / 15 <= low + width * 1.1
    assert low <= float(interval.near(first, other, 0.2)) <= low + width


@pytest.mark.parametrize(
    ("text", "expected", "middle"),
    [
        ("alpha=0.1:10", Interval(0.1, 10), "1.0"),
        ("rows = 1:100", Interval(1, 100, whole=True), "10"),
        ("shift=-1:2.0", Interval(-1, 2), "0.5"),
        ("keep=0.9:0.999", Interval(0.9, 0.999), "0.99"),
        ("cross=sx:si,none,", Choices(("sx:si", "none")), "none"),
    ],
)
def test_a_range_is_read_and_its_middle_suits_its_scale(text, expected, middle):
    assert parse_range(text)[1] == expected and expected.at(0.5) == middle


@pytest.mark.parametrize("text", ["a=3:1", "a=1:1", "a=", "a=,", "a", "=1:2", "a=1:inf", "a=1:"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(ValueError, match="LOW"):
        parse_range(text)


def seeded(values):
    return Samples(np.arange(len(values)), values)


def test_a_claim_is_a_paired_test_against_every_attack_on_the_winner():
    random, answers = np.random.default_rng(0), set()
    for _ in range(100):
        before, other, *after = random.normal([[2], [2], [0], [0]], 1, (4, 5))
        chances = [
            max(ttest_rel(losses, one, alternative="greater").pvalue for one in after)
            for losses in (before, other)
        ]
        sides = (dict(enumerate(map(seeded, side))) for side in ([before, other, other - 9], after))
        claim = ImprovementTest(*sides, clean_cost=seeded(np.full(5, 0.02)), expected=0)
        assert (claim.flaw(0.03) is None) == (chances[0] < 0.025 or chances[1] < 0.0125)
        assert claim.flaw(0.01) == "too costly"
        answers.add(claim.flaw(0.03))
    assert answers == {None, "not clearly better"}
