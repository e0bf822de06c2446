"""What could be shipped, and which of it to try: first a spread, then the best ones' neighbours."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, cycle, islice, zip_longest
from typing import NamedTuple

from scipy.stats import qmc

from mithridate.bandits.audit.hardening.ranges import Range

_LONGEST_CHAIN = 3
_PARENTS = 3
_DRAWS_A_CANDIDATE = 16  # after so many repeats, a small space is taken to be used up


class Setting(NamedTuple):
    """A learner or a defence, with the options that the search gave it."""

    name: str
    options: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return ",".join([self.name, *(f"{key}={value}" for key, value in self.options)])


class Candidate(NamedTuple):
    learner: Setting
    defences: tuple[Setting, ...] = ()

    @property
    def defence(self) -> str:
        return "+".join(map(str, self.defences)) or "none"

    @property
    def kind(self) -> tuple[str, ...]:
        return tuple(defence.name for defence in self.defences)


class Family(NamedTuple):
    """A learner or a defence as it starts, and the range of each option that is searched."""

    start: Setting
    ranges: Mapping[str, Range] = {}


@dataclass(frozen=True)
class Space:
    learner: Family
    defences: Sequence[Family]

    @property
    def start(self) -> Candidate:
        return Candidate(self.learner.start)

    def spread(self, size: int) -> list[Candidate]:
        """Each defence as it starts, and in turn Sobol points of the learner and of a defence."""
        learner = self.learner.start
        plain = [Candidate(learner, (family.start,)) for family in self.defences]
        tuned = map(Candidate, _varied(self.learner, learner))
        varied = [_varied(family, family.start) for family in self.defences if family.ranges]
        guarded = (Candidate(learner, (next(settings),)) for settings in cycle(varied))
        return _first(size, _in_turn(tuned, chain(plain, guarded)), [self.start])

    def around(self, ranked: Sequence[Candidate], size: int, reach: float) -> list[Candidate]:
        """New ones: crosses of the best of each kind, and neighbours of those and of the best."""
        best_of_kind = {candidate.kind: candidate for candidate in reversed(ranked)}
        parents = sorted(best_of_kind.values(), key=ranked.index)[:_PARENTS]
        crosses = (_crossed(*pair, self.start) for pair in combinations(parents, 2))
        neighbours = [
            self._neighbours(parent, reach, seed=len(ranked) + at)
            for at, parent in enumerate([*ranked[:2], *parents[:2]])
        ]
        return _first(size, _in_turn(crosses, *neighbours), ranked)

    def _neighbours(self, parent: Candidate, reach: float, seed: int) -> Iterator[Candidate]:
        """The learner's options move only if they have left their start, or there is no defence."""
        families = {family.start.name: family for family in self.defences}
        moves = parent.learner != self.learner.start or not parent.defences
        learners = _varied(self.learner, parent.learner, reach, seed)
        chains = [_varied(families[one.name], one, reach, seed) for one in parent.defences]
        for learner, *defences in zip(learners, *chains, strict=False):
            yield Candidate(learner if moves else parent.learner, tuple(defences))


def _varied(family: Family, centre: Setting, reach: float = 1, seed: int = 0) -> Iterator[Setting]:
    """Without end. An option that the centre does not set may take any value of its range."""
    points, known = qmc.Sobol(max(len(family.ranges), 1), seed=seed), dict(centre.options)
    while True:
        options = dict(known)
        for (name, values), place in zip(family.ranges.items(), points.random()[0], strict=False):
            is_near = name in known and reach < 1
            options[name] = values.near(known[name], place, reach) if is_near else values.at(place)
        yield Setting(centre.name, tuple(options.items()))


def _crossed(better: Candidate, worse: Candidate, start: Candidate) -> Candidate:
    more = [defence for defence in worse.defences if defence.name not in better.kind]
    learner = worse.learner if better.learner == start.learner else better.learner
    return Candidate(learner, (*better.defences, *more)[:_LONGEST_CHAIN])


def _in_turn(*sources: Iterable[Candidate]) -> Iterator[Candidate]:
    return (candidate for turn in zip_longest(*sources) for candidate in turn if candidate)


def _first(size: int, source: Iterable[Candidate], known: Iterable[Candidate]) -> list[Candidate]:
    seen, new = {(str(one.learner), one.defence) for one in known}, list[Candidate]()
    for candidate in islice(source, _DRAWS_A_CANDIDATE * size):
        if len(new) < size and (specs := (str(candidate.learner), candidate.defence)) not in seen:
            seen.add(specs)
            new.append(candidate)
    return new
