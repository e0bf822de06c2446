"""The summary of a benchmark."""

from collections.abc import Mapping, Sequence
from typing import Literal

from mithridate.verdict.records import MISSING, Estimate, Record
from mithridate.verdict.summaries.bandits import Verdict
from mithridate.verdict.summaries.common import Summary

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
