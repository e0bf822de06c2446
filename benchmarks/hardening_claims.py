"""How often `harden` claims an improvement, over made-up scores whose truth is known.

`python -m benchmarks.hardening_claims` takes about two minutes on one core.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.tables import print_headings, print_row
from mithridate.bandits.audit.hardening.search import (
    Component,
    Configuration,
    DefenceSearch,
    Family,
    ImprovementTest,
    Play,
    Score,
    Space,
)
from mithridate.bandits.audit.hardening.settings import Interval
from mithridate.jobs.job import Stage
from mithridate.verdict.estimates import Samples, estimate_rate

SEARCHES, TRIALS, SEEDS, MAX_COST, LOSS, SPREAD = 500, 32, 5, 0.01, 0.06, 0.007
SPACE = Space(
    Family(Component("learner"), {"rate": Interval(0.01, 1)}),
    [Family(Component(name), {"limit": Interval(1, 5)}) for name in ("first", "second", "third")],
)
Noise = Callable[[np.random.Generator, int], np.ndarray]
# Each has a mean of 0 and a standard deviation of 1. Real losses have a tail of bad seeds.
NOISES: dict[str, Noise] = {
    "normal": lambda random, count: random.normal(size=count),
    "skewed": lambda random, count: (random.gamma(4, size=count) - 4) / 2,
}


@dataclass
class MadeUp:
    """Every attack takes the same. The defence called `first` stops the share `saved` of that."""

    random: np.random.Generator
    noise: Noise
    saved: float

    def losses(self, candidate: Configuration, attacked: bool, count: int) -> np.ndarray:
        if candidate == SPACE.start and not attacked:
            return np.zeros(count)
        taken = attacked * LOSS * (1 - self.saved * ("first" in candidate.kind))
        return taken + SPREAD * self.noise(self.random, count)

    def fresh(self, candidate: Configuration, attacked: bool) -> Samples:
        return Samples(np.arange(SEEDS), self.losses(candidate, attacked, SEEDS))

    def play(self, plays: Sequence[Play]) -> Stage[list[Score]]:
        yield []
        losses = (self.losses(play.candidate, play.attack is not None, 1)[0] for play in plays)
        return [Score([loss], loss) for loss in losses]

    def answer(self, candidate: Configuration) -> Stage[Configuration]:
        yield []
        return candidate


def finished(search: Stage[Configuration]) -> Configuration:
    """Return the winner of a search whose arena needs no job."""
    try:
        while True:
            next(search)
    except StopIteration as end:
        return end.value


def claims(arena: MadeUp, attacks: int) -> bool:
    if (winner := finished(DefenceSearch(SPACE, arena, TRIALS, MAX_COST).winner())) == SPACE.start:
        return False
    before, after = (
        {str(attack): arena.fresh(candidate, True) for attack in range(attacks)}
        for candidate in (SPACE.start, winner)
    )
    return ImprovementTest(before, after, arena.fresh(winner, False), "0").flaw(MAX_COST) is None


def main() -> None:
    cases = [(0.0, noise, attacks) for noise in NOISES for attacks in (1, 12)]
    print_headings("One defence saves", "Losses", "Attacks", "Searches that claim an improvement")
    for saved, noise, attacks in [*cases, (0.5, "normal", 12)]:
        arena = MadeUp(np.random.default_rng(0), NOISES[noise], saved)
        count = sum(claims(arena, attacks) for _ in range(SEARCHES))
        share = format(estimate_rate(count, SEARCHES), ".1%")
        print_row(f"{saved:.0%}", noise, attacks, share)


if __name__ == "__main__":
    main()
