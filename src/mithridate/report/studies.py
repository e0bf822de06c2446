"""The reports of `harden` and `compare`."""

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from mithridate.core.parts import split_spec
from mithridate.core.threat import HARMS, SHARES, Harm
from mithridate.report import bandits, charts
from mithridate.report.bandits.finding import describe_segment_cost
from mithridate.report.page import (
    Block,
    Chart,
    Finding,
    Gauge,
    Outcome,
    Page,
    Section,
    TextTable,
    Verbatim,
    gate_outcome,
)
from mithridate.report.render import render_text
from mithridate.rules import split_chain
from mithridate.rules.builtin import RULES
from mithridate.verdict.estimates import Estimate, format_figure
from mithridate.verdict.summaries.bandits import CLEAN, AccountsLimit, Player
from mithridate.verdict.summaries.common import WorstCase
from mithridate.verdict.summaries.studies import (
    Advice,
    Change,
    Changes,
    ChangeStatus,
    Flaw,
    HardeningSummary,
    Recommendation,
    RejectedCandidate,
    TriedCandidate,
)
from mithridate.verdict.wording import capitalise, describe_accounts, join_names, percent, pluralise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNFINISHED = "A job failed, so the search did not finish. This is the last audit that it began."
_FLAWS: dict[Flaw, str] = {
    "void": "its audit could not have shown a loss",
    "too costly": "it cost more than the limit on clean traffic",
    "not clearly better": "it was not clearly better",
    "worse in another harm": "it let an attacker take more of another harm",
}
_OPENINGS: dict[Advice, str] = {
    "change nothing": "Change nothing.",
    "nothing is enough": "Nothing that was tried is enough.",
    "inconclusive": "This search cannot tell whether a change is needed.",
}
_DEPLOY = "Deploy it, put it into your audit as its learner and defence, and keep that audit in CI."
_FRESH = (
    "These figures come from seeds that the search never saw, against an attacker who rehearsed "
    "anew. Each is a share of what today's learner gets on clean traffic, so a loss includes the "
    "clean cost. Brackets hold 95% intervals."
)
_CAPTION = (
    "Lower and further left is better, and the dashed line is the limit on the clean cost. An "
    "attacker rehearsed against the filled points. A hollow one met only attacks that were made "
    "for others, often on one seed, so it may lose much more. These are the search's own figures, "
    "on which luck flatters the leaders."
)
_MARKERS = "osD"

_HEADLINES: dict[ChangeStatus, str] = {
    "pass": "The new learner is nowhere clearly worse, and a loss over the limit is ruled out.",
    "worse": "The new learner clearly does worse than the old one.",
    "inconclusive": "These audits cannot tell whether the new learner is worse.",
    "void": "An audit measured nothing, so the comparison says nothing.",
}


def hardening_page(summary: HardeningSummary, tables: Mapping[str, pd.DataFrame]) -> Page:
    """Build the report of `harden`: its advice, above the sections of its last audit."""
    page, title = bandits.audit_page(summary, tables), summary.settings.title or "Mithridate harden"
    if summary.is_void and summary.recommendation is None:
        return replace(page, title=title)
    if summary.recommendation is None or not page.finding.answers:
        return replace(page, title=title, finding=Finding([_UNFINISHED]))
    advised = _AdviceText(summary, summary.recommendation)
    chart = Chart(_CAPTION, partial(_draw_tried, summary, summary.recommendation))
    further = [section for section in page.sections if not section.leads]
    sections = [
        Section("How to deploy it", advised.deployment),
        Section("All that was tried", [chart]),
        Section("Each candidate's figures", [_tried_table(summary)], folded=True),
    ]
    return Page(
        title,
        advised.finding(page.finding.about),
        advised.table,
        [*sections, *further],
        outcome=advised.outcome,
        code=summary.recommendation.code,
    )


def comparison_text(found: Mapping[str, Any]) -> str:
    """Render the JSON object of `compare` for the terminal."""
    changes = Changes.model_validate(found)
    rows = [
        [
            *(f"{row.old} → {row.new}", f"{row.data}, {row.rounds:,} rounds", _traffic(row)),
            *(row.harm, row.outcome),
            format_figure(row.old_amount, style=HARMS[row.harm].style),
            format_figure(row.new_amount, style=HARMS[row.harm].style),
            format(row.change, HARMS[row.harm].style),
        ]
        for row in changes.comparisons
    ]
    columns = ["learners", "data", "traffic", "harm", "outcome", "old", "new", "change"]
    caption = (
        "Paired by seed. The 95% intervals are widened, so that they hold for all rows at once."
    )
    finding = [f"{changes.status.upper()}: {_HEADLINES[changes.status]}", *changes.reasons]
    return render_text(Page("", Finding(finding), TextTable(columns, rows, caption, labels=5)))


class _HarmRow(NamedTuple):
    """One candidate's worst case of one harm."""

    role: str
    player: Player
    clean_cost: Estimate
    attack: str
    loss: Estimate


