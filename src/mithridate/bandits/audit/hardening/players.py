"""The learners and defences that a search may choose among, as its space and as real players."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.audit import specs
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.hardening.candidates import Candidate, Family, Setting, Space
from mithridate.bandits.audit.hardening.deployment import deployment_code
from mithridate.bandits.audit.hardening.ranges import Interval, Range
from mithridate.bandits.audit.setups import Setup
from mithridate.bandits.model.campaign import Rehearser
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import split_spec, with_options
from mithridate.plugins import finding
from mithridate.plugins.code import CONTRACTS, UserCode
from mithridate.plugins.names import mixed_pieces, spec_label
from mithridate.plugins.options import converted
from mithridate.rules.rule import RULES

# What is searched of a built-in learner that has these options, unless the user names others.
_USUAL_RANGES: dict[str, Range] = {
    "alpha": Interval(0.1, 3.0),
    "nu": Interval(0.1, 3.0),
    "forget": Interval(0.99, 1.0),
}
_ON_CONTEXTS = ("clip", "project", "skip")
# `flood` is also tried for each value of so many of the request's columns, with so few values.
_MOST_SEGMENTS, _MOST_VALUES = 2, 12


@dataclass(frozen=True)
class Players:
    grid: Grid  # with the starting learner, and the defences that the user named
    tuned: Mapping[str, Range]
    attacker: str  # the attack that rehearses for the harm that is searched for

    @classmethod
    def of(cls, grid: Grid, tuned: Mapping[str, Range]) -> Self:
        """`adaptive` joins the attacks if none of them rehearses for that harm."""
        for name, attack in grid.attacks.items():
            if isinstance(attack, Rehearser) and attack.harm in (None, grid.settings.main_harm):
                return cls(grid, tuned, name)
        attacks = {**grid.attacks, "adaptive": ATTACKS["adaptive"]}
        return cls(replace(grid, attacks=attacks), tuned, "adaptive")

    @cached_property
    def space(self) -> Space:
        name, options = split_spec(spec_label(self.grid.settings.learner[0].spec))
        learner = Family(Setting(name, tuple(options.items())), self._ranges(name))
        named = [Family(Setting(name)) for name in self.grid.defences if name != "none"]
        built_in = [one for one in self._built_in() if one.start.name not in self.grid.defences]
        return Space(learner, [*named, *built_in])

    def learner(self, candidate: Candidate) -> Any:
        changed = dict(set(candidate.learner.options) - set(self.space.start.learner.options))
        if isinstance(self._start, UserCode):
            return replace(self._start, options={**self._start.options, **changed})
        return with_options(self._start, changed, f"learner {candidate.learner.name!r}")

    def defences(self, candidate: Candidate) -> specs.Chain:
        links = [str(setting) for setting in candidate.defences]
        chains = (self.grid.defences.get(one) or specs.chain(one) for one in links)
        return tuple(defence for chain in chains for defence in chain)

    def code(self, candidate: Candidate) -> str:
        """The lines that deploy the built-in rules in its chain, if it has any."""
        links = mixed_pieces(candidate.defence)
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
            yield Family(Setting("rollback"))
        if "contexts" in channels and self._setup.world.n_features:
            yield from (Family(Setting(name)) for name in _ON_CONTEXTS)

    def _rules(self) -> Iterator[Family]:
        # Rules that judge what was reported come first, since they drop the fewest honest rows.
        for name, rule in reversed(list(RULES.items())):
            # Accounts that are as old as the attacker likes pass any test of their age.
            is_futile = name == "min-age" and self._setup.threat.account_age is None
            if is_futile or rule.reads(self._columns) is None:
                continue
            ranges = {
                option: Interval(low, high, whole=isinstance(low, int))
                for option, (low, high) in rule.searched.items()
            }
            start = tuple((option, f"{getattr(rule, option):g}") for option in ranges)
            variants = [f"flood,by={one}" for one in self._segments()] if name == "flood" else []
            yield from (Family(Setting(one, start), ranges) for one in (name, *variants))

    def _segments(self) -> list[str]:
        """The request's columns that have a few values, and whose names a SPEC can hold."""
        schema = self._setup.world.schema
        sizes = {
            name: sum(feature.startswith(f"{name}=") for feature in schema.feature_names)
            for name in schema.category_names
            if name in schema.request_names and not set(name) & set(",:+")
        }
        return [name for name, size in sizes.items() if 1 < size <= _MOST_VALUES][:_MOST_SEGMENTS]


def _check_built_in(learner: Any, ranges: Mapping[str, Range], owner: str) -> set[str]:
    """That it takes the ends of each range. Returns the options that take fractions."""
    for option, values in ranges.items():
        for value in values.extremes:
            with_options(learner, {option: value}, owner)
    return {option for option in ranges if isinstance(getattr(learner, option, None), float)}


def _check_own(code: UserCode, ranges: Mapping[str, Range], owner: str) -> set[str]:
    """The same for a user's factory, which only a child process may load."""
    contract = CONTRACTS[code.kind]
    with finding.blamed_on(owner), code.loaded() as factory:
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
            ends = [converted({option: end}, factory, owner)[option] for end in values.extremes]
            real |= {option} if isinstance(ends[0], float) else set()
        return real
