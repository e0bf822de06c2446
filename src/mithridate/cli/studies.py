"""`mithridate audit`, `harden` and `population`, whose options come from their settings."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

import mithridate
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.cli.common import (
    Cluster,
    JobTimeout,
    Json,
    Out,
    Workers,
    folder_for,
    option_of,
    present,
)
from mithridate.core.errors import InputError
from mithridate.experiments.settings import Settings
from mithridate.populations.study.settings import PopulationSettings

_File = Annotated[Path | None, typer.Argument(metavar="audit.toml")]


def _command(
    name: str, settings: type[Settings], about: str, takes_file: bool = False
) -> Callable[..., None]:
    def command(out: Path | None, as_json: bool, file: Path | None = None, **given: Any) -> None:
        if file and file.suffix.lower() != ".toml":
            raise InputError(f"{file} is no experiment file (.toml); give data with --data")
        folder, files = folder_for(out, name), [file] if file else []
        present(getattr(mithridate, name)(*files, out=folder, **given), folder, as_json)

    options = {
        **({"file": (_File, None)} if takes_file else {}),
        **{key: (option_of(key, flag), None) for key, flag in settings.flags().items()},
        "workers": (Workers, None),
        "cluster": (Cluster, None),
        "job_timeout": (JobTimeout, None),
        "out": (Out, None),
        "as_json": (Json, False),
    }
    command.__name__, command.__doc__ = name, about
    command.__annotations__ = {key: kind for key, (kind, _) in options.items()}
    command.__dict__["__signature__"] = Signature(
        [
            Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for key, (kind, default) in options.items()
        ]
    )
    return command


audit = _command("audit", AuditSettings, "Measure what poisoning costs bandit learners.")
harden = _command(
    "harden",
    HardenSettings,
    "Find the fix to ship, and audit it against an attacker who knows it.\n\n"
    "It takes an audit's experiment file, such as init writes. Flags win over the file.",
    takes_file=True,
)
population = _command(
    "population",
    PopulationSettings,
    "Measure how far poisoning their world steers a population of learners, and what it costs.",
)
