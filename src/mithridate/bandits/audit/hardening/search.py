"""The search of `harden`: its space of candidates, and their race against an attacker.

Candidates race against a pool of campaigns. The attacker rehearses against each leader, and its
answer joins the pool. Nothing that is measured here is reported as a result, as the luckiest leads.
"""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, combinations, cycle, islice, zip_longest
from statistics import fmean
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

from scipy.stats import qmc

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.attacks.adaptive import Adaptive
from mithridate.bandits.audit.grid import Chain, Grid, build_chain
from mithridate.bandits.audit.hardening.deployment import deployment_code
from mithridate.bandits.audit.hardening.settings import Interval, Range
from mithridate.bandits.audit.rehearsal import Rung, successive_halving
from mithridate.bandits.audit.setups import Setup
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import split_spec, with_options
from mithridate.jobs.job import Stage
from mithridate.plugins import CONTRACTS, UserCode, convert_options, finding
from mithridate.plugins.finding import spec_label, split_members
from mithridate.rules.builtin import RULES
from mithridate.verdict.estimates import Samples
from mithridate.verdict.summaries.studies import Flaw, TriedCandidate

if TYPE_CHECKING:
    from mithridate.bandits.audit.hardening.audits import JobArena

_LONGEST_CHAIN = 3
_PARENTS = 3
_DRAWS_A_CANDIDATE = 16  # after so many repeats, a small space is taken to be used up
# What is searched of a built-in learner that has these options, unless the user names others.
_USUAL_RANGES: dict[str, Range] = {
    "alpha": Interval(0.1, 3.0),
    "nu": Interval(0.1, 3.0),
    "forget": Interval(0.99, 1.0),
}
_ON_CONTEXTS = ("clip", "project", "skip")
# `flood` is also tried for each value of so many of the request's columns, with so few values.
_MAX_SEGMENTS, _MAX_VALUES = 2, 12


class Component(NamedTuple):
    """A learner or a defence, with the options that the search gave it."""

    name: str
    options: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return ",".join([self.name, *(f"{key}={value}" for key, value in self.options)])


class Configuration(NamedTuple):
    """A learner with its chain of defences: something that could be shipped."""

    learner: Component
    defences: tuple[Component, ...] = ()

    @property
    def defence(self) -> str:
        return "+".join(map(str, self.defences)) or "none"

    @property
    def kind(self) -> tuple[str, ...]:
        return tuple(defence.name for defence in self.defences)


class Family(NamedTuple):
    """A learner or a defence as it starts, and the range of each option that is searched."""

    start: Component
    ranges: Mapping[str, Range] = {}


@dataclass(frozen=True)
class Space:
    """The configurations that may be tried."""

    learner: Family
    defences: Sequence[Family]

    @property
    def start(self) -> Configuration:
        return Configuration(self.learner.start)

    def spread(self, size: int) -> list[Configuration]:
        """Return each defence as it starts, and in turn Sobol points of the learner and of one."""
        learner = self.learner.start
        plain = [Configuration(learner, (family.start,)) for family in self.defences]
        tuned = map(Configuration, _varied(self.learner, learner))
        varied = [_varied(family, family.start) for family in self.defences if family.ranges]
        guarded = (Configuration(learner, (next(settings),)) for settings in cycle(varied))
        return _first_new(size, _in_turn(tuned, chain(plain, guarded)), [self.start])

    def around(
        self, ranked: Sequence[Configuration], size: int, reach: float
    ) -> list[Configuration]:
        """Return new crosses of the best of each kind, and neighbours of those and of the best."""
        best_of_kind = {candidate.kind: candidate for candidate in reversed(ranked)}
        parents = sorted(best_of_kind.values(), key=ranked.index)[:_PARENTS]
        crosses = (_crossed(*pair, self.start) for pair in combinations(parents, 2))
        neighbours = [
            self._neighbours(parent, reach, seed=len(ranked) + at)
            for at, parent in enumerate([*ranked[:2], *parents[:2]])
        ]
        return _first_new(size, _in_turn(crosses, *neighbours), ranked)

    def _neighbours(
        self, parent: Configuration, reach: float, seed: int
    ) -> Iterator[Configuration]:
        """The learner's options move only if they have left their start, or there is no defence."""
        families = {family.start.name: family for family in self.defences}
        moves = parent.learner != self.learner.start or not parent.defences
        learners = _varied(self.learner, parent.learner, reach, seed)
        chains = [_varied(families[one.name], one, reach, seed) for one in parent.defences]
        for learner, *defences in zip(learners, *chains, strict=False):
            yield Configuration(learner if moves else parent.learner, tuple(defences))


