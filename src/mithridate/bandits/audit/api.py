"""`mithridate.audit` and `mithridate.harden`."""

import os
from pathlib import Path
from typing import Any

from mithridate.bandits.audit.grid import check_names
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.study import plan_audit
from mithridate.core.errors import InputError
from mithridate.jobs.experiment_file import ExperimentFile
from mithridate.jobs.job import Study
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


@HardenSettings.as_keywords
def harden(
    source: Any = None,
    /,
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
        source: An audit's experiment file (.toml), whose settings the keywords replace. Or else the
            data: a built-in name, a path, a DataFrame or a mapping of arrays.
        {settings}
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result and its jobs in. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.

    Example:
        result = mithridate.harden("market", learner="linucb", channel="events", accounts=4)
        print(result.summary["recommendation"]["defence"])
    """
    if _is_experiment_file(source):
        settings = _read_audit(Path(source), settings, quiet)
    elif source is not None:
        if settings.get("data") is not None:
            raise InputError("the data is given twice; an experiment file's name ends in .toml")
        settings["data"] = source
    return run_experiment(
        HardenSettings,
        settings,
        plan_hardening,
        out=out,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
        quiet=quiet,
    )


def _is_experiment_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml"


def _read_audit(path: Path, changes: dict[str, Any], quiet: bool) -> dict[str, Any]:
    file = ExperimentFile.read(path, changes)
    domain, settings = file.settings()
    if domain not in ("bandits", "hardening"):
        raise InputError(f"harden takes the file of an audit, and {path} has domain = {domain!r}")
    if not quiet:
        file.announce_code()
    return settings


def plan_hardening(settings: HardenSettings) -> Study:
    """Plan `harden`. Its search is slow to import, which an audit or a typo need not wait for."""
    check_names(settings)
    from mithridate.bandits.audit.hardening.study import Hardening

    return Hardening(settings)
