"""`mithridate.harden`."""

from typing import Any

from mithridate.bandits.audit.api import check_audit_names
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.experiments.jobs import Study
from mithridate.result import Folder, Result, run_experiment


@HardenSettings.as_keywords
def harden(
    data: Any = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Find the options and defences that keep most against an attacker who knows them.

    A keyword takes what its flag takes, or a list where the flag repeats. None means the default.

    Args:
        data: A built-in name, a path, a DataFrame or a mapping of arrays.
        {settings}
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result in, and to resume from. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.

    Example:
        result = mithridate.harden("market", learner="linucb", channel="events", accounts=4)
        print(result.summary["recommendation"]["defence"])
    """
    return run_experiment(
        HardenSettings,
        {"data": data, **settings},
        plan_hardening,
        out=out,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
        quiet=quiet,
    )


def plan_hardening(settings: HardenSettings) -> Study:
    """JAX is imported only once the names are known to be good."""
    check_audit_names(settings)
    from mithridate.bandits.audit.hardening.plan import Hardening

    return Hardening(settings)
