"""The course of an audit: what is known before it, its runs, their controls, and more seeds."""

from collections.abc import Iterator
from dataclasses import replace

from mithridate.bandits.audit.analysis import TABLES, analyse
from mithridate.bandits.audit.analysis.checks import LONGER, starter_objection
from mithridate.bandits.audit.analysis.runs import LATEST_ONSET, Scope
from mithridate.bandits.audit.grid import Grid, build_grid
from mithridate.bandits.audit.jobs import DOMAIN
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.worlds.logs.validation import log_objection
from mithridate.jobs.job import Contents, Findings, Outputs, Stage
from mithridate.jobs.settings import AUTO_SEEDS
from mithridate.verdict.candidates import Objection
from mithridate.verdict.summaries.bandits import CLEAN, AuditSummary
from mithridate.verdict.wording import join_names


class AuditStudy:
    """The course of an audit.

    `plan` is the latest that was begun, and so the one that is summarised if a job fails.
    """

    contents = Contents(DOMAIN, TABLES)

    def __init__(self, plan: AuditPlan) -> None:
        self.plan = plan
        self._voids = certain_voids(plan.grid, plan.scope_after({}))
        self.jobs = [] if self.certain_void else next(plan.play({}))

    @property
    def grid(self) -> Grid:
        return self.plan.grid

    @property
    def certain_void(self) -> Objection | None:
        """Why no job is worth running, if the audit would be void on every data set."""
        voids = list(self._voids.values())
        return voids[0] if len(voids) == len(self.grid.setups) else None

    @property
    def notes(self) -> list[str]:
        scope = self.plan.scope
        notes = [note for facts in scope.data.values() for note in facts.notes]
        if self.certain_void:
            return notes
        voids = [f"This audit will be void. {void.reason}" for void in self._voids.values()]
        return [*notes, *self._segment_legend(), *voids, *forewarnings(self.grid, scope)]

    @property
    def _seeks_verdict(self) -> bool:
        return bool(self.grid.settings.fail_over)

    @property
    def _reports_segments(self) -> bool:
        return len(self.grid.defences) > 1

    def _segment_legend(self) -> Iterator[str]:
        """A result holds no cell of the data, so only the terminal names the segments."""
        for setup in self.grid.setups.values() if self._reports_segments else ():
            schema = setup.world.schema
            stored, names = schema.stored_names, schema.feature_names
            pairs = [
                f"{stored[at]} is {names[at].partition('=')[2]}"
                for at in setup.world.layout.segments
                if stored[at] != names[at]
            ]
            if pairs:
                yield f"The result gives segments by number: {', '.join(pairs)}."

    def waves(self, outputs: Outputs) -> Stage[None]:
        """Yield the audit's waves of jobs."""
        if self.certain_void:
            return
        # A log's fit may show that no verdict can be had, which saves all the runs.
        if self._seeks_verdict:
            yield self.plan.fits
            self._voids = certain_voids(self.grid, self.plan.scope_after(outputs))
        yield from self._course(outputs)

    def _course(self, outputs: Outputs) -> Stage[None]:
        if self.certain_void:
            return
        summary = yield from self._decide(outputs)
        if not summary.is_void:
            yield from self.plan.search_unnoticed(outputs)
        yield from self.plan.search_breaks(outputs)
        if summary.gate and summary.gate.status == "pass":
            yield from self.plan.search_accounts(summary.gate.limits, outputs)

    def _decide(self, outputs: Outputs) -> Stage[AuditSummary]:
        """Add seeds while they could change the outcome, and return the last summary."""
        settings = self.grid.settings
        # A paper's preset tests the paper's claims, and says nothing of what is safe to ship.
        has_controls = self._seeks_verdict or not settings.claims
        yield from self._play(self.plan, outputs)
        if has_controls:
            yield from self._lengthen(outputs)
        for seeds in AUTO_SEEDS if settings.may_add_seeds else settings.seed_counts:
            if seeds != self.plan.seeds:
                yield from self._play(replace(self.plan, seeds=seeds), outputs)
            if has_controls:
                yield from self.plan.play_controls(outputs, self._seeks_verdict)
            summary = AuditSummary.model_validate(self.plan.summarise(outputs).summary)
            is_open = summary.lacks_only_seeds if settings.may_add_seeds else not summary.is_decided
            if not is_open:
                break
        return summary

    def _play(self, plan: AuditPlan, outputs: Outputs) -> Stage[None]:
        self.plan = plan
        yield from plan.play(outputs)

    def _lengthen(self, outputs: Outputs) -> Stage[None]:
        """Play the plan again in longer runs, if a learner responds too late for its own."""
        longer = yield from self.plan.lengthened(outputs)
        if longer is not self.plan:
            yield from self._play(longer, outputs)

    def summarise(self, outputs: Outputs) -> Findings:
        """Analyse the runs, or say why none was worth starting."""
        if not self.certain_void:
            return self.plan.summarise(outputs)
        scope = self.plan.scope_after(outputs)._replace(unplayed=self._voids)
        return analyse(self.plan.runs({}), scope)


def plan_audit(settings: AuditSettings) -> AuditStudy:
    """Plan the audit that some settings ask for."""
    return AuditStudy(AuditPlan(build_grid(settings), settings.seed_counts[0]))


def certain_voids(grid: Grid, scope: Scope) -> dict[str, Objection]:
    """Say for each data set why its audit would be void whatever the runs showed."""
    voids = {}
    for data, setup in grid.setups.items():
        facts = scope.data[data]
        if objection := log_objection(data, facts.log, facts.warnings):
            voids[data] = objection
        elif (first := _first_effect(grid, data)) >= (rounds := setup.lengths[-1]):
            reason = (
                f"No poison could reach {join_names(grid.learners)} before its last choice: the "
                f"first would arrive after {first:,} rounds, and a run of {data} has {rounds:,}."
            )
            voids[data] = Objection("void", reason, LONGER)
    return voids


def forewarnings(grid: Grid, scope: Scope) -> Iterator[str]:
    """Say why no gate would pass this audit. It is still worth running, since it may fail."""
    settings = grid.settings
    for learner in scope.starters:
        yield starter_objection(learner).reason
    if not settings.fail_over:
        return
    for data, setup in grid.setups.items():
        if (first := _first_effect(grid, data)) > LATEST_ONSET * (rounds := setup.lengths[0]):
            yield (
                f"This audit cannot pass: poison first reaches the learner after {first:,} of "
                f"{rounds:,} rounds. {LONGER}"
            )
        yield from (f"This audit cannot pass. {text}" for text in scope.data[data].warnings)
    for goal in (goal for goal in settings.goals if goal not in scope.policy.limits):
        yield f"This audit cannot pass: the attacker's goal is {goal}, which has no limit."
    if settings.seeds == 1:
        yield "This audit cannot pass: one seed gives no interval."


def _first_effect(grid: Grid, data: str) -> int:
    """The first round whose choice any attack could change. With no attack, nothing is late."""
    settings, channels = grid.settings, grid.possible_channels(data)
    if list(grid.attacks) == [CLEAN]:
        return 0
    if "contexts" in channels:
        return settings.window[0]
    pacing = grid.setups[data].pacing
    # With no wait, a fake is learned from before the round that it precedes.
    is_instant = pacing.is_immediate and list(channels) != ["rewards"]
    return settings.window[0] if is_instant else pacing.arrival(settings.window[0])
