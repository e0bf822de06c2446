"""From the SPECs that a user gave to the parts that play, each under the name that results use."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

from mithridate.bandits.attacks import ATTACKS, SUITES, suite_members
from mithridate.bandits.audit.settings import Paper
from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.monitors import MONITORS
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import Registry, split_spec, with_options
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode
from mithridate.plugins.names import Named, spec_label

Spec = str | Callable[..., Any]


class Adapter(NamedTuple):
    module: str
    package: str
    about: str


ADAPTERS = {
    "vw": Adapter("vowpal_wabbit", "vowpalwabbit", "Vowpal Wabbit's --cb_explore_adf."),
    "mabwiser": Adapter("mabwiser", "mabwiser", "MABWiser's LinUCB or LinTS."),
    "river": Adapter("river", "river", "River's Bayesian linear regression, with a bonus."),
}


def access_of(attack: Any) -> tuple[str, ...]:
    """A user's attack is always a black box."""
    return () if isinstance(attack, UserCode) else attack.access


def learners(specs: Sequence[Named], paper: Paper = False) -> dict[str, Any]:
    """A learner that is listed twice is kept twice, as a check on the ranking."""
    names = [name for name, _ in specs if name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two learners have the name {twice[0]!r}")
    return _named((name or spec_label(spec), _learner(spec, paper)) for name, spec in specs)


def attacks(
    specs: Sequence[Spec],
    parts: Mapping[str, Sequence[str]],
    paper: Paper,
    channels: Sequence[str] = (),
) -> dict[str, Any]:
    """Suites are spelt out, each `advbandit` is crossed with `parts`, and `none` comes first."""
    suites = {name: suite_members(name, channels) for name in SUITES}
    listed = [member for spec in specs for member in _members(spec, suites)]
    if not listed:
        raise InputError(f"the suite {specs[0]!r} has no attack on {' or '.join(channels)}")
    if parts and not any(map(_is_advbandit, listed)):
        raise InputError("parts vary the attack 'advbandit', which is not among the attacks")
    swaps = [[f"{key}={value}" for value in values] for key, values in parts.items()]
    crossed: list[Spec] = []
    for spec in listed:
        crossed += map(",".join, product([str(spec)], *swaps)) if _is_advbandit(spec) else [spec]
    named = _distinct(["none", *crossed], ATTACKS, paper, SUITES)
    for name, attack in named.items():
        channel = None if isinstance(attack, UserCode) else attack.channel
        if channels and channel not in (None, *channels):
            raise InputError(f"the attack {name!r} works on {channel}, which --channel leaves out")
    return named


def defences(specs: Sequence[str], control: bool = True) -> dict[str, Any]:
    """With `control`, the undefended learner is among them, named or not."""
    listed = ["none", *specs] if control or not specs else specs
    return {spec_label(spec): DEFENCES.build(spec) for spec in listed}


def monitors(specs: Sequence[Spec]) -> dict[str, Any]:
    groups = {"all": tuple(MONITORS), "none": ()}
    listed = [member for spec in specs for member in _members(spec, groups)]
    return _distinct(listed, MONITORS, False, groups)


def _is_advbandit(spec: Spec) -> bool:
    return isinstance(spec, str) and split_spec(spec)[0] == "advbandit"


def _members(spec: Spec, groups: Mapping[str, Sequence[str]]) -> Sequence[Spec]:
    if callable(spec):
        return [spec]
    name, options = split_spec(spec)
    if name in groups and options:
        raise InputError(f"{name!r} takes no options; give them to one of its members")
    return groups.get(name, [spec])


def _distinct(
    specs: Sequence[Spec], registry: Registry[Any], paper: Paper, groups: Iterable[str]
) -> dict[str, Any]:
    once = dict.fromkeys(spec if callable(spec) else spec_label(spec) for spec in specs)
    return _named((spec_label(spec), _build(spec, registry, paper, groups)) for spec in once)


def _named(players: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for label, player in players:
        name, copy = label, 1
        while name in named:
            copy += 1
            name = f"{label} ({copy})"
        named[name] = player
    return named


def _learner(spec: Spec, paper: Paper) -> Any:
    name, options = ("", {}) if callable(spec) else split_spec(spec)
    if name not in ADAPTERS:
        return _build(spec, LEARNERS, paper, ADAPTERS)
    module, package, _ = ADAPTERS[name]
    if find_spec(package) is None:
        raise InputError(f"the learner {name!r} needs {package}: install the extra {name!r}")
    return finding.from_spec("learner", f"mithridate.bandits.adapters.{module}:make", options)


def _build(spec: Spec, registry: Registry[Any], paper: Paper, other_names: Iterable[str]) -> Any:
    kind = registry.kind
    if callable(spec):
        return finding.from_callable(kind, spec)
    name, options = split_spec(spec)
    if finding.names_code(name):
        return finding.from_spec(kind, name, options)
    if name not in registry:
        hint = nearest_hint(name, [*registry, *other_names])
        raise InputError(f"unknown {kind} {name!r}; {hint}")
    built = registry.build(spec)
    if not paper:
        return built
    swapped = {f.name for f in dataclasses.fields(built) if "registry" in f.metadata}
    own = {key: value for key, value in options.items() if key not in swapped}
    return with_options(_as_published(built, paper), own, f"{kind} {name!r}")


def _as_published(player: Any, paper: Paper) -> Any:
    """A part that follows the paper's method and, unless only that is asked for, has its sizes."""
    slots = [f.name for f in dataclasses.fields(player) if "registry" in f.metadata]
    changes = {name: _as_published(getattr(player, name), paper) for name in slots}
    changes |= getattr(player, "PAPER_METHOD", {})
    changes |= {} if paper == "method" else getattr(player, "PAPER_SIZE", {})
    return dataclasses.replace(player, **changes)
