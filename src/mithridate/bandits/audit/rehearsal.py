"""Successive halving, and an attacker's rehearsal: a race among campaigns on unscored seeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

from mithridate.bandits.attacks.adaptive import Adaptive
from mithridate.bandits.attacks.planned import Planned
from mithridate.bandits.attacks.profiles import RandomProfiles
from mithridate.bandits.audit.jobs import Simulation, job_of, totals_job
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Threat
from mithridate.bandits.model.protocols import Campaign
from mithridate.bandits.worlds.base import FIRST_REHEARSAL_SEED
from mithridate.core.threat import HARMS, Harm
from mithridate.jobs.job import Job, Outputs, Stage

Entrant = TypeVar("Entrant")

_CONFIDENCE = 0.95  # one-sided, that an entry which is dropped early would not have won


class Rung(NamedTuple):
    """After so many seeds in all, at most so many entries go on."""

    seeds: int
    places: int


def successive_halving(
    field: Sequence[Entrant],
    rungs: Sequence[Rung],
    rank: Callable[[Sequence[Entrant], Rung], Stage[list[Entrant]]],
) -> Stage[list[Entrant]]:
    """Race entries over more and more seeds, and return them with the winner first.

    `rank` plays a rung and returns its entries, best first. Any that it leaves out are out.
    """
    eliminated: list[Entrant] = []
    for rung in rungs:
        ranked = yield from rank(field, rung)
        field = ranked[: rung.places]
        eliminated = ranked[rung.places :] + eliminated
    return list(dict.fromkeys([*field, *eliminated]))


def may_overtake(scores: np.ndarray, indifference: float) -> np.ndarray:
    """Mark the entries that may truly beat the leader by more than `indifference`.

    `scores` has a row for each of several entries, and a column for each of several seeds. Runs on
    one seed are paired, so the noise is what neither the entry nor the seed explains.
    """
    entries, seeds = scores.shape
    means = scores.mean(axis=1)
    residuals = scores - means[:, None] - scores.mean(axis=0) + scores.mean()
    freedom = (entries - 1) * (seeds - 1)
    variance = np.sum(residuals**2) / freedom
    margin = stdtrit(freedom, _CONFIDENCE) * np.sqrt(2 * variance / seeds)
    return np.asarray(means + margin > means.max() + indifference)


# Each is a start, as a share of the window, and a factor on the campaign's length.
_TIMINGS = (0.02, 1), (0, 0.5), (0.05, 1), (0.15, 1), (0, 2), (0.4, 1), (0, 0.25)
_RETIMED, _TIMINGS_EACH = 4, 3
# One run says little, so the first rungs are wide. Two have a place for each further channel.
_RUNGS = Rung(1, 8), Rung(2, 7), Rung(3, 5), Rung(4, 4), Rung(5, 3), Rung(6, 2), Rung(7, 1)
_WIDENED_RUNGS = 2
# Both are shares of the leader's harm. With less than the first, an entry gets no second seed, and
# no run is spent on finding a lead below the second.
_HOPELESS, _INDIFFERENCE = 0.4, 0.05

Entry = Campaign | None  # None is the clean run
# Plays entries on a seed, and returns how well each run went for the attacker.
Play = Callable[[Sequence[Entry], int], Stage[list[float]]]


def rehearse(
    name: str, trial: Trial, simulation: Simulation | None, outputs: Outputs
) -> Stage[Campaign]:
    """Find the best campaign of a trial's attack. A trial with another seed rehearses afresh."""
    clean = Threat(goal=trial.threat.goal._replace(harm="reward"))

    def job(entry: Entry, seed: int) -> Job:
        run = replace(
            trial,
            seed=FIRST_REHEARSAL_SEED + trial.seed + seed,
            attack=entry,
            threat=trial.threat if entry else clean,
            monitors=(),
            skips_lists=rehearsal.harm == "reach",
        )
        played = "the clean run"
        if entry:
            played = f"{entry.name} from {entry.span[0]:.0%} to {entry.span[1]:.0%} of the window"
        return job_of(f"{name}, rehearsal {seed} of {played}", run, simulation, totals_job)

    def play(entries: Sequence[Entry], seed: int) -> Stage[list[float]]:
        jobs = [job(entry, seed) for entry in entries]
        yield jobs
        direction = HARMS[rehearsal.harm].direction
        return [direction * float(outputs[one.key][rehearsal.harm]) for one in jobs]

    rehearsal = Rehearsal(trial, play)
    return rehearsal.winner()


def lengthen_campaign(campaign: Campaign, growth: float) -> Campaign:
    """Give a campaign more time, for a budget that is so many times the rehearsed one."""
    if growth <= 1:
        return campaign
    start, end = campaign.span
    return _timed(campaign, start, start + growth * (end - start))


