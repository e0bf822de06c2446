"""Ways to turn a population's traces into one vector."""

from mithridate.parts import Registry
from mithridate.populations.encoders.barycenter import Barycenter
from mithridate.populations.encoders.concatenation import Concatenation
from mithridate.populations.encoders.fitting import Encoder

ENCODERS: Registry[Encoder] = Registry(
    "encoder", {encoder.name: encoder for encoder in (Barycenter(), Concatenation())}
)
