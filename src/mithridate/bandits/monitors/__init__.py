"""The built-in monitors."""

from mithridate.bandits.model.protocols import AnyMonitor
from mithridate.bandits.monitors.accounts import AccountClicks, AccountRepeats
from mithridate.bandits.monitors.base import ContextMonitor
from mithridate.bandits.monitors.contexts import ContextDistance, GradientDistance, TemporalJump
from mithridate.bandits.monitors.forest import IsolationForest
from mithridate.bandits.monitors.items import Exposure, ItemClicks
from mithridate.bandits.monitors.rewards import RewardDrift, Surprise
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
MONITORS: Registry[AnyMonitor] = Registry(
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
