"""`mithridate audit`, `harden` and `population`, whose options come from their settings."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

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
from mithridate.experiments.settings import Settings
from mithridate.populations.study.settings import PopulationSettings


def _command(name: str, settings: type[Settings], about: str) -> Callable[..., None]:
    def command(out: Path | None, as_json: bool, **given: Any) -> None:
        folder = folder_for(out, name)
        present(getattr(mithridate, name)(out=folder, **given), folder, as_json)

    options = {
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
    "harden", HardenSettings, "Find the fix to ship, and audit it against an attacker who knows it."
)
population = _command(
    "population",
    PopulationSettings,
    "Measure how far poisoning their world steers a population of learners, and what it costs.",
)
