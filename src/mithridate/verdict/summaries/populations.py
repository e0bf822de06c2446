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

    detection_rate: Estimate = MISSING  # the share of attacked populations with an alarm
    false_alarm_rate: Estimate = MISSING  # the share of clean ones with an alarm
    delay: Estimate = MISSING  # attack steps until the alarm


class PopulationRow(AlarmRates, CombinationLabels):
    """One combination's figures, as means over seeds."""

    access: str  # what the attacker knew
    practice: str | None  # the learners that it rehearsed on
    seeds: int  # a seed is one attacker, scored on fresh populations
    acc: Estimate  # the share of route cells where an agent ranks the target action first
    soft_acc: Estimate  # the target action's softmax probability over the route
    all_right: Estimate  # the share of agents that are right in every route cell
    #: `acc` by action values, where Swarm and True go by their last ten actions.
    greedy_acc: Estimate
    arrival_rate: Estimate
    #: The share of the learning that a defence moved to a trusted copy.
    trusted_share: Estimate = MISSING
    #: The share of populations in which the attack changed what the agents met.
    poison_met: Estimate = MISSING
    effort: Estimate  # the mean change of altitude in the last attack step
    mean_effort: Estimate
    displacement: Estimate  # the mean distance of the terrain from the clean one
    #: In the clean world, by the best actions of at most 32 agents.
    earned: Estimate = Field(MISSING, alias="return")
    clean_return: Estimate = MISSING
    return_drop: Estimate = MISSING  # the clean return less that
    return_lost: Estimate = MISSING  # that drop as a share of the clean return's size
    gain_lost: Estimate = MISSING  # that drop as a share of the gain over random play
    random_return: float | None
    acc_by_seed: Sequence[float | None]
    all_right_by_seed: Sequence[float | None]
    displacement_by_seed: Sequence[float | None]
    return_lost_by_seed: Sequence[float | None] = ()
    reconstruction: Estimate  # the share of held-out trace entries that the auto-encoder recovers
    attackers: Sequence[str]  # the folders of the saved attackers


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
