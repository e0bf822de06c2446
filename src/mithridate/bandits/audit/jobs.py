"""A trial as a job: what its key is made of, what it needs, and a guess at its cost."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mithridate.bandits.audit.analysis.figures import amounts
from mithridate.bandits.audit.simulation import DOMAIN, Simulation
from mithridate.bandits.defences.feedback import Rollback
from mithridate.bandits.engine.play import run_trial, trial_job
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.worlds import BLOCK
from mithridate.core.harms import HARMS
from mithridate.core.parts import describe
from mithridate.experiments.jobs import WORKER_BYTES, Arrays, Job
from mithridate.plugins.code import UserCode, user_code_of

# A block of rounds is held with its limits, its records and their compiled copies.
_BLOCKS_HELD = 15
_BYTES_A_ROUND = 400


def job_of(
    label: str,
    trial: Trial,
    simulation: Simulation | None,
    function: Callable[[Trial], Arrays] = trial_job,
) -> Job:
    """Make a trial a job. Its key depends on the run alone, and not on who asks for it."""
    identity = _identity(trial) | {"function": function.__name__}
    job = Job(label, DOMAIN, identity, function, (trial,), **_demands(trial))
    return simulation.wrap(job) if simulation else job


def totals_job(trial: Trial) -> Arrays:
    """Play a trial, and return only each harm's amount, which is all that a race needs."""
    run = run_trial(trial).real()
    return {harm: np.array(amounts(run, harm).sum()) for harm in HARMS if harm in run.amounts}


def _identity(trial: Trial) -> dict[str, Any]:
    players = trial.learner, trial.attack, *trial.defences, *trial.monitors
    shows_ids = any(isinstance(player, UserCode) for player in players)
    return {
        "data": [trial.world.checksum, shows_ids and trial.world.items_checksum],
        "players": [describe(player) for player in players],
        "run": [trial.rounds, trial.seed, trial.threat, trial.history, trial.pacing, trial.slots],
    }


def _demands(trial: Trial) -> dict[str, Any]:
    """A job's rough seconds and bytes, and the users' code that it runs."""
    watching = 3e-4 if "contexts" in trial.attacks else 0.0
    slate = 4 * trial.world.n_arms * trial.world.n_features
    held = _BLOCKS_HELD * BLOCK + min(sum(trial.pacing), trial.rounds)
    if any(isinstance(defence, Rollback) for defence in trial.defences):
        held += 3 * trial.rounds
    return {
        "cost": 0.2 + 2e-4 * (trial.history + trial.rounds) + watching * trial.rounds,
        "memory": WORKER_BYTES + held * slate + _BYTES_A_ROUND * trial.rounds,
        "user_code": user_code_of([trial.learner, trial.attack, *trial.defences, *trial.monitors]),
    }
