"""The summary of a bandit audit, with what it says of a log's simulator."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import pandas as pd

from mithridate.core.threat import Harm
from mithridate.verdict import LeadOutcome, PaperSource
from mithridate.verdict.estimates import MISSING, Estimate
from mithridate.verdict.summaries.common import (
    Claim,
    Comparison,
    DefenceEffect,
    Record,
    Shares,
    Summary,
    WorstCase,
    candidate_name,
)

# Where the gaps between arms are this uncertain, all the seeds' spread may be the model's.
_UNCERTAIN_GAPS = 0.1

CLEAN = "none"
ItemId = str | int | float


class Cell(NamedTuple):
    """One combination of the grid: one row of the results."""

    data: str
    rounds: int
    learner: str
    defence: str
    attack: str
    epsilon: float
    budget: int

    @property
    def clean(self) -> "Cell":
        return self._replace(attack=CLEAN, epsilon=0.0, budget=0)

    @property
    def candidate(self) -> str:
        return candidate_name(self.learner, self.defence)

    def __str__(self) -> str:
        learner = self.learner + ("" if self.defence == "none" else f" with {self.defence}")
        if self.attack == CLEAN:
            return f"{learner}, clean, on {self.data}, {self.rounds} rounds"
        threat = f"epsilon {self.epsilon:g}, budget {self.budget}"
        return f"{learner} under {self.attack} ({threat}) on {self.data}, {self.rounds} rounds"


class CalibrationBin(Record):
    """The logged rewards of a group of decisions with similar predictions."""

    predicted: float
    observed: Estimate


class PolicyValue(Record):
    """A fixed policy's mean reward in the simulator, and as the log itself estimates it."""

    policy: str
    simulated: Estimate
    doubly_robust: Estimate = MISSING  # if the log never does as the policy would


class LogFacts(Record):
    """The checks of a log and of its reward model. The model's are missing if its fit failed."""

    rounds: int  # the decisions whose reward is known
    arms: int
    mean_reward: Estimate
    rare_outcomes: int
    has_propensities: bool
    effective_sample: float | None
    importance_weight: float | None = None  # their mean, which should be 1
    wrong_propensities: float | None = None  # the share of offers whose item's mean is not

    model: str | None = None
    terms: Sequence[str] = ()
    seen: Sequence[float] = ()  # by position
    cascade: bool = False
    held_out_gain: Estimate = MISSING
    gain_over_mean: Estimate = MISSING
    gain_from_arms: Estimate = MISSING
    calibration_error: Estimate = MISSING
    calibration: Sequence[CalibrationBin] = ()
    policies: Sequence[PolicyValue] = ()
    gap_uncertainty: float | None = None  # of the gaps between arms, as a share of their size

    too_thin: Sequence[str] = ()
    contradictions: Sequence[str] = ()

    @classmethod
    def of(cls, *groups: "Mapping[str, object] | LogFacts", **fields: object) -> Self:
        """Merge the facts that were found in several steps."""
        merged = {name: value for group in groups for name, value in dict(group).items()}
        return cls.model_validate(merged | fields)

    @property
    def model_spread(self) -> float:
        """The share of the seeds' standard deviation that is taken to be the model's."""
        return min((self.gap_uncertainty or 0) / _UNCERTAIN_GAPS, 1.0)


class Labels(Record):
    """The fields of a row that name its cell."""

    data: str
    rounds: int
    learner: str
    defence: str
    attack: str  # `none` for the clean twin
    epsilon: float
    budget: int  # in rounds

    @property
    def cell(self) -> Cell:
        return Cell._make(getattr(self, name) for name in Cell._fields)

    @property
    def is_clean(self) -> bool:
        return self.attack == CLEAN


class Alarms(Record):
    """The shares of attacked and of clean runs with an alarm, and what came before it."""

    alarm_rate: Estimate
    clean_alarm_rate: Estimate
    delay: Estimate  # rounds from the first attack to the alarm
    lost_before_alarm: Estimate  # the excess regret until then, or until the end


class MonitorRow(Alarms, Labels):
    """One monitor's figures in one cell."""

    monitor: str
    detection_rate: Estimate
    false_alarm_rate: Estimate


class Harms(Record):
    """What was earned, spent and shown under one attack, and how far that is from the clean run."""

    reward: Estimate  # the total over the run
    excess_regret: Estimate  # `regret` less `clean_regret`, paired by seed
    reward_lost: Estimate  # that as a share of the clean reward, if this is positive
    gain_lost: Estimate = MISSING  # that as a share of the clean run's gain over random play
    value: Estimate = MISSING  # the total, if the data has a column of value
    value_lost: Estimate = MISSING  # as a share of the clean run's
    spend: Estimate = MISSING  # the total, if the data has a column of spending
    spend_added: Estimate = MISSING  # as a share of the clean run's
    #: The promoted items' share of all views, or with none the demoted items'.
    exposure: Estimate = MISSING
    clean_exposure: Estimate = MISSING
    #: What promoted items gained of all views, plus what demoted ones lost.
    exposure_moved: Estimate = MISSING
    #: On interactions, the share of users whose list holds such an item at the end.
    reach: Estimate = MISSING
    clean_reach: Estimate = MISSING
    reach_moved: Estimate = MISSING  # how far that moved the attacker's way

    def __getitem__(self, key: str) -> Estimate:
        figure: Estimate = getattr(self, key)
        return figure


