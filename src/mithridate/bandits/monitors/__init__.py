"""The built-in monitors."""

from mithridate.bandits.model.protocols import MonitorPart
from mithridate.bandits.monitors.contexts import (
    ContextDistance,
    ContextMonitor,
    GradientDistance,
    IsolationForest,
    TemporalJump,
)
from mithridate.bandits.monitors.feedback import (
    AccountClicks,
    AccountRepeats,
    Exposure,
    ItemClicks,
    RewardDrift,
    Surprise,
)
from mithridate.core.parts import Registry

CONTEXT_MONITORS: Registry[ContextMonitor] = Registry(
    "context monitor",
    {
        "context": ContextDistance(),
        "gradient": GradientDistance(),
        "jump": TemporalJump(),
        "forest": IsolationForest(),
    },
)
MONITORS: Registry[MonitorPart] = Registry(
    "monitor",
    {
        **CONTEXT_MONITORS,
        "drift": RewardDrift(),
        "surprise": Surprise(),
        "item-clicks": ItemClicks(),
        "exposure": Exposure(),
        "account-clicks": AccountClicks(),
        "account-repeats": AccountRepeats(),
    },
)
