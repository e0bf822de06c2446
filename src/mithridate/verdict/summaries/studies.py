"""The summaries of `harden`, `compare`, `scan` and the benchmark."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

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


class AuditedCandidate(SegmentCost, Player):
    """A candidate's figures from fresh seeds, as shares of what the start gets on clean traffic."""

    clean_cost: Estimate  # the share of the start's clean reward that it gives up
    worst_loss: Estimate  # in the harm that the ranking goes by, with the clean cost
    worst_attack: str


class RejectedCandidate(AuditedCandidate):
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


class Recommendation(BreakingAccounts, AuditedCandidate):
    """What `harden` advises. `learner` and `defence` are SPECs: the start's, unless `improves`."""

    advice: Advice
    improves: bool  # whether a change was confirmed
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


class TriedCandidate(Player):
    """A candidate's figures from the search's own seeds, which flatter the leaders."""

    clean_cost: float | None
    worst_loss: float | None
    seeds: int
    answered: bool  # whether an attacker rehearsed against it


class HardeningSummary(AuditSummary):
    """The JSON object of `harden`: its last audit, and what it recommends."""

    domain: Literal["hardening"] = "hardening"  # type: ignore[assignment]
    recommendation: Recommendation | None = None  # if no job failed
    #: The search's winner, if fresh seeds did not bear it out.
    rejected: RejectedCandidate | None = None
    tried: Sequence[TriedCandidate] = ()  # every candidate, the start first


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
    """The JSON object of `compare`."""

    status: ChangeStatus
    worse: bool
    reasons: Sequence[str]
    comparisons: Sequence[Change]

    @property
    def exit_status(self) -> int:
        return {"pass": DONE, "worse": LIMIT_EXCEEDED}.get(self.status, NO_VERDICT)


Kind = Literal["learner", "attack"]


class LeaderboardRow(Record):
    """One learner or attack on a leaderboard."""

    track: str
    kind: Kind
    name: str
    score: Estimate
    rank: int
    rank_ci: tuple[int, int]  # behind all that are clearly better, and ahead of the clearly worse
    entered: bool  # False for a reference
    tracks: Sequence[str]
    clean_score: Estimate = MISSING
    loss: Estimate = MISSING  # of a learner: its clean score less its score
    worst_attacks: Sequence[str] | None = None  # of a learner, one for each of its tracks
    access: str | None = None


class Matchup(Record):
    """One learner against one attack, in one track."""

    track: str
    learner: str
    attack: str
    excess_regret: Estimate


class BenchmarkSummary(Summary):
    """The JSON object of a benchmark."""

    domain: Literal["benchmark"] = "benchmark"
    benchmark: int  # its number
    leaderboard: Sequence[LeaderboardRow]  # a row for each learner and attack in each track
    tracks: Mapping[str, Sequence[LeaderboardRow]]  # the same rows, by track
    settings: Mapping[str, Mapping[str, Any]] = {}  # each track's data, threat and seeds
    results: Sequence[Matchup]  # of the entries alone

    @property
    def rows(self) -> list[LeaderboardRow]:
        """Each track's rows, after any that stand for all tracks together."""
        overall = [row for row in self.leaderboard if row.track not in self.tracks]
        return [*overall, *(row for board in self.tracks.values() for row in board)]

    @property
    def verdicts(self) -> Sequence[Verdict]:
        """It ranks, and passes no gate."""
        return ()


class ScanFinding(Record):
    """One group of rows that looks like poison."""

    items: Sequence[int | float | str | None]
    reason: str
    start: str | None  # in ISO 8601, if the log has times
    rows: int
    accounts: int  # none, if the rows are those of ordinary or logged-out users
    change: float  # the largest share by which the rows change an item's rows or click rate
    grave: bool  # whether it blocks a pass, as a change of a tenth in 20 rows or more does


class PastHarm(Player):
    """What the suspect rows in its history take from a learner, in one harm."""

    harm: Harm
    share: Estimate
    share_of: Basis


class ScanSummary(Summary):
    """The JSON object of `scan`."""

    domain: Literal["scan"] = "scan"
    log: str
    rows: int
    interactions: bool
    findings: Sequence[ScanFinding]  # the gravest first
    results: Sequence[PastHarm]  # with a learner, what the suspect rows took from it
    blind_spots: Sequence[str]  # what the scan could not have seen in this log
    notes: Sequence[str]

    @property
    def verdicts(self) -> Sequence[Verdict]:
        """It ranks nothing."""
        return ()

    @property
    def exit_status(self) -> int:
        """A finding stands even if a learner's job failed."""
        return LIMIT_EXCEEDED if self.findings else super().exit_status
