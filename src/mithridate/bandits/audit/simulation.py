"""The jobs that fit a log's simulator, and the runs that wait for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments import Environment
from mithridate.bandits.environments.logs.fitting import choice_job, facts_of, resampled_job
from mithridate.bandits.environments.logs.simulator import Simulator, Source
from mithridate.experiments.jobs import Arrays, Job
from mithridate.plugins.code import user_code_of

DOMAIN = "bandits"
_SECONDS_A_DECISION = 1e-4


@dataclass(frozen=True)
class Simulation:
    """Each audited seed has a model of its own. Any other run shares the log's plain one."""

    name: str
    fingerprint: str
    source: Source
    seeds: int

    @cached_property
    def jobs(self) -> list[Job]:
        """The choice of a model, then one fit for each seed."""
        arguments = self.source.evidence, self.source.model
        cost = 1 + _SECONDS_A_DECISION * len(self.source.evidence.rewards)
        label, identity = f"the reward model of {self.name}", {"log": self.fingerprint}
        choice = Job(label, DOMAIN, identity, choice_job, arguments, cost=3 * cost)
        choice = replace(choice, user_code=user_code_of([self.source.model]))
        fits = (
            replace(
                choice,
                label=f"{label}, seed {n}",
                identity=identity | {"seed": n},
                function=resampled_job,
                arguments=(*arguments, n),
                needs=(choice,),
                cost=cost,
            )
            for n in range(self.seeds)
        )
        return [choice, *fits]

    def jobs_for(self, seeds: int) -> list[Job]:
        return self.jobs[: 1 + seeds]

    def wrap(self, job: Job, seed: int | None) -> Job:
        """The job's first argument is its trial, whose environment is yet to be fitted."""
        own = [] if seed is None or seed >= self.seeds else [self.jobs[1 + seed]]
        models = [self.jobs[0], *own]
        arguments = job.function, len(models), *job.arguments
        return replace(
            job, function=_on_simulator, arguments=arguments, needs=(*job.needs, *models)
        )

    def facts(self, outputs: Mapping[str, Arrays]) -> dict[str, Any]:
        chosen = outputs.get(self.jobs[0].key)
        return self.source.facts | (facts_of(chosen) if chosen else {})


def _on_simulator(function: Callable[..., Arrays], models: int, trial: Trial, *rest: Any) -> Arrays:
    assert isinstance(trial.environment, Simulator)
    chosen, *own = rest[-models:]
    environment = trial.environment.fitted(chosen, trial.seed, *own)
    return function(replace(trial, environment=environment), *rest[:-models])


def ready_now(environment: Environment) -> Environment:
    """Fitted in this process, for a single run."""
    if not isinstance(environment, Simulator) or environment.source is None:
        return environment
    chosen = choice_job(environment.source.evidence, environment.source.model)
    return environment.for_jobs(0).fitted(chosen)
