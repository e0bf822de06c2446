"""Where rounds come from. NumPy only: traffic is drawn in blocks and fed to the compiled round."""

from mithridate.bandits.environments.base import BLOCK, Environment, Rounds
from mithridate.bandits.environments.opening import BUILT_IN, open_environment

__all__ = ["BLOCK", "BUILT_IN", "Environment", "Rounds", "open_environment"]
