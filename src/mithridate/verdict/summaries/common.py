"""What the summaries of both domains hold."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, PlainSerializer

from mithridate.core.threat import HARMS, Basis, Harm
from mithridate.verdict.records import MISSING, Estimate, Fields, Record, flattened, gathered

Status = Literal["fail", "void", "inconclusive", "pass"]  # the gravest first
LeadOutcome = Literal["decided", "too close to call", "incomplete"]
DONE, JOB_FAILED, BAD_INPUT, LIMIT_EXCEEDED, NO_VERDICT = range(5)

Named = TypeVar("Named")


def candidate_name(learner: str, defence: str) -> str:
    """A learner with its defence: what one would ship."""
    return learner if defence == "none" else f"{learner} + {defence}"


class WorstCase(Record):
    """Of one harm, for one candidate. `taken` is in the harm's own units."""

    worst_attack: str
    taken: Estimate
    share: Estimate
    share_of: Basis


class Comparison(Record, Generic[Named]):
    ahead: Named
    behind: Named
    lead: Estimate
    outcome: LeadOutcome


class DefenceEffect(Record):
    """Against the same learner undefended, paired by seed."""

    gain: Estimate
    clean_cost: Estimate = MISSING


class Check(Record):
    """The gate's outcome for one candidate and one harm."""

    candidate: str
    harm: Harm
    limit: float
    status: Status
    reason: str


def _read_shares(flat: object) -> object:
    return gathered(flat, HARMS) if isinstance(flat, Mapping) else flat


def _write_shares(shares: Mapping[Harm, Estimate]) -> Fields:
    known = (flattened(harm, share) for harm, share in shares.items() if share.is_known)
    return {key: value for pair in known for key, value in pair.items()}


# A share for each harm. One that was not measured is left out of the JSON.
Shares = Annotated[
    Mapping[Harm, Estimate], BeforeValidator(_read_shares), PlainSerializer(_write_shares)
]


class Gate(Record):
    status: Status
    reasons: Sequence[str]
    next_steps: Sequence[str]
    doubts: Sequence[str]  # the reasons other than a share against its limit
    evidence: Sequence[str] = ()  # what was shown, of all that a pass needs
    checks: Sequence[Check] = ()
    control: Mapping[str, Shares] = {}  # what the positive control took, by candidate
    limit: float | None  # the first of the limits
    limits: Mapping[Harm, float]
    share_of: Literal["reward", "gain"]
    strict: bool
    more_seeds_help: bool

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
    limit: float
    exceeded_by: Sequence[Exceeded]


class Failure(Record):
    job: str
    error: str


class Summary(Record):
    gate: Gate | None = None
    fail_over: FailOver | None = None
    warnings: Sequence[str]
    failures: Sequence[Failure] = ()
    versions: Mapping[str, str] | None = None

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
