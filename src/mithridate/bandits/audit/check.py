"""`mithridate check`: is a learner fit to be audited?"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from mithridate.bandits.audit import specs
from mithridate.bandits.audit.settings import DEFAULT_ROUNDS
from mithridate.bandits.audit.simulation import DOMAIN, ready_now
from mithridate.bandits.engine.play import trial_job
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments import open_environment
from mithridate.experiments.executors import open_workers
from mithridate.experiments.jobs import Arrays, Job
from mithridate.experiments.runner import run_jobs
from mithridate.experiments.store import JobStore
from mithridate.plugins.names import split_name

# Standard errors by which a learner must beat random play; luck gives that once in 700 checks.
_MARGIN = 3.0


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


def check_learner(learner: str, data: str, timeout: float | None = None) -> Sequence[Check]:
    """Play one seed twice, in two processes, as the workers of an audit would."""
    (player,) = specs.learners([split_name(learner)]).values()
    environment = ready_now(open_environment(data))
    rounds = min(DEFAULT_ROUNDS, environment.max_rounds or DEFAULT_ROUNDS)
    trial = Trial(environment, player, rounds, seed=0)
    jobs = [
        Job(f"{learner}, run {n}", DOMAIN, {"run": n}, trial_job, (trial,), user_code=str(n))
        for n in (1, 2)
    ]
    with TemporaryDirectory() as folder, open_workers(2, None, timeout) as workers:
        store = JobStore(Path(folder))
        if failures := run_jobs(jobs, store, workers, quiet=False):
            return [Check("valid arms", False, failures[0].error)]
        runs = [store[job.key] for job in jobs]
    valid = Check("valid arms", True, f"in all {rounds:,} rounds of {environment.name}")
    return [valid, _repeats(runs[0], runs[1]), _beats_random(runs[0])]


def _repeats(first: Arrays, second: Arrays) -> Check:
    differences = np.flatnonzero(first["arm"] != second["arm"])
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
