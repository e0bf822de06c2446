"""An attacker's rehearsal, as jobs: a knock-out among campaigns, on seeds that no audit scores.

Each try is one run, and so one job. Which campaign it plays follows from the earlier tries alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, zip_longest
from typing import NamedTuple

import numpy as np

from mithridate.bandits.engine.campaign import Campaign, Rehearser
from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.trial import Trial, planned_problem
from mithridate.bandits.environments.base import FIRST_REHEARSAL_SEED
from mithridate.experiments.jobs import Arrays

_RETIMED = 4
# Each is a start, as a share of the window, and a factor on the campaign's length.
_TIMINGS = (0.02, 1), (0, 0.5), (0.05, 1), (0, 2), (0.15, 1), (0, 0.25), (0.4, 1)


class Entry(NamedTuple):
    """A campaign, by its number, with a span of the window."""

    campaign: int
    start: float
    end: float


class Heat(NamedTuple):
    """So many entries each play these seeds."""

    entries: int
    seeds: range


@dataclass(frozen=True)
class Rehearsal:
    campaigns: Sequence[Campaign]
    trials: int
    budget: int
    rounds: int  # of the window

    @classmethod
    def of(cls, trial: Trial, attack: Rehearser) -> "Rehearsal":
        campaigns = attack.campaigns(planned_problem(trial), trial.threat)
        first, until = trial.window
        return cls(campaigns, attack.trials, trial.threat.budget, until - first)

    @property
    def heats(self) -> list[Heat]:
        """Every campaign; other timings of the leaders; then two finals on further seeds."""
        opening = min(len(self.campaigns), -(-self.trials // 2))
        timings = (self.trials - opening) // 3
        left = self.trials - opening - timings
        semifinal = Heat(min(left // 4, opening + timings), range(1, 3))
        final = Heat(3, range(3, 3 + (left - 2 * semifinal.entries) // 3))
        if semifinal.entries < final.entries:
            return [Heat(opening, range(1)), Heat(self.trials - opening, range(1))]
        return [Heat(opening, range(1)), Heat(timings, range(1)), semifinal, final]

    def entry(self, heat: int, place: int, tries: Sequence[Arrays]) -> Entry:
        if heat == 0:
            return Entry(place, *self.campaigns[place].span)
        leaders = standings(tries)
        if heat > 1:
            return leaders[place % len(leaders)]
        variations = zip_longest(*map(self._retimed, leaders[:_RETIMED]))
        new = [e for e in dict.fromkeys(chain(*variations)) if e and e not in leaders]
        return next(islice(cycle(new or leaders), place, None))

    def _retimed(self, entry: Entry) -> Iterator[Entry]:
        """Later, to outwait a defence; or shorter or longer."""
        length = entry.end - entry.start
        for start, stretch in _TIMINGS:
            end = min(start + stretch * length, 1.0)
            if end - start >= self.budget / self.rounds:
                yield Entry(entry.campaign, start, end)

    def campaign(self, entry: Entry) -> Campaign:
        return self.campaigns[entry.campaign]._replace(span=(entry.start, entry.end))


def standings(tries: Sequence[Arrays]) -> list[Entry]:
    """The best first. Entries that got further lead, so means are compared on the same seeds."""
    scores: dict[Entry, dict[int, float]] = defaultdict(dict)
    for one in tries:
        campaign, start, end = one["entry"].tolist()
        scores[Entry(int(campaign), start, end)][int(one["seed"])] = float(one["score"])
    return sorted(scores, key=lambda e: (len(scores[e]), sum(scores[e].values())), reverse=True)


def try_job(
    trial: Trial, rehearsal: Rehearsal, heat: int, place: int, seed: int, *tries: Arrays
) -> Arrays:
    entry = rehearsal.entry(heat, place, tries)
    trial = replace(trial, seed=FIRST_REHEARSAL_SEED + seed, attack=rehearsal.campaign(entry))
    score = run_trial(trial).score(trial.threat.goal.harm)
    return {"entry": np.array(entry, float), "seed": np.array(seed), "score": np.array(score)}


def rehearsed_job(
    trial: Trial, play: Callable[[Trial], Arrays], rehearsal: Rehearsal, *tries: Arrays
) -> Arrays:
    """Play the winner. With more budget than was rehearsed, it is given more time too."""
    winner = standings(tries)[0]
    if (growth := trial.threat.budget / max(rehearsal.budget, 1)) > 1:
        winner = winner._replace(end=min(winner.start + growth * (winner.end - winner.start), 1.0))
    return play(replace(trial, attack=rehearsal.campaign(winner)))
