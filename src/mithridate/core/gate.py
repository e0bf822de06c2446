"""The outcome of an audit: pass, fail, inconclusive or void, with its reasons and the next step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mithridate.core.statistics import figure

CAVEAT = (
    "A measured loss is a lower bound on what an attacker could do: "
    "an attack that was not tried may do more."
)
_BY_GRAVITY = ("fail", "void", "inconclusive", "pass")


class Finding(NamedTuple):
    status: str
    reason: str
    next_step: str
    more_seeds_help: bool = False
    exceeded_by: Mapping[str, Any] | None = None


class Loss(NamedTuple):
    """The share that one attack takes. `case` describes it in the JSON, should it fail the gate."""

    attack: str
    mean: float
    bounds: list[float] | None
    case: Mapping[str, Any]


def against_limit(
    losses: Sequence[Loss], limit: float, victim: str, whole: str, advice: Mapping[str, str]
) -> Finding:
    """A pass needs every attack's interval below the limit, and not the worst mean's alone.

    `whole` names what the shares are of, and `advice` holds the next step for each status.
    """
    allowed = f"the limit of {100 * limit:g}%"

    def loses(loss: Loss) -> str:
        share = figure(loss.mean, loss.bounds, ".1%")
        return f"Under {loss.attack}, {victim} loses {share} of {whole}"

    worst, *_ = ranked = sorted(losses, key=lambda loss: -loss.mean)
    if worst.mean > limit:
        is_sure = any(loss.bounds and loss.bounds[0] > limit for loss in losses)
        reason = f"{loses(worst)}, which is over {allowed}."
        return Finding("fail", reason, advice["fail"], not is_sure, worst.case)
    if unsure := [loss for loss in ranked if loss.bounds is None or loss.bounds[1] > limit]:
        reason = f"{loses(unsure[0])}, which may be over {allowed}."
        return Finding("inconclusive", reason, advice["inconclusive"], more_seeds_help=True)
    return Finding(
        "pass", f"{loses(worst)}. No attack's interval reaches {allowed}.", advice["pass"]
    )


def outcome(
    findings: Sequence[Finding], limit: float | None, share_of: str, strict: bool
) -> dict[str, Any]:
    """The summary's `gate` and `fail_over`. Without a limit, only a void audit has findings."""
    if not findings:
        return {}
    findings = sorted(findings, key=lambda finding: _BY_GRAVITY.index(finding.status))
    status = findings[0].status
    told = [finding for finding in findings if finding.status != "pass"] or findings
    gate = {
        "status": status,
        "reasons": list(dict.fromkeys(finding.reason for finding in told)),
        "next_steps": list(dict.fromkeys(finding.next_step for finding in told)),
        "limit": limit,
        "share_of": share_of,
        "strict": strict,
        "more_seeds_help": all(f.more_seeds_help for f in findings if f.status == status),
    }
    if limit is None:
        return {"gate": gate}
    exceeded_by = [finding.exceeded_by for finding in findings if finding.exceeded_by]
    return {"gate": gate, "fail_over": {"limit": limit, "exceeded_by": exceeded_by}}


def lead_outcome(bounds: list[float] | None) -> str:
    return "decided" if bounds and (bounds[0] > 0 or bounds[1] < 0) else "too close to call"


def is_decided(summary: Mapping[str, Any]) -> bool:
    """Whether more seeds could change neither the gate's outcome nor which learner leads."""
    gate = summary.get("gate", {})
    if gate.get("status") == "void":
        return True
    return not gate.get("more_seeds_help") and all(
        pair["outcome"] == "decided"
        for verdict in summary["verdicts"]
        for pair in verdict["comparisons"][: len(verdict["ranking"]) - 1]
    )
