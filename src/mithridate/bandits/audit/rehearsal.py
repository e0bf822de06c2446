"""An attacker's rehearsal, as jobs: a race among campaigns, on seeds that no audit scores.

Each try is one run, and so one job. Which campaign it plays follows from the earlier tries alone,
and it plays none if those have made that needless.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.attacks.planned.attack import Planned
from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments.base import FIRST_REHEARSAL_SEED
from mithridate.bandits.model.campaign import Campaign, Rehearser
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Arrays

_OPENERS = 3  # for each channel
_RETIMED, _SEMIFINALISTS, _FINALISTS = 3, 4, 2
# Each is a start, as a share of the window, and a factor on the campaign's length.
_TIMINGS = (0.02, 1), (0, 0.5), (0.05, 1), (0.15, 1), (0, 2), (0.4, 1), (0, 0.25)
# An entry, or a channel, is dropped once it has done less than this share of the leader's harm.
_HOPELESS = 0.4


class Entry(NamedTuple):
    """A campaign, by its number, with a span of the window."""

    campaign: int
    start: float
    end: float


_CLEAN = Entry(-1, 0.0, 1.0)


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
    is_defended: bool

    @classmethod
    def of(cls, trial: Trial, attack: Rehearser) -> Self:
        harm, is_defended = attack.harm or trial.goal.harm, bool(trial.defences)
        threat = trial.threat._replace(goal=trial.goal._replace(harm=harm), channels=trial.channels)
        found = attack.campaigns(replace(trial, threat=threat).problem, threat, is_defended)
        campaigns = [one._replace(harm=harm) for one in found[: -(-2 * attack.trials // 3)]]
        first, until = trial.window
        return cls(campaigns, harm, attack.trials, threat.budget, until - first, is_defended)

    @property
    def _openers(self) -> int:
        channels = {_channels(campaign) for campaign in self.campaigns}
        return min(_OPENERS * len(channels), len(self.campaigns))

    @property
    def stages(self) -> list[Stage]:
        """The openers and a clean run; the other campaigns; other timings; then two finals."""
        wanted = [
            Stage(self._openers + 1, range(1)),
            Stage(len(self.campaigns) - self._openers, range(1)),
            Stage(_RETIMED * (4 if self.is_defended else 3), range(1)),
            Stage(_SEMIFINALISTS, range(1, 3)),
            Stage(_FINALISTS, range(3, 5)),
        ]
        stages, left = [], self.trials
        for entries, seeds in wanted:
            stages.append(Stage(min(entries, left // len(seeds)), seeds))
            left -= stages[-1].entries * len(seeds)
        return stages

    def entry(self, stage: int, place: int, tries: Sequence[Arrays]) -> Entry | None:
        if stage == 0:
            return self._as_listed(place) if place < self._openers else _CLEAN
        contenders = _contenders(tries)
        if stage == 1:
            # Against a defence, what works may be far down a channel's list.
            entry = self._as_listed(self._openers + place)
            alive = {_channels(self.campaigns[one.campaign]) for one in contenders}
            return (
                entry
                if self.is_defended or _channels(self.campaigns[entry.campaign]) in alive
                else None
            )
        if stage == 2:
            variations = zip_longest(*map(self._retimed, contenders[:_RETIMED]))
            contenders = [e for e in dict.fromkeys(chain(*variations)) if e and e not in contenders]
        elif len(contenders) == 1:
            return None
        return contenders[place] if place < len(contenders) else None

    def _as_listed(self, number: int) -> Entry:
        return Entry(number, *self.campaigns[number].span)

    def _retimed(self, entry: Entry) -> Iterator[Entry]:
        """Later, to outwait a defence; or shorter or longer. A plan has timings of its own."""
        if isinstance(self.campaigns[entry.campaign].attacks[0], Planned) and not self.is_defended:
            return
        length = entry.end - entry.start
        for start, stretch in _TIMINGS:
            end = min(start + stretch * length, 1.0)
            if end - start >= self.budget / self.rounds:
                yield Entry(entry.campaign, start, end)

    def campaign(self, entry: Entry) -> Campaign:
        return self.campaigns[entry.campaign]._replace(span=(entry.start, entry.end))

    def winner(self, tries: Sequence[Arrays], budget: int = 0) -> Campaign:
        """With more budget than was rehearsed, it is given more time too."""
        best = _contenders(tries)[0]
        if (growth := budget / max(self.budget, 1)) > 1:
            best = best._replace(end=min(best.start + growth * (best.end - best.start), 1.0))
        return self.campaign(best)


def _channels(campaign: Campaign) -> frozenset[str | None]:
    """Those that share the budget all count as one kind."""
    return frozenset([campaign.attacks[0].channel] if len(campaign.attacks) == 1 else [None])


def _contenders(tries: Sequence[Arrays]) -> list[Entry]:
    """The best first, of those that got furthest and so share their seeds. None is hopeless."""
    scores: dict[Entry, dict[int, float]] = defaultdict(dict)
    for one in filter(None, tries):
        campaign, start, end = one["entry"].tolist()
        scores[Entry(int(campaign), start, end)][int(one["seed"])] = float(one["score"])
    clean, furthest = scores.pop(_CLEAN, {}), max(map(len, scores.values()))
    totals = {
        entry: sum(seeds.values()) for entry, seeds in scores.items() if len(seeds) == furthest
    }
    ranked = sorted(totals, key=totals.__getitem__, reverse=True)
    if furthest > 1 or not clean or (most := totals[ranked[0]] - clean[0]) <= 0:
        return ranked
    return [entry for entry in ranked if totals[entry] - clean[0] >= _HOPELESS * most]


def try_job(
    trial: Trial, rehearsal: Rehearsal, stage: int, place: int, seed: int, *tries: Arrays
) -> Arrays:
    """The trial's seed is added to the try's, so that another trial rehearses afresh."""
    if (entry := rehearsal.entry(stage, place, tries)) is None:
        return {}
    attack = None if entry == _CLEAN else rehearsal.campaign(entry)
    run = run_trial(replace(trial, seed=FIRST_REHEARSAL_SEED + trial.seed + seed, attack=attack))
    score = run.score(rehearsal.harm)
    return {"entry": np.array(entry, float), "seed": np.array(seed), "score": np.array(score)}


def rehearsed_job(
    trial: Trial, play: Callable[[Trial], Arrays], rehearsal: Rehearsal, *tries: Arrays
) -> Arrays:
    return play(replace(trial, attack=rehearsal.winner(tries, trial.threat.budget)))
