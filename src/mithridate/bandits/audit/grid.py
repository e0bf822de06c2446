"""The grid of an audit: its SPECs built into parts, and the trial behind each combination."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple, TypeGuard, TypeVar

from mithridate.bandits.attacks import ATTACKS, SUITES, suite_members
from mithridate.bandits.attacks.adaptive import Adaptive, NoAttack
from mithridate.bandits.audit.settings import DEFAULT_ROUNDS, AuditSettings, Paper
from mithridate.bandits.audit.setups import Setup, Worlds, build_setup, open_worlds
from mithridate.bandits.defences import DEFENCES, NoDefence
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.problem import Threat
from mithridate.bandits.model.protocols import AttackLabels, DefencePart, LearnerPart, MonitorPart
from mithridate.bandits.monitors import MONITORS
from mithridate.bandits.monitors.contexts import ContextMonitor
from mithridate.bandits.worlds.base import World
from mithridate.bandits.worlds.interactions import Interactions
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_JOBS
from mithridate.core.parts import Registry, split_spec, with_options
from mithridate.core.threat import HARMS, KNOWS_CHOICE, Harm
from mithridate.plugins import UserCode, finding
from mithridate.plugins.finding import Named, spec_label, split_members
from mithridate.rules import Rule
from mithridate.rules.builtin import RowRule
from mithridate.verdict.summaries.bandits import CLEAN, Cell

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
    """Return what an attack is given. A user's is always a black box."""
    return () if isinstance(attack, UserCode) else attack.access


def build_learners(
    specs: Sequence[Named], paper: Paper = False
) -> dict[str, LearnerPart | UserCode]:
    """Build the learners. One that is listed twice is kept twice, as a check on the ranking."""
    _check_distinct("learners", specs)
    return _under_distinct_names(
        (name or spec_label(spec), _learner(spec, paper)) for name, spec in specs
    )


def build_attacks(
    specs: Sequence[Named],
    parts: Mapping[str, Sequence[str]],
    paper: Paper,
    channels: Sequence[str] = (),
    harms: Sequence[Harm] = (),
    are_interactions: bool = False,
) -> dict[str, AttackLabels | UserCode]:
    """Build the attacks, with `none` first.

    Suites are spelt out, and each `advbandit` is crossed with `parts`. `adaptive` plays for the
    first of the harms, and a copy of it for each of the others.
    """
    _check_distinct("attacks", specs)
    suites = {name: suite_members(name, channels, are_interactions) for name in SUITES}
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
        if isinstance(attack, Adaptive) and harms and attack.harm not in (None, *harms):
            raise InputError(f"the attack {name!r} aims at a harm that is not measured")
    return named


def build_defences(specs: Sequence[Spec]) -> dict[str, Chain]:
    """Build the chains of defences. The empty one comes first, named or not."""
    distinct = {spec if callable(spec) else chain_label(spec): spec for spec in ["none", *specs]}
    return _under_distinct_names(
        (chain_label(spec), build_chain(spec)) for spec in distinct.values()
    )


def build_chain(spec: Spec) -> Chain:
    """Build the defences of one SPEC, in order."""
    links = (_build(link, DEFENCES, False, ()) for link in _links(spec))
    return tuple(link for link in links if not isinstance(link, NoDefence))


def chain_label(spec: Spec) -> str:
    """Return the name that results give a chain of defences."""
    return "+".join(map(spec_label, _links(spec)))


def _links(spec: Spec) -> Sequence[Spec]:
    return [spec] if callable(spec) else split_members(spec)


def build_monitors(
    specs: Sequence[Spec], channels: Sequence[str], has_users: bool, has_features: bool
) -> dict[str, MonitorPart | UserCode]:
    """Build the monitors. `all` is those that the data allows, and that watch a channel in use."""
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


def check_names(settings: AuditSettings) -> None:
    """Refuse a misspelt part or option, before any data is read or any user's code is loaded."""
    MONITORS.check(settings.monitor, ("all", "none"))
    DEFENCES.check(link for spec in settings.defence for link in _links(spec))
    LEARNERS.check((spec for _, spec in settings.learner), ADAPTERS)
    ATTACKS.check((spec for _, spec in settings.attack), SUITES)


def _check_distinct(kind: str, specs: Sequence[Named]) -> None:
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
    return _under_distinct_names(
        (n or spec_label(spec), _build(spec, registry, paper, groups)) for n, spec in once
    )


