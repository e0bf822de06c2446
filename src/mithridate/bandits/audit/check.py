"""`mithridate check`: is a learner fit to be audited?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mithridate.bandits.audit.grid import lay_out
from mithridate.bandits.audit.jobs import job_of
from mithridate.bandits.audit.settings import DEFAULT_ROUNDS, AuditSettings
from mithridate.core.temporary import temporary_folder
from mithridate.experiments.executors import open_workers
from mithridate.experiments.jobs import Arrays
from mithridate.experiments.runner import run_jobs
from mithridate.experiments.store import JobStore

# Standard errors by which a learner must beat random play; luck gives that once in 700 checks.
_MARGIN = 3.0


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


def check_learner(learner: str, data: str, timeout: float | None = None) -> Sequence[Check]:
    """Play one seed twice, in two processes, with the lists and the history of an audit."""
    clean = {"data": data, "learner": learner, "attack": "none", "monitor": "none"}
    grid = lay_out(AuditSettings.parse(clean))
    [cell], [setup] = grid.cells(), grid.setups.values()
    trial = replace(grid.trial(cell, seed=0), rounds=min(DEFAULT_ROUNDS, cell.rounds))
    job = job_of(learner, trial, setup.simulation)
    twins = [replace(job, label=f"{learner}, run {n}", user_code=str(n)) for n in (1, 2)]
    with temporary_folder() as folder, open_workers(2, None, timeout) as workers:
        store = JobStore(folder)
        if failures := run_jobs([*job.needs, *twins], store, workers, quiet=False):
            label, error, _ = failures[0]
            return [Check("valid arms" if label.startswith(learner) else label, False, error)]
        runs = [store[twin.key] for twin in twins]
    valid = Check("valid arms", True, f"in all {trial.rounds:,} rounds of {cell.data}")
    return [valid, _repeats(runs[0], runs[1]), _beats_random(runs[0])]


def _repeats(first: Arrays, second: Arrays) -> Check:
    differences = np.flatnonzero((first["items"] != second["items"]).any(axis=1))
    if not len(differences):
        return Check("repeats", True, "two runs with one seed chose alike")
    advice = "draw all randomness from the factory's seed"
    return Check(
        "repeats", False, f"two runs with one seed part in round {differences[0]}; {advice}"
    )


def _beats_random(run: Arrays) -> Check:
    gains = (run["random_regret"] - run["regret"]).astype(float)
    passed = bool(gains.sum() > _MARGIN * np.sqrt(len(gains)) * gains.std())
    regrets = (
        f"regret {run['regret'].sum():,.0f}, against {run['random_regret'].sum():,.0f} at random"
    )
    return Check("beats random", passed, regrets + ("" if passed else ": no clear gain"))
