"""`mithridate.run`: presets and experiment files, for both domains."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mithridate.bandits.audit.api import plan_audit
from mithridate.bandits.audit.hardening.api import plan_hardening
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.benchmark.api import BenchmarkSettings, plan_benchmark
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.masking import hidden
from mithridate.core.names import known
from mithridate.experiments.config import read_toml
from mithridate.experiments.experiment_file import ExperimentFile
from mithridate.experiments.jobs import Study
from mithridate.experiments.runner import distinct
from mithridate.experiments.settings import Settings
from mithridate.plugins.finding import running_no_code
from mithridate.populations.study.api import plan_population
from mithridate.populations.study.settings import PopulationSettings
from mithridate.result import Folder, Result, masking, run_experiment

PRESETS = Path(__file__).parent / "presets"


class _Domain(NamedTuple):
    settings: type[Settings]
    plan: Callable[[Any], Study]


_DOMAINS = {
    "bandits": _Domain(AuditSettings, plan_audit),
    "benchmark": _Domain(BenchmarkSettings, plan_benchmark),
    "hardening": _Domain(HardenSettings, plan_hardening),
    "populations": _Domain(PopulationSettings, plan_population),
}


def run(
    experiment: Folder,
    *,
    quick: bool = False,
    seeds: int | str | None = None,
    resume: bool | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Run a preset or an experiment file. A file that names Python code runs that code.

    Args:
        experiment: The name of a preset, or the path of a TOML file.
        quick: Whether to lay the file's `[quick]` table over its other settings.
        seeds: The number of seeds, in place of the file's.
        resume: Whether to reuse finished jobs that ran your code, in place of the file's choice.
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result and its jobs in. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.
        **settings: Replace the file's settings, as `--set` does.

    Example:
        result = mithridate.run("advbandit-fig2", quick=True, learner="linucb")
    """
    how = {"workers": workers, "cluster": cluster, "job_timeout": job_timeout, "out": out}
    return run_file(experiment, {**settings, "seeds": seeds, "resume": resume}, quick, quiet, **how)


def run_file(
    experiment: Folder, settings: Mapping[str, Any], quick: bool, quiet: bool, **how: Any
) -> Result:
    file = ExperimentFile.read(_locate(experiment), settings, quick, quiet)
    domain, given = _settings(file)
    if not quiet:
        file.announce_code()
    return run_experiment(domain.settings, given, domain.plan, quiet=quiet, **how)


def plan_experiment(experiment: Folder, settings: Mapping[str, Any], quick: bool) -> Study:
    domain, given = _settings(ExperimentFile.read(_locate(experiment), settings, quick, quiet=True))
    return domain.plan(domain.settings.parse(given))


def list_jobs(experiment: Folder, settings: Mapping[str, Any], quick: bool) -> list[str]:
    """A dry run: the labels of the jobs that would start. It runs none of the user's code."""
    file = ExperimentFile.read(_locate(experiment), settings, quick)
    file.announce_code("would run")
    with masking([file.own, file.changes]), running_no_code():
        jobs = distinct(plan_experiment(experiment, settings, quick).jobs)
        return [hidden().in_specs(job.label) for job in jobs]


def _settings(file: ExperimentFile) -> tuple[_Domain, dict[str, Any]]:
    name, values = file.settings()
    if name not in _DOMAINS:
        raise InputError(f"unknown domain {name!r}; {nearest_hint(name, _DOMAINS)}")
    for key in sorted(values.keys() - _DOMAINS[name].settings.model_fields.keys()):
        for other, domain in _DOMAINS.items():
            if key in domain.settings.model_fields:
                raise InputError(f'the setting {key!r} needs domain = "{other}"')
    return _DOMAINS[name], values


def catalogue() -> dict[str, dict[str, str]]:
    """Every name that a command accepts, by kind, each with one line about it."""
    lines = {kind: {n: one["about"] for n, one in named.items()} for kind, named in known().items()}
    titles = {name: read_toml(path).get("title", "") for name, path in _presets().items()}
    return {**lines, "presets": titles}


def _presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}


def _locate(experiment: Folder) -> Path:
    experiment = os.fspath(experiment)
    presets, path = _presets(), Path(experiment)
    if experiment in presets:
        return presets[experiment]
    if path.suffix or path.name != experiment or path.is_file():
        return path
    raise InputError(f"no preset or file {experiment!r}; {nearest_hint(experiment, presets)}")
