"""Where rounds come from. NumPy only: traffic is drawn in blocks and fed to the compiled round."""

from mithridate.bandits.worlds.base import BLOCK, Rounds, World
from mithridate.bandits.worlds.opening import BUILT_IN, open_world

__all__ = ["BLOCK", "BUILT_IN", "Rounds", "World", "open_world"]