@dataclass(frozen=True)
class _AdviceText:
    """Words and pictures what `harden` recommends."""

    summary: HardeningSummary
    fix: Recommendation

    @property
    def headline(self) -> str:
        fix = self.fix
        if fix.improves:
            opening = (
                "Ship" if fix.advice == "change" else "Nothing that was tried is enough. Best is"
            )
            heading = SHARES[fix.harms[fix.focus].before.share_of].heading
            return f"{opening} {fix.candidate}, which cuts the {heading}.{self._still_taken()}"
        losses = join_names(_describe_share(one.before) for one in fix.harms.values())
        return f"{_OPENINGS[fix.advice]} Under the worst attack, {losses}."

    def _still_taken(self) -> str:
        others = [
            _describe_share(one.after)
            for harm, one in self.fix.harms.items()
            if harm != self.fix.focus and not one.is_tolerable
        ]
        return f" But {join_names(others)}." if others else ""

    def _broken_by(self) -> Iterator[str]:
        fix = self.fix
        if fix.break_at is not None and (fix.breaking_accounts or fix.accounts_tried):
            victim = "the fix" if fix.improves else "today's learner"
            yield describe_accounts(AccountsLimit(**dict(fix)), victim)

    @property
    def _unconfirmed(self) -> RejectedCandidate | None:
        """The search's winner, if it alone is tolerable, and yet not clearly better."""
        fix, rejected = self.fix, self.summary.rejected
        if fix.advice != "nothing is enough" or not rejected or not rejected.harms:
            return None
        is_tolerable = all(
            worst.share.high <= fix.harms[harm].tolerated for harm, worst in rejected.harms.items()
        )
        return rejected if is_tolerable and rejected.flaw == "not clearly better" else None

    @property
    def outcome(self) -> Outcome:
        """A gate judges what is recommended."""
        if winner := self._unconfirmed:
            gate = self.summary.gate
            headline = (
                f"No fix was confirmed. The best, {winner.candidate}, stayed within the limit, but "
                "the losses are too uncertain to show that it is better."
            )
            step = "Put it into your audit as its learner and defence, since it may pass."
            return Outcome(gate.status if gate else "advice", headline, [], [step])
        if gate := self.summary.gate:
            outcome = replace(gate_outcome(gate, list(self._gauges())), headline=self.headline)
            if gate.status == "pass" and self.fix.improves:
                return replace(outcome, next_steps=[_DEPLOY])
            return outcome
        steps = "Deploy it, and keep an audit of it in CI with --fail-over."
        if self.fix.advice == "change nothing":
            steps = "Keep an audit in CI with --fail-over."
        elif self.fix.advice == "inconclusive":
            steps = "Audit it with --fail-over, which says how to remove each doubt."
        elif not self.fix.improves:
            steps = "Try more --trials or --seeds, a larger --max-cost, or other --tune ranges."
        return Outcome("advice", self.headline, [], [steps])

    def finding(self, about: str) -> Finding:
        answers = {
            "How many accounts break it?": list(self._broken_by()),
            "What was tried?": list(self._search()),
            "How sure is this?": list(self._doubts()),
        }
        answered = {question: answer for question, answer in answers.items() if answer}
        return Finding(about=about, gauges=list(self._gauges()), footnote=_FRESH, answers=answered)

    def _search(self) -> Iterator[str]:
        _, *tried = self.summary.tried
        yield (
            f"The search tried {pluralise(len(tried), 'candidate')}, within a clean cost of "
            f"{percent(self.fix.max_cost)}, and an attacker rehearsed against "
            f"{sum(one.answered for one in tried)} that led."
        )
        if rejected := self.summary.rejected:
            yield f"Its winner was {rejected.candidate}. On fresh seeds {_FLAWS[rejected.flaw]}."
        elif not self.fix.improves:
            yield "None of them beat today's learner."

    def _doubts(self) -> Iterator[str]:
        fix = self.fix
        yield from fix.doubts
        if fix.improves and fix.clean_cost.high > fix.max_cost:
            yield "The clean cost may be over its limit; more --seeds would tell."
        yield "An attack that was not tried may do more."
        if fix.improves and fix.defence != "none":
            yield "A defence may cost more on traffic that changes faster than this data does."

    def _cases(self, harm: Harm) -> Iterator[_HarmRow]:
        fix, change = self.fix, self.fix.harms[harm]
        today = Player(learner=self.summary.tried[0].learner, defence="none")
        yield _HarmRow(
            "today", today, Estimate(0.0), change.before.worst_attack, change.before.share
        )
        if fix.improves:
            after = change.after
            yield _HarmRow("recommended", fix, fix.clean_cost, after.worst_attack, after.share)
        if (one := self.summary.rejected) and (worst := one.harms.get(harm)):
            yield _HarmRow("not confirmed", one, one.clean_cost, worst.worst_attack, worst.share)

    @property
    def table(self) -> TextTable:
        columns = ["harm", "", "learner", "defence", "worst attack", "clean cost", "taken"]
        rows = [
            [
                SHARES[change.before.share_of].heading,
                *(case.role, case.player.learner, case.player.defence, case.attack),
                *(f"{share:.1%}" for share in (case.clean_cost, case.loss)),
            ]
            for harm, change in self.fix.harms.items()
            for case in self._cases(harm)
        ]
        return TextTable(columns, rows, "Each harm, before the fix and after it.", labels=5)

    def _gauges(self) -> Iterator[Gauge]:
        fix = self.fix
        limits = self.summary.gate.limits if self.summary.gate else {}
        for harm, change in fix.harms.items():
            worst = change.after if fix.improves else change.before
            yield Gauge(
                capitalise(SHARES[worst.share_of].heading),
                worst.share,
                f"The worst attack is {worst.worst_attack}.",
                limits.get(harm),
                before=change.before.share if fix.improves else None,
            )
        if fix.improves:
            cost = (
                f"This is the share of the {fix.cost_share_of} that the fix costs with no attack."
            )
            detail = " ".join([cost, *describe_segment_cost(fix)])
            yield Gauge("Clean cost", fix.clean_cost, detail, fix.max_cost)

    @property
    def deployment(self) -> list[Block]:
        fix = self.fix
        if not fix.improves:
            return []
        blocks: list[Block] = []
        if fix.learner != self.summary.tried[0].learner:
            blocks += ["Give your learner the options in this SPEC.", Verbatim(fix.learner)]
        if fix.code:
            blocks.append(
                "Pass every row through the rule before the learner sees it, and teach the learner "
                "its history again through the rule, as the audit did. Between runs of your "
                "pipeline, keep its memory with rule.save(path) and Rule.load(path)."
            )
        links = [split_spec(link)[0] for link in split_chain(fix.defence)]
        if others := [name for name in links if name not in (*RULES, "none")]:
            blocks.append(
                f"Only the built-in rules on rows can be imported. Put {join_names(others)} into "
                "your pipeline yourself, in the order of the chain."
            )
        flags = ["--learner", fix.learner]
        if fix.defence != "none":
            flags += ["--defence", fix.defence]
        return [*blocks, "To audit it again, use these flags.", Verbatim(shlex.join(flags))]


