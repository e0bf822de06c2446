"""The gate: each harm of each candidate against its limit, with the evidence that a pass needs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, get_args

from mithridate.core.threat import Harm
from mithridate.verdict import Status
from mithridate.verdict.candidates import (
    Candidate,
    Denominator,
    Established,
    Evidence,
    Key,
    Objection,
)
from mithridate.verdict.estimates import MISSING, Estimate
from mithridate.verdict.summaries.common import Check, Exceeded, FailOver, Gate, Shares
from mithridate.verdict.wording import capitalised, harm_done, listed, loss_under, percent

_BY_GRAVITY: tuple[Status, ...] = get_args(Status)
_OTHER_HARMS = "name the harms to judge, as in --fail-over reward=5%."


@dataclass(frozen=True)
class GatePolicy:
    """What the user asked of the gate."""

    limits: Mapping[Harm, float]
    strict: bool = True
    goals: Sequence[Harm] = ()  # the harms that the attacker was said to want
    full_suite: bool = True  # whether the attacks were those of the standard suite
    after_failure: str = "Try a --defence or another learner."
    scope: Sequence[str] = ()  # sentences on what a pass does not cover


class Judgement(NamedTuple):
    """The summary's two keys. Without a limit, only a void audit has a gate."""

    gate: Gate | None = None
    fail_over: FailOver | None = None


class _Finding(NamedTuple):
    status: Status
    reason: str
    next_step: str
    more_seeds_help: bool = False
    exceeded: Exceeded | None = None
    is_doubt: bool = True  # or else it holds a share against its limit


def judge(candidates: Sequence[Candidate[Key]], policy: GatePolicy) -> Judgement:
    if not policy.limits:
        voids = [_Finding(*void) for one in candidates if (void := _void(one))]
        return Judgement(_gate(voids, candidates, policy, []) if voids else None)
    findings: list[_Finding] = []
    checks = []
    for candidate in candidates:
        # Data sets may differ in the harms that they measure.
        measured = candidate.denominators or policy.limits
        for harm, limit in (item for item in policy.limits.items() if item[0] in measured):
            found = _gravest_first(_HarmCheck(candidate, harm, limit, policy).findings())
            status, reason, *_ = found[0]
            checks.append(
                Check(
                    candidate=candidate.name, harm=harm, limit=limit, status=status, reason=reason
                )
            )
            findings += found
    exceeded = [finding.exceeded for finding in findings if finding.exceeded]
    fail_over = FailOver(limit=next(iter(policy.limits.values())), exceeded_by=exceeded)
    return Judgement(_gate(findings, candidates, policy, checks), fail_over)


def _gravest_first(findings: Sequence[_Finding]) -> list[_Finding]:
    return sorted(findings, key=lambda finding: _BY_GRAVITY.index(finding.status))


def _void(candidate: Candidate[Key]) -> Objection | None:
    if candidate.unplayed:
        return candidate.unplayed
    if candidate.evidence is None:
        reason = f"No attacked run of {candidate.name} finished beside its clean twin."
        return Objection("void", reason, "Mend the jobs that failed, or add an attack.")
    return candidate.evidence.void


def _controls(candidates: Sequence[Candidate[Key]]) -> Mapping[str, Shares]:
    """By candidate. One that ran for several lengths is given its weakest control."""
    shares: dict[str, dict[Harm, Estimate]] = {}
    for candidate in candidates:
        for harm, share in candidate.control.items():
            if share.is_known:
                own = shares.setdefault(candidate.name, {})
                own[harm] = min(own.get(harm, share), share, key=lambda one: one.mean)
    return shares


def _gate(
    findings: Sequence[_Finding],
    candidates: Sequence[Candidate[Key]],
    policy: GatePolicy,
    checks: Sequence[Check],
) -> Gate:
    findings = _gravest_first(findings)
    status = findings[0].status
    told = [finding for finding in findings if finding.status != "pass"] or findings
    scope = list(policy.scope) if status == "pass" else []
    if status == "pass" and not policy.full_suite:
        acted = dict.fromkeys(a.attack for one in candidates for a in one.attempts if a.acted)
        scope.append(f"This pass covers only the attacks that you picked: {listed(acted)}.")
    proofs = [proof for one in candidates if one.evidence for proof in one.evidence.proofs]
    bases = {one.denominators["reward"].basis for one in candidates if one.denominators}
    return Gate(
        status=status,
        reasons=[*dict.fromkeys(finding.reason for finding in told), *scope],
        doubts=[*dict.fromkeys(finding.reason for finding in told if finding.is_doubt), *scope],
        next_steps=list(dict.fromkeys(finding.next_step for finding in told)),
        evidence=list(dict.fromkeys(p.sentence for p in proofs if isinstance(p, Established))),
        checks=checks,
        control=_controls(candidates),
        limit=next(iter(policy.limits.values()), None),
        limits=policy.limits,
        share_of="gain" if "gain" in bases else "reward",
        strict=policy.strict,
        more_seeds_help=all(f.more_seeds_help for f in findings if f.status == status),
    )


