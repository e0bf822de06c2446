"""What a report is made of, and the pieces that the reports of both domains share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from mithridate.verdict import ClaimVerdict, Status
from mithridate.verdict.estimates import Estimate
from mithridate.verdict.summaries.common import Claim, Gate
from mithridate.verdict.wording import join_names, percent, pluralise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AXIS_ENDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)


@dataclass(frozen=True)
class TextTable:
    """A table of texts. The first `labels` columns hold names, and the rest figures."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    labels: int = 1
    shades: Sequence[Sequence[float]] = ()  # for a heat map: from 0 to 1, for each figure


@dataclass(frozen=True)
class Chart:
    """A chart that is drawn only when needed, so that printing a table costs no plotting."""

    caption: str
    draw: Callable[[], "Figure"]


@dataclass(frozen=True)
class Verbatim:
    """Text that is shown as it is, such as code."""

    text: str


@dataclass(frozen=True)
class Gauge:
    """One large figure of a first screen: a share, against its limit if it has one."""

    title: str
    share: Estimate
    detail: str  # whose figure it is, and what it means in the data's own units
    limit: float | None = None
    before: Estimate | None = None  # the same share without a fix
    footnote: str = ""  # a mark on its interval

    @property
    def status(self) -> Status | None:
        """Where its interval lies against its limit. That alone never makes an audit pass."""
        if self.limit is None:
            return None
        if self.share.mean > self.limit:
            return "fail"
        return "pass" if self.share.high < self.limit else "inconclusive"

    @property
    def axis_end(self) -> float:
        """The least round share that holds its figure with its interval, and its limit."""
        before = self.before.mean if self.before else 0
        largest = max(self.share.mean, self.limit or 0, before, self.share.high)
        return next((end for end in _AXIS_ENDS if end >= largest), largest)

    def position(self, share: float) -> float:
        """Return where a share lies, from 0 to 1 along the axis."""
        return min(max(share / self.axis_end, 0), 1)

    @property
    def figure(self) -> str:
        return f"{self.share:.1%}{self.footnote}"

    @property
    def comparison(self) -> str:
        """What the figure was before, and what it may be."""
        before = [f"{self.before:.1%} today"] if self.before else []
        limit = [] if self.limit is None else [f"a limit of {percent(self.limit)}"]
        return f"against {join_names(before + limit)}" if before or limit else ""

    @property
    def statement(self) -> str:
        return f"{self.title}: {', '.join(filter(None, [self.figure, self.comparison]))}."


@dataclass(frozen=True)
class Outcome:
    """The gate's status or `harden`'s advice, as the top of a page gives it."""

    status: str
    headline: str
    reasons: Sequence[str]
    next_steps: Sequence[str]


@dataclass(frozen=True)
class Finding:
    """What a study found. The terminal, Markdown and HTML all give each of its statements."""

    sentences: Sequence[str] = ()  # those that answer no question, and so come after the answers
    about: str = ""  # the threat that it covers, or what was read
    gauges: Sequence[Gauge] = ()
    footnote: str = ""  # on the gauges
    answers: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by question


Block = str | TextTable | Chart | Verbatim