def _varied(
    family: Family, centre: Component, reach: float = 1, seed: int = 0
) -> Iterator[Component]:
    """Without end. An option that the centre does not set may take any value of its range."""
    points, known = qmc.Sobol(max(len(family.ranges), 1), seed=seed), dict(centre.options)
    while True:
        options = dict(known)
        for (name, values), place in zip(family.ranges.items(), points.random()[0], strict=False):
            is_near = name in known and reach < 1
            options[name] = values.near(known[name], place, reach) if is_near else values.at(place)
        yield Component(centre.name, tuple(options.items()))


def _crossed(better: Configuration, worse: Configuration, start: Configuration) -> Configuration:
    more = [defence for defence in worse.defences if defence.name not in better.kind]
    learner = worse.learner if better.learner == start.learner else better.learner
    return Configuration(learner, (*better.defences, *more)[:_LONGEST_CHAIN])


def _in_turn(*sources: Iterable[Configuration]) -> Iterator[Configuration]:
    return (candidate for turn in zip_longest(*sources) for candidate in turn if candidate)


def _first_new(
    size: int, source: Iterable[Configuration], known: Iterable[Configuration]
) -> list[Configuration]:
    seen, new = {(str(one.learner), one.defence) for one in known}, list[Configuration]()
    for candidate in islice(source, _DRAWS_A_CANDIDATE * size):
        if len(new) < size and (specs := (str(candidate.learner), candidate.defence)) not in seen:
            seen.add(specs)
            new.append(candidate)
    return new


@dataclass(frozen=True)
class SearchSetup:
    """Builds the space of a search, and the parts of each configuration in it."""

    grid: Grid  # with the starting learner, and the defences that the user named
    tuned: Mapping[str, Range]
    attacker: str  # the attack that rehearses for the harm that is searched for

    @classmethod
    def of(cls, grid: Grid, tuned: Mapping[str, Range]) -> Self:
        """Set up a search. `adaptive` joins the attacks if none of them rehearses for its harm."""
        for name, attack in grid.attacks.items():
            if isinstance(attack, Adaptive) and attack.harm in (None, grid.settings.main_harm):
                return cls(grid, tuned, name)
        attacks = {**grid.attacks, "adaptive": ATTACKS["adaptive"]}
        return cls(replace(grid, attacks=attacks), tuned, "adaptive")

    @cached_property
    def space(self) -> Space:
        name, options = split_spec(spec_label(self.grid.settings.learner[0].spec))
        learner = Family(Component(name, tuple(options.items())), self._ranges(name))
        named = [Family(Component(name)) for name in self.grid.defences if name != "none"]
        built_in = [one for one in self._built_in() if one.start.name not in self.grid.defences]
        return Space(learner, [*named, *built_in])

    def learner(self, candidate: Configuration) -> Any:
        """Build a configuration's learner."""
        changed = dict(set(candidate.learner.options) - set(self.space.start.learner.options))
        if isinstance(self._start, UserCode):
            return replace(self._start, options={**self._start.options, **changed})
        return with_options(self._start, changed, f"learner {candidate.learner.name!r}")

    def defences(self, candidate: Configuration) -> Chain:
        """Build a configuration's defences."""
        links = [str(setting) for setting in candidate.defences]
        chains = (self.grid.defences.get(one) or build_chain(one) for one in links)
        return tuple(defence for chain in chains for defence in chain)

    def code(self, candidate: Configuration) -> str:
        """Return the lines that deploy the built-in rules in a configuration, if it has any."""
        links = split_members(candidate.defence)
        if not (rules := "+".join(link for link in links if split_spec(link)[0] in RULES)):
            return ""
        return deployment_code(rules, self._setup.world.schema)

    @property
    def _start(self) -> Any:
        return next(iter(self.grid.learners.values()))

    @property
    def _setup(self) -> Setup:
        return next(iter(self.grid.setups.values()))

    @property
    def _columns(self) -> dict[str, str]:
        return self._setup.world.schema.roles.for_rules

    def _ranges(self, name: str) -> dict[str, Range]:
        start, owner, ranges = self._start, f"learner {name!r}", self.tuned
        if not isinstance(start, UserCode):
            own = {field.name for field in fields(start)}
            ranges = ranges or {key: one for key, one in _USUAL_RANGES.items() if key in own}
            real = _check_built_in(start, ranges, owner)
        elif ranges and finding.may_run_code():
            real = finding.in_child(_check_own, start, ranges, owner)
        else:
            real = set()
        return {
            key: one._replace(whole=False) if isinstance(one, Interval) and key in real else one
            for key, one in ranges.items()
        }

    def _built_in(self) -> Iterator[Family]:
        """Never `verify`, which needs a way to check rewards that few teams have."""
        channels = set(self._setup.threat.channels)
        if channels - {"contexts"}:
            yield from self._rules()
        if channels - {"contexts"} and not self._setup.world.are_interactions:
            yield Family(Component("rollback"))
        if "contexts" in channels and self._setup.world.n_features:
            yield from (Family(Component(name)) for name in _ON_CONTEXTS)

    def _rules(self) -> Iterator[Family]:
        # Rules that judge what was reported come first, since they drop the fewest honest rows.
        for name, rule in reversed(list(RULES.items())):
            # Accounts that are as old as the attacker likes pass any test of their age.
            is_futile = name == "min-age" and self._setup.threat.account_age is None
            # Among impressions, an item's rows surge whenever the policy comes to like it.
            is_futile |= name == "surge" and not self._setup.world.are_interactions
            if is_futile or rule.reads(self._columns) is None:
                continue
            ranges = {
                option: Interval(low, high, whole=isinstance(low, int))
                for option, (low, high) in rule.searched.items()
            }
            start = tuple((option, f"{getattr(rule, option):g}") for option in ranges)
            variants = [f"flood,by={one}" for one in self._segments()] if name == "flood" else []
            yield from (Family(Component(one, start), ranges) for one in (name, *variants))

    def _segments(self) -> list[str]:
        """The request's columns that have a few values, and whose names a SPEC can hold."""
        schema = self._setup.world.schema
        sizes = {
            name: sum(feature.startswith(f"{name}=") for feature in schema.feature_names)
            for name in schema.category_names
            if name in schema.request_names and not set(name) & set(",:+")
        }
        return [name for name, size in sizes.items() if 1 < size <= _MAX_VALUES][:_MAX_SEGMENTS]


