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
    return run_experiment(
        HardenSettings,
        with_source("harden", source, settings, quiet),
        plan_hardening,
        out=out,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
        quiet=quiet,
    )


def with_source(command: str, source: Any, given: dict[str, Any], quiet: bool) -> dict[str, Any]:
    """Return the settings of a command that takes either data or an audit's experiment file."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".toml":
        file = ExperimentFile.read(Path(source), given)
        domain, settings = file.settings()
        if domain not in ("bandits", "hardening", "scan"):
            raise InputError(
                f"{command} takes the file of an audit, and {source} has domain = {domain!r}"
            )
        if not quiet:
            file.announce_code()
        unused = HardenSettings.model_fields.keys() - AuditSettings.model_fields.keys()
        is_scan = command == "scan"
        return {key: one for key, one in settings.items() if not (is_scan and key in unused)}
    if source is None:
        return given
    if given.get("data") is not None:
        raise InputError("the data is given twice; an experiment file's name ends in .toml")
    return given | {"data": source}


def plan_hardening(settings: HardenSettings) -> Study:
    """Plan `harden`. Its search is slow to import, which an audit or a typo need not wait for."""
    check_names(settings)
    from mithridate.bandits.audit.hardening.study import Hardening

    return Hardening(settings)


def plan_scan(settings: AuditSettings) -> Study:
    """Plan `scan`, whose readers an audit of built-in data need not import."""
    from mithridate.bandits.audit.scan import ScanStudy

    return ScanStudy(settings)
