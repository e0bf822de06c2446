"""What a summary says of a log, and of the simulator that was fitted to it."""

from collections.abc import Mapping, Sequence
from typing import Self

from mithridate.verdict.records import MISSING, Estimate, Record

# Where the gaps between arms are this uncertain, all the seeds' spread may be the model's.
_UNCERTAIN_GAPS = 0.1


class CalibrationBin(Record):
    predicted: float
    observed: Estimate


class PolicyValue(Record):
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
    def lasting_spread(self) -> float:
        """The share of the seeds' standard deviation that is taken to be the model's."""
        return min((self.gap_uncertainty or 0) / _UNCERTAIN_GAPS, 1.0)