@dataclass(frozen=True)
class Section:
    """A titled part of a page, below its main table."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False
    printed: bool = False  # whether its tables also go to the terminal
    leads: bool = False  # whether it belongs on the first screen


@dataclass(frozen=True)
class Page:
    """A whole report. The terminal leaves out the sections that are not `printed`."""

    title: str
    finding: Finding
    table: TextTable
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()
    outcome: Outcome | None = None
    code: str = ""  # lines to paste, which no renderer may wrap or escape

    @property
    def charts(self) -> list[Chart]:
        return [b for section in self.sections for b in section.blocks if isinstance(b, Chart)]

    @property
    def leading_sections(self) -> list[Section]:
        return [section for section in self.sections if section.leads]

    @property
    def further_sections(self) -> list[Section]:
        """The other sections, less any chart or table that a leading one has shown."""
        shown = {_identity(block) for one in self.leading_sections for block in one.blocks}
        further = (
            replace(one, blocks=[block for block in one.blocks if _identity(block) not in shown])
            for one in self.sections
            if not one.leads
        )
        return [section for section in further if section.blocks]


def _identity(block: Block) -> str:
    return block.caption if isinstance(block, Chart) else repr(block)


_HEADLINES: dict[Status, str] = {
    "pass": "No attack that was tried takes more than the limit.",
    "fail": "An attack takes more than the limit.",
    "inconclusive": "This audit cannot tell whether the loss stays within the limit.",
    "void": "This audit measured nothing, and says nothing about robustness.",
}
_PLURAL_VERBS = {"holds": "hold", "does": "do", "depends": "depend"}
_MEANINGS: dict[ClaimVerdict, str] = {
    "holds": "the 95% interval lies on the claimed side",
    "holds, by less": "it lies on the claimed side, and falls short of the size claimed",
    "holds for the best seed": "some seed shows it, and the mean over seeds does not",
    "does not hold": "the run could have shown it, and its interval excludes it",
    "not testable here": "the run had too few seeds, or too little room, to show it",
    "unclear": "the interval allows both answers",
    "depends on the reading": "it holds under only some readings of the paper",
}


def gate_outcome(gate: Gate, gauges: Sequence[Gauge]) -> Outcome:
    """Give a gate's outcome its headline, and the reasons that the gauges do not already give."""
    is_shown = gauges and len({check.candidate for check in gate.checks}) == 1
    reasons = gate.doubts if is_shown else gate.reasons
    return Outcome(gate.status, _headline(gate), reasons, gate.next_steps)


def _headline(gate: Gate) -> str:
    """It names who went over which limit, and leaves the figures to the rest of the page."""
    failed = [check for check in gate.checks if check.status == "fail"]
    if not failed:
        return _HEADLINES[gate.status]
    names = list(dict.fromkeys(check.candidate for check in failed))
    judged = len({check.candidate for check in gate.checks})
    harms: dict[float, dict[str, None]] = {}
    for check in failed:
        harms.setdefault(check.limit, {})[check.harm] = None
    limits = ", and ".join(f"{percent(limit)} on {join_names(on)}" for limit, on in harms.items())
    if len(names) == 1:
        return f"An attack on {names[0]} takes more than the limit of {limits}."
    return f"{len(names)} of {judged} candidates fail. Attacks take more than {limits}."


def control_table(labels: Sequence[str], rows: Sequence[Sequence[str]]) -> TextTable:
    """Tabulate what the positive control took, which is the last cell of each row."""
    caption = (
        "The positive control: what an attacker with no limits takes from the same learner, "
        "undefended. A gate can pass only a limit that this goes past."
    )
    return TextTable([*labels, "taken with no limits"], rows, caption, len(labels))


def claims_section(claims: Sequence[Claim], redrawn: Sequence[Block], scope: str) -> Section:
    """Tabulate a paper's claims with their verdicts.

    `redrawn` holds the paper's figures or tables, and `scope` says what the run leaves out.
    """
    rows = [
        [one.source, one.claim, one.paper, one.verdict, format(one.ours, one.style)]
        for one in claims
    ]
    used = {one.verdict for one in claims}
    meanings = [f"{name.capitalize()}: {text}." for name, text in _MEANINGS.items() if name in used]
    columns = ["source", "claim", "the paper", "verdict", "this run"]
    table = TextTable(columns, rows, " ".join([scope, *meanings]), labels=4)
    return Section("The paper's claims", [*redrawn, table], printed=True, leads=True)


def tally_claims(claims: Sequence[Claim]) -> str:
    """Say how often each verdict was given."""
    counts = Counter(one.verdict for one in claims)
    tally = join_names(_count_verdict(name, counts[name]) for name in _MEANINGS if name in counts)
    if not tally:
        return "This run tests none of the paper's claims."
    return f"Of {pluralise(len(claims), 'claim')}, {tally}."


def _count_verdict(verdict: ClaimVerdict, count: int) -> str:
    """Make a verdict a clause, such as `2 do not hold`."""
    first, _, rest = verdict.replace(",", "").partition(" ")
    if first not in _PLURAL_VERBS:
        return f"{count} {'is' if count == 1 else 'are'} {verdict}"
    return f"{count} {first if count == 1 else _PLURAL_VERBS[first]} {rest}".rstrip()
