"""The recommendation in words: what to ship, what it costs, what it saves and what breaks it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mithridate.core.parts import split_spec
from mithridate.report.bandits.findings import HEADINGS
from mithridate.report.bandits.sentences import least
from mithridate.report.outcome import outcome_of
from mithridate.report.page import Bar, Bars, Block, Outcome, Panel, Table, Verbatim
from mithridate.rules.rule import RULES, split_chain
from mithridate.verdict.records import Estimate
from mithridate.verdict.summaries.hardening import Audited, Flaw, HardeningSummary, Recommendation
from mithridate.verdict.wording import listed, percent

_FLAWS: dict[Flaw, str] = {
    "void": "its audit was void",
    "too costly": "it cost more than the limit on clean traffic",
    "not clearly better": "it was not clearly better",
}
_FRESH = (
    "These figures come from seeds that the search never saw, against an attacker who rehearsed "
    "anew. Each is a share of what today's learner gets on clean traffic, so a loss includes the "
    "clean cost. Brackets hold 95% intervals."
)


@dataclass(frozen=True)
class Told:
    summary: HardeningSummary
    fix: Recommendation

    @property
    def headline(self) -> str:
        fix = self.fix
        before = f"{HEADINGS[fix.share_of]} under the worst attack"
        if not fix.improves:
            if fix.advice == "change nothing":
                return f"Change nothing. The {before} is {fix.worst_loss:.1%}."
            return f"Nothing that was tried is enough. The {before} stays {fix.worst_loss:.1%}."
        opening = "Ship" if fix.advice == "change" else "Nothing that was tried is enough. Best is"
        return (
            f"{opening} {fix.candidate}: {self._cost}, and cuts the {before} from "
            f"{fix.worst_loss_before:.1%} to {fix.worst_loss:.1%}.{self._broken_by}"
        )

    @property
    def _cost(self) -> str:
        cost, whole = self.fix.clean_cost, self.fix.cost_share_of
        if cost.high < 0:
            return f"on an ordinary day it adds {cost.times(-1):.1%} to the {whole}"
        return f"on an ordinary day it costs {cost:.1%} of the {whole}"

    @property
    def _broken_by(self) -> str:
        fix = self.fix
        if fix.break_at is None:
            return ""
        if fix.breaking_accounts is None:
            return f" On this budget, no number of accounts then takes {percent(fix.break_at)}."
        accounts = least(fix.breaking_accounts, fix.breaking_accounts_ci)
        return f" The fewest accounts that then take {percent(fix.break_at)} are {accounts}."

    @property
    def outcome(self) -> Outcome:
        """A gate judges what is recommended."""
        if self.summary.gate:
            return replace(outcome_of(self.summary.gate), headline=self.headline)
        steps = "Deploy it, and keep an audit of it in CI with --fail-over."
        if self.fix.advice == "change nothing":
            steps = "Keep an audit in CI with --fail-over."
        elif not self.fix.improves:
            steps = "Try more --trials or --seeds, a larger --max-cost, or other --tune ranges."
        return Outcome("advice", self.headline, [], [], [steps])

    @property
    def answers(self) -> dict[str, list[str]]:
        return {"What was tried?": list(self._search()), "How sure is this?": list(self._doubts())}

    @property
    def finding(self) -> list[str]:
        code = ["", *self.fix.code.splitlines()] if self.fix.code else []
        return [*self._search(), *self._doubts(), *code]

    def _search(self) -> Iterator[str]:
        _, *tried = self.summary.tried
        yield (
            f"The search tried {len(tried)} candidates, within a clean cost of "
            f"{percent(self.fix.max_cost)}, and an attacker rehearsed against "
            f"{sum(one.answered for one in tried)} that led."
        )
        if rejected := self.summary.rejected:
            yield f"Its winner was {rejected.candidate}. On fresh seeds {_FLAWS[rejected.flaw]}."
        elif not self.fix.improves:
            yield "None of them beat today's learner."

    def _doubts(self) -> Iterator[str]:
        fix = self.fix
        if fix.improves and fix.clean_cost.high > fix.max_cost:
            yield "The clean cost may be over its limit; more --seeds would tell."
        yield "An attack that was not tried may do more."
        if fix.improves and fix.defence != "none":
            yield "A defence may cost more on traffic that changes faster than this data does."

    def _rows(self) -> Iterator[tuple[str, Audited]]:
        fix = self.fix
        yield (
            "today",
            Audited(
                learner=self.summary.tried[0].learner,
                defence="none",
                clean_cost=Estimate(0.0),
                worst_loss=fix.worst_loss_before,
                worst_attack=fix.worst_attack_before,
            ),
        )
        if fix.improves:
            yield "recommended", fix
        if self.summary.rejected:
            yield "not confirmed", self.summary.rejected

    @property
    def table(self) -> Table:
        columns = ["", "learner", "defence", "worst attack", "clean cost"]
        rows = [
            [
                *(role, one.learner, one.defence, one.worst_attack),
                *(f"{share:.1%}" for share in (one.clean_cost, one.worst_loss)),
            ]
            for role, one in self._rows()
        ]
        return Table([*columns, HEADINGS[self.fix.share_of]], rows, _FRESH, labels=4)

    @property
    def picture(self) -> Bars:
        bars = [
            Bar(role.capitalize(), one.worst_attack, f"{one.worst_loss:.1%}", one.worst_loss)
            for role, one in self._rows()
        ]
        gate = self.summary.gate
        mark = gate.limits.get(self.summary.settings.harm) if gate else None
        caption = "Each bar is the worst attack." + " The red line is the limit." * (
            mark is not None
        )
        return Bars(caption, [Panel(HEADINGS[self.fix.share_of].capitalize(), bars, mark)])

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
