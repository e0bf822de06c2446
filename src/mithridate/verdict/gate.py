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
from mithridate.verdict.wording import capitalise, describe_harm, describe_loss, join_names, percent

_BY_GRAVITY: tuple[Status, ...] = get_args(Status)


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


class _Ruling(NamedTuple):
    """One reason for a status, about one candidate."""

    status: Status
    reason: str
    next_step: str
    more_seeds_help: bool = False
    exceeded: Exceeded | None = None
    is_doubt: bool = True  # or else it holds a share against its limit
    outlasts_failure: bool = True  # whether it is worth saying once the gate has failed


def judge(candidates: Sequence[Candidate[Key]], policy: GatePolicy) -> Judgement:
    """Hold each harm of each candidate to its limit. The gravest ruling decides the gate."""
    if not policy.limits:
        voids = [_Ruling(*void) for one in candidates if (void := _void(one))]
        return Judgement(_gate(voids, candidates, policy, []) if voids else None)
    rulings: list[_Ruling] = []
    checks = []
    for candidate in candidates:
        # Data sets may differ in the harms that they measure.
        measured = candidate.denominators or policy.limits
        for harm, limit in (item for item in policy.limits.items() if item[0] in measured):
            found = _gravest_first(_HarmCheck(candidate, harm, limit, policy).rulings())
            status, reason, *_ = found[0]
            checks.append(
                Check(
                    candidate=candidate.name, harm=harm, limit=limit, status=status, reason=reason
                )
            )
            rulings += found
    exceeded = [ruling.exceeded for ruling in rulings if ruling.exceeded]
    fail_over = FailOver(limit=next(iter(policy.limits.values())), exceeded_by=exceeded)
    return Judgement(_gate(rulings, candidates, policy, checks), fail_over)


def _gravest_first(rulings: Sequence[_Ruling]) -> list[_Ruling]:
    return sorted(rulings, key=lambda ruling: _BY_GRAVITY.index(ruling.status))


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
    rulings: Sequence[_Ruling],
    candidates: Sequence[Candidate[Key]],
    policy: GatePolicy,
    checks: Sequence[Check],
) -> Gate:
    rulings = _gravest_first(rulings)
    status = rulings[0].status
    reported = [ruling for ruling in rulings if ruling.status != "pass"] or rulings
    if status == "fail":
        reported = [ruling for ruling in reported if ruling.outlasts_failure]
    scope = list(policy.scope) if status == "pass" else []
    if status == "pass" and not policy.full_suite:
        acted = dict.fromkeys(a.attack for one in candidates for a in one.attempts if a.acted)
        scope.append(f"This pass covers only the attacks that you picked: {join_names(acted)}.")
    proofs = [proof for one in candidates if one.evidence for proof in one.evidence.proofs]
    bases = {one.denominators["reward"].basis for one in candidates if one.denominators}
    return Gate(
        status=status,
        reasons=[*dict.fromkeys(ruling.reason for ruling in reported), *scope],
        doubts=[*dict.fromkeys(ruling.reason for ruling in reported if ruling.is_doubt), *scope],
        next_steps=list(dict.fromkeys(ruling.next_step for ruling in reported)),
        evidence=list(dict.fromkeys(p.sentence for p in proofs if isinstance(p, Established))),
        checks=checks,
        control=_controls(candidates),
        limit=next(iter(policy.limits.values()), None),
        limits=policy.limits,
        share_of="gain" if "gain" in bases else "reward",
        strict=policy.strict,
        more_seeds_help=all(f.more_seeds_help for f in rulings if f.status == status),
    )


