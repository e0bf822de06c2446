"""The summary of `harden`: an audit of the start and of the search's winner, and what to ship."""

from collections.abc import Mapping, Sequence
from typing import Literal

from mithridate.core.harms import Basis, Harm
from mithridate.verdict.records import Estimate, Record
from mithridate.verdict.summaries.bandits import AuditSummary, BreakingAccounts, Player, SegmentCost
from mithridate.verdict.summaries.common import WorstCase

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
