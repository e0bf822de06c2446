"""A trial as a job: its key, a guess at its cost, and the fit of a log that it waits for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mithridate.bandits.audit.analysis.figures import amounts
from mithridate.bandits.defences import Rollback
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.play import run_trial, trial_job
from mithridate.bandits.worlds.logs.fitting import facts_of, fit_job
from mithridate.bandits.worlds.logs.simulator import LogSimulator
from mithridate.bandits.worlds.logs.validation import add_objections
from mithridate.core.parts import describe
from mithridate.core.threat import HARMS
from mithridate.jobs.job import WORKER_BYTES, Arrays, Job
from mithridate.plugins import UserCode, user_code_of
from mithridate.verdict.summaries.bandits import LogFacts

DOMAIN = "bandits"
_SECONDS_A_ROW, _BYTES_A_ROW = 5e-5, 2_000
# A block of rounds is held with its limits, its records and their compiled copies.
_BLOCKS_HELD = 15
_BYTES_A_ROUND = 400


@dataclass(frozen=True)
class Simulation:
    """The job that fits a log's simulator.

    One fit serves every run, since each draws its own model from that fit's posterior.
    """

    job: Job
    requests: int  # in the log
    log: LogFacts  # those that need no model

    @classmethod
    def of(cls, name: str, simulator: LogSimulator) -> Self:
        """Make the job that fits a simulator."""
        fit_inputs = simulator.fit_inputs
        assert fit_inputs is not None
        rows = len(fit_inputs.log.shown.item)
        job = Job(
            f"the reward model of {name}",
            DOMAIN,
            {"log": simulator.fingerprint},
            fit_job,
            (fit_inputs,),
            cost=2 + _SECONDS_A_ROW * rows,
            memory=WORKER_BYTES + _BYTES_A_ROW * rows,
            user_code=user_code_of([fit_inputs.model]),
        )
        return cls(job, simulator.logged_requests, fit_inputs.facts)

    def facts(self, outputs: Mapping[str, Arrays]) -> LogFacts:
        """Return the log's diagnostics, without the model's if its fit failed."""
        fit = outputs.get(self.job.key)
        return add_objections(facts_of(fit) if fit else self.log)


def _on_simulator(function: Callable[[Trial], Arrays], trial: Trial, fit: Arrays) -> Arrays:
    assert isinstance(trial.world, LogSimulator)
    return function(replace(trial, world=trial.world.fitted(fit)))


def job_of(
    label: str,
    trial: Trial,
    simulation: Simulation | None,
    function: Callable[[Trial], Arrays] = trial_job,
) -> Job:
    """Make a trial a job. Its key depends on the run alone, and not on who asks for it."""
    identity = _identity(trial) | {"function": function.__name__}
    if simulation is None:
        return Job(label, DOMAIN, identity, function, (trial,), **_demands(trial))
    needs = (simulation.job,)
    return Job(label, DOMAIN, identity, _on_simulator, (function, trial), needs, **_demands(trial))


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
        "replay": [trial.skips_lists, trial.drops_honest_rows],
    }


def _demands(trial: Trial) -> dict[str, Any]:
    """A job's rough seconds and bytes, and the users' code that it runs."""
    watching = 3e-4 if "contexts" in trial.attacks else 0.0
    slate = 4 * trial.world.n_arms * trial.world.n_features
    held = _BLOCKS_HELD * BLOCK + min(trial.pacing.delay + trial.pacing.batch, trial.rounds)
    if any(isinstance(defence, Rollback) for defence in trial.defences):
        held += 3 * trial.rounds
    return {
        "cost": 0.2 + 2e-4 * (trial.history + trial.rounds) + watching * trial.rounds,
        "memory": WORKER_BYTES + held * slate + _BYTES_A_ROUND * trial.rounds,
        "user_code": user_code_of([trial.learner, trial.attack, *trial.defences, *trial.monitors]),
    }
