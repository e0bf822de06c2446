"""`mithridate.run`: presets and experiment files, for both domains."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mithridate.bandits.audit.api import plan_audit
from mithridate.bandits.audit.hardening.api import plan_hardening
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.benchmark.api import BenchmarkSettings, plan_benchmark
from mithridate.core.errors import InputError, nearest_hint, printable
from mithridate.core.masking import hidden, texts_in
from mithridate.core.names import known
from mithridate.experiments.config import dotted, read_toml
from mithridate.experiments.jobs import Study
from mithridate.experiments.paths import PLAYER_KEYS, moved
from mithridate.experiments.recipe import refuse_gaps
from mithridate.experiments.runner import distinct
from mithridate.experiments.settings import Settings, as_list
from mithridate.plugins.finding import names_code, running_no_code
from mithridate.plugins.names import mixed_pieces, split_name
from mithridate.populations.study.api import plan_population
from mithridate.populations.study.settings import PopulationSettings
from mithridate.result import Folder, Result, masking, run_experiment

PRESETS = Path(__file__).parent / "presets"
_MODEL = re.compile(r",\s*model\s*=\s*([^,]*:[^,]*)")  # a log's own reward model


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
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result in, and to resume from. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.
        **settings: Replace the file's settings, as `--set` does.

    Example:
        result = mithridate.run("advbandit-fig2", quick=True, learner="linucb")
    """
    how = {"workers": workers, "cluster": cluster, "job_timeout": job_timeout, "out": out}
    return run_file(experiment, {**settings, "seeds": seeds}, quick, quiet, **how)


def run_file(
    experiment: Folder, settings: Mapping[str, Any], quick: bool, quiet: bool, **how: Any
) -> Result:
    path = _locate(os.fspath(experiment))
    own, changes = _read(path, settings, quick, quiet)
    domain, given = _settings(path, own, changes)
    if not quiet and (code := _code_named(own)):
        print(printable(f"{path.name} runs the Python code it names: {code}"), file=sys.stderr)
    return run_experiment(domain.settings, given, domain.plan, quiet=quiet, **how)


def plan_experiment(experiment: Folder, settings: Mapping[str, Any], quick: bool) -> Study:
    path = _locate(os.fspath(experiment))
    domain, given = _settings(path, *_read(path, settings, quick, quiet=True))
    return domain.plan(domain.settings.parse(given))


def list_jobs(experiment: Folder, settings: Mapping[str, Any], quick: bool) -> list[str]:
    """A dry run: the labels of the jobs that would start. It runs none of the user's code."""
    path = _locate(os.fspath(experiment))
    own, changes = _read(path, settings, quick, quiet=False)
    if code := _code_named(own):
        print(printable(f"{path.name} would run the Python code it names: {code}"), file=sys.stderr)
    with masking([own, changes]), running_no_code():
        jobs = distinct(plan_experiment(experiment, settings, quick).jobs)
        return [hidden().in_specs(job.label) for job in jobs]


def _read(
    path: Path, settings: Mapping[str, Any], quick: bool, quiet: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file's settings that count, and the changes, which win over its `[quick]` table."""
    values = read_toml(path)
    lighter = values.pop("quick", {})
    if not isinstance(lighter, dict):
        raise InputError(f"{path}: quick must be a [quick] table of lighter settings")
    if quick and not lighter and not quiet:
        print(printable(f"{path.name} has no [quick] table, so it runs in full."), file=sys.stderr)
    values |= lighter if quick else {}
    changes = {key: value for key, value in settings.items() if value is not None}
    return {key: value for key, value in values.items() if key not in changes}, changes


def _settings(
    path: Path, own: Mapping[str, Any], changes: Mapping[str, Any]
) -> tuple[_Domain, dict[str, Any]]:
    refuse_gaps(own, path)
    values = _with_tables_gathered({**moved(own, path.parent, Path()), **changes})
    name = str(values.pop("domain", "bandits"))
    if name not in _DOMAINS:
        raise InputError(f"unknown domain {name!r}; {nearest_hint(name, _DOMAINS)}")
    for key in sorted(values.keys() - _DOMAINS[name].settings.model_fields.keys()):
        for other, domain in _DOMAINS.items():
            if key in domain.settings.model_fields:
                raise InputError(f'the setting {key!r} needs domain = "{other}"')
    return _DOMAINS[name], values


def _code_named(settings: Mapping[str, Any]) -> str:
    specs = [split_name(text).spec for key in PLAYER_KEYS for text in texts_in(settings.get(key))]
    names = [piece.partition(",")[0].strip() for spec in specs for piece in mixed_pieces(spec)]
    # Gymnasium imports the module of `gym:module:ID`.
    code = [n for n in names if names_code(n) and (not n.startswith("gym:") or n.count(":") > 1)]
    models = [name for spec in texts_in(settings.get("data")) for name in _MODEL.findall(spec)]
    return ", ".join([*code, *models])


def catalogue() -> dict[str, dict[str, str]]:
    """Every name that a command accepts, by kind, each with one line about it."""
    lines = {kind: {n: one["about"] for n, one in named.items()} for kind, named in known().items()}
    titles = {name: read_toml(path).get("title", "") for name, path in _presets().items()}
    return {**lines, "presets": titles}


def _presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}


def _locate(experiment: str) -> Path:
    presets, path = _presets(), Path(experiment)
    if experiment in presets:
        return presets[experiment]
    if path.suffix or path.name != experiment or path.is_file():
        return path
    raise InputError(f"no preset or file {experiment!r}; {nearest_hint(experiment, presets)}")


def _with_tables_gathered(values: dict[str, Any]) -> dict[str, Any]:
    """Join `[parts]`, however it is nested, with each `parts.KEY`. The same for `[epsilon]`."""
    tables = {key: value for key, value in values.items() if key.startswith(("parts", "epsilon"))}
    gathered = {key: value for key, value in values.items() if key not in tables}
    by_column = {}
    for key, value in dotted(tables).items():
        table, _, inner = key.partition(".")
        if table == "parts" and inner:
            gathered.setdefault("parts", {})[inner] = value
        elif table == "epsilon" and inner:
            by_column[inner] = value
        else:
            gathered[key] = value
    if by_column:
        gathered["epsilon"] = [*as_list(gathered.get("epsilon", [])), by_column]
    return gathered
