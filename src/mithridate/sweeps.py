"""`mithridate.run`: presets and experiment files, for both domains."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mithridate.bandits.audit.api import plan_audit
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.environments import BUILT_IN
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.names import known
from mithridate.experiments.config import dotted, read_toml
from mithridate.experiments.jobs import Study
from mithridate.experiments.settings import Settings, as_list
from mithridate.plugins.finding import names_code
from mithridate.plugins.names import mixed_pieces, split_name
from mithridate.populations.study.api import plan_population
from mithridate.populations.study.settings import PopulationSettings
from mithridate.result import Folder, Result, run_study

PRESETS = Path(__file__).parent / "presets"

_SETTINGS: dict[str, type[Settings]] = {"bandits": AuditSettings, "populations": PopulationSettings}
_CODE_KEYS = ("learner", "attack", "monitor", "collective", "practice", "world")
_MODEL = re.compile(r",\s*model\s*=\s*([^,]*:[^,]*)")  # a log's own reward model
_PATH_KEYS = ("data", "map", *_CODE_KEYS)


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
    study = plan_experiment(experiment, {**settings, "seeds": seeds}, quick, quiet=quiet)
    return run_study(
        study, out=out, workers=workers, cluster=cluster, job_timeout=job_timeout, quiet=quiet
    )


def plan_experiment(
    experiment: Folder, settings: Mapping[str, Any], quick: bool, *, quiet: bool = False
) -> Study:
    """Plan a file's jobs. `settings` win over its `[quick]` table, which wins over its top."""
    path = _locate(os.fspath(experiment))
    values = read_toml(path)
    lighter = values.pop("quick", {})
    if not isinstance(lighter, dict):
        raise InputError(f"{path}: quick must be a [quick] table of lighter settings")
    changes = {key: value for key, value in settings.items() if value is not None}
    values |= lighter if quick else {}
    values = {key: value for key, value in values.items() if key not in changes}

    # Traffic in memory and named learners are mappings too, and no tables of settings.
    in_memory = {key: changes.pop(key) for key in ("data", "learner") if key in changes}
    code = [name for key in _CODE_KEYS for name in _names(values.get(key)) if names_code(name)]
    code = [name for name in code if not name.startswith("gym:") or name.count(":") > 1]
    code += [name for spec in as_list(values.get("data", [])) for name in _MODEL.findall(str(spec))]
    for key in values.keys() & _PATH_KEYS:
        values[key] = _beside(path.parent, key, values[key])
    parsed = _parse(_with_tables_gathered(values | changes) | in_memory)
    if quick and not lighter and not quiet:
        print(f"{path.name} has no [quick] table, so it runs in full.", file=sys.stderr)
    if code and not quiet:
        print(f"{path.name} runs the Python code it names: {', '.join(code)}", file=sys.stderr)
    return _plan(parsed)


def _plan(settings: Settings) -> Study:
    if isinstance(settings, AuditSettings):
        return plan_audit(settings)
    assert isinstance(settings, PopulationSettings)
    return plan_population(settings)


def catalogue() -> dict[str, dict[str, str]]:
    """Every name that a command accepts, by kind, each with one line about it."""
    lines = {kind: {n: one["about"] for n, one in named.items()} for kind, named in known().items()}
    titles = {name: read_toml(path).get("title", "") for name, path in _presets().items()}
    return {**lines, "data": dict(BUILT_IN), "presets": titles}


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
    gathered: dict[str, Any] = {}
    by_column = {}
    for key, value in dotted(values).items():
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


def _parse(values: dict[str, Any]) -> Settings:
    domain = str(values.pop("domain", "bandits"))
    if domain not in _SETTINGS:
        raise InputError(f"unknown domain {domain!r}; {nearest_hint(domain, _SETTINGS)}")
    for key in sorted(values.keys() - _SETTINGS[domain].model_fields.keys()):
        for other, settings in _SETTINGS.items():
            if key in settings.model_fields:
                raise InputError(f'the setting {key!r} needs domain = "{other}"')
    return _SETTINGS[domain].parse(values)


def _names(value: Any) -> list[str]:
    """The SPECs of a setting, without their options."""
    items = value if isinstance(value, list) else [value]
    specs = [split_name(item).spec for item in items if isinstance(item, str)]
    pieces = [piece for spec in specs for piece in mixed_pieces(spec)]
    return [piece.partition(",")[0].strip() for piece in pieces]


def _beside(folder: Path, key: str, value: Any) -> Any:
    """Make the relative paths in a setting start from the experiment file's folder."""
    if isinstance(value, list):
        return [_beside(folder, key, item) for item in value]
    if not isinstance(value, str) or folder == Path():
        return value
    if key in ("learner", "collective", "practice") and (named := split_name(value)).name:
        return f"{named.name}={_beside(folder, key, named.spec)}"
    if key in ("collective", "practice") and len(pieces := mixed_pieces(value)) > 1:
        return "+".join(_beside(folder, key, piece) for piece in pieces)
    source = value.partition(",")[0].strip()
    if key == "data":
        is_path = source not in BUILT_IN and "://" not in source
    elif names_code(source):
        is_path = ".py:" in source
    else:
        is_path = bool(Path(source).suffix) or Path(source).name != source
    if not is_path or source.startswith("~") or Path(source).is_absolute():
        return value
    return f"{folder}{os.sep}{value.strip()}"
