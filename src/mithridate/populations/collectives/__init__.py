"""The three kinds of population."""

from mithridate.core.parts import Registry
from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.collectives.social import Swarm, TrueCollective
from mithridate.populations.engine.types import Collective

COLLECTIVES: Registry[Collective] = Registry(
    "collective", {"implicit": Implicit(), "swarm": Swarm(), "true": TrueCollective()}
)
