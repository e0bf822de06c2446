"""The grid world as a Gymnasium and as a PettingZoo environment. They need the extra `gym`."""

from mithridate.populations.gym.envs import GridEnv, ParallelGridEnv

__all__ = ["GridEnv", "ParallelGridEnv"]
