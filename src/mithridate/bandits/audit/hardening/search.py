"""The search, as pure code over scores: the defender commits first, and the attacker answers.

Candidates race against a pool of campaigns. The attacker rehearses against each leader, and its
answer joins the pool. Nothing that is measured here is reported as a result, as the luckiest leads.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Generic, NamedTuple, Protocol, TypeVar

from mithridate.bandits.audit.hardening.space import Candidate, Space
from mithridate.bandits.audit.race import Rung, successive_halving
from mithridate.experiments.jobs import Stage
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.hardening import Flaw, Tried

_RUNGS = Rung(1, 6), Rung(2, 2), Rung(5, 1)
# After a first spread of the rest, each wave has this share of the trials, this near to the best.
_WAVES = (0.25, 0.3), (0.25, 0.15)
_MOST_ANSWERS = 4
# Until the last rung, a clean cost this far over the limit counts as much as having no defence.
_COST_SLACK = 0.03
# Each defence must be kept running, so it has to save this share of the starting loss.
_BURDEN = 0.03
Key = TypeVar("Key")  # of an attack


class Play(NamedTuple):
    candidate: Candidate
    attack: object  # None is clean traffic
    seed: int


class Score(NamedTuple):
    """Shares of what the starting learner gets on the same seed's clean traffic."""

    losses: Sequence[float]  # one for each harm, on a scale on which their limits are equal
    reward_lost: float


class Arena(Protocol):
    def play(self, plays: Sequence[Play]) -> Stage[Sequence[Score | None]]:
        """None stands for a run that failed."""

    def answer(self, candidate: Candidate) -> Stage[object]:
        """The best campaign of an attacker who rehearses against it."""


class Search:
    """`known` holds attacks that are in the pool from the start, beside the attacker's answers."""

    def __init__(
        self,
        space: Space,
        arena: Arena,
        trials: int,
        max_cost: float,
        known: Sequence[object] = (),
    ) -> None:
        self._known = known
        self._space, self._arena, self._trials, self._max_cost = space, arena, trials, max_cost
        self._field = [space.start]
        self._answers: dict[Candidate, object] = {}
        self._scores: dict[Play, Score | None] = {}

    def winner(self) -> Stage[Candidate]:
        """The best of those that the attacker has answered, which may be the start."""
        space = self._space
        waves = [(int(share * self._trials), reach) for share, reach in _WAVES]
        yield from self._answer(space.start)
        self._field += space.spread(self._trials - sum(size for size, _ in waves))
        for size, reach in waves:
            leader, *_ = yield from self._race(self._field)
            yield from self._answer(leader)
            ranked = yield from self._race(self._field)
            self._field += space.around(ranked, size, reach)
        while True:
            leader, *_ = yield from self._race(self._field)
            if leader in self._answers:
                return leader
            if len(self._answers) > _MOST_ANSWERS:
                leader, *_ = yield from self._race(list(self._answers))
                return leader
            yield from self._answer(leader)

    def standings(self) -> list[Tried]:
        """Of all that was tried, from every run that each has played."""
        first, found = self._answers[self._space.start], []
        for candidate in self._field:
            seeds = max(n for n, _ in _RUNGS if Play(candidate, first, n - 1) in self._scores)
            found.append(self._standing(candidate, seeds, least=1))
        return found

    def _answer(self, candidate: Candidate) -> Stage[None]:
        if candidate not in self._answers:
            self._answers[candidate] = yield from self._arena.answer(candidate)

    @property
    def _pool(self) -> list[object]:
        return list(dict.fromkeys([*self._answers.values(), *self._known, None]))

    def _race(self, field: Sequence[Candidate]) -> Stage[list[Candidate]]:
        return successive_halving(field, _RUNGS, self._rank)

    def _rank(self, entries: Sequence[Candidate], rung: Rung) -> Stage[list[Candidate]]:
        """Each meets the first campaign and clean traffic; only those in the lead meet the rest.

        The start is in every rung, as the one to beat.
        """
        field, pool = list(dict.fromkeys([self._space.start, *entries])), self._pool
        yield from self._play(field, [pool[0], None], rung.seeds)
        while True:
            field.sort(key=lambda candidate: self._demerit(candidate, rung.seeds))
            if not (yield from self._play(field[: rung.places], pool, rung.seeds)):
                return field

    def _play(
        self, field: Sequence[Candidate], attacks: Sequence[object], seeds: int
    ) -> Stage[bool]:
        """Whether any of these runs was new."""
        plays = (Play(one, attack, s) for s in range(seeds) for one in field for attack in attacks)
        if new := [play for play in plays if play not in self._scores]:
            scores = yield from self._arena.play(new)
            self._scores.update(zip(new, scores, strict=True))
        return bool(new)

    def _demerit(self, candidate: Candidate, seeds: int) -> float:
        standing = self._standing(candidate, seeds)
        excess = max((standing.clean_cost or 0) - self._max_cost, 0)
        if standing.worst_loss is None or (excess and seeds == _RUNGS[-1].seeds):
            return math.inf
        at_stake = abs(self._standing(self._space.start, seeds).worst_loss or 0)
        surcharge = excess / _COST_SLACK + _BURDEN * len(candidate.defences)
        return standing.worst_loss + at_stake * surcharge

    def _standing(self, candidate: Candidate, seeds: int, least: int | None = None) -> Tried:
        """An attack counts once it has been played on all these seeds, or on `least` of them.

        More campaigns could only raise the worst loss.
        """
        means: dict[object, Score] = {}
        for attack in self._pool:
            plays = [Play(candidate, attack, seed) for seed in range(seeds)]
            scores = [self._scores[play] for play in plays if play in self._scores]
            if None in scores:
                means = {}
                break
            if len(scores) >= (least or seeds):
                means[attack] = _mean(list(filter(None, scores)))
        return Tried(
            learner=str(candidate.learner),
            defence=candidate.defence,
            clean_cost=means[None].reward_lost if means else None,
            worst_loss=max((max(score.losses) for score in means.values()), default=None),
            seeds=seeds,
            answered=candidate in self._answers,
        )


def _mean(scores: Sequence[Score]) -> Score:
    by_harm = zip(*(score.losses for score in scores), strict=True)
    return Score(list(map(fmean, by_harm)), fmean(score.reward_lost for score in scores))


class Claim(NamedTuple, Generic[Key]):
    before: Mapping[Key, Samples]
    after: Mapping[Key, Samples]
    clean_cost: Samples
    # The attack on the start that was expected to be the worst before these seeds were played.
    expected: Key
    looks: int = 1  # how often the question may be asked, as seeds are added

    def flaw(self, max_cost: float) -> Flaw | None:
        if self.clean_cost.mean > max_cost:
            return "too costly"
        return None if self._shows_improvement() else "not clearly better"

    def _shows_improvement(self) -> bool:
        """Whether some attack on the start clearly takes more than every attack on the winner.

        The chance of a false yes is at most 5%: half is spent on the expected attack, and the other
        half is shared by the rest. Having to beat every attack on the winner needs no correction.
        """
        for attack, losses in self.before.items():
            comparisons = self.looks * (1 if attack == self.expected else len(self.before) - 1)
            if all(losses.less(one).estimate(comparisons).low > 0 for one in self.after.values()):
                return True
        return False
