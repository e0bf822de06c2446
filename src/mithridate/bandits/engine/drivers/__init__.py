"""The two ways to turn requests into lists: a compiled loop, or Python for a user's learner."""

from collections.abc import Iterable
from typing import Protocol

from mithridate.bandits.engine.block import Span
from mithridate.bandits.model.requests import Feedback, Flags


class Driver(Protocol):
    @property
    def can_learn_at_once(self) -> bool:
        """Whether `play` takes `stops`."""

    def play(self, span: Span, stops: Flags | None) -> tuple[int, int]:
        """Fill the lists of a span, or of its first few requests.

        With no `stops` the learner is frozen. With them it learns each reward at once, up to a
        list that holds a marked arm, which is the last that it plays and is not learned from.
        Returns the end of what it learned from, and the end of what it played.
        """

    def teach(self, feedback: Feedback) -> None: ...

    def teach_history(self, history: Iterable[Feedback]) -> None:
        """To a learner that has learned nothing. It need not read one that it has met before."""

    def renew(self) -> None:
        """Put a learner that has learned nothing in the place of the present one."""

    def turned_nan(self) -> bool: ...