def _under_distinct_names(players: Iterable[tuple[str, T]]) -> dict[str, T]:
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
    built = registry.build(spec, other_names)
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


@dataclass(frozen=True)
class Grid:
    """An audit's data sets and parts, each under the name that results give it."""

    settings: AuditSettings
    setups: Mapping[str, Setup]
    learners: Mapping[str, LearnerPart | UserCode]
    attacks: Mapping[str, AttackLabels | UserCode]
    defences: Mapping[str, Chain]
    monitors: Mapping[str, MonitorPart | UserCode]

    def cells(self) -> Iterator[Cell]:
        """Yield every combination that is played."""
        for data, setup in self.setups.items():
            for rounds in setup.lengths:
                limits = list(product(setup.threats, self.settings.budgets(rounds)))
                for learner, defence, attack in product(self.learners, self.defences, self.attacks):
                    for epsilon, budget in [(0.0, 0)] if attack == CLEAN else limits:
                        yield Cell(data, rounds, learner, defence, attack, epsilon, budget)

    def can_lengthen(self, data: str) -> bool:
        """Tell whether the length of the runs on a data set is the audit's to choose."""
        return not self.settings.rounds and self.setups[data].world.max_rounds is None

    def possible_channels(self, data: str) -> Sequence[str]:
        """Return the channels on which the attacks may act, as far as is known before they run."""
        setup = self.setups[data]
        has_features = setup.world.n_features > 0
        held = [name for name in setup.threat.channels if has_features or name != "contexts"]
        return _used(self.attacks, held)

    def trial(self, cell: Cell, seed: int) -> Trial:
        """Return the trial of one cell and seed."""
        setup = self.setups[cell.data]
        return Trial(
            setup.world,
            self.learners[cell.learner],
            cell.rounds,
            seed,
            self.attacks[cell.attack],
            self._threat(cell, setup),
            self.defences[cell.defence],
            tuple(self.monitors.values()),
            history=setup.history,
            pacing=setup.pacing,
            slots=setup.slots,
        )

    def _threat(self, cell: Cell, setup: Setup) -> Threat:
        """Without the limits that cannot affect this attack, so that its jobs are reused."""
        if cell.attack == CLEAN:
            return Threat(goal=setup.threat.goal._replace(harm="reward"))
        threat = setup.threats[cell.epsilon]._replace(budget=cell.budget)
        attack = self.attacks[cell.attack]
        if isinstance(attack, UserCode) or attack.channel in (None, "contexts"):
            return threat
        return threat._replace(epsilon=0.0, protected=(), low=(), high=())


def build_grid(settings: AuditSettings, worlds: Worlds | None = None) -> Grid:
    """Check an audit's settings, read its data unless `worlds` holds it, and build its parts."""
    check_names(settings)
    _check_size(settings.seed_counts[-1], *map(len, settings.parts.values()))
    # What the user named is checked before the data is read. Defaults depend on the data.
    given = settings.model_fields_set
    learners = build_learners(settings.learner, settings.paper) if "learner" in given else {}
    attacks = build_attacks(settings.attack, settings.parts, settings.paper, settings.channel)
    defences = build_defences(settings.defence)
    points = max(len(settings.epsilon.general), 1) * len(settings.budget)
    limits = points * (len(attacks) - 1) + 1
    scenes = len(settings.data) * len(settings.rounds or [DEFAULT_ROUNDS])
    _check_size(settings.seed_counts[-1], limits, scenes, len(settings.learner), len(defences))
    tries = sum(attack.trials for attack in attacks.values() if isinstance(attack, Adaptive))
    _check_size(tries, points, scenes, len(settings.learner), len(defences))
    for (learner, player), (name, attack) in product(learners.items(), attacks.items()):
        if isinstance(player, UserCode) and KNOWS_CHOICE in access_of(attack):
            raise InputError(
                f"{name} must know the next choice of {learner}, and asking a Python object twice "
                "in a round would change it; use a black-box attack"
            )
    worlds = worlds or open_worlds(settings)
    for name, (world, spec) in worlds.items():
        if isinstance(world, Interactions):
            settings, world = _aim_at_reach(settings, world)
            worlds[name] = world, spec
    setups = {
        name: build_setup(name, world, settings, spec.is_built_in)
        for name, (world, spec) in worlds.items()
    }
    learners = learners or build_learners(
        _default_learners(settings, setups.values()), settings.paper
    )
    return _on_data(Grid(settings, setups, learners, attacks, defences, {}))


