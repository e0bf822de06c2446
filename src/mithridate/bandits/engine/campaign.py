"""Attacks on several channels at once, or at a chosen time."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from mithridate.bandits.engine.protocols import AnyAttack
from mithridate.bandits.engine.types import Problem
from mithridate.bandits.model.threat import Threat


class Phase(NamedTuple):
    attack: AnyAttack
    share: float = 1.0  # of the budget


class Campaign(NamedTuple):
    """At most one phase for each channel."""

    name: str
    phases: tuple[Phase, ...]
    span: tuple[float, float] = (0.0, 1.0)  # its start and its end, as shares of the window


@runtime_checkable
class Rehearser(Protocol):
    """An attack that never plays a round itself. It names campaigns, and the best one plays."""

    @property
    def channel(self) -> None: ...

    @property
    def trials(self) -> int:
        """The most runs that it may rehearse."""

    def campaigns(self, problem: Problem, threat: Threat) -> Sequence[Campaign]:
        """Those to try on the channels that are held, with the most promising first."""
