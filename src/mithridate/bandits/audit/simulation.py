"""The job that fits a log's simulator, and the runs that wait for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from mithridate.bandits.audit.analysis.trust import judged
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.worlds.logs.fitting import facts_of, fit_job
from mithridate.bandits.worlds.logs.simulator import Simulator
from mithridate.experiments.jobs import WORKER_BYTES, Arrays, Job
from mithridate.plugins.code import user_code_of
from mithridate.verdict.summaries.logs import LogFacts

DOMAIN = "bandits"
_SECONDS_A_ROW, _BYTES_A_ROW = 5e-5, 2_000


@dataclass(frozen=True)
class Simulation:
    """One fit serves every run, since each draws its own model from that fit's posterior."""

    job: Job
    requests: int  # in the log
    log: LogFacts  # those that need no model

    @classmethod
    def of(cls, name: str, simulator: Simulator) -> Self:
        evidence = simulator.evidence
        assert evidence is not None
        rows = len(evidence.log.shown.item)
        job = Job(
            f"the reward model of {name}",
            DOMAIN,
            {"log": simulator.fingerprint},
            fit_job,
            (evidence,),
            cost=2 + _SECONDS_A_ROW * rows,
            memory=WORKER_BYTES + _BYTES_A_ROW * rows,
            user_code=user_code_of([evidence.model]),
        )
        return cls(job, simulator.logged_requests, evidence.facts)

    def wrap(self, job: Job) -> Job:
        """The job's first argument is its trial, whose world is yet to be fitted."""
        arguments, needs = (job.function, *job.arguments), (*job.needs, self.job)
        return replace(job, function=_on_simulator, arguments=arguments, needs=needs)

    def facts(self, outputs: Mapping[str, Arrays]) -> LogFacts:
        """Without the model's, if its fit failed."""
        fit = outputs.get(self.job.key)
        return judged(facts_of(fit) if fit else self.log)


def _on_simulator(function: Callable[..., Arrays], trial: Trial, *rest: Any) -> Arrays:
    assert isinstance(trial.world, Simulator)
    return function(replace(trial, world=trial.world.fitted(rest[-1])), *rest[:-1])
