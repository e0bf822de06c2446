"""What every rule is: frozen options, with methods that work on a separate memory."""

from collections.abc import Hashable, Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from mithridate.core.parts import part
from mithridate.rules.columns import Batch
from mithridate.rules.memory import Memory

ROLES = ("user", "item", "reward", "cost", "time", "age", "chosen")


@part
class RowRule:
    """A rule takes rows one by one, so its answers do not depend on how they are batched.

    A row whose user is None is the only row of an account of its own, and is not remembered.
    """

    needs: ClassVar[tuple[tuple[str, ...], ...]]  # sets of roles, any one of which is enough
    # The range of each option that `harden` searches, on a logarithmic scale.
    searched: ClassVar[dict[str, tuple[float, float]]]

    memory: Annotated[int, Field(ge=2)] = 1_000_000  # the most keys in each of its tables

    def reads(self, columns: Mapping[str, str]) -> dict[str, str] | None:
        """The columns that it reads, by role, or None if these are not enough."""
        enough = (roles for roles in self.needs if all(role in columns for role in roles))
        return next(({role: columns[role] for role in roles} for roles in enough), None)

    def start(self) -> Memory:
        raise NotImplementedError

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        raise NotImplementedError

    def register(self, memory: Memory, user: Hashable, time: float) -> None:
        """Take note of when an account was opened. Most rules have no use for that."""
