"""The summary of a population study."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import ConfigDict, Field

from mithridate.core.threat import Harm
from mithridate.verdict import LeadOutcome
from mithridate.verdict.estimates import MISSING, Estimate
from mithridate.verdict.summaries.common import (
    Claim,
    Comparison,
    DefenceEffect,
    Record,
    Summary,
    WorstCase,
    candidate_name,
)


class DefendedCollective(Record):
    """A collective with its defence: what one would ship."""

    collective: str
    defence: str

    @property
    def candidate(self) -> str:
        return candidate_name(self.collective, self.defence)


class CombinationLabels(DefendedCollective):
    """The combination. `map` also names a world."""

    map: str
    size: int
    attack: str
    train_size: int | None


class AlarmRates(Record):
    """The shares of attacked and of clean populations with an alarm, and the steps until it."""

    detection_rate: Estimate = MISSING
    false_alarm_rate: Estimate = MISSING
    delay: Estimate = MISSING


class PopulationRow(AlarmRates, CombinationLabels):
    """One combination's figures, as means over seeds."""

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


class MonitorAlarms(AlarmRates):
    """The alarms of one monitor alone, for one combination."""

    row: int  # an index into `results`
    monitor: str


class AttackDifference(Record):
    """One row of `results` less another, paired by seed."""

    row: int
    baseline: int
    acc: Estimate
    all_right: Estimate
    displacement: Estimate
    return_lost: Estimate = MISSING


class PopulationDefenceEffect(DefenceEffect, CombinationLabels):
    """What a defence adds to the return, and to the share of agents that are steered."""

    steered: Estimate
    trusted_share: Estimate


class RankedCollective(DefendedCollective):
    """A candidate's place, under its worst attack."""

    rank: int
    worst_attack: str
    access: str
    earned: Estimate = Field(alias="return")
    return_lost: Estimate
    gain_lost: Estimate
    harms: Mapping[Harm, WorstCase]


class PopulationRanking(Record):
    """The candidates in one world at one size, with the best first."""

    map: str
    size: int
    ranking: Sequence[RankedCollective]
    comparisons: Sequence[Comparison[DefendedCollective]]
    caveat: str


class WorldTable(Record):
    """A map has the first four, and any other world its knobs: each one's value and range."""

    model_config = ConfigDict(extra="allow")

    altitudes: Sequence[Sequence[float]] | None = None
    start: Sequence[int] | None = None
    goal: Sequence[int] | None = None
    target: str | None = None
    knobs: Mapping[str, Sequence[float]] | None = None


class SettingsAsRun(Record):
    """Every setting is kept. These are the ones that the report reads."""

    model_config = ConfigDict(extra="allow")

    populations: int


class PopulationSummary(Summary):
    """The JSON object of a population study."""

    domain: Literal["populations"] = "populations"
    title: str
    settings: SettingsAsRun
    maps: Mapping[str, WorldTable]
    descriptions: Mapping[str, Mapping[str, str]]  # by kind and name
    results: Sequence[PopulationRow]
    comparisons: Sequence[AttackDifference]
    verdicts: Sequence[PopulationRanking] = ()
    monitors: Sequence[MonitorAlarms] = ()
    defences: Sequence[PopulationDefenceEffect] = ()
    claims: Sequence[Claim] | None = None

    @property
    def leaders_outcomes(self) -> list[LeadOutcome]:
        return [p.outcome for v in self.verdicts for p in v.comparisons[: len(v.ranking) - 1]]