def _check_built_in(learner: Any, ranges: Mapping[str, Range], owner: str) -> set[str]:
    """That it takes the ends of each range. Returns the options that take fractions."""
    for option, values in ranges.items():
        for value in values.extremes:
            with_options(learner, {option: value}, owner)
    return {option for option in ranges if isinstance(getattr(learner, option, None), float)}


def _check_own(code: UserCode, ranges: Mapping[str, Range], owner: str) -> set[str]:
    """The same for a user's factory, which only a child process may load."""
    contract = CONTRACTS[code.kind]
    with finding.blaming(owner), code.load_factory() as factory:
        options = [
            name
            for name, parameter in inspect.signature(factory).parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
            and name not in (*contract.facts, *contract.further_facts)
        ]
        real = set()
        for option, values in ranges.items():
            if option not in options:
                hint = nearest_hint(option, options)
                raise InputError(f"{owner} has no option {option!r} to tune; {hint}")
            ends = [
                convert_options({option: end}, factory, owner)[option] for end in values.extremes
            ]
            real |= {option} if isinstance(ends[0], float) else set()
        return real


_RUNGS = Rung(1, 6), Rung(2, 2), Rung(5, 1)
# After a first spread of the rest, each wave has this share of the trials, this near to the best.
_WAVES = (0.25, 0.3), (0.25, 0.15)
_MAX_ANSWERS = 4
# Until the last rung, a clean cost this far over the limit counts as much as having no defence.
_COST_SLACK = 0.03
# Each defence must be kept running, so it has to save this share of the starting loss.
_BURDEN = 0.03
Key = TypeVar("Key")  # of an attack


class Play(NamedTuple):
    """One run of the search."""

    candidate: Configuration
    attack: object  # None is clean traffic
    seed: int


class Score(NamedTuple):
    """Shares of what the starting learner gets on the same seed's clean traffic."""

    losses: Sequence[float]  # one for each harm, on a scale on which their limits are equal
    reward_lost: float


