"""`harden` as a study: audit the start, search, and then audit the winner on fresh seeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from mithridate.bandits.attacks.adaptive import Adaptive
from mithridate.bandits.audit.analysis import TABLES
from mithridate.bandits.audit.breaking import fewest_accounts
from mithridate.bandits.audit.grid import build_grid
from mithridate.bandits.audit.hardening.audits import HardeningAudit, JobArena, Losses
from mithridate.bandits.audit.hardening.search import (
    Configuration,
    DefenceSearch,
    ImprovementTest,
    SearchSetup,
)
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.bandits.audit.settings import USUAL_LIMIT
from mithridate.bandits.audit.study import AuditStudy
from mithridate.core.errors import InputError
from mithridate.core.threat import HARMS, Harm
from mithridate.jobs.job import Contents, Findings, Outputs, Stage, together
from mithridate.jobs.settings import AUTO_SEEDS
from mithridate.verdict.candidates import Objection
from mithridate.verdict.estimates import MISSING
from mithridate.verdict.gate import GatePolicy, Judgement, judge
from mithridate.verdict.summaries.bandits import AccountsLimit, SegmentCost
from mithridate.verdict.summaries.studies import (
    Advice,
    AuditedCandidate,
    Flaw,
    HardeningSummary,
    HarmChange,
    Recommendation,
    RejectedCandidate,
    TriedCandidate,
)
from mithridate.verdict.wording import join_names

_STEPS = (
    "The start is audited first. The search then runs in many short waves of jobs, and an audit of "
    "its winner comes last."
)
# Lest a limit of 0 make one harm weigh infinitely.
_MIN_TOLERANCE = 1e-4
_WITH_COST = "counting the fix's clean cost"


class _FinalAudit(NamedTuple):
    """The audit of the start and the winner, who may be one and the same."""

    audit: HardeningAudit
    before: Losses  # the start's
    after: Losses  # the winner's, with its clean cost
    own: Losses  # the winner's, against its own clean runs
    flaw: Flaw | None = None

    @property
    def improves(self) -> bool:
        return len(self.audit.candidates) > 1 and not self.flaw

    @property
    def shipped(self) -> Configuration:
        return self.audit.candidates[-1 if self.improves else 0]

    def judgement(self, policy: GatePolicy) -> Judgement:
        """A fix must pass as `audit` judges it, and also with its clean cost counted as a loss."""
        if not self.improves:
            return judge(self.before.by_length, policy)
        with_cost = [
            replace(one, attempts=[replace(a, note=_WITH_COST) for a in one.attempts])
            for one in self.after.by_length
        ]
        return judge([*self.own.by_length, *with_cost], policy)


class Hardening(AuditStudy):
    """Audits the start, searches for a fix, and audits the winner on fresh seeds."""

    contents = Contents("hardening", TABLES)
    plan: HardeningAudit

    def __init__(self, settings: HardenSettings) -> None:
        search_setup = SearchSetup.of(build_grid(settings), settings.tuned)
        if not (search_setup.space.defences or search_setup.space.learner.ranges):
            raise InputError(
                "there is nothing to search: name an option with --tune, or a --defence"
            )
        setups, seeds = search_setup.grid.setups, settings.seed_counts[0]
        super().__init__(
            HardeningAudit.planned(search_setup, setups, seeds, search_setup.space.start)
        )
        # Some defaults depend on the data.
        self._settings = settings = cast("HardenSettings", search_setup.grid.settings)
        # A harm with no limit of its own is held to the loosest that was given.
        limits = settings.limits(self.plan.setup.harms)
        otherwise = max(limits.values(), default=USUAL_LIMIT)
        self._tolerated = {harm: limits.get(harm, otherwise) for harm in self.plan.setup.harms}
        self._added: dict[str, object] = {}  # to the last audit's summary, once all is done
        self._refuse_unless_gated(self.certain_void)

    @property
    def notes(self) -> list[str]:
        return super().notes if self.certain_void else [*super().notes, _STEPS]

    @property
    def _seeks_verdict(self) -> bool:
        return True

    @property
    def _reports_segments(self) -> bool:
        return True

    def _refuse_unless_gated(self, void: Objection | None) -> None:
        """With no gate, a void result would end with the status of a success."""
        if void and not self._settings.fail_over:
            raise InputError(f"the starting audit is void. {void.reason} {void.next_step}")

    def _course(self, outputs: Outputs) -> Stage[None]:
        if self.certain_void:
            self._refuse_unless_gated(self.certain_void)
            return
        yield from self._audit(self.plan, outputs)
        start = self.plan.losses(self.plan.candidates[0], outputs)
        if void := next((one.void for one in start.evidence if one.void), None):
            self._refuse_unless_gated(void)
            return
        focus = self._focus(start)
        winner, standings = yield from self._search(start, focus, outputs)
        final = yield from self._confirm(winner, focus, outputs)
        yield from final.audit.search_breaks(outputs)
        shipped, settings = final.audit.of(final.shipped), self._settings
        limits = {harm: share or USUAL_LIMIT for harm, share in self._tolerated.items()}
        if settings.break_at:
            limits = {settings.main_harm: settings.break_at}
        yield from shipped.play(outputs)
        yield from shipped.search_accounts(limits, outputs)
        accounts = fewest_accounts(shipped.accounts.values())
        judgement = final.judgement(shipped.scope_after(outputs).policy)
        rejected = None
        if final.flaw:
            harms = {harm: final.after.worst_case(harm) for harm in self._tolerated}
            rejected = RejectedCandidate(
                **dict(_audited(final, -1, outputs)), flaw=final.flaw, harms=harms
            )
        self._added = {
            **judgement._asdict(),
            "recommendation": self._recommendation(final, judgement, focus, accounts, outputs),
            "rejected": rejected,
            "tried": standings,
        }

    def _audit(self, audit: HardeningAudit, outputs: Outputs) -> Stage[None]:
        """Play it as `audit` would: long enough for its learners, and with their controls."""
        yield from self._play(audit, outputs)
        yield from self._lengthen(outputs)
        yield from self.plan.play_controls(outputs)

    def _weight(self, harm: Harm) -> float:
        return 1 / max(self._tolerated[harm], _MIN_TOLERANCE)

    def _focus(self, start: Losses) -> Harm:
        """The harm to lessen: the main one, unless that is tolerable and another is graver."""
        main, denominators = self._settings.main_harm, start.by_length[0].denominators
        for harm in (main, "reward"):
            if not denominators[harm].amount > 0:
                raise InputError(
                    f"the starting learner's {denominators[harm].basis} is not positive"
                )
        self._tolerated = {
            h: share for h, share in self._tolerated.items() if denominators[h].amount > 0
        }
        gravity = {h: start.worst_case(h).share.mean * self._weight(h) for h in self._tolerated}
        gravest = max(gravity, key=gravity.__getitem__)
        return (
            gravest if gravity[main] <= 1 < gravity[gravest] and not self._settings.harm else main
        )

    def _attacker(self, harm: Harm) -> str:
        """The attack that rehearses for a harm, or else the one that does for the main harm."""
        for name, attack in self.grid.attacks.items():
            if isinstance(attack, Adaptive) and attack.harm == harm:
                return name
        return self.plan.search_setup.attacker

    def _search(
        self, start: Losses, focus: Harm, outputs: Outputs
    ) -> Stage[tuple[Configuration, list[TriedCandidate]]]:
        """Find the candidate that keeps its gravest harm lowest, beside that harm's limit."""
        settings, attacker, judged = self._settings, self._attacker(focus), start.by_length[0]
        rounds = self.plan.setup.lengths[0]
        growth = self.plan.setup.usual_length / rounds
        units, known = {}, []
        for harm in [focus] if settings.harm else self._tolerated:
            amount = judged.denominators[harm].amount * (1 if HARMS[harm].is_share else growth)
            units[harm] = amount * self._weight(focus) / self._weight(harm)
            shares, worst = start.shares(harm), judged.worst(harm).attempt.attack
            # An attack for another harm, or the user's own, may clearly beat the rehearsed one.
            if (shares[rounds, worst] - shares[rounds, attacker]).estimate().low > 0:
                known.append(worst)
        reward = growth * self.plan.clean_reward(outputs).amount
        arena = JobArena(self.plan.for_search(), attacker, units, reward, outputs)
        pool = yield from together(map(arena.as_played, known), outputs)
        search = DefenceSearch(
            self.plan.search_setup.space, arena, settings.trials, settings.max_cost, pool
        )
        return (yield from search.winner()), search.standings()

    def _confirm(self, winner: Configuration, focus: Harm, outputs: Outputs) -> Stage[_FinalAudit]:
        """Audit the start and the winner, adding seeds where `audit` would."""
        settings, start = self._settings, self.plan.candidates[0]
        both = dict.fromkeys([start, winner])
        for seeds in AUTO_SEEDS if settings.may_add_seeds else settings.seed_counts:
            yield from self._audit(replace(self.plan.of(*both), seeds=seeds), outputs)
            audit = self.plan
            before = audit.losses(start, outputs)
            final = _FinalAudit(audit, before, before, before)
            if winner != start:
                after, own = audit.net_losses(winner, outputs), audit.losses(winner, outputs)
                final = _FinalAudit(audit, before, after, own)
                final = final._replace(flaw=self._flaw(final, focus, outputs))
            gate = final.judgement(audit.scope.policy).gate
            is_open = bool(gate and gate.more_seeds_help)
            if settings.may_add_seeds:
                is_open = is_open and gate is not None and gate.status == "inconclusive"
            elif final.flaw not in (None, "void"):
                is_open = True
            if not is_open:
                break
        return final

    def _flaw(self, final: _FinalAudit, focus: Harm, outputs: Outputs) -> Flaw | None:
        audit, before, after, own, _ = final
        # A learner can be made to look safe by making it too slow for the run.
        start, winner = audit.candidates
        is_untested = any(isinstance(one.poison, Objection) for one in own.evidence)
        if any(one.void for one in own.evidence) or (
            is_untested and winner.learner != start.learner
        ):
            return "void"
        claim = ImprovementTest(
            before.shares(focus),
            after.shares(focus),
            audit.clean_cost(winner, outputs)[0],
            (audit.setup.lengths[0], self._attacker(focus)),
            audit.scope.looks,
        )
        if flaw := claim.flaw(self._settings.max_cost):
            return flaw
        for harm, tolerated in self._tolerated.items():
            if after.worst_case(harm).share.mean > max(
                tolerated, before.worst_case(harm).share.high
            ):
                return "worse in another harm"
        return None

    def _recommendation(
        self,
        final: _FinalAudit,
        judgement: Judgement,
        focus: Harm,
        accounts: AccountsLimit | None,
        outputs: Outputs,
    ) -> Recommendation:
        before, after = final.before, final.after if final.improves else final.before
        harms = {
            harm: HarmChange(
                before=before.worst_case(harm), after=after.worst_case(harm), tolerated=tolerated
            )
            for harm, tolerated in self._tolerated.items()
        }
        main = harms[self._settings.main_harm]
        doubts = list(dict.fromkeys(_doubts(final.own if final.improves else before, harms, focus)))
        advice: Advice = "change"
        if judgement.gate and judgement.gate.status == "fail":
            advice = "nothing is enough"
        elif not final.improves:
            advice = "inconclusive" if doubts else "change nothing"
            if not all(one.is_tolerable for one in harms.values()):
                advice = "nothing is enough"
        unsearched = dict.fromkeys(("break_at", "breaking_accounts", "breaking_accounts_ci"))
        return Recommendation(
            **dict(_audited(final, -1 if final.improves else 0, outputs)),
            **dict(accounts or unsearched),
            advice=advice,
            improves=final.improves,
            focus=focus,
            harms=harms,
            doubts=doubts,
            worst_loss_before=main.before.share,
            worst_attack_before=main.before.worst_attack,
            share_of=main.before.share_of,
            cost_share_of=final.audit.clean_reward(outputs).basis,
            max_cost=self._settings.max_cost,
            tolerated=main.tolerated,
            code=final.audit.search_setup.code(final.shipped),
        )

    def summarise(self, outputs: Outputs) -> Findings:
        """Add the recommendation to the last audit, unless a job failed or the start was void."""
        findings = super().summarise(outputs)
        summary = HardeningSummary.model_validate(
            findings.summary | self._added | {"domain": self.contents.domain}
        )
        warnings = [*summary.warnings, *_failures(summary.tried)]
        return replace(
            findings, summary=summary.model_copy(update={"warnings": warnings}).as_json()
        )


