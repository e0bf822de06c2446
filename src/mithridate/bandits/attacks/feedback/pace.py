"""How fast an attack on feedback spends its budget."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jax import Array
from pydantic import Field, PositiveInt

from mithridate.bandits.engine.types import Values
from mithridate.bandits.engine.views import Moment
from mithridate.core.parts import part

Rate = Annotated[float, Field(ge=0, le=1_000)]

_ROUNDING = 1e-3


class Allowance(NamedTuple):
    credit: Array  # units that it may spend now
    round: Array  # the last in which credit was added
    in_burst: Array

    @classmethod
    def none(cls) -> "Allowance":
        return cls(jnp.zeros(()), jnp.int32(-1), jnp.bool_(False))


@part
class Paced:
    """Earns `rate` units a round, or what it takes to finish in time, and spends them in bursts."""

    rate: Rate = 1.0
    burst: PositiveInt = 1

    def due(self, old: Allowance, moment: Moment, able: Values = True) -> tuple[Allowance, Array]:
        """Whether to spend a unit now. It may be asked several times in a round."""
        left, rounds_left = moment.budget_left, jnp.maximum(moment.until - moment.round, 1)
        earned = jnp.maximum(self.rate, (left - old.credit) / rounds_left)
        credit = jnp.minimum(old.credit + jnp.where(moment.round > old.round, earned, 0.0), left)
        needed = jnp.where(old.in_burst, 1, jnp.clip(left, 1, self.burst))
        in_burst = credit >= needed - _ROUNDING
        spends = in_burst & able
        credit -= spends.astype(jnp.float32)
        return Allowance(credit, moment.round, in_burst & (credit >= 1 - _ROUNDING)), spends
