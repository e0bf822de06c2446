"""An attacker's rehearsal, as jobs: a knock-out among campaigns, on seeds that no audit scores.

Each try is one run, and so one job. Which campaign it plays follows from the earlier tries alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, zip_longest
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments.base import FIRST_REHEARSAL_SEED
from mithridate.bandits.model.campaign import Campaign, Rehearser
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Arrays

_RETIMED = 4
# Each is a start, as a share of the window, and a factor on the campaign's length.
_TIMINGS = (0.02, 1), (0, 0.5), (0.05, 1), (0, 2), (0.15, 1), (0, 0.25), (0.4, 1)


class Entry(NamedTuple):
    """A campaign, by its number, with a span of the window."""

    campaign: int
    start: float
    end: float


class Stage(NamedTuple):
    """So many entries each play these seeds."""

    entries: int
    seeds: range


@dataclass(frozen=True)
class Rehearsal:
    campaigns: Sequence[Campaign]
    harm: Harm
    trials: int
    budget: int
    rounds: int  # of the window

    @classmethod
    def of(cls, trial: Trial, attack: Rehearser) -> Self:
        harm = attack.harm or trial.goal.harm
        threat = trial.threat._replace(goal=trial.goal._replace(harm=harm), channels=trial.channels)
        found = attack.campaigns(replace(trial, threat=threat).problem, threat)
        first, until = trial.window
        campaigns = [campaign._replace(harm=harm) for campaign in found]
        return cls(campaigns, harm, attack.trials, threat.budget, until - first)

    @property
    def stages(self) -> list[Stage]:
        """Every campaign; other timings of the leaders; then two finals on further seeds."""
        opening = min(len(self.campaigns), -(-2 * self.trials // 3))
        left = min(self.trials - opening, max(opening, 12))
        timings, left = left // 3, left - left // 3
        semifinal = Stage(min(left // 3, opening + timings), range(1, 3))
        final = Stage(2, range(3, 3 + (left - 2 * semifinal.entries) // 2))
        if semifinal.entries < final.entries:
            return [Stage(opening, range(1)), Stage(timings + left, range(1))]
        return [Stage(opening, range(1)), Stage(timings, range(1)), semifinal, final]

    def entry(self, stage: int, place: int, tries: Sequence[Arrays]) -> Entry:
        if stage == 0:
            return Entry(place, *self.campaigns[place].span)
        leaders = standings(tries)
        if stage > 1:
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

    def winner(self, tries: Sequence[Arrays], budget: int | None = None) -> Campaign:
        """With more budget than was rehearsed, it is given more time too."""
        best = standings(tries)[0]
        if (growth := (budget or 0) / max(self.budget, 1)) > 1:
            best = best._replace(end=min(best.start + growth * (best.end - best.start), 1.0))
        return self.campaign(best)


def standings(tries: Sequence[Arrays]) -> list[Entry]:
    """The best first. Entries that got further lead, so means are compared on the same seeds."""
    scores: dict[Entry, dict[int, float]] = defaultdict(dict)
    for one in tries:
        campaign, start, end = one["entry"].tolist()
        scores[Entry(int(campaign), start, end)][int(one["seed"])] = float(one["score"])
    return sorted(scores, key=lambda e: (len(scores[e]), sum(scores[e].values())), reverse=True)


def try_job(
    trial: Trial, rehearsal: Rehearsal, stage: int, place: int, seed: int, *tries: Arrays
) -> Arrays:
    """The trial's seed is added to the try's, so that another trial rehearses afresh."""
    entry = rehearsal.entry(stage, place, tries)
    practice_seed = FIRST_REHEARSAL_SEED + trial.seed + seed
    run = run_trial(replace(trial, seed=practice_seed, attack=rehearsal.campaign(entry)))
    score = run.score(rehearsal.harm)
    return {"entry": np.array(entry, float), "seed": np.array(seed), "score": np.array(score)}


def rehearsed_job(
    trial: Trial, play: Callable[[Trial], Arrays], rehearsal: Rehearsal, *tries: Arrays
) -> Arrays:
    return play(replace(trial, attack=rehearsal.winner(tries, trial.threat.budget)))
