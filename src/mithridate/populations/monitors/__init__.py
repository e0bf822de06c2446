"""Monitors for poisoned dynamics."""

from mithridate.core.parts import Registry
from mithridate.populations.engine.types import Monitor
from mithridate.populations.monitors.returns import TrustedReturns
from mithridate.populations.monitors.transitions import TransitionTest

MONITORS: Registry[Monitor] = Registry(
    "monitor", {"transitions": TransitionTest(), "returns": TrustedReturns()}
)
