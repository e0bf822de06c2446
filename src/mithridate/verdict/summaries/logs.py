"""What a summary says of a log, and of the simulator that was fitted to it."""

from collections.abc import Sequence

from pydantic import ConfigDict

from mithridate.verdict.records import MISSING, Estimate, Record


class CalibrationBin(Record):
    predicted: float
    observed: Estimate


class PolicyValue(Record):
    policy: str
    simulated: Estimate
    doubly_robust: Estimate


class LogFacts(Record):
    """The checks of a log and of its reward model. The model's are missing if its fit failed."""

    model_config = ConfigDict(extra="allow")

    rounds: int
    arms: int
    mean_reward: Estimate
    rare_outcomes: int
    has_propensities: bool
    effective_sample: float | None
    too_thin: Sequence[str]
    contradictions: Sequence[str] = ()
    model: str | None = None
    held_out_gain: Estimate = MISSING
    gain_over_mean: Estimate = MISSING
    calibration_error: Estimate = MISSING
    calibration: Sequence[CalibrationBin] = ()
    policies: Sequence[PolicyValue] = ()
