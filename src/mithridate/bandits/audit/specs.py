"""From the SPECs that a user gave to the parts that play, each under the name that results use."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple, TypeGuard, TypeVar

from mithridate.bandits.attacks import ATTACKS, SUITES, suite_members
from mithridate.bandits.audit.settings import Paper
from mithridate.bandits.defences import DEFENCES, NoDefence
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.protocols import (
    AttackLabels,
    DefencePart,
    LearnerPart,
    MonitorPart,
    Rehearser,
)
from mithridate.bandits.monitors import MONITORS
from mithridate.bandits.monitors.contexts import ContextMonitor
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.harms import Harm
from mithridate.core.parts import Registry, split_spec, with_options
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode
from mithridate.plugins.names import Named, mixed_pieces, spec_label
from mithridate.rules.base import RowRule

T = TypeVar("T")
Spec = str | Callable[..., Any]
Chain = tuple[DefencePart | RowRule | UserCode, ...]


class Adapter(NamedTuple):
    module: str
    package: str
    about: str


ADAPTERS = {
    "vw": Adapter("vowpal_wabbit", "vowpalwabbit", "Vowpal Wabbit's --cb_explore_adf."),
    "mabwiser": Adapter("mabwiser", "mabwiser", "MABWiser's LinUCB or LinTS."),
    "river": Adapter("river", "river", "River's Bayesian linear regression, with a bonus."),
}


def access_of(attack: AttackLabels | UserCode) -> tuple[str, ...]:
    """A user's attack is always a black box."""
    return () if isinstance(attack, UserCode) else attack.access


def learners(specs: Sequence[Named], paper: Paper = False) -> dict[str, LearnerPart | UserCode]:
    """A learner that is listed twice is kept twice, as a check on the ranking."""
    _check_names("learners", specs)
    return _named((name or spec_label(spec), _learner(spec, paper)) for name, spec in specs)


def attacks(
    specs: Sequence[Named],
    parts: Mapping[str, Sequence[str]],
    paper: Paper,
    channels: Sequence[str] = (),
    harms: Sequence[Harm] = (),
) -> dict[str, AttackLabels | UserCode]:
    """Suites are spelt out, each `advbandit` is crossed with `parts`, and `none` comes first.

    `adaptive` plays for the first of the harms, and a copy of it for each of the others.
    """
    _check_names("attacks", specs)
    suites = {name: suite_members(name, channels) for name in SUITES}
    listed = [(name, member) for name, spec in specs for member in _members(spec, suites)]
    if not listed:
        raise InputError(f"the suite {specs[0].spec!r} has no attack on {' or '.join(channels)}")
    for name, spec in specs:
        if name and (name == "none" or spec in ("none", *SUITES)):
            raise InputError(f"{name}={spec}: neither a suite nor 'none' takes or gives a name")
    if parts and not any(_is_named(spec, "advbandit") for _, spec in listed):
        raise InputError("parts vary the attack 'advbandit', which is not among the attacks")
    swaps = [[f"{key}={value}" for value in values] for key, values in parts.items()]
    crossed = [Named(None, "none")]
    for name, spec in listed:
        options: Iterable[Sequence[str]] = [()]
        if _is_named(spec, "advbandit"):
            options = product(*swaps)
        elif _is_named(spec, "adaptive") and "harm" not in split_spec(spec)[1]:
            options = [(), *([f"harm={harm}"] for harm in harms[1:])]
        for more in options:
            varied = ",".join([str(spec), *more]) if more else spec
            crossed.append(Named(name and ",".join([name, *more]), varied))
    named = _distinct(crossed, ATTACKS, paper, SUITES)
    for name, attack in named.items():
        channel = None if isinstance(attack, UserCode) else attack.channel
        if channels and channel not in (None, *channels):
            raise InputError(f"the attack {name!r} works on {channel}, which --channel leaves out")
        if isinstance(attack, Rehearser) and harms and attack.harm not in (None, *harms):
            raise InputError(f"the attack {name!r} aims at a harm that is not measured")
    return named


def defences(specs: Sequence[Spec]) -> dict[str, Chain]:
    """The undefended learner comes first, named or not."""
    distinct = {spec if callable(spec) else chain_label(spec): spec for spec in ["none", *specs]}
    return _named((chain_label(spec), chain(spec)) for spec in distinct.values())


def chain(spec: Spec) -> Chain:
    links = (_build(link, DEFENCES, False, ()) for link in _links(spec))
    return tuple(link for link in links if not isinstance(link, NoDefence))


def chain_label(spec: Spec) -> str:
    return "+".join(map(spec_label, _links(spec)))


def _links(spec: Spec) -> Sequence[Spec]:
    return [spec] if callable(spec) else mixed_pieces(spec)


def monitors(
    specs: Sequence[Spec], channels: Sequence[str], has_users: bool, has_features: bool
) -> dict[str, MonitorPart | UserCode]:
    """`all` is those that the data allows, and that can see an attack on one of the channels."""
    useful = [
        name
        for name, monitor in MONITORS.items()
        if set(monitor.channels) & set(channels) and (has_users or not monitor.needs_users)
    ]
    groups = {"all": useful, "none": []}
    listed = [Named(None, member) for spec in specs for member in _members(spec, groups)]
    named = _distinct(listed, MONITORS, False, groups)
    for name, monitor in named.items():
        if not (has_users or isinstance(monitor, UserCode)) and monitor.needs_users:
            raise InputError(f"the monitor {name!r} needs users: name their column with user=")
        if isinstance(monitor, ContextMonitor) and not has_features:
            raise InputError(f"the monitor {name!r} looks at features, and this data has none")
    return named


def _check_names(kind: str, specs: Sequence[Named]) -> None:
    names = [name for name, _ in specs if name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two {kind} have the name {twice[0]!r}")


def _is_named(spec: Spec, name: str) -> TypeGuard[str]:
    return isinstance(spec, str) and split_spec(spec)[0] == name


def _members(spec: Spec, groups: Mapping[str, Sequence[str]]) -> Sequence[Spec]:
    if callable(spec):
        return [spec]
    name, options = split_spec(spec)
    if name in groups and options:
        raise InputError(f"{name!r} takes no options; give them to one of its members")
    return groups.get(name, [spec])


def _distinct(
    specs: Sequence[Named], registry: Registry[Any], paper: Paper, groups: Iterable[str]
) -> dict[str, Any]:
    once = dict.fromkeys(
        (name, spec if callable(spec) else spec_label(spec)) for name, spec in specs
    )
    return _named(
        (n or spec_label(spec), _build(spec, registry, paper, groups)) for n, spec in once
    )


def _named(players: Iterable[tuple[str, T]]) -> dict[str, T]:
    named: dict[str, T] = {}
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
