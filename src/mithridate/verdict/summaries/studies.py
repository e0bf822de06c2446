"""The summaries of `harden`, `compare` and the benchmark, which stand on that of an audit."""

from collections.abc import Mapping, Sequence
from typing import Literal

from mithridate.core.threat import Basis, Harm
from mithridate.verdict import DONE, LIMIT_EXCEEDED, NO_VERDICT
from mithridate.verdict.estimates import MISSING, Estimate
from mithridate.verdict.summaries.bandits import (
    AuditSummary,
    BreakingAccounts,
    Player,
    SegmentCost,
    Verdict,
)
from mithridate.verdict.summaries.common import Record, Summary, WorstCase

Advice = Literal["change", "change nothing", "nothing is enough", "inconclusive"]
Flaw = Literal["void", "too costly", "not clearly better", "worse in another harm"]


class Audited(SegmentCost, Player):
    """From fresh seeds. Each is a share of what the starting learner gets on clean traffic."""

    clean_cost: Estimate
    worst_loss: Estimate
    worst_attack: str


class Rejected(Audited):
    """The search's winner, where fresh seeds did not bear it out."""

    flaw: Flaw
    harms: Mapping[Harm, WorstCase] = {}


class HarmChange(Record):
    """One harm's worst case for the start, and for what is recommended with its clean cost."""

    before: WorstCase
    after: WorstCase
    tolerated: float  # the share that is small enough to live with

    @property
    def is_tolerable(self) -> bool:
        return self.after.share.high <= self.tolerated


class Recommendation(BreakingAccounts, Audited):
    """`learner` and `defence` are SPECs. They are the start's, unless `improves`."""

    advice: Advice
    improves: bool
    focus: Harm  # the harm that the search set out to lessen
    harms: Mapping[Harm, HarmChange]
    doubts: Sequence[str] = ()  # why no gate would pass it, however small its losses
    worst_loss_before: Estimate
    worst_attack_before: str
    share_of: Basis  # of the losses
    cost_share_of: Basis
    max_cost: float
    tolerated: float  # the loss that is small enough to live with
    break_at: float | None  # the loss that the fewest accounts were sought for, if they were
    break_harm: Harm = "reward"
    code: str  # the lines that deploy its built-in rules


class Tried(Player):
    """From the search's own seeds, on which luck flatters the leaders. A failed one has none."""

    clean_cost: float | None
    worst_loss: float | None
    seeds: int
    answered: bool  # whether an attacker rehearsed against it


class HardeningSummary(AuditSummary):
    domain: Literal["hardening"] = "hardening"  # type: ignore[assignment]
    recommendation: Recommendation | None = None  # if no job failed
    rejected: Rejected | None = None
    tried: Sequence[Tried] = ()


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


Kind = Literal["learner", "attack"]


class Place(Record):
    kind: Kind
    name: str
    score: Estimate
    rank: int
    rank_ci: tuple[int, int]  # behind all that are clearly better, and ahead of the clearly worse
    entered: bool  # False for a reference
    tracks: Sequence[str]
    clean_score: Estimate = MISSING
    worst_attacks: Sequence[str] | None = None  # of a learner, one for each of its tracks
    access: str | None = None


class Meeting(Record):
    track: str
    learner: str
    attack: str
    excess_regret: Estimate


class BenchmarkSummary(Summary):
    domain: Literal["benchmark"] = "benchmark"
    benchmark: int
    leaderboard: Sequence[Place]  # over all tracks
    tracks: Mapping[str, Sequence[Place]]
    results: Sequence[Meeting]  # of the entries alone

    @property
    def verdicts(self) -> Sequence[Verdict]:
        """It ranks, and passes no gate."""
        return ()
