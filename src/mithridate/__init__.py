"""Mithridate: what poisoning costs an online learner, measured in simulation."""

from typing import TYPE_CHECKING, Any

from mithridate.core.errors import InputError
from mithridate.core.version import VERSION

if TYPE_CHECKING:
    from mithridate.public import Result, attacker, audit, compare, harden, load, population, run

__version__ = VERSION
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
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that importing the package loads no numerical library."""
    if name not in __all__:
        raise AttributeError(f"module 'mithridate' has no attribute {name!r}")
    from mithridate import public

    return getattr(public, name)


def __dir__() -> list[str]:
    return list(__all__)
