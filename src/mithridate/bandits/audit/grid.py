"""The grid of an audit: every name and file checked, and the trial behind each combination."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from mithridate.bandits.audit import specs
from mithridate.bandits.audit.analysis.runs import Cell
from mithridate.bandits.audit.settings import DEFAULT_ROUNDS, AuditSettings
from mithridate.bandits.audit.simulation import Simulation
from mithridate.bandits.audit.threats import threats
from mithridate.bandits.engine.campaign import Rehearser
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments import Environment, open_environment
from mithridate.bandits.environments.logs.simulator import Simulator
from mithridate.bandits.model.pacing import Pacing
from mithridate.bandits.model.threat import Threat
from mithridate.core.access import KNOWS_CHOICE
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_JOBS
from mithridate.plugins.code import UserCode

_MOST_WAITING_VALUES = 250_000_000
# Unless the user says, a log is played for as many rounds as it has, within these.
_LOG_ROUNDS = 100, 10_000


@dataclass(frozen=True)
class Grid:
    """Everything is held under the name that results give it."""

    settings: AuditSettings
    environments: Mapping[str, Environment]
    threats: Mapping[str, Mapping[float, Threat]]  # by data set and epsilon
    learners: Mapping[str, Any]
    attacks: Mapping[str, Any]
    defences: Mapping[str, Any]
    monitors: Mapping[str, Any]
    simulations: Mapping[str, Simulation]  # of the data sets that are logs

    def lengths(self, data: str) -> list[int]:
        """Recorded traffic plays whole after its history, unless the user names fewer rounds."""
        if self.settings.rounds:
            return sorted(set(self.settings.rounds))
        if simulation := self.simulations.get(data):
            return [min(max(simulation.source.facts["rounds"], _LOG_ROUNDS[0]), _LOG_ROUNDS[1])]
        held = self.environments[data].max_rounds
        return [DEFAULT_ROUNDS if held is None else held - self.settings.history]

    def cells(self) -> Iterator[Cell]:
        for data in self.environments:
            for rounds in self.lengths(data):
                limits = list(product(self.threats[data], self.settings.budgets(rounds)))
                for learner, defence, attack in product(self.learners, self.defences, self.attacks):
                    for epsilon, budget in [(0.0, 0)] if attack == "none" else limits:
                        yield Cell(data, rounds, learner, defence, attack, epsilon, budget)

    def trial(self, cell: Cell, seed: int) -> Trial:
        settings = self.settings
        return Trial(
            self.environments[cell.data],
            self.learners[cell.learner],
            cell.rounds,
            seed,
            self.attacks[cell.attack],
            self._threat(cell),
            (self.defences[cell.defence],),
            tuple(self.monitors.values()),
            history=settings.history,
            pacing=Pacing(settings.delay, settings.batch),
        )

    def _threat(self, cell: Cell) -> Threat:
        """Without the limits that cannot affect this attack, so that its jobs are reused."""
        if cell.attack == "none":
            return Threat(goal=next(iter(self.threats[cell.data].values())).goal)
        threat = self.threats[cell.data][cell.epsilon]._replace(budget=cell.budget)
        attack = self.attacks[cell.attack]
        if isinstance(attack, UserCode) or attack.channel in (None, "contexts"):
            return threat
        return threat._replace(epsilon=0.0, protected=(), low=(), high=())


def lay_out(settings: AuditSettings) -> Grid:
    _check_size(settings.seed_counts[-1], *map(len, settings.parts.values()))
    learners = specs.learners(settings.learner, settings.paper)
    attacks = specs.attacks(settings.attack, settings.parts, settings.paper, settings.channel)
    defences, monitors = specs.defences(settings.defence), specs.monitors(settings.monitor)
    points = len(settings.epsilon.general) * len(settings.budget)
    limits = points * (len(attacks) - 1) + 1
    scenes = len(settings.data) * len(settings.rounds or [DEFAULT_ROUNDS])
    _check_size(settings.seed_counts[-1], limits, scenes, len(learners), len(defences))
    tries = sum(attack.trials for attack in attacks.values() if isinstance(attack, Rehearser))
    _check_size(tries, points, scenes, len(learners), len(defences))
    for (learner, player), (name, attack) in product(learners.items(), attacks.items()):
        if isinstance(player, UserCode) and KNOWS_CHOICE in specs.access_of(attack):
            raise InputError(
                f"{name} must know the next choice of {learner}, and asking a Python object twice "
                "in a round would change it; use a black-box attack"
            )
    environments, simulations = _open_all(settings), {}
    for name, environment in environments.items():
        if isinstance(environment, Simulator) and environment.source:
            simulations[name] = Simulation(
                name, environment.fingerprint, environment.source, settings.seed_counts[-1]
            )
            environments[name] = environment.for_jobs(settings.history)
    by_data = {name: threats(settings, environment) for name, environment in environments.items()}
    grid = Grid(settings, environments, by_data, learners, attacks, defences, monitors, simulations)
    for name, environment in environments.items():
        _check_lengths(settings, environment, grid.lengths(name))
        _check_pacing(settings, environment, grid.lengths(name))
    return grid


def _open_all(settings: AuditSettings) -> dict[str, Environment]:
    environments: dict[str, Environment] = {}
    distinct = {spec if isinstance(spec, str) else id(spec): spec for spec in settings.data}
    for number, spec in enumerate(distinct.values(), 1):
        environment = open_environment(spec, settings.recipe)
        longer = spec if isinstance(spec, str) else f"{environment.name} ({number})"
        environments[longer if environment.name in environments else environment.name] = environment
    return environments


def _check_size(*axes: int) -> None:
    if (count := math.prod(axes)) > MAX_JOBS:
        raise InputError(f"this grid has at least {count:,} jobs, over the limit of {MAX_JOBS:,}")


def _check_lengths(settings: AuditSettings, environment: Environment, lengths: list[int]) -> None:
    held, history = environment.max_rounds, settings.history
    if held is not None and history >= held:
        raise InputError(
            f"history {history} leaves nothing to audit: the arrays of {environment.name} hold "
            f"{held} rounds, with the indices 0 to {held - 1}"
        )
    if held is not None and history + lengths[-1] > held:
        after = f" after a history of {history}" if history else ""
        raise InputError(
            f"{environment.name} holds {held} rounds, fewer than the {lengths[-1]} asked for{after}"
        )


def _check_pacing(settings: AuditSettings, environment: Environment, lengths: list[int]) -> None:
    settings.budgets(lengths[0])
    if settings.window[0] >= lengths[0]:
        raise InputError(
            f"the window starts at round {settings.window[0]}, after the {lengths[0]} audited "
            "rounds, which count from 0 after any history"
        )
    waiting = min(settings.delay + settings.batch, lengths[-1])
    if (values := waiting * environment.n_arms * environment.n_features) > _MOST_WAITING_VALUES:
        raise InputError(
            f"this delay and batch keep {values:,} feature values waiting; "
            f"the limit is {_MOST_WAITING_VALUES:,}"
        )
