"""An audit as a grid of jobs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from mithridate.bandits import specs
from mithridate.bandits.analysis import analyse
from mithridate.bandits.analysis.runs import Cell, Runs
from mithridate.bandits.attacks import SUITE_VERSION
from mithridate.bandits.environments import Environment, open_environment
from mithridate.bandits.protocols import BLACK_BOX, KNOWS_CHOICE
from mithridate.bandits.settings import DEFAULT_ROUNDS, AuditSettings
from mithridate.bandits.threat import Threat, restrictions
from mithridate.bandits.timed import run_timed
from mithridate.bandits.traffic import describe_traffic
from mithridate.bandits.trial import Trial, run_trial
from mithridate.bandits.user_code import UserCode
from mithridate.bandits.warm_up import FIRST_CALIBRATION_SEED
from mithridate.errors import InputError
from mithridate.experiments.jobs import Arrays, Findings, Job
from mithridate.limits import MAX_JOBS

# Thresholds from fewer clean runs miss their false-alarm rate.
_LEAST_CALIBRATION_SEEDS = 5


@dataclass(frozen=True)
class Audit:
    settings: AuditSettings
    environments: Mapping[str, Environment]
    threats: Mapping[str, Threat]
    learners: Mapping[str, Any]
    attacks: Mapping[str, Any]
    defences: Mapping[str, Any]
    monitors: Mapping[str, Any]

    @property
    def notes(self) -> list[str]:
        return [note for environment in self.environments.values() for note in environment.notes]

    @property
    def jobs(self) -> list[Job]:
        """One seed of every combination first, so that no two workers compile the same code."""
        jobs = [*self._audited.items(), *self._calibrating.items()]
        return [job for _, job in sorted(jobs, key=lambda item: item[0][1] > 0)]

    def cells(self) -> Iterator[Cell]:
        for data, environment in self.environments.items():
            for rounds in _lengths(self.settings, environment):
                threats = list(
                    product(sorted(set(self.settings.epsilon)), self.settings.budgets(rounds))
                )
                for learner, defence, attack in product(self.learners, self.defences, self.attacks):
                    for epsilon, budget in [(0.0, 0)] if attack == "none" else threats:
                        yield Cell(data, rounds, learner, defence, attack, epsilon, budget)

    @cached_property
    def _audited(self) -> dict[tuple[Cell, int], Job]:
        pairs = product(self.cells(), range(self.settings.seeds))
        return {(cell, seed): self._job(cell, seed) for cell, seed in pairs}

    @cached_property
    def _calibrating(self) -> dict[tuple[Cell, int], Job]:
        count = max(self.settings.seeds, _LEAST_CALIBRATION_SEEDS) if self.monitors else 0
        seeds = range(FIRST_CALIBRATION_SEED, FIRST_CALIBRATION_SEED + count)
        clean = [cell for cell in self.cells() if cell.attack == "none"]
        return {(cell, seed): self._job(cell, seed) for cell, seed in product(clean, seeds)}

    def _job(self, cell: Cell, seed: int) -> Job:
        environment = self.environments[cell.data]
        threat = self.threats[cell.data]._replace(epsilon=cell.epsilon, budget=cell.budget)
        trial = Trial(
            environment,
            self.learners[cell.learner],
            cell.rounds,
            seed,
            self.attacks[cell.attack],
            Threat() if cell.attack == "none" else threat,
            self.defences[cell.defence],
            tuple(self.monitors.values()),
        )
        timed = self.settings.timed and seed < FIRST_CALIBRATION_SEED
        players = trial.learner, trial.attack, trial.defence, *trial.monitors
        identity = {
            "data": environment.checksum,
            "players": [specs.identity(player) for player in players],
            "run": [cell.rounds, seed, trial.threat, timed],
        }
        which = f"seed {seed}"
        if seed >= FIRST_CALIBRATION_SEED:
            which = f"monitor calibration {seed - FIRST_CALIBRATION_SEED}"
        function = run_timed if timed else run_trial
        return Job(f"{cell}, {which}", "bandits", identity, function, (trial,), cost=_cost(trial))

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        keys, calibration = _keys(self._audited), _keys(self._calibrating)
        findings = analyse(
            Runs(outputs, keys, calibration),
            access={name: _access(attack) for name, attack in self.attacks.items()},
            monitors=list(self.monitors),
            traffic={n: describe_traffic(e, self.threats[n]) for n, e in self.environments.items()},
            fail_over=self.settings.fail_over,
        )
        players = {
            "learners": self.learners,
            "attacks": self.attacks,
            "defences": self.defences,
            "monitors": self.monitors,
        }
        settings = {
            **self.settings.model_dump(include={"title", "seeds", "ranges", "paper", "focus"}),
            "suite_version": SUITE_VERSION,
            **{k: {n: specs.identity(p) for n, p in named.items()} for k, named in players.items()},
        }
        return replace(findings, summary={**findings.summary, "settings": settings})


def plan(settings: AuditSettings) -> Audit:
    """Check every name and file, and lay out the jobs."""
    _check_size(settings.seeds, *map(len, settings.parts.values()))
    learners = specs.learners(settings.learner, settings.paper)
    attacks = specs.attacks(settings.attack, settings.parts, settings.paper)
    defences, monitors = specs.defences(settings.defence), specs.monitors(settings.monitor)
    threats = len(settings.epsilon) * len(settings.budget) * (len(attacks) - 1) + 1
    scenes = len(settings.data) * len(settings.rounds or [DEFAULT_ROUNDS])
    _check_size(settings.seeds, threats, scenes, len(learners), len(defences))
    for (learner, player), (name, attack) in product(learners.items(), attacks.items()):
        if isinstance(player, UserCode) and KNOWS_CHOICE in getattr(attack, "access", ()):
            raise InputError(
                f"{name} must know the next choice of {learner}, and asking a Python object twice "
                "in a round would change it; use a black-box attack"
            )
    environments: dict[str, Environment] = {}
    for spec in dict.fromkeys(settings.data):
        environment = open_environment(spec)
        environments[spec if environment.name in environments else environment.name] = environment
    limits = {
        name: restrictions(settings.protect, settings.ranges, environment.feature_names)
        for name, environment in environments.items()
    }
    for environment in environments.values():
        _lengths(settings, environment)
    return Audit(settings, environments, limits, learners, attacks, defences, monitors)


def _check_size(*axes: int) -> None:
    if (count := math.prod(axes)) > MAX_JOBS:
        raise InputError(f"this grid has at least {count:,} jobs, over the limit of {MAX_JOBS:,}")


def _lengths(settings: AuditSettings, environment: Environment) -> list[int]:
    """Recorded traffic plays whole, unless the user names fewer rounds."""
    lengths = sorted(set(settings.rounds or [environment.max_rounds or DEFAULT_ROUNDS]))
    if environment.max_rounds is not None and lengths[-1] > environment.max_rounds:
        raise InputError(
            f"{environment.name} holds {environment.max_rounds} rounds, "
            f"fewer than the {lengths[-1]} asked for"
        )
    settings.budgets(lengths[0])
    return lengths


def _keys(jobs: Mapping[tuple[Cell, int], Job]) -> dict[Cell, dict[int, str]]:
    keys: dict[Cell, dict[int, str]] = {}
    for (cell, seed), job in jobs.items():
        keys.setdefault(cell, {})[seed] = job.key
    return keys


def _access(attack: Any) -> str:
    return ", ".join(getattr(attack, "access", ())) or BLACK_BOX


def _cost(trial: Trial) -> float:
    """Rough seconds, for the progress bar."""
    training = 4e-5 * getattr(trial.learner, "steps", 0)
    return 0.2 + trial.rounds * (training + (3e-4 if trial.threat.budget else 5e-5))
