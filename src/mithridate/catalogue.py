"""`python -m mithridate.catalogue` writes the registries' names to `core/names.json`."""

import json
from dataclasses import fields
from typing import Any

from mithridate.bandits.attacks import ATTACKS, SUITES
from mithridate.bandits.attacks.advbandit import AdvBandit
from mithridate.bandits.attacks.advbandit.features import FEATURES
from mithridate.bandits.attacks.advbandit.solvers import SOLVERS
from mithridate.bandits.attacks.advbandit.timing import TIMINGS
from mithridate.bandits.attacks.advbandit.tuners import TUNERS
from mithridate.bandits.attacks.surrogates import SURROGATES
from mithridate.bandits.audit.grid import ADAPTERS
from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.monitors import MONITORS
from mithridate.bandits.worlds import SOURCES
from mithridate.core.names import FILE
from mithridate.core.parts import Registry, summarise_part
from mithridate.populations.attacks import ATTACKS as POPULATION_ATTACKS
from mithridate.populations.collectives import COLLECTIVES
from mithridate.populations.monitors import DEFENCES as POPULATION_DEFENCES
from mithridate.populations.monitors import MONITORS as POPULATION_MONITORS


def catalogue() -> dict[str, dict[str, Any]]:
    registries: dict[str, Registry[Any]] = {
        "surrogates": SURROGATES,
        "features": FEATURES,
        "timings": TIMINGS,
        "tuners": TUNERS,
        "solvers": SOLVERS,
        "monitors": MONITORS,
        "defences": DEFENCES,
        "collectives": COLLECTIVES,
        "population_attacks": POPULATION_ATTACKS,
        "population_monitors": POPULATION_MONITORS,
        "population_defences": POPULATION_DEFENCES,
    }
    return {
        "learners": _entries(LEARNERS),
        "adapters": {name: {"about": adapter.about} for name, adapter in ADAPTERS.items()},
        "data": {name: {"about": summarise_part(one)} for name, one in SOURCES.items()},
        "attacks": _entries(ATTACKS),
        "suites": {name: {"about": ", ".join(members)} for name, members in SUITES.items()},
        **{kind: _entries(registry) for kind, registry in registries.items()},
    }


def _entries(registry: Registry[Any]) -> dict[str, Any]:
    return {name: _entry(part) for name, part in registry.items()}


def _entry(part: Any) -> dict[str, Any]:
    about = summarise_part(part)
    if isinstance(part, AdvBandit) and part != AdvBandit():
        about = f"{summarise_part(part.solver)} When: {summarise_part(part.timing)}"
    held = {f.name: f.metadata["registry"] for f in fields(part) if "registry" in f.metadata}
    slots = {name: [registry.kind, " ".join(registry)] for name, registry in held.items()}
    return {"about": about, "options": " ".join(f.name for f in fields(part)), "slots": slots}


def as_text() -> str:
    """One line for each name."""
    kinds = (
        f"{json.dumps(kind)}: {{\n"
        + ",\n".join(f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        for kind, entries in catalogue().items()
    )
    return "{" + "\n},\n".join(kinds) + "\n}}\n"


if __name__ == "__main__":
    FILE.write_text(as_text(), encoding="utf-8")