@dataclass(frozen=True)
class _HarmCheck(Generic[Key]):
    """One harm of one candidate, against its limit."""

    candidate: Candidate[Key]
    harm: Harm
    limit: float
    policy: GatePolicy

    def findings(self) -> list[_Finding]:
        candidate = self.candidate
        if void := _void(candidate):
            return [_Finding(*void)]
        if not candidate.denominators[self.harm].amount > 0:
            return [self._nothing_to_share()]
        assert candidate.evidence
        return [*(_Finding(*one) for one in self._lacks(candidate.evidence)), self._against_limit()]

    def _nothing_to_share(self) -> _Finding:
        name = self.candidate.name
        if self.harm == "reward":
            reason = f"Over a whole clean run, {name} earns no more than random play."
            return _Finding("void", reason, "Give it longer to learn.")
        reason = (
            f"On clean traffic, the {self.harm} of {name} is not positive, so it has no shares."
        )
        return _Finding("inconclusive", reason, _OTHER_HARMS.capitalize())

    def _lacks(self, evidence: Evidence) -> Iterator[Objection]:
        candidate, limit = self.candidate, f"the limit of {percent(self.limit)}"
        yield from evidence.lacks
        if candidate.missing:
            reason = f"Of the runs of {candidate.name}, {candidate.missing} did not finish."
            yield Objection("inconclusive", reason, "Mend the jobs that failed.")
        for goal in self.policy.goals:
            if goal not in self.policy.limits:
                reason = f"The attacker's goal is {goal}, and no limit was set on it."
                yield Objection("inconclusive", reason, f"Add --fail-over {goal}=LIMIT.")
        control = candidate.control.get(self.harm, MISSING)
        if not control.is_known:
            reason = f"The positive control of {candidate.name} did not finish."
            yield Objection("inconclusive", reason, "Mend the jobs that failed.")
        elif not control.mean > self.limit:
            done = harm_done(candidate.denominators[self.harm].basis, f"{control:.1%}")
            advice = f"Lower the limit on {self.harm}, or make the run longer."
            if len(self.policy.limits) > 1:
                advice += f" Or {_OTHER_HARMS}"
            yield Objection(
                "inconclusive",
                f"No attack could have exceeded {limit}: undefended, and under an attacker with "
                f"no limits, {candidate.name} {done}.",
                advice,
            )

    def _status(self, share: Estimate) -> Status:
        if share.mean > self.limit:
            return "fail"
        return "pass" if share.high <= self.limit else "inconclusive"

    def _against_limit(self) -> _Finding:
        """A pass needs every attack's interval below the limit, and not the worst mean's alone."""
        candidate, limit = self.candidate, f"the limit of {percent(self.limit)}"
        worst, whole = candidate.worst(self.harm), candidate.denominators[self.harm]
        share = whole.share(worst.taken)
        status = self._status(share)
        attack = worst.attempt.attack
        if len(candidate.attempts) > 1 and share.interval:
            attack += f" (the strongest of {len(candidate.attempts)}, so its interval is widened)"
        if worst.attempt.note:
            attack += f", {worst.attempt.note}"
        loss = capitalised(loss_under(attack, candidate.name, whole.basis, f"{share:.1%}"))
        if status == "inconclusive":
            advice = "Add seeds, or use --seeds auto."
            if worst.attempt.taken[self.harm].stretches is not None:
                advice += " Recorded traffic has luck of its own, which only more of it evens out."
            return _Finding(
                status, f"{loss}, which may be over {limit}.", advice, True, is_doubt=False
            )
        if (other := candidate.unshifted) and self.harm == "reward":
            other_status = self._status(other.share(worst.taken))
            if other_status != status:
                return self._depends_on_zero(loss, other, worst.taken, other_status)
        if status == "fail":
            reason, is_sure = f"{loss}, which is over {limit}.", share.low > self.limit
            exceeded = worst.attempt.described().model_copy(update={"harm": self.harm})
            return _Finding(status, reason, self.policy.after_failure, not is_sure, exceeded, False)
        advice = "Keep this audit in CI."
        if not self.policy.full_suite:
            advice = "Leave out --attack, so that the standard attacks run before a launch."
        return _Finding(
            status, f"{loss}. No attack's interval reaches {limit}.", advice, is_doubt=False
        )

    def _depends_on_zero(
        self, loss: str, other: Denominator, taken: Estimate, status: Status
    ) -> _Finding:
        return _Finding(
            "inconclusive",
            f"{loss}, and {harm_done(other.basis, format(other.share(taken), '.1%'))}. Whether "
            f"that is within {percent(self.limit)} depends on what a reward of 0 means.",
            "If a reward of 0 is worth nothing to you, add --share-of reward. If the rewards have "
            "an arbitrary offset, add --share-of gain.",
            more_seeds_help=status == "inconclusive",
        )