def _doubts(losses: Losses, harms: dict[Harm, HarmChange], focus: Harm) -> list[str]:
    """Why small losses would earn no pass."""
    doubts = [one.reason for evidence in losses.evidence for one in evidence.objections]
    controls = (one.control.get(focus, MISSING) for one in losses.by_length)
    if not all(control.mean > harms[focus].tolerated for control in controls):
        doubts.append(f"Even an attacker with no limits took no more {focus} than is tolerated.")
    return doubts


def _audited(final: _FinalAudit, at: int, outputs: Outputs) -> AuditedCandidate:
    """Describe the start, which is at 0, or the winner."""
    audit, candidate = final.audit, final.audit.candidates[at]
    worst = (final.after if at else final.before).worst_case(audit.grid.settings.main_harm)
    cost, segment = audit.clean_cost(candidate, outputs)
    return AuditedCandidate(
        **dict(segment if at else SegmentCost()),
        learner=str(candidate.learner),
        defence=candidate.defence,
        clean_cost=cost.estimate(audit.scope.looks),
        worst_loss=worst.share,
        worst_attack=worst.worst_attack,
    )


def _failures(tried: Sequence[TriedCandidate]) -> list[str]:
    if not (failed := [one.candidate for one in tried if one.worst_loss is None]):
        return []
    return [
        f"The search left out {join_names(failed, 3)}, whose runs failed. Audit one of them to see "
        "why."
    ]
