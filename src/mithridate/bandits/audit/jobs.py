"""A trial as a job: what its key is made of, what it needs, and a guess at its cost."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from mithridate.bandits.audit.rehearsal import Rehearsal, rehearsed_job, try_job
from mithridate.bandits.audit.simulation import DOMAIN, Simulation
from mithridate.bandits.defences.feedback import Rollback
from mithridate.bandits.engine.play import timed_job, trial_job
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.campaign import Rehearser
from mithridate.bandits.worlds import BLOCK
from mithridate.core.parts import describe
from mithridate.experiments.jobs import WORKER_BYTES, Job
from mithridate.plugins.code import UserCode, user_code_of

# A block of rounds is held with its limits, its records and their compiled copies.
_BLOCKS_HELD = 15
_BYTES_A_ROUND = 400


class Practice(NamedTuple):
    rehearsal: Rehearsal
    tries: Sequence[Job]


def practice_for(
    name: str, trial: Trial, attack: Rehearser, simulation: Simulation | None
) -> Practice:
    rehearsal, bare = Rehearsal.of(trial, attack), replace(trial, attack=None, monitors=())
    identity, demands = _identity(bare) | {"race": [rehearsal.harm, attack.trials]}, _demands(bare)
    tries: list[Job] = []
    for number, stage in enumerate(rehearsal.stages):
        earlier = tuple(tries)
        for slot in product([number], range(stage.entries), stage.seeds):
            label, named = f"{name}, rehearsal {len(tries)}", identity | {"rehearsal": slot}
            job = Job(label, DOMAIN, named, try_job, (bare, rehearsal, *slot), earlier, **demands)
            tries.append(simulation.wrap(job) if simulation else job)
    return Practice(rehearsal, tries)


def job_of(
    label: str,
    trial: Trial,
    practice: Practice | None,
    simulation: Simulation | None,
    timed: bool = False,
) -> Job:
    identity, play = _identity(trial) | {"timed": timed}, timed_job if timed else trial_job
    job = Job(label, DOMAIN, identity, play, (trial,), **_demands(trial))
    if practice:
        arguments, needs = (trial, play, practice.rehearsal), tuple(practice.tries)
        job = replace(job, function=rehearsed_job, arguments=arguments, needs=needs)
    return simulation.wrap(job) if simulation else job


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
