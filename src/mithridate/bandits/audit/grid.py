"""The grid of an audit: every name and file checked, and the trial behind each combination."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from mithridate.bandits.audit import specs
from mithridate.bandits.audit.settings import DEFAULT_ROUNDS, AuditSettings
from mithridate.bandits.audit.setups import Setup, set_up
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.protocols import AttackLabels, LearnerPart, MonitorPart, Rehearser
from mithridate.bandits.model.requests import Pacing
from mithridate.bandits.model.threat import Threat
from mithridate.core.access import KNOWS_CHOICE
from mithridate.core.errors import InputError
from mithridate.core.harms import HARMS
from mithridate.core.limits import MAX_JOBS
from mithridate.plugins.code import UserCode
from mithridate.plugins.names import Named
from mithridate.rules.base import RowRule
from mithridate.rules.rule import Rule
from mithridate.verdict.summaries.bandits import CLEAN, Cell


@dataclass(frozen=True)
class Grid:
    """Everything is held under the name that results give it."""

    settings: AuditSettings
    setups: Mapping[str, Setup]
    learners: Mapping[str, LearnerPart | UserCode]
    attacks: Mapping[str, AttackLabels | UserCode]
    defences: Mapping[str, specs.Chain]
    monitors: Mapping[str, MonitorPart | UserCode]

    def cells(self) -> Iterator[Cell]:
        for data, setup in self.setups.items():
            for rounds in setup.lengths:
                limits = list(product(setup.threats, self.settings.budgets(rounds)))
                for learner, defence, attack in product(self.learners, self.defences, self.attacks):
                    for epsilon, budget in [(0.0, 0)] if attack == CLEAN else limits:
                        yield Cell(data, rounds, learner, defence, attack, epsilon, budget)

    def can_lengthen(self, data: str) -> bool:
        """Whether the length of the runs on a data set is the audit's to choose."""
        return not self.settings.rounds and self.setups[data].world.max_rounds is None

    def possible_channels(self, data: str) -> Sequence[str]:
        """The channels on which the attacks may act, as far as is known before they run."""
        setup = self.setups[data]
        has_features = setup.world.n_features > 0
        held = [name for name in setup.threat.channels if has_features or name != "contexts"]
        return _used(self.attacks, held)

    def trial(self, cell: Cell, seed: int) -> Trial:
        settings, setup = self.settings, self.setups[cell.data]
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
            pacing=Pacing(settings.delay, settings.batch),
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


def lay_out(settings: AuditSettings) -> Grid:
    _check_size(settings.seed_counts[-1], *map(len, settings.parts.values()))
    # What the user named is checked before the data is read. Defaults depend on the data.
    given = settings.model_fields_set
    learners = specs.learners(settings.learner, settings.paper) if "learner" in given else {}
    attacks = specs.attacks(settings.attack, settings.parts, settings.paper, settings.channel)
    defences = specs.defences(settings.defence)
    points = max(len(settings.epsilon.general), 1) * len(settings.budget)
    limits = points * (len(attacks) - 1) + 1
    scenes = len(settings.data) * len(settings.rounds or [DEFAULT_ROUNDS])
    _check_size(settings.seed_counts[-1], limits, scenes, len(settings.learner), len(defences))
    tries = sum(attack.trials for attack in attacks.values() if isinstance(attack, Rehearser))
    _check_size(tries, points, scenes, len(settings.learner), len(defences))
    for (learner, player), (name, attack) in product(learners.items(), attacks.items()):
        if isinstance(player, UserCode) and KNOWS_CHOICE in specs.access_of(attack):
            raise InputError(
                f"{name} must know the next choice of {learner}, and asking a Python object twice "
                "in a round would change it; use a black-box attack"
            )
    setups = set_up(settings)
    learners = learners or specs.learners(
        _default_learners(settings, setups.values()), settings.paper
    )
    return _on_data(Grid(settings, setups, learners, attacks, defences, {}))


def _default_learners(settings: AuditSettings, setups: Iterable[Setup]) -> list[Named]:
    """A network takes hours over a log's history, so by default Thompson sampling stands in."""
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
    named = channels if settings.channel or "contexts" not in channels else ()
    attacks = specs.attacks(
        settings.attack, settings.parts, settings.paper, named, [*dict.fromkeys(harms)]
    )
    roles = [setup.world.schema.roles for setup in setups]
    for columns, links in product(roles, grid.defences.values()):
        for rule in (link for link in links if isinstance(link, RowRule)):
            Rule(rule, **columns.for_rules)  # It names a column that it lacks.
    has_users = all(one.user for one in roles)
    monitors = specs.monitors(settings.monitor, _used(attacks, channels), has_users, has_features)
    return replace(grid, attacks=attacks, monitors=monitors)


def _used(attacks: Mapping[str, AttackLabels | UserCode], held: Sequence[str]) -> Sequence[str]:
    """The channels on which these may act. A user's attack, or one that rehearses, may use any."""
    named = set[str | None]()
    for attack in attacks.values():
        if isinstance(attack, UserCode | Rehearser):
            return held
        named.add(attack.channel)
    return [channel for channel in held if channel in named] or held


def _check_size(*axes: int) -> None:
    if (count := math.prod(axes)) > MAX_JOBS:
        raise InputError(f"this grid has at least {count:,} jobs, over the limit of {MAX_JOBS:,}")
