"""The grid world as a Gymnasium environment. It needs the extra `gym`."""

from mithridate.populations.worlds.gymnasium.grid import GridEnv

__all__ = ["GridEnv"]
