"""The built-in monitors."""

from mithridate.bandits.engine.protocols import AnyMonitor
from mithridate.bandits.monitors.contexts import ContextDistance, GradientDistance, TemporalJump
from mithridate.bandits.monitors.forest import IsolationForest
from mithridate.bandits.monitors.items import Exposure, ItemClicks
from mithridate.bandits.monitors.rewards import RewardDrift, Surprise
from mithridate.core.parts import Registry

# These can judge a round before the learner chooses.
CONTEXT_MONITORS: Registry[AnyMonitor] = Registry(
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
    },
)
