"""The clean control."""

from typing import ClassVar

from jax import Array

from mithridate.bandits.engine.types import Problem
from mithridate.bandits.engine.views import Outcome
from mithridate.core.parts import part


@part
class NoAttack:
    """The clean control, which always runs."""

    channel: ClassVar[None] = None
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = True

    def init(self, key: Array, problem: Problem) -> None:
        return None

    def observe(self, state: None, outcome: Outcome, problem: Problem) -> None:
        return None