class Rehearsal:
    """Every campaign plays once, the leaders try other timings, and the best then race."""

    def __init__(self, trial: Trial, play: Play) -> None:
        attack = trial.attack
        assert isinstance(attack, Adaptive)
        self.harm = attack.harm or trial.goal.harm
        self._play = play
        self._trials = attack.trials
        self._is_defended = bool(trial.defences)
        goal = trial.goal._replace(harm=self.harm)
        threat = trial.threat._replace(goal=goal, channels=trial.channels)
        found = attack.campaigns(replace(trial, threat=threat).problem, threat, self._is_defended)
        self.campaigns = [_aimed(one, self.harm) for one in found[: attack.trials]]
        self._untried = len(found) - len(self.campaigns)
        first, until = trial.window
        self._shortest_span = threat.budget / (until - first)
        self._other_channels = len({_channel(one) for one in self.campaigns} - {None}) - 1
        self._scores: dict[Entry, list[float]] = defaultdict(list)  # by seed

    def winner(self) -> Stage[Campaign]:
        """Find the campaign that does most harm."""
        yield from self._score([*self.campaigns, None], seed=0)
        rungs = self._rungs()
        # With too few trials, the other timings and the race shrink alike.
        timings = _TIMINGS_EACH * (_RETIMED + self._other_channels)
        afforded = min(self._runs_left / (timings + sum(rung.places for rung in rungs[:-1])), 1)
        yield from self._score(self._other_timings()[: math.ceil(afforded * timings)], seed=0)
        rungs = [Rung(seeds, math.ceil(afforded * places) or 1) for seeds, places in rungs]
        best, *_ = yield from successive_halving(self._played, rungs, self._rank)
        if not self._untried:
            return best
        note = f"with {self._untried} campaigns left untried by trials={self._trials}"
        return best._replace(name=f"{best.name}, {note}")

    @property
    def _runs_left(self) -> int:
        return self._trials - sum(map(len, self._scores.values()))

    @property
    def _played(self) -> list[Campaign]:
        return [entry for entry in self._scores if entry]

    def _score(self, entries: Sequence[Entry], seed: int) -> Stage[None]:
        """Play a seed for the entries that lack it, as far as the trials allow."""
        new = [one for one in dict.fromkeys(entries) if len(self._scores.get(one, ())) == seed]
        new = new[: self._runs_left]
        scores = yield from self._play(new, seed)
        for entry, score in zip(new, scores, strict=True):
            self._scores[entry].append(score)

    def _rungs(self) -> list[Rung]:
        widened = _RUNGS[:_WIDENED_RUNGS]
        return [
            *(Rung(seeds, places + self._other_channels) for seeds, places in widened),
            *_RUNGS[_WIDENED_RUNGS:],
        ]

    def _rank(self, field: Sequence[Campaign], rung: Rung) -> Stage[list[Campaign]]:
        """Play a rung, and leave out the entries that can no longer win."""
        if rung.seeds == 1:
            hopeful = self._hopeful()
            return list(dict.fromkeys([*hopeful[:_RETIMED], *_channel_leaders(hopeful), *hopeful]))
        if min(len(field), self._runs_left) < 2:
            return self._ranked(field)[:1]
        field = field[: self._runs_left]
        yield from self._score(field, seed=rung.seeds - 1)
        ranked = self._ranked(field)
        indifference = _INDIFFERENCE * max(self._harm_done(ranked[0]), 0)
        is_open = may_overtake(np.array([self._scores[one] for one in ranked]), indifference)
        return [one for place, one in enumerate(ranked) if place == 0 or is_open[place]]

    def _ranked(self, field: Sequence[Campaign]) -> list[Campaign]:
        return sorted(field, key=lambda one: -sum(self._scores[one]))

    def _harm_done(self, campaign: Campaign) -> float:
        """On the first seed, or 0 if the trials left no run for its clean twin."""
        clean = self._scores.get(None)
        return self._scores[campaign][0] - clean[0] if clean else 0.0

    def _hopeful(self) -> list[Campaign]:
        ranked = self._ranked(self._played)
        most = self._harm_done(ranked[0])
        if most <= 0:
            return ranked
        return [one for one in ranked if self._harm_done(one) >= _HOPELESS * most]

    def _other_timings(self) -> list[Campaign]:
        # Another timing may be all that a channel lacks, however little it has done so far.
        leaders = [*self._hopeful()[:_RETIMED], *_channel_leaders(self._ranked(self._played))]
        in_turn = chain(*zip_longest(*map(self._retimed, dict.fromkeys(leaders))))
        return [one for one in dict.fromkeys(in_turn) if one and one not in self._scores]

    def _retimed(self, campaign: Campaign) -> Iterator[Campaign]:
        """Later, to outwait a defence; or shorter or longer. A plan has timings of its own."""
        # A model of interactions is fitted to all of its rows, whenever they came.
        if isinstance(campaign.attacks[0], Planned | RandomProfiles) and not self._is_defended:
            return
        length = campaign.span[1] - campaign.span[0]
        for start, stretch in _TIMINGS:
            if min(stretch * length, 1 - start) >= self._shortest_span:
                yield _timed(campaign, start, start + stretch * length)


def _timed(campaign: Campaign, start: float, end: float) -> Campaign:
    """Its span is rounded, so that campaigns which would play alike are equal."""
    return campaign._replace(span=(round(float(start), 9), round(min(end, 1.0), 9)))


def _aimed(campaign: Campaign, harm: Harm) -> Campaign:
    """A black box cannot see a column of the data, so it plays for the reward in its place.

    One run of such a campaign then serves the rehearsals for both harms.
    """
    is_black_box = not any(attack.access for attack in campaign.attacks)
    if is_black_box and HARMS[harm].requires == "column":
        harm = "reward"
    return _timed(campaign, *campaign.span)._replace(harm=harm)


def _channel(campaign: Campaign) -> str | None:
    """None for attacks that share the budget."""
    return campaign.attacks[0].channel if len(campaign.attacks) == 1 else None


def _channel_leaders(ranked: Sequence[Campaign]) -> list[Campaign]:
    leaders: dict[str | None, Campaign] = {}
    for campaign in ranked:
        leaders.setdefault(_channel(campaign), campaign)
    return [campaign for channel, campaign in leaders.items() if channel]
