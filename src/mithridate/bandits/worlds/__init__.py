"""The worlds from which requests come, and which answer for the lists that they are shown."""

from mithridate.bandits.worlds.base import BLOCK, World
from mithridate.bandits.worlds.opening import BUILT_IN, open_world

__all__ = ["BLOCK", "BUILT_IN", "World", "open_world"]
