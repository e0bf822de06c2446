"""A frozen lake whose ice an attacker can make slippery. It needs the extra `gym`."""

import gymnasium


class Lake:
    def __init__(self):
        self.knobs = {"grip": (1.0, 0.2, 1.0)}  # the clean, the lowest and the highest value

    def make(self, grip):
        return gymnasium.make("FrozenLake-v1", success_rate=grip)
