"""How fast an attack on feedback spends its budget."""

import math
from typing import Annotated

from pydantic import Field, PositiveInt

from mithridate.bandits.model.fraud import Moment
from mithridate.core.parts import part

Rate = Annotated[float, Field(ge=0, le=1_000)]
_ROUNDING = 1e-6


@part
class Paced:
    """Earns `rate` units a round, or what it takes to finish in time, and spends them in bursts."""

    rate: Rate = 1.0
    burst: PositiveInt = 1

    def next_due(self, moment: Moment) -> int:
        """The first round in which it has earned its next unit."""
        rate = max(self.rate, moment.budget / max(moment.until - moment.first, 1))
        needed = min((moment.spent // self.burst + 1) * self.burst, moment.budget)
        return moment.first + math.ceil(needed / rate - _ROUNDING) - 1

    def is_due(self, moment: Moment) -> bool:
        return self.next_due(moment) <= moment.round
