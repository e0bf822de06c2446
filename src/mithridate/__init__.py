"""Mithridate: what poisoning costs an online learner, measured in simulation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mithridate.errors import InputError

if TYPE_CHECKING:
    from mithridate.bandits.api import audit
    from mithridate.populations.api import population
    from mithridate.result import Result, load
    from mithridate.sweeps import run

__all__ = ["InputError", "Result", "audit", "load", "population", "run"]

# Resolved on first use, so that importing the package does not import JAX.
_HOMES = {
    "audit": "bandits.api",
    "population": "populations.api",
    "run": "sweeps",
    "load": "result",
    "Result": "result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mithridate' has no attribute {name!r}")
    return getattr(import_module(f"mithridate.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
