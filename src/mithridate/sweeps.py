"""`mithridate.run`: presets and experiment files, for both domains."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mithridate.bandits.environments import BUILT_IN
from mithridate.bandits.settings import AuditSettings
from mithridate.bandits.user_code import names_code
from mithridate.errors import InputError, nearest_hint
from mithridate.experiments.config import dotted, read_toml
from mithridate.experiments.jobs import Study
from mithridate.experiments.settings import Settings
from mithridate.parts import summarise_part
from mithridate.populations.settings import PopulationSettings
from mithridate.result import Folder, Result, conduct

PRESETS = Path(__file__).parent / "presets"

_SETTINGS: dict[str, type[Settings]] = {"bandits": AuditSettings, "populations": PopulationSettings}
_CODE_KEYS = ("learner", "attack", "monitor")
_PATH_KEYS = ("data", "map", *_CODE_KEYS)


def run(
    experiment: Folder,
    *,
    quick: bool = False,
    seeds: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Run a preset or an experiment file. A file that names Python code runs that code.

    Further keywords replace the file's settings, as `--set` does. Nothing is kept on disk without
    `out`.
    """
    study = plan_experiment(experiment, {**settings, "seeds": seeds}, quick, quiet=quiet)
    return conduct(study, out=out, workers=workers, cluster=cluster, quiet=quiet)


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

    code = [name for key in _CODE_KEYS for name in _names(values.get(key)) if names_code(name)]
    for key in values.keys() & _PATH_KEYS:
        values[key] = _beside(path.parent, key, values[key])
    domain, parsed = _parse(_with_parts_gathered(values | changes))
    if quick and not lighter and not quiet:
        print(f"{path.name} has no [quick] table, so it runs in full.", file=sys.stderr)
    if code and not quiet:
        print(f"{path.name} runs the Python code it names: {', '.join(code)}", file=sys.stderr)
    # Imported late, so that a bad setting is refused before JAX loads.
    study: Study = import_module(f"mithridate.{domain}.study").plan(parsed)
    return study


def catalogue() -> dict[str, dict[str, str]]:
    """Every name that a command accepts, by kind, each with one line about it."""
    from mithridate.bandits.catalogue import catalogue as bandit_catalogue
    from mithridate.populations.attacks import ATTACKS
    from mithridate.populations.collectives import COLLECTIVES

    return {
        **bandit_catalogue(),
        "data": dict(BUILT_IN),
        "collectives": {name: summarise_part(part) for name, part in COLLECTIVES.items()},
        "population_attacks": {name: summarise_part(part) for name, part in ATTACKS.items()},
        "presets": {name: read_toml(path).get("title", "") for name, path in _presets().items()},
    }


def _presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}


def _locate(experiment: str) -> Path:
    presets, path = _presets(), Path(experiment)
    if experiment in presets:
        return presets[experiment]
    if path.suffix or path.name != experiment or path.is_file():
        return path
    raise InputError(f"no preset or file {experiment!r}; {nearest_hint(experiment, presets)}")


def _with_parts_gathered(values: dict[str, Any]) -> dict[str, Any]:
    """Join the `[parts]` table, however it is nested, and each `parts.KEY` in one flat table."""
    parts, others = {}, {}
    for key, value in dotted(values).items():
        if key.startswith("parts."):
            parts[key.removeprefix("parts.")] = value
        else:
            others[key] = value
    return ({"parts": parts} if parts else {}) | others


def _parse(values: dict[str, Any]) -> tuple[str, Settings]:
    domain = str(values.pop("domain", "bandits"))
    if domain not in _SETTINGS:
        raise InputError(f"unknown domain {domain!r}; {nearest_hint(domain, _SETTINGS)}")
    for key in sorted(values.keys() - _SETTINGS[domain].model_fields.keys()):
        for other, settings in _SETTINGS.items():
            if key in settings.model_fields:
                raise InputError(f'the setting {key!r} needs domain = "{other}"')
    return domain, _SETTINGS[domain].parse(values)


def _names(value: Any) -> list[str]:
    """The SPECs of a setting, without their options."""
    items = value if isinstance(value, list) else [value]
    return [item.partition(",")[0].strip() for item in items if isinstance(item, str)]


def _beside(folder: Path, key: str, value: Any) -> Any:
    """Make the relative paths in a setting start from the experiment file's folder."""
    if isinstance(value, list):
        return [_beside(folder, key, item) for item in value]
    if not isinstance(value, str) or folder == Path():
        return value
    [source] = _names(value)
    if key == "data":
        is_path = source not in BUILT_IN and "://" not in source
    elif names_code(source):
        is_path = ".py:" in source
    else:
        is_path = bool(Path(source).suffix) or Path(source).name != source
    if not is_path or source.startswith("~") or Path(source).is_absolute():
        return value
    return f"{folder}{os.sep}{value.strip()}"
