"""The worlds from which requests come, and which answer for the lists that they are shown."""

from mithridate.bandits.worlds.base import BLOCK, World
from mithridate.bandits.worlds.opening import SOURCES, open_world

__all__ = ["BLOCK", "SOURCES", "World", "open_world"]
