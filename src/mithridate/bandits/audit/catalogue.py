"""The names that an audit accepts."""

from typing import Any

from mithridate.bandits.attacks import ATTACKS, SUITES
from mithridate.bandits.attacks.advbandit.attack import AdvBandit
from mithridate.bandits.attacks.advbandit.features import FEATURES
from mithridate.bandits.attacks.advbandit.solvers import SOLVERS
from mithridate.bandits.attacks.advbandit.timing import TIMINGS
from mithridate.bandits.attacks.advbandit.tuners import TUNERS
from mithridate.bandits.attacks.surrogates import SURROGATES
from mithridate.bandits.audit.specs import ADAPTERS
from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.monitors import MONITORS
from mithridate.core.parts import Registry, summarise_part

_PARTS: dict[str, Registry[Any]] = {
    "surrogates": SURROGATES,
    "features": FEATURES,
    "timings": TIMINGS,
    "tuners": TUNERS,
    "solvers": SOLVERS,
}


def catalogue() -> dict[str, dict[str, str]]:
    """Names by kind, each with one line about it."""
    return {
        "learners": _lines(LEARNERS),
        "adapters": {name: adapter.about for name, adapter in ADAPTERS.items()},
        "attacks": {name: _attack_line(attack) for name, attack in ATTACKS.items()},
        "suites": {name: ", ".join(members) for name, members in SUITES.items()},
        **{kind: _lines(registry) for kind, registry in _PARTS.items()},
        "monitors": _lines(MONITORS),
        "defences": _lines(DEFENCES),
    }


def _lines(registry: Registry[Any]) -> dict[str, str]:
    return {name: summarise_part(part) for name, part in registry.items()}


def _attack_line(attack: Any) -> str:
    if isinstance(attack, AdvBandit) and attack != AdvBandit():
        return f"{summarise_part(attack.solver)} When: {summarise_part(attack.timing)}"
    return summarise_part(attack)
