"""`harden` as a study: audit the start, search, and then audit the winner on fresh seeds."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mithridate.bandits.audit.analysis import TABLES
from mithridate.bandits.audit.breaking import breaking
from mithridate.bandits.audit.grid import lay_out
from mithridate.bandits.audit.hardening.arena import JobArena, PendingError, require
from mithridate.bandits.audit.hardening.audits import Audit
from mithridate.bandits.audit.hardening.candidates import Candidate
from mithridate.bandits.audit.hardening.claim import Claim
from mithridate.bandits.audit.hardening.players import Players
from mithridate.bandits.audit.hardening.search import Search, Standing
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.core.errors import InputError
from mithridate.experiments.jobs import Arrays, Contents, Findings, Job
from mithridate.verdict.candidates import Attempt, worst_of
from mithridate.verdict.summaries.bandits import CLEAN, AuditSummary
from mithridate.verdict.summaries.common import Exceeded
from mithridate.verdict.summaries.hardening import (
    Advice,
    Audited,
    Flaw,
    HardeningSummary,
    Recommendation,
    Rejected,
    Tried,
)
from mithridate.verdict.wording import listed

Outputs = Mapping[str, Arrays]
_STEPS = (
    "The start is audited first. The search then runs in many short lots of jobs, and an audit of "
    "its winner comes last."
)
_TOLERATED = 0.05  # unless the harm has a limit


class _Hearing(NamedTuple):
    """The final audit, of the start and the winner. They may be one and the same."""

    audit: Audit
    flaw: Flaw | None

    @property
    def shipped(self) -> Candidate:
        return self.audit.candidates[0 if self.flaw else -1]


class Hardening:
    """Each step raises `PendingError` until its jobs are done, and keeps what it then finds."""

    contents = Contents("hardening", TABLES)

    def __init__(self, settings: HardenSettings) -> None:
        self._settings = settings
        self._players = Players.of(lay_out(settings), settings.tuned)
        space = self._players.space
        if not (space.defences or space.learner.ranges):
            raise InputError(
                "there is nothing to search: name an option with --tune, or a --defence"
            )
        self._start = Audit.planned(self._players, settings.seed_counts[0], space.start)
        self.jobs, self.notes = self._start.jobs, [*self._start.notes, _STEPS]
        self._tolerated = settings.limits([settings.main_harm]).get(settings.main_harm, _TOLERATED)
        self._break_at = settings.break_at or self._tolerated or _TOLERATED
        self._arena: JobArena | None = None
        self._known: list[str] = []
        self._searched: tuple[Candidate, list[Standing]] | None = None
        self._heard: _Hearing | None = None

    def more_jobs(self, outputs: Outputs) -> Sequence[Job]:
        try:
            hearing = self._hearing(outputs)
        except PendingError as pending:
            return pending.jobs
        accounts = hearing.audit.of(hearing.shipped).accounts_to_break(self._break_at, outputs)
        return [*hearing.audit.more_jobs(outputs), *accounts.pending]

    def _open_arena(self, outputs: Outputs) -> JobArena:
        start, harm = self._start, self._settings.main_harm
        require(self.jobs, outputs)
        summary, wholes = _summary(start, outputs), start.wholes(outputs)
        if summary.gate and summary.is_void:
            raise InputError(f"the starting audit is void. {_first_of(summary)}")
        for name in (harm, "reward"):
            if not wholes[name].amount > 0:
                raise InputError(f"the starting learner's {wholes[name].basis} is not positive")
        losses = start.losses(start.candidates[0], outputs)
        worst = max(losses, key=lambda attack: losses[attack].mean)
        # The user's own attack, say, may clearly beat every campaign that is rehearsed.
        if worst != CLEAN and losses[worst].less(losses[self._players.attacker]).estimate().low > 0:
            self._known = [worst]
        return JobArena(start, wholes, outputs)

    def _search(self, outputs: Outputs) -> tuple[Candidate, list[Standing]]:
        if self._searched is None:
            self._arena = self._arena or self._open_arena(outputs)
            trials, max_cost = self._settings.trials, self._settings.max_cost
            search = Search(self._players.space, self._arena, trials, max_cost, self._known)
            self._searched = search.winner(), search.standings()
        return self._searched

    def _hearing(self, outputs: Outputs) -> _Hearing:
        """With `--seeds auto`, seeds are added while they could change the advice or the gate."""
        if self._heard is None:
            both = dict.fromkeys([*self._start.candidates, self._search(outputs)[0]])
            for seeds in self._settings.seed_counts:
                audit = Audit.planned(self._players, seeds, *both)
                require(audit.jobs, outputs)
                hearing = _Hearing(audit, self._flaw(audit, outputs))
                gate = _summary(audit.of(hearing.shipped), outputs).gate
                if hearing.flaw in (None, "void") and not (gate and gate.more_seeds_help):
                    break
            self._heard = hearing
        return self._heard

    def _flaw(self, audit: Audit, outputs: Outputs) -> Flaw | None:
        if len(audit.candidates) == 1:
            return None
        winner = audit.candidates[-1]
        if _summary(audit.of(winner), outputs).is_void:
            return "void"
        before, after = (audit.losses(candidate, outputs) for candidate in audit.candidates)
        claim = Claim(
            before,
            after,
            audit.clean_cost(winner, outputs),
            self._players.attacker,
            audit.scope.looks,
        )
        return claim.flaw(self._settings.max_cost)

    def summarise(self, outputs: Outputs) -> Findings:
        """After a failed job, all that can be given is the starting audit."""
        with suppress(PendingError):
            return self._findings(self._hearing(outputs), outputs)
        findings = self._start.summarise(outputs)
        return replace(findings, summary={**findings.summary, "domain": self.contents.domain})

    def _findings(self, hearing: _Hearing, outputs: Outputs) -> Findings:
        audit, standings = hearing.audit, self._search(outputs)[1]
        findings, shipped = audit.summarise(outputs), _summary(audit.of(hearing.shipped), outputs)
        winner = _audited(audit, audit.candidates[-1], outputs)
        summary = HardeningSummary.of(
            findings.summary,
            domain=self.contents.domain,
            gate=shipped.gate,
            fail_over=shipped.fail_over,
            warnings=[*findings.summary["warnings"], *_failures(standings)],
            recommendation=self._recommendation(hearing, shipped, outputs),
            rejected=hearing.flaw and Rejected.of(winner, flaw=hearing.flaw),
            tried=list(map(_tried, standings)),
        )
        return replace(findings, summary=summary.as_json())

    def _recommendation(
        self, hearing: _Hearing, summary: AuditSummary, outputs: Outputs
    ) -> Recommendation:
        audit, shipped, start = hearing.audit, hearing.shipped, hearing.audit.candidates[0]
        before, after = (_audited(audit, one, outputs) for one in (start, shipped))
        accounts = audit.of(shipped).accounts_to_break(self._break_at, outputs).shares
        broken, wholes = breaking({}, accounts, self._break_at), audit.wholes(outputs)
        advice: Advice = "change"
        if summary.gate and summary.gate.status == "fail":
            advice = "nothing is enough"
        elif shipped == start:
            is_small = before.worst_loss.high <= self._tolerated
            advice = "change nothing" if is_small else "nothing is enough"
        return Recommendation.of(
            after,
            advice=advice,
            improves=shipped != start,
            worst_loss_before=before.worst_loss,
            worst_attack_before=before.worst_attack,
            share_of=wholes[self._settings.main_harm].basis,
            cost_share_of=wholes["reward"].basis,
            max_cost=self._settings.max_cost,
            tolerated=self._tolerated,
            break_at=self._break_at if accounts else None,
            breaking_accounts=broken.breaking_accounts,
            breaking_accounts_ci=broken.breaking_accounts_ci,
            code=self._players.code(shipped),
        )


def _summary(audit: Audit, outputs: Outputs) -> AuditSummary:
    return AuditSummary.of(audit.summarise(outputs).summary)


def _first_of(summary: AuditSummary) -> str:
    assert summary.gate
    return f"{summary.gate.reasons[0]} {summary.gate.next_steps[0]}"


def _audited(audit: Audit, candidate: Candidate, outputs: Outputs) -> Audited:
    harm = audit.grid.settings.main_harm
    attempts = [
        Attempt(attack, attack, {harm: taken}, {}, True, lambda: Exceeded(worst_attack=""))
        for attack, taken in audit.losses(candidate, outputs).items()
    ]
    worst = worst_of(attempts, harm, audit.scope.looks)
    return Audited(
        learner=str(candidate.learner),
        defence=candidate.defence,
        clean_cost=audit.clean_cost(candidate, outputs).estimate(),
        worst_loss=worst.taken,
        worst_attack=worst.attempt.attack,
    )


def _tried(standing: Standing) -> Tried:
    candidate, loss = standing.candidate, standing.worst_loss
    return Tried.of(
        standing._asdict(),
        learner=str(candidate.learner),
        defence=candidate.defence,
        worst_loss=loss if math.isfinite(loss) else None,
    )


def _failures(standings: Sequence[Standing]) -> list[str]:
    failed = [_tried(one).candidate for one in standings if math.isinf(one.worst_loss)]
    advice = "Audit one of them to see why."
    return [f"The search left out {listed(failed, 3)}, whose runs failed. {advice}"] * bool(failed)
