"""`mithridate.audit`."""

from typing import Any

from mithridate.bandits.audit.settings import AuditSettings
from mithridate.core.names import check_names
from mithridate.experiments.jobs import Study
from mithridate.plugins.names import mixed_pieces
from mithridate.result import Folder, Result, run_experiment


@AuditSettings.as_keywords
def audit(
    data: Any = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Measure what poisoning costs bandit learners.

    A keyword takes what its flag takes, or a list where the flag repeats. None means the default.
    A learner, attack, defence or monitor may also be a factory itself.

    Args:
        data: A built-in name, a path, a DataFrame, a mapping of arrays or of the keys of `[data]`,
            or a list of those.
        {settings}
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result and its jobs in. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.

    Example:
        result = mithridate.audit("shop", learner="linucb", history=5000, fail_over="5%")
        print(result.frame[["attack", "reward_lost"]])
    """
    return run_experiment(
        AuditSettings,
        {"data": data, **settings},
        plan_audit,
        out=out,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
        quiet=quiet,
    )


def plan_audit(settings: AuditSettings) -> Study:
    """JAX is imported only once the names are known to be good."""
    check_audit_names(settings)
    from mithridate.bandits.audit.study import study_of

    return study_of(settings)


def check_audit_names(settings: AuditSettings) -> None:
    check_names([spec for _, spec in settings.learner], "learner", "learners", "adapters")
    swaps = [f"advbandit,{key}={one}" for key, values in settings.parts.items() for one in values]
    check_names([*(spec for _, spec in settings.attack), *swaps], "attack", "attacks", "suites")
    links = [
        link for spec in settings.defence if isinstance(spec, str) for link in mixed_pieces(spec)
    ]
    check_names(links, "defence", "defences")
    check_names(settings.monitor, "monitor", "monitors", others=("all", "none"))
