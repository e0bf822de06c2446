"""What may be claimed of the search's winner, from seeds that the search never saw."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.hardening import Flaw

Key = TypeVar("Key")  # of an attack


class Claim(NamedTuple, Generic[Key]):
    before: Mapping[Key, Samples]
    after: Mapping[Key, Samples]
    clean_cost: Samples
    # The attack on the start that was expected to be the worst before these seeds were played.
    expected: Key
    looks: int = 1  # how often the question may be asked, as seeds are added

    def flaw(self, max_cost: float) -> Flaw | None:
        if self.clean_cost.mean > max_cost:
            return "too costly"
        return None if self._shows_improvement() else "not clearly better"

    def _shows_improvement(self) -> bool:
        """Whether some attack on the start clearly takes more than every attack on the winner.

        The chance of a false yes is at most 5%: half is spent on the expected attack, and the other
        half is shared by the rest. Having to beat every attack on the winner needs no correction.
        """
        for attack, losses in self.before.items():
            comparisons = self.looks * (1 if attack == self.expected else len(self.before) - 1)
            if all(losses.less(one).estimate(comparisons).low > 0 for one in self.after.values()):
                return True
        return False
