"""Ways to turn a population's traces into one vector."""

from mithridate.core.parts import Registry
from mithridate.populations.attacks.cep.encoders.barycenter import Barycenter
from mithridate.populations.attacks.cep.encoders.concatenation import Concatenation
from mithridate.populations.attacks.cep.encoders.fitting import Encoder

ENCODERS: Registry[Encoder] = Registry(
    "encoder", {encoder.name: encoder for encoder in (Barycenter(), Concatenation())}
)