def _describe_share(case: WorstCase) -> str:
    return f"the {SHARES[case.share_of].heading} is {case.share:.1%}"


def _tried_table(summary: HardeningSummary) -> TextTable:
    ranked = sorted(summary.tried, key=lambda one: (-one.seeds, _or_last(one.worst_loss)))
    rows = [
        [
            *(one.learner, one.defence, "yes" if one.answered else "no", str(one.seeds)),
            *(format_figure(share, style=".1%") for share in (one.clean_cost, one.worst_loss)),
        ]
        for one in ranked
    ]
    columns = ["learner", "defence", "rehearsed against", "seeds", "clean cost", "worst loss"]
    return TextTable(columns, rows, "The search's own figures. They are no evidence.", labels=3)


def _or_last(loss: float | None) -> float:
    return math.inf if loss is None else loss


def _kind(one: TriedCandidate) -> str:
    if one.defence == "none":
        return "no defence"
    return "a chain" if "+" in one.defence else split_spec(one.defence)[0]


def _draw_tried(summary: HardeningSummary, fix: Recommendation) -> "Figure":
    from matplotlib.ticker import PercentFormatter

    drawing, [panel] = charts.panels([""], height=4.5)
    measured = [one for one in summary.tried if one.worst_loss is not None]
    for at, kind in enumerate(dict.fromkeys(map(_kind, measured))):
        points, shade = [one for one in measured if _kind(one) == kind], charts.colour(at)
        panel.scatter(
            [one.clean_cost or 0 for one in points],
            [one.worst_loss or 0 for one in points],
            marker=_MARKERS[at // len(charts.COLOURS) % len(_MARKERS)],
            edgecolors=shade,
            facecolors=[shade if one.answered else "none" for one in points],
            label=charts.escape_label(kind),
        )
    names = {fix.candidate: "recommended", summary.tried[0].candidate: "today"}
    for one in (one for one in measured if one.candidate in names):
        panel.annotate(
            names[one.candidate],
            (one.clean_cost or 0, one.worst_loss or 0),
            xytext=(-24, 14),
            textcoords="offset points",
            ha="right",
            arrowprops={"arrowstyle": "-"},
        )
    panel.axvline(fix.max_cost, color=charts.CONTROL_COLOUR, linestyle="--")
    panel.margins(0.15)
    panel.set(
        xlabel="clean cost",
        ylabel=f"{SHARES[fix.harms[fix.focus].before.share_of].heading} at worst",
    )
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    charts.legend(drawing)
    return drawing


def _traffic(row: Change) -> str:
    if row.new_attack == CLEAN:
        return "clean"
    attacks = " → ".join(dict.fromkeys([row.old_attack, row.new_attack]))
    return f"{attacks} (epsilon {row.epsilon:g}, budget {row.budget:,})"
