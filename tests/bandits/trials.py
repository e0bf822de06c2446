"""The one way in which tests build a trial: from the settings that a user would give."""

from dataclasses import is_dataclass, replace

from mithridate.bandits.audit.grid import build_grid
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.engine.history import CleanTraffic
from mithridate.bandits.play import run_trial

_DEFAULTS = {"learner": "linucb", "attack": "none", "monitor": "none"}


def trial_of(data="digits", seed=0, **settings):
    """The last combination of an audit's grid. A learner or an attack may also be a built part."""
    built = {
        role: settings.pop(role)
        for role in ("learner", "attack")
        if is_dataclass(settings.get(role))
    }
    stand_ins = {"attack": "noise"} if "attack" in built else {}
    grid = build_grid(AuditSettings.parse({"data": data, **_DEFAULTS, **stand_ins, **settings}))
    return replace(grid.trial([*grid.cells()][-1], seed), **built)


def run_of(data="digits", seed=0, **settings):
    return run_trial(trial_of(data, seed, **settings))


def runs_of(seeds, data="digits", **settings):
    trial = trial_of(data, **settings)
    return [run_trial(replace(trial, seed=seed)) for seed in seeds]


def clean_traffic(trial, seed=None):
    """Random play: that to which the trial's monitors are fitted, or that of another seed."""
    source = trial.world.warm_up(trial.seed)
    source = source if seed is None else source._replace(seed=seed)
    return CleanTraffic(trial.world, source, trial.problem)


def clean_rounds(trial, seed=None):
    return clean_traffic(trial, seed).sample()


def defence_of(part, trial):
    return part.start(trial.problem, trial.rng("defence"), clean_traffic(trial))
