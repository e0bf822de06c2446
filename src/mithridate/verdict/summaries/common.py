"""The base of all typed JSON objects, and what the summaries of both domains hold."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from mithridate.core.threat import HARMS, Basis, Harm
from mithridate.verdict import (
    DONE,
    JOB_FAILED,
    LIMIT_EXCEEDED,
    NO_VERDICT,
    ClaimVerdict,
    LeadOutcome,
    Status,
)
from mithridate.verdict.estimates import MISSING, Estimate, Fields

Name = TypeVar("Name")


class Record(BaseModel):
    """A typed JSON object, which holds an `Estimate` as the keys `x` and `x_ci`.

    A field whose default is None is left out of the JSON while it is None.
    """

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    @classmethod
    @cache
    def estimate_keys(cls) -> list[str]:
        """Return the keys of the JSON that have an interval."""
        fields = cls.model_fields.items()
        return [field.alias or name for name, field in fields if field.annotation is Estimate]

    @classmethod
    @cache
    def _optional_keys(cls) -> list[str]:
        fields = cls.model_fields.items()
        return [field.alias or name for name, field in fields if field.default is None]

    @model_validator(mode="before")
    @classmethod
    def _gathered(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return _gather_estimates(given, cls.estimate_keys())

    @model_serializer(mode="wrap")
    def _flat(self, nested: SerializerFunctionWrapHandler) -> dict[str, Any]:
        estimates, optional = self.estimate_keys(), self._optional_keys()
        flat: Fields = {}
        for key, value in nested(self).items():
            if key in estimates:
                flat |= flatten_estimate(key, Estimate(**value))
            elif value is not None or key not in optional:
                flat[key] = value
        return flat

    def as_json(self) -> dict[str, Any]:
        """Return it as plain data."""
        return self.model_dump(by_alias=True)


def candidate_name(learner: str, defence: str) -> str:
    """Name a learner with its defence, which is what one would ship."""
    return learner if defence == "none" else f"{learner} + {defence}"


class WorstCase(Record):
    """Of one harm, for one candidate. `taken` is in the harm's own units."""

    worst_attack: str
    taken: Estimate  # in the harm's own units
    share: Estimate
    share_of: Basis


class Comparison(Record, Generic[Name]):
    """The paired difference in what two candidates keep, each under its own worst attack."""

    ahead: Name
    behind: Name
    lead: Estimate
    outcome: LeadOutcome


class DefenceEffect(Record):
    """Against the same learner undefended, paired by seed."""

    gain: Estimate  # in reward or return, over the same run undefended
    clean_cost: Estimate = MISSING  # as a share of the undefended clean reward or return


class Check(Record):
    """The gate's outcome for one candidate and one harm."""

    candidate: str
    harm: Harm
    limit: float
    status: Status
    reason: str


def _read_shares(flat: object) -> object:
    return _gather_estimates(flat, HARMS) if isinstance(flat, Mapping) else flat


def _write_shares(shares: Mapping[Harm, Estimate]) -> Fields:
    known = (flatten_estimate(harm, share) for harm, share in shares.items() if share.is_known)
    return {key: value for pair in known for key, value in pair.items()}


# A share for each harm. One that was not measured is left out of the JSON.
Shares = Annotated[
    Mapping[Harm, Estimate], BeforeValidator(_read_shares), PlainSerializer(_write_shares)
]


class Gate(Record):
    """The outcome of an audit against its limits, with the reasons for it."""

    status: Status
    reasons: Sequence[str]
    next_steps: Sequence[str]
    doubts: Sequence[str]  # the reasons other than a share against its limit
    evidence: Sequence[str] = ()  # what was shown, of all that a pass needs
    checks: Sequence[Check] = ()
    control: Mapping[str, Shares] = {}  # what the positive control took of each harm, by candidate
    limit: float | None  # the first of the limits
    limits: Mapping[Harm, float]
    share_of: Literal["reward", "gain"]
    strict: bool
    more_seeds_help: bool  # whether only the width of an interval keeps it undecided

    @property
    def exit_status(self) -> int:
        if not self.limits or self.status == "pass":
            return DONE
        if self.status == "fail":
            return LIMIT_EXCEEDED
        return NO_VERDICT if self.strict or self.status == "void" else DONE


class Exceeded(Record):
    """A worst case that is over its limit. Each domain adds its own names and shares."""

    model_config = ConfigDict(extra="allow")

    worst_attack: str
    harm: Harm = "reward"


class FailOver(Record):
    """The first limit, and the worst cases that went over theirs."""

    limit: float
    exceeded_by: Sequence[Exceeded]


class Failure(Record):
    """A job that failed, and the cause."""

    job: str
    error: str  # for an exception, its type, file and line


class Summary(Record):
    """What the JSON object of every result holds."""

    gate: Gate | None = None  # with a limit, or for a void audit
    fail_over: FailOver | None = None  # with a limit
    warnings: Sequence[str]  # why the figures may mislead
    failures: Sequence[Failure] = ()
    versions: Mapping[str, str] | None = None  # of mithridate, jax and numpy

    @property
    def is_void(self) -> bool:
        """A void audit recommends nothing."""
        return self.gate is not None and self.gate.status == "void"

    @property
    def lacks_only_seeds(self) -> bool:
        """Whether nothing but the width of an interval keeps the gate from an outcome."""
        gate = self.gate
        return gate is not None and gate.status == "inconclusive" and gate.more_seeds_help

    @property
    def exit_status(self) -> int:
        if self.failures:
            return JOB_FAILED
        return self.gate.exit_status if self.gate else DONE

    @property
    def leaders_outcomes(self) -> list[LeadOutcome]:
        """Of each verdict's leader, against each other candidate."""
        return []

    @property
    def is_decided(self) -> bool:
        """Whether more seeds could change neither the gate's outcome nor which candidate leads."""
        if self.is_void:
            return True
        helps_gate = self.gate is not None and self.gate.more_seeds_help
        return not helps_gate and "too close to call" not in self.leaders_outcomes


def flatten_estimate(key: str, estimate: Estimate) -> Fields:
    """Return an estimate's two keys of the JSON."""
    mean = estimate.mean if estimate.is_known else None
    return {key: mean, f"{key}_ci": estimate.interval and list(estimate.interval)}


def _gather_estimates(flat: Mapping[str, Any], keys: Iterable[str]) -> Fields:
    """Join each of these keys of the JSON with its interval."""
    values = dict(flat)
    for key in keys:
        if key in values and not isinstance(mean := values[key], Estimate):
            interval = values.pop(f"{key}_ci", None)
            values[key] = MISSING if mean is None else {"mean": mean, "interval": interval}
    return values


class Claim(Record):
    """One claim of a paper, beside what this run measured."""

    source: str  # the paper's figure or table
    claim: str
    paper: str  # what the paper reports
    ours: Estimate
    style: str = ".2f"  # in which `ours` is written
    verdict: ClaimVerdict