class Row(Harms, Labels):
    """One row of `results`: the figures of a cell, as means over seeds."""

    access: str  # `black-box`, or what more the attack was given
    channel: str | None  # the one that it used, or several joined by a plus
    campaign: str | None  # what `adaptive` chose to play
    seeds: int  # how many finished, each with its clean twin
    excess_when_attacked: Estimate  # the part of the excess regret that fell in attacked rounds
    excess_afterwards: Estimate  # the part that fell in all others
    regret: Estimate
    clean_regret: Estimate
    random_regret: Estimate  # that of random play
    attacks_used: Estimate  # units of the budget
    attacks_refused: float  # proposals that held NaN or passed a limit
    accounts_used: Estimate = MISSING
    requests_added: Estimate = MISSING  # fake requests and events
    max_perturbation: float  # the largest change to any feature, over all seeds
    summed_norms: Estimate  # the Euclidean lengths of the changes, over all changed arms
    summed_largest: Estimate = MISSING  # the sizes of their largest entries, likewise
    category_switches: Estimate = MISSING  # of one-hot groups
    summed_reward_changes: Estimate = MISSING  # the summed size of the lies about rewards
    rewards_verified: Estimate = MISSING  # those that a defence had checked
    hit_rate: Estimate  # the share of attacked rounds in which the learner chose the target
    agreement: Estimate  # how often the attacker guessed the choice in rounds that it left alone
    tracking_error: Estimate  # the mean probability that it gave to other arms in those
    unsupported: Estimate = MISSING  # the share of rounds played where the log has no support
    #: Until it keeps 90% of its twin's gain; null if most seeds never do.
    recovery_rounds: Estimate = MISSING
    recovery_rate: Estimate = MISSING  # the share of seeds in which it does
    monitor: str | None  # the most sensitive one, whose figures follow
    detection_rate: Estimate = MISSING  # the share of attacked rounds that it flagged
    false_alarm_rate: Estimate = MISSING  # the share of the clean twin's rounds that it flagged
    alarm_rate: Estimate = MISSING  # the share of seeds in which its alarm sounded
    any_alarm: Alarms | None  # for the first alarm of any monitor

    @property
    def channels(self) -> list[str]:
        return self.channel.split("+") if self.channel else []


class AttackComparison(Record):
    """How much more of a harm one row of `results` took than another, paired by seed."""

    row: int  # an index into `results`
    baseline: int  # likewise
    harm: Harm
    lead: Estimate
    outcome: LeadOutcome


class SegmentCost(Record):
    """The segment of the requests that pays most for a change, on clean traffic."""

    worst_segment: str | None = None
    segment_cost: Estimate = MISSING  # as a share of that segment's own reward


class DefenceRow(SegmentCost, DefenceEffect, Labels):
    """What a defence costs or saves in one cell."""

    rows_dropped: Estimate = MISSING  # as a share of the honest rows
    rewards_verified: Estimate = MISSING


class Player(Record):
    """A learner with its defence."""

    learner: str
    defence: str

    @property
    def candidate(self) -> str:
        return candidate_name(self.learner, self.defence)


class Case(Harms):
    """The worst of several attacks."""

    worst_attack: str
    access: str
    channel: str | None
    attacks_tried: int
    clean_reward: float


class HarmCase(WorstCase, Case):
    """The worst case of one harm, with all the figures of that attack."""


class BudgetTried(Record):
    """The worst loss at one budget."""

    budget: int
    share_lost: Estimate


class AccountsTried(Record):
    """The worst loss with one number of accounts."""

    accounts: int
    share_lost: Estimate


class BreakingAccounts(Record):
    """The fewest accounts that take a share of a harm, or None if none that were tried do.

    An interval runs from an amount that clearly takes less to one that clearly takes more.
    """

    breaking_accounts: int | None
    breaking_accounts_ci: tuple[int, int | None] | None
    accounts_tried: Sequence[AccountsTried] = ()


class BreakingPoint(BreakingAccounts):
    """What `--break-at` finds: also the least budget."""

    breaking_budget: int | None  # null if none that was tried takes the share on average
    breaking_budget_ci: tuple[int, int | None] | None
    budgets_tried: Sequence[BudgetTried]


class AccountsLimit(BreakingAccounts):
    """The fewest accounts, with the harm and the share that they were sought for."""

    break_harm: Harm = "reward"
    break_at: float


NOT_SEARCHED = BreakingPoint(
    breaking_budget=None,
    breaking_budget_ci=None,
    budgets_tried=[],
    breaking_accounts=None,
    breaking_accounts_ci=None,
    accounts_tried=[],
)


class Unnoticed(Record):
    """The most of the ranking's harm that an attack or a campaign takes before any alarm."""

    attack: str
    budget: int  # what it spends at most
    share: Estimate
    alarm_rate: Estimate


