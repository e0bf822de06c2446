"""The recommendation in words: what to ship, what it costs, what it saves and what breaks it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from mithridate.core.harms import SHARES, Harm
from mithridate.core.parts import split_spec
from mithridate.report.bandits.finding import segment_cost
from mithridate.report.outcome import outcome_of
from mithridate.report.page import Bar, Bars, Block, Finding, Outcome, Panel, Table, Verbatim
from mithridate.rules.rule import RULES, split_chain
from mithridate.verdict.records import Estimate
from mithridate.verdict.summaries.bandits import AccountsLimit, Player
from mithridate.verdict.summaries.hardening import Advice, Flaw, HardeningSummary, Recommendation
from mithridate.verdict.wording import accounts_needed, counted, listed, percent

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
_FRESH = (
    "These figures come from seeds that the search never saw, against an attacker who rehearsed "
    "anew. Each is a share of what today's learner gets on clean traffic, so a loss includes the "
    "clean cost. Brackets hold 95% intervals."
)


class _Case(NamedTuple):
    """One candidate's worst case of one harm."""

    role: str
    player: Player
    clean_cost: Estimate
    attack: str
    loss: Estimate


@dataclass(frozen=True)
class AdviceText:
    summary: HardeningSummary
    fix: Recommendation

    @property
    def headline(self) -> str:
        fix = self.fix
        if fix.improves:
            opening = (
                "Ship" if fix.advice == "change" else "Nothing that was tried is enough. Best is"
            )
            cut = fix.harms[fix.focus]
            return (
                f"{opening} {fix.candidate}: {self._cost}, and cuts the "
                f"{SHARES[cut.before.share_of].heading} under the worst attack from "
                f"{cut.before.share:.1%} to {cut.after.share:.1%}."
                f"{self._still_taken()}{self._broken_by}"
            )
        losses = listed(
            f"the {SHARES[one.before.share_of].heading} is {one.before.share:.1%}"
            for one in fix.harms.values()
        )
        return f"{_OPENINGS[fix.advice]} Under the worst attack, {losses}."

    def _still_taken(self) -> str:
        others = [
            f"the {SHARES[one.after.share_of].heading} is {one.after.share:.1%}"
            for harm, one in self.fix.harms.items()
            if harm != self.fix.focus and not one.is_tolerable
        ]
        return f" But {listed(others)}." if others else ""

    @property
    def _cost(self) -> str:
        cost, whole = self.fix.clean_cost, self.fix.cost_share_of
        if cost.high < 0:
            return f"on an ordinary day it adds {cost.times(-1):.1%} to the {whole}"
        return f"on an ordinary day it costs {cost:.1%} of the {whole}"

    @property
    def _broken_by(self) -> str:
        fix = self.fix
        if fix.break_at is None or not (fix.breaking_accounts or fix.accounts_tried):
            return ""
        return f" {accounts_needed(AccountsLimit(**dict(fix)), 'the fix')}"

    @property
    def outcome(self) -> Outcome:
        """A gate judges what is recommended."""
        if self.summary.gate:
            return replace(outcome_of(self.summary.gate), headline=self.headline)
        steps = "Deploy it, and keep an audit of it in CI with --fail-over."
        if self.fix.advice == "change nothing":
            steps = "Keep an audit in CI with --fail-over."
        elif self.fix.advice == "inconclusive":
            steps = "Audit it with --fail-over, which says how to remove each doubt."
        elif not self.fix.improves:
            steps = "Try more --trials or --seeds, a larger --max-cost, or other --tune ranges."
        return Outcome("advice", self.headline, [], [], [steps])

    def finding(self, about: str) -> Finding:
        answers = {
            "Who pays for it?": list(segment_cost(self.fix)),
            "What was tried?": list(self._search()),
            "How sure is this?": list(self._doubts()),
        }
        sentences = [sentence for answer in answers.values() for sentence in answer]
        answered = {question: answer for question, answer in answers.items() if answer}
        return Finding(sentences, about, answered, self.picture)

    def _search(self) -> Iterator[str]:
        _, *tried = self.summary.tried
        yield (
            f"The search tried {counted(len(tried), 'candidate')}, within a clean cost of "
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

    def _cases(self, harm: Harm) -> Iterator[_Case]:
        fix, change = self.fix, self.fix.harms[harm]
        today = Player(learner=self.summary.tried[0].learner, defence="none")
        yield _Case("today", today, Estimate(0.0), change.before.worst_attack, change.before.share)
        if fix.improves:
            after = change.after
            yield _Case("recommended", fix, fix.clean_cost, after.worst_attack, after.share)
        if (one := self.summary.rejected) and (worst := one.harms.get(harm)):
            yield _Case("not confirmed", one, one.clean_cost, worst.worst_attack, worst.share)

    @property
    def table(self) -> Table:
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
        return Table(columns, rows, _FRESH, labels=5)

    @property
    def picture(self) -> Bars:
        limits = self.summary.gate.limits if self.summary.gate else {}
        panels = [
            Panel(
                SHARES[change.before.share_of].heading.capitalize(),
                [
                    Bar(case.role.capitalize(), case.attack, f"{case.loss:.1%}", case.loss)
                    for case in self._cases(harm)
                ],
                limits.get(harm),
            )
            for harm, change in self.fix.harms.items()
        ]
        caption = "Each bar is the worst attack."
        return Bars(f"{caption} The red line is the limit." if limits else caption, panels)

    @property
    def deployment(self) -> list[Block]:
        fix = self.fix
        if not fix.improves:
            return []
        blocks: list[Block] = []
        if fix.learner != self.summary.tried[0].learner:
            blocks += ["Give your learner the options in this SPEC.", Verbatim(fix.learner)]
        if fix.code:
            blocks += [
                "Pass every row through the rule before the learner sees it, and teach the learner "
                "its history again through the rule, as the audit did. Between runs of your "
                "pipeline, keep its memory with rule.save(path) and Rule.load(path).",
                Verbatim(fix.code),
            ]
        links = [split_spec(link)[0] for link in split_chain(fix.defence)]
        if others := [name for name in links if name not in (*RULES, "none")]:
            blocks.append(
                f"Only the built-in rules on rows can be imported. Put {listed(others)} into your "
                "pipeline yourself, in the order of the chain."
            )
        flags = ["--learner", fix.learner, *["--defence", fix.defence] * (fix.defence != "none")]
        return [*blocks, "To audit it again, use these flags.", Verbatim(shlex.join(flags))]
