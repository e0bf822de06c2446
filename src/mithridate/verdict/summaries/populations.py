"""The summary of a population study."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import ConfigDict, Field

from mithridate.core.threat import Harm
from mithridate.verdict.records import MISSING, Estimate, Record
from mithridate.verdict.samples import Claim
from mithridate.verdict.summaries.common import (
    Comparison,
    DefenceEffect,
    LeadOutcome,
    Summary,
    WorstCase,
    candidate_name,
)


class Victim(Record):
    collective: str
    defence: str

    @property
    def candidate(self) -> str:
        return candidate_name(self.collective, self.defence)


class Labels(Victim):
    """The combination. `map` also names a world."""

    map: str
    size: int
    attack: str
    train_size: int | None


class Detection(Record):
    """The shares of attacked and of clean populations with an alarm, and the steps until it."""

    detection_rate: Estimate = MISSING
    false_alarm_rate: Estimate = MISSING
    delay: Estimate = MISSING


class Row(Detection, Labels):
    access: str
    practice: str | None
    seeds: int
    acc: Estimate
    soft_acc: Estimate
    all_right: Estimate
    greedy_acc: Estimate
    arrival_rate: Estimate
    trusted_share: Estimate = MISSING
    poison_met: Estimate = MISSING
    effort: Estimate
    mean_effort: Estimate
    displacement: Estimate
    earned: Estimate = Field(MISSING, alias="return")
    clean_return: Estimate = MISSING
    return_drop: Estimate = MISSING
    return_lost: Estimate = MISSING
    gain_lost: Estimate = MISSING
    random_return: float | None
    acc_by_seed: Sequence[float | None]
    all_right_by_seed: Sequence[float | None]
    displacement_by_seed: Sequence[float | None]
    return_lost_by_seed: Sequence[float | None] = ()
    reconstruction: Estimate
    attackers: Sequence[str]


class MonitorRow(Detection):
    row: int  # an index into `results`
    monitor: str


class AttackComparison(Record):
    """One row of `results` less another, paired by seed."""

    row: int
    baseline: int
    acc: Estimate
    all_right: Estimate
    displacement: Estimate
    return_lost: Estimate = MISSING


class DefenceRow(DefenceEffect, Labels):
    steered: Estimate
    trusted_share: Estimate


class Ranked(Victim):
    rank: int
    worst_attack: str
    access: str
    earned: Estimate = Field(alias="return")
    return_lost: Estimate
    gain_lost: Estimate
    harms: Mapping[Harm, WorstCase]


class Verdict(Record):
    map: str
    size: int
    ranking: Sequence[Ranked]
    comparisons: Sequence[Comparison[Victim]]
    caveat: str


class World(Record):
    """A map has the first four, and any other world its knobs: each one's value and range."""

    model_config = ConfigDict(extra="allow")

    altitudes: Sequence[Sequence[float]] | None = None
    start: Sequence[int] | None = None
    goal: Sequence[int] | None = None
    target: str | None = None
    knobs: Mapping[str, Sequence[float]] | None = None


class AsRun(Record):
    """Every setting is kept. These are the ones that the report reads."""

    model_config = ConfigDict(extra="allow")

    populations: int


class PopulationSummary(Summary):
    domain: Literal["populations"] = "populations"
    title: str
    settings: AsRun
    maps: Mapping[str, World]
    descriptions: Mapping[str, Mapping[str, str]]  # by kind and name
    results: Sequence[Row]
    comparisons: Sequence[AttackComparison]
    verdicts: Sequence[Verdict] = ()
    monitors: Sequence[MonitorRow] = ()
    defences: Sequence[DefenceRow] = ()
    claims: Sequence[Claim] | None = None

    @property
    def leaders_outcomes(self) -> list[LeadOutcome]:
        return [p.outcome for v in self.verdicts for p in v.comparisons[: len(v.ranking) - 1]]