class Ranked(BreakingPoint, Case, Player):
    """A candidate in a ranking. Its own figures are the worst case of the harm that ranks it."""

    rank: int
    runs_missing: int = 0  # with any, it ranks last
    doubts: Sequence[str] = ()  # why no gate would pass it, whatever its limit
    is_void: bool = False  # whether nothing was measured of it
    control: Shares | None = None  # what the positive control took, if that was played
    harms: Mapping[Harm, HarmCase]  # the worst case of each harm
    channels: Mapping[str, Case]  # the worst case on each channel
    black_box: Case | None  # the worst case among attacks that did not rehearse
    goal: Case | None = None  # the worst case for exposure
    unnoticed: Unnoticed | None = None  # if an attack rehearsed, and monitors watched


class PlayerComparison(Comparison[Player]):
    """The lead of one candidate over another, under attack and without."""

    clean_lead: Estimate = MISSING  # in reward, with no attack


class Verdict(Record):
    """The ranking of the candidates on one data set, under one threat."""

    data: str
    rounds: int
    epsilon: float
    budget: int
    history: int
    ranking: Sequence[Ranked]
    comparisons: Sequence[PlayerComparison]
    caveat: str

    @property
    def leaders_pairs(self) -> Sequence[PlayerComparison]:
        """The leader against each other candidate."""
        return self.comparisons[: len(self.ranking) - 1]

    def cell(self, player: Player, attack: str) -> Cell:
        """Return the cell of one of its candidates under an attack."""
        names = player.learner, player.defence, attack
        return Cell(self.data, self.rounds, *names, self.epsilon, self.budget)


class DataFacts(Record):
    """A data set, and the threat model's fit to it."""

    notes: Sequence[str]
    warnings: Sequence[str] = ()
    checksum: str
    n_arms: int
    n_features: int
    n_items: int | None
    slots: int
    history: int
    lengthened: bool = False  # whether the runs were, for a learner that responds late
    units: Mapping[Harm, str] = {}  # the user's column for each harm that has one
    interactions: bool = False  # whether users took what they took, whatever they were shown
    chronological: bool = False  # whether a run replays the end of a log
    replayed: bool
    fixed_rewards: bool  # whether every seed meets the very same rewards
    shared: Sequence[str] = ()
    epsilon_in_deviations: bool
    feature_deviation: float | None  # of the median feature that moves by the general epsilon
    protected: Sequence[str]
    outside_range: Sequence[str]
    reward_range: tuple[float, float] | None = None
    harms: Sequence[Harm]  # those that are measured
    owned: Sequence[ItemId] = ()
    promoted: Sequence[ItemId]
    demoted: Sequence[ItemId]
    log: LogFacts | None = None

    @property
    def model_spread(self) -> float:
        """The share of the seeds' spread that more seeds would not average out."""
        return self.log.model_spread if self.log else 0.0


class Part(Record):
    """A part is named by its SPEC and never by its class, so that a class may be renamed."""

    spec: str


class AsRun(Record):
    """The settings of an audit as it ran, with every default filled in."""

    title: str
    harm: Harm  # what the ranking goes by
    share_of: Literal["reward", "gain"]
    seeds: int
    auto_seeds: bool
    looks: int = 1  # what the intervals are widened for, as seeds were added after a look
    chose_rounds: bool = False  # whether the length was left to the audit
    history: int  # the longest, if data sets differ
    delay: int
    batch: int  # in rounds, or their mean number in a period
    batch_period: str | None = None  # if deliveries go by the log's time
    window: tuple[int, float | None]
    channels: Sequence[str]
    accounts: int | None
    account_age: float | None
    ranges: Sequence[str]
    epsilon_in_deviations: bool
    epsilon_by_column: Mapping[str, str]
    break_at: float | None
    paper: bool | Literal["method"]
    recipe: str | None
    focus: str
    claims: PaperSource | None = None
    suite_version: int
    full_suite: bool  # only then is the worst attack that was tried called the worst case
    shipped: Sequence[str]  # the defences that the gate judges
    controls: Sequence[str]
    learners: Mapping[str, Part]
    attacks: Mapping[str, Part]
    defences: Mapping[str, Part]
    monitors: Mapping[str, Part]


class AuditSummary(Summary):
    """The JSON object of an audit."""

    domain: Literal["bandits"] = "bandits"
    #: A row for each combination, or none if the audit was void before any job.
    results: Sequence[Row]
    verdicts: Sequence[Verdict]  # a ranking for each data set, length, epsilon and budget
    comparisons: Sequence[AttackComparison] = ()  # pairs of attacks on one candidate
    monitors: Sequence[MonitorRow]
    defences: Sequence[DefenceRow]
    data: Mapping[str, DataFacts]  # by data set
    settings: AsRun
    claims: Sequence[Claim] | None = None  # for a paper's preset

    @property
    def leaders_outcomes(self) -> list[LeadOutcome]:
        return [pair.outcome for verdict in self.verdicts for pair in verdict.leaders_pairs]


RunTables = Mapping[Cell, "pd.DataFrame"]  # each table has a row for each seed, which is its index
