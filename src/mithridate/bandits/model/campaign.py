"""Attacks on several channels at once, at a chosen time, or for a chosen harm."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import AttackLabels, AttackPart
from mithridate.bandits.model.threat import Threat
from mithridate.core.harms import Harm


class Campaign(NamedTuple):
    """Attacks on different channels, which share the budget equally."""

    name: str
    attacks: tuple[AttackPart, ...]
    span: tuple[float, float] = (0.0, 1.0)  # its start and its end, as shares of the window
    harm: Harm | None = None  # if it is not the threat's own


@runtime_checkable
class Rehearser(AttackLabels, Protocol):
    """An attack that never plays a round itself. It names campaigns, and the best one plays."""

    @property
    def harm(self) -> Harm | None:
        """What it plays for, if that is not the threat's own goal."""

    @property
    def trials(self) -> int:
        """The most runs that it may rehearse."""

    def campaigns(self, problem: Problem, threat: Threat, is_defended: bool) -> Sequence[Campaign]:
        """Those to try on the channels that are held, with the most promising first."""