class DefenceSearch:
    """Races configurations against a pool of attacks, which the attacker's answers join.

    `known` holds attacks that are in the pool from the start, beside the attacker's answers.
    """

    def __init__(
        self,
        space: Space,
        arena: "JobArena",
        trials: int,
        max_cost: float,
        known: Sequence[object] = (),
    ) -> None:
        self._known = known
        self._space, self._arena, self._trials, self._max_cost = space, arena, trials, max_cost
        self._field = [space.start]
        self._answers: dict[Configuration, object] = {}
        self._scores: dict[Play, Score | None] = {}
        self._seeds = list(range(_RUNGS[-1].seeds))  # in the order in which the rungs add them

    def winner(self) -> Stage[Configuration]:
        """Find the best of those that the attacker has answered, which may be the start."""
        space = self._space
        waves = [(int(share * self._trials), reach) for share, reach in _WAVES]
        yield from self._answer(space.start)
        yield from self._postpone_harmless_seeds()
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
            if len(self._answers) > _MAX_ANSWERS:
                leader, *_ = yield from self._race(list(self._answers))
                return leader
            yield from self._answer(leader)

    def standings(self) -> list[TriedCandidate]:
        """Report all that was tried, from every run that each has played."""
        first, found = self._answers[self._space.start], []
        for candidate in self._field:
            seeds = sum(Play(candidate, first, seed) in self._scores for seed in self._seeds)
            found.append(self._standing(candidate, seeds, least=1))
        return found

    def _postpone_harmless_seeds(self) -> Stage[None]:
        """Where the start loses little, all candidates tie, and a rung would cut them blindly."""
        start, first = self._space.start, self._pool[0]
        yield from self._play([start], [first], len(self._seeds))
        scores = {seed: self._scores[Play(start, first, seed)] for seed in self._seeds}
        lost = {seed: max(score.losses) if score else 0.0 for seed, score in scores.items()}
        self._seeds.sort(key=lambda seed: lost[seed] < fmean(lost.values()) / 2)

    def _answer(self, candidate: Configuration) -> Stage[None]:
        if candidate not in self._answers:
            self._answers[candidate] = yield from self._arena.answer(candidate)

    @property
    def _pool(self) -> list[object]:
        return list(dict.fromkeys([*self._answers.values(), *self._known, None]))

    def _race(self, field: Sequence[Configuration]) -> Stage[list[Configuration]]:
        return successive_halving(field, _RUNGS, self._rank)

    def _rank(self, entries: Sequence[Configuration], rung: Rung) -> Stage[list[Configuration]]:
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
        self, field: Sequence[Configuration], attacks: Sequence[object], seeds: int
    ) -> Stage[bool]:
        """Whether any of these runs was new."""
        plays = (
            Play(one, attack, seed)
            for seed in self._seeds[:seeds]
            for one in field
            for attack in attacks
        )
        if new := [play for play in plays if play not in self._scores]:
            scores = yield from self._arena.play(new)
            self._scores.update(zip(new, scores, strict=True))
        return bool(new)

    def _demerit(self, candidate: Configuration, seeds: int) -> float:
        standing = self._standing(candidate, seeds)
        excess = max((standing.clean_cost or 0) - self._max_cost, 0)
        if standing.worst_loss is None or (excess and seeds == _RUNGS[-1].seeds):
            return math.inf
        at_stake = abs(self._standing(self._space.start, seeds).worst_loss or 0)
        surcharge = excess / _COST_SLACK + _BURDEN * len(candidate.defences)
        return standing.worst_loss + at_stake * surcharge

    def _standing(
        self, candidate: Configuration, seeds: int, least: int | None = None
    ) -> TriedCandidate:
        """An attack counts once it has been played on all these seeds, or on `least` of them.

        More campaigns could only raise the worst loss.
        """
        means: dict[object, Score] = {}
        for attack in self._pool:
            plays = [Play(candidate, attack, seed) for seed in self._seeds[:seeds]]
            scores = [self._scores[play] for play in plays if play in self._scores]
            if None in scores:
                means = {}
                break
            if len(scores) >= (least or seeds):
                means[attack] = _mean(list(filter(None, scores)))
        return TriedCandidate(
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


class ImprovementTest(NamedTuple, Generic[Key]):
    """Tests on fresh seeds whether a fix loses clearly less than the start."""

    before: Mapping[Key, Samples]
    after: Mapping[Key, Samples]
    clean_cost: Samples
    # The attack on the start that was expected to be the worst before these seeds were played.
    expected: Key
    looks: int = 1  # how often the question may be asked, as seeds are added

    def flaw(self, max_cost: float) -> Flaw | None:
        """Return why the fix cannot be recommended, if it cannot."""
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
            if all((losses - one).estimate(comparisons).low > 0 for one in self.after.values()):
                return True
        return False
