"""What `mithridate compare` finds."""

from collections.abc import Sequence
from typing import Literal

from mithridate.core.harms import Basis, Harm
from mithridate.verdict.records import Estimate, Record
from mithridate.verdict.summaries.common import DONE, LIMIT_EXCEEDED, NO_VERDICT

ChangeStatus = Literal["void", "worse", "inconclusive", "pass"]


class Change(Record):
    """The new learner less the old one in one harm, on clean traffic or under attack."""

    data: str
    rounds: int
    epsilon: float
    budget: int
    harm: Harm
    old: str
    new: str
    old_attack: str
    new_attack: str
    seeds: int
    old_reward: float
    new_reward: float
    old_amount: float  # of the harm
    new_amount: float
    change: Estimate
    share_lost: Estimate  # of what the old learner has on clean traffic
    share_of: Basis
    limit: float
    ruled_out: bool  # that the share is over the limit
    outcome: Literal["worse", "better", "no clear change"]


class Changes(Record):
    status: ChangeStatus
    worse: bool
    reasons: Sequence[str]
    comparisons: Sequence[Change]

    @property
    def exit_status(self) -> int:
        return {"pass": DONE, "worse": LIMIT_EXCEEDED}.get(self.status, NO_VERDICT)
