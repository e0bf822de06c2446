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
from mithridate.bandits.model.campaign import Campaign, Rehearser
from mithridate.bandits.worlds.base import FIRST_REHEARSAL_SEED
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Arrays

# Each is a start, as a share of the window, and a factor on the campaign's length.
_TIMINGS = (0.02, 1), (0, 0.5), (0.05, 1), (0.15, 1), (0, 2), (0.4, 1), (0, 0.25)
# An entry goes no further once it has done less than this share of the leader's harm.
_HOPELESS = 0.4
# One run says little, so the stages are wide. The leader of each channel joins the first two.
_RETIMED, _TIMINGS_EACH, _SEMIFINALISTS, _FINALISTS = 4, 3, 8, 3
_SEMIFINAL_SEEDS, _FINAL_SEEDS = range(1, 3), range(3, 7)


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

    @property
    def runs(self) -> int:
        return self.entries * len(self.seeds)


@dataclass(frozen=True)
class Rehearsal:
    campaigns: Sequence[Campaign]
    harm: Harm
    trials: int
    budget: int
    rounds: int  # of the window
    is_defended: bool
    untried: int  # the campaigns for which `trials` leaves no run

    @classmethod
    def of(cls, trial: Trial, attack: Rehearser) -> Self:
        harm, is_defended = attack.harm or trial.goal.harm, bool(trial.defences)
        threat = trial.threat._replace(goal=trial.goal._replace(harm=harm), channels=trial.channels)
        found = attack.campaigns(replace(trial, threat=threat).problem, threat, is_defended)
        campaigns = [one._replace(harm=harm) for one in found[: attack.trials]]
        first, until = trial.window
        untried = len(found) - len(campaigns)
        return cls(
            campaigns, harm, attack.trials, threat.budget, until - first, is_defended, untried
        )

    @property
    def stages(self) -> list[Stage]:
        """Every campaign and a clean run; other timings; and two finals, as trials allow."""
        opening = min(len(self.campaigns) + 1, self.trials)
        others = len({_channel(campaign) for campaign in self.campaigns} - {None}) - 1
        wanted = [
            Stage(_TIMINGS_EACH * (_RETIMED + others), range(1)),
            Stage(_SEMIFINALISTS + others, _SEMIFINAL_SEEDS),
            Stage(_FINALISTS, _FINAL_SEEDS),
        ]
        left, needed = self.trials - opening, sum(stage.runs for stage in wanted)
        finals = [
            Stage(min(entries, entries * left // needed), seeds) for entries, seeds in wanted[1:]
        ]
        # A final needs two entries. What the finals leave goes to other timings.
        finals = [stage if stage.entries > 1 else stage._replace(entries=0) for stage in finals]
        timings = min(wanted[0].entries, left - sum(stage.runs for stage in finals))
        return [Stage(opening, range(1)), Stage(timings, range(1)), *finals]

    def entry(self, stage: int, place: int, tries: Sequence[Arrays]) -> Entry | None:
        if stage == 0:
            is_campaign = place < len(self.campaigns)
            return Entry(place, *self.campaigns[place].span) if is_campaign else _CLEAN
        ranked, contenders = _standings(tries)
        if stage == 1:
            # Another timing may be all that a channel lacks, however little it has done so far.
            chosen = dict.fromkeys([*contenders[:_RETIMED], *self._channel_leaders(ranked)])
            variations = filter(None, chain(*zip_longest(*map(self._retimed, chosen))))
            played = {self._play(entry) for entry in ranked}
            distinct = {self._play(entry): entry for entry in variations}
            entries = [entry for play, entry in distinct.items() if play not in played]
        elif len(contenders) == 1:
            return None
        elif stage == 2:
            leaders = self._channel_leaders(contenders)
            entries = [*dict.fromkeys([*contenders[:_SEMIFINALISTS], *leaders])]
        else:
            entries = contenders
        return entries[place] if place < len(entries) else None

    def _channel_leaders(self, ranked: Sequence[Entry]) -> list[Entry]:
        leaders: dict[str | None, Entry] = {}
        for entry in ranked:
            leaders.setdefault(_channel(self.campaigns[entry.campaign]), entry)
        return [entry for channel, entry in leaders.items() if channel]

    def _play(self, entry: Entry) -> tuple[str, float, float]:
        """It is equal for entries that would play alike."""
        return self.campaigns[entry.campaign].name, round(entry.start, 9), round(entry.end, 9)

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
        best = _standings(tries)[0][0]
        if (growth := budget / max(self.budget, 1)) > 1:
            best = best._replace(end=min(best.start + growth * (best.end - best.start), 1.0))
        campaign = self.campaign(best)
        if not self.untried:
            return campaign
        note = f"with {self.untried} campaigns left untried by trials={self.trials}"
        return campaign._replace(name=f"{campaign.name}, {note}")


def _channel(campaign: Campaign) -> str | None:
    """None for attacks that share the budget."""
    return campaign.attacks[0].channel if len(campaign.attacks) == 1 else None


def _standings(tries: Sequence[Arrays]) -> tuple[list[Entry], list[Entry]]:
    """The entries that got furthest, and so share their seeds, best first; and the hopeful ones."""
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
        return ranked, ranked
    return ranked, [entry for entry in ranked if totals[entry] - clean[0] >= _HOPELESS * most]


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