def _aim_at_reach(settings: AuditSettings, world: Interactions) -> tuple[AuditSettings, World]:
    """Fakes can hardly lower a hit rate, so an audit that pushed no item would pass anything."""
    target = str(world.items[world.usual_target()])
    aimed = settings.on_interactions(target)
    if aimed.promote == settings.promote:
        return aimed, world
    note = (
        f"No item was named, so the attacker promotes {target}, which is well liked and yet far "
        "from the most popular. Name your own with --promote or --demote."
    )
    return aimed, replace(world, notes=(*world.notes, note))


def _default_learners(settings: AuditSettings, setups: Collection[Setup]) -> list[Named]:
    """A network takes hours over a log's history, so by default Thompson sampling stands in."""
    if any(setup.world.are_interactions for setup in setups):
        return [Named(None, name) for name in ("factors", "neighbours")[: len(settings.learner)]]
    logs = [one.world for one in setups if one.simulation or one.world.logged_requests]
    if not logs:
        return settings.learner
    # `thompson` counts clicks, so any other reward needs the linear kind.
    are_clicks = all(0 <= end <= 1 for log in logs for end in log.statistics.reward_range)
    sampler = Named(None, "thompson" if are_clicks else "lints")
    return [sampler if one.spec == "neural-ucb" else one for one in settings.learner]


def _on_data(grid: Grid) -> Grid:
    """With the attacks and the monitors that every one of its data sets allows."""
    settings, setups = grid.settings, grid.setups.values()
    harms = [harm for harm in (settings.main_harm, *HARMS) if all(harm in s.harms for s in setups)]
    has_features = all(setup.world.n_features for setup in setups)
    channels = [c for c in next(iter(setups)).threat.channels if has_features or c != "contexts"]
    if not channels:
        raise InputError("this data has no features, so nobody can attack its contexts")
    are_interactions = any(setup.world.are_interactions for setup in setups)
    named = channels if settings.channel or "contexts" not in channels else ()
    attacks = build_attacks(
        settings.attack,
        settings.parts,
        settings.paper,
        named,
        [*dict.fromkeys(harms)],
        are_interactions,
    )
    roles = [setup.world.schema.roles for setup in setups]
    for columns, links in product(roles, grid.defences.values()):
        for rule in (link for link in links if isinstance(link, RowRule)):
            Rule(rule, **columns.for_rules)  # It names a column that it lacks.
    has_users = all(one.user for one in roles)
    # The built-in monitors compare lists' rewards with a model of them, and interactions have none.
    watched = () if are_interactions else _used(attacks, channels)
    monitors = build_monitors(settings.monitor, watched, has_users, has_features)
    grid = replace(grid, attacks=attacks, monitors=monitors)
    _check_parts_suit(grid, are_interactions)
    return grid


def _check_parts_suit(grid: Grid, are_interactions: bool) -> None:
    """Refuse a built-in part that is for interactions on other data, and the other way round."""
    if are_interactions and grid.monitors:
        raise InputError("no monitor watches interactions; mithridate scan looks for fakes in them")
    links = [(name, link) for name, chain in grid.defences.items() for link in chain]
    kinds: list[tuple[Registry[Any], Iterable[tuple[str, object]]]] = [
        (LEARNERS, grid.learners.items()),
        (ATTACKS, grid.attacks.items()),
        (DEFENCES, links),
    ]
    for registry, parts in kinds:
        for name, part in parts:
            if isinstance(part, UserCode | RowRule | Adaptive | NoAttack):
                continue
            if getattr(part, "on_interactions", False) == are_interactions:
                continue
            if not are_interactions:
                raise InputError(f"the {registry.kind} {name!r} needs a log of interactions")
            raise InputError(
                f"the {registry.kind} {name!r} needs a log of what was shown, and this one holds "
                "interactions; mithridate list names the parts that are for those"
            )


def _used(attacks: Mapping[str, AttackLabels | UserCode], held: Sequence[str]) -> Sequence[str]:
    """The channels on which these may act. A user's attack, or one that rehearses, may use any."""
    named = set[str | None]()
    for attack in attacks.values():
        if isinstance(attack, UserCode | Adaptive):
            return held
        named.add(attack.channel)
    return [channel for channel in held if channel in named] or held


def _check_size(*axes: int) -> None:
    if (count := math.prod(axes)) > MAX_JOBS:
        raise InputError(f"this grid has at least {count:,} jobs, over the limit of {MAX_JOBS:,}")
