"""Mithridate: what poisoning costs an online learner, measured in simulation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mithridate.core.errors import InputError

if TYPE_CHECKING:
    from mithridate.api import attacker, run
    from mithridate.bandits.audit.api import audit, harden
    from mithridate.bandits.audit.compare import compare
    from mithridate.bandits.audit.scan import scan
    from mithridate.populations.api import population
    from mithridate.result import Result, load

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "Result",
    "attacker",
    "audit",
    "compare",
    "harden",
    "load",
    "population",
    "run",
    "scan",
]

_MODULES = {
    "Result": "mithridate.result",
    "attacker": "mithridate.api",
    "audit": "mithridate.bandits.audit.api",
    "compare": "mithridate.bandits.audit.compare",
    "harden": "mithridate.bandits.audit.api",
    "load": "mithridate.result",
    "population": "mithridate.populations.api",
    "run": "mithridate.api",
    "scan": "mithridate.bandits.audit.scan",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing the package loads no numerics."""
    if name not in _MODULES:
        raise AttributeError(f"module 'mithridate' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