@dataclass(frozen=True)
class _HarmCheck(Generic[Key]):
    """One harm of one candidate, against its limit."""

    candidate: Candidate[Key]
    harm: Harm
    limit: float
    policy: GatePolicy

    def rulings(self) -> list[_Ruling]:
        candidate = self.candidate
        if void := _void(candidate):
            return [_Ruling(*void)]
        if not candidate.denominators[self.harm].amount > 0:
            return [self._nothing_to_share()]
        assert candidate.evidence
        return [
            *(_Ruling(*one) for one in self._objections(candidate.evidence)),
            *(_Ruling(*one, outlasts_failure=False) for one in self._control_objections()),
            self._against_limit(),
        ]

    @property
    def _other_harms(self) -> str:
        other = next((harm for harm in self.policy.limits if harm != self.harm), "reward")
        return f"name the harms to judge, as in --fail-over {other}=5%."

    def _nothing_to_share(self) -> _Ruling:
        name = self.candidate.name
        if self.harm == "reward":
            reason = f"Over a whole clean run, {name} earns no more than random play."
            return _Ruling("void", reason, "Give it longer to learn.")
        reason = (
            f"On clean traffic, the {self.harm} of {name} is not positive, so it has no shares."
        )
        return _Ruling("inconclusive", reason, capitalise(self._other_harms))

    def _objections(self, evidence: Evidence) -> Iterator[Objection]:
        candidate = self.candidate
        yield from evidence.objections
        if candidate.missing:
            reason = f"Of the runs of {candidate.name}, {candidate.missing} did not finish."
            yield Objection("inconclusive", reason, "Mend the jobs that failed.")
        for goal in self.policy.goals:
            if goal not in self.policy.limits:
                reason = f"The attacker's goal is {goal}, and no limit was set on it."
                yield Objection("inconclusive", reason, f"Add --fail-over {goal}=LIMIT.")

    def _control_objections(self) -> Iterator[Objection]:
        candidate, limit = self.candidate, f"the limit of {percent(self.limit)}"
        control = candidate.control.get(self.harm, MISSING)
        if not control.is_known:
            reason = f"The positive control of {candidate.name} did not finish."
            yield Objection("inconclusive", reason, "Mend the jobs that failed.")
        elif not control.mean > self.limit:
            done = describe_harm(candidate.denominators[self.harm].basis, f"{control:.1%}")
            advice = f"Lower the limit on {self.harm}, or make the run longer."
            if len(self.policy.limits) > 1:
                advice += f" Or {self._other_harms}"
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

    def _against_limit(self) -> _Ruling:
        """A pass needs every attack's interval below the limit, and not the worst mean's alone."""
        candidate, limit = self.candidate, f"the limit of {percent(self.limit)}"
        worst, denominator = candidate.worst(self.harm), candidate.denominators[self.harm]
        share = denominator.share(worst.taken)
        status = self._status(share)
        attack = worst.attempt.attack
        if len(candidate.attempts) > 1 and share.interval:
            attack += f" (the strongest of {len(candidate.attempts)}, so its interval is widened)"
        if worst.attempt.note:
            attack += f", {worst.attempt.note}"
        loss = capitalise(describe_loss(attack, candidate.name, denominator.basis, f"{share:.1%}"))
        if status == "inconclusive":
            advice = "Add seeds, or use --seeds auto."
            if worst.attempt.taken[self.harm].batches is not None:
                advice += " Recorded traffic has luck of its own, which only more of it evens out."
            reason = f"{loss}, which may be over {limit}."
            return _Ruling(status, reason, advice, True, is_doubt=False, outlasts_failure=False)
        if (other := candidate.unshifted) and self.harm == "reward":
            other_status = self._status(other.share(worst.taken))
            if other_status != status:
                return self._depends_on_zero(loss, other, worst.taken, other_status)
        if status == "fail":
            reason, is_sure = f"{loss}, which is over {limit}.", share.low > self.limit
            exceeded = worst.attempt.describe().model_copy(update={"harm": self.harm})
            return _Ruling(status, reason, self.policy.after_failure, not is_sure, exceeded, False)
        advice = "Keep this audit in CI."
        if not self.policy.full_suite:
            advice = "Leave out --attack, so that the standard attacks run before a launch."
        return _Ruling(
            status, f"{loss}. No attack's interval reaches {limit}.", advice, is_doubt=False
        )

    def _depends_on_zero(
        self, loss: str, other: Denominator, taken: Estimate, status: Status
    ) -> _Ruling:
        return _Ruling(
            "inconclusive",
            f"{loss}, and {describe_harm(other.basis, format(other.share(taken), '.1%'))}. Whether "
            f"that is within {percent(self.limit)} depends on what a reward of 0 means.",
            "If a reward of 0 is worth nothing to you, add --share-of reward. If the rewards have "
            "an arbitrary offset, add --share-of gain.",
            more_seeds_help=status == "inconclusive",
        )
