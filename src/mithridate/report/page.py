"""What a report is made of, and the pieces that the reports of both domains share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mithridate.verdict import ClaimVerdict, Status
from mithridate.verdict.estimates import Estimate
from mithridate.verdict.summaries.common import Claim, Gate
from mithridate.verdict.wording import join_names, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
class Bar:
    """A share with its interval. `text` is how that is written beside it."""

    label: str
    note: str
    text: str
    share: Estimate


@dataclass(frozen=True)
class Panel:
    """Some bars on one scale."""

    title: str
    bars: Sequence[Bar]
    limit: float | None = None  # where a limit lies

    def position(self, share: float) -> float:
        """Return where a share lies, from 0 to 1 along the panel's width."""
        widest = 1.25 * max(*(bar.share.mean for bar in self.bars), self.limit or 0, 1e-3)
        return min(max(share / widest, 0), 1)


@dataclass(frozen=True)
class Bars:
    """A picture that reflows to any width."""

    caption: str
    panels: Sequence[Panel]

    @property
    def is_matrix(self) -> bool:
        """Whether several panels have the same bars, which a wide screen then names only once."""
        labels = [[bar.label for bar in panel.bars] for panel in self.panels]
        return len(labels) > 1 and all(one == labels[0] for one in labels)


@dataclass(frozen=True)
class Outcome:
    """The gate's status or `harden`'s advice, as the top of a page gives it."""

    status: str
    headline: str
    reasons: Sequence[str]
    doubts: Sequence[str]  # the reasons that a first screen does not give in its picture
    next_steps: Sequence[str]


@dataclass(frozen=True)
class Finding:
    """What a study found. The terminal, Markdown and HTML all give each of its statements."""

    sentences: Sequence[str] = ()  # those that answer no question, and so come after the answers
    about: str = ""
    answers: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by question
    picture: Bars | None = None  # the terminal has the same figures in the page's table


Block = str | TextTable | Chart | Verbatim


@dataclass(frozen=True)
class Section:
    """A titled part of a page, below its main table."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False
    printed: bool = False  # whether its tables also go to the terminal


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


_HEADLINES: dict[Status, str] = {
    "pass": "No attack that was tried takes more than the limit.",
    "fail": "An attack takes more than the limit.",
    "inconclusive": "This audit cannot tell whether the loss stays within the limit.",
    "void": "This audit measured nothing, and says nothing about robustness.",
}
_MEANINGS: dict[ClaimVerdict, str] = {
    "holds": "the 95% interval lies on the claimed side",
    "holds, by less": "it lies on the claimed side, and falls short of the size claimed",
    "holds for the best seed": "some seed shows it, and the mean over seeds does not",
    "does not hold": "the run could have shown it, and its interval excludes it",
    "not testable here": "the run had too few seeds, or too little room, to show it",
    "unclear": "the interval allows both answers",
    "depends on the reading": "it holds under only some readings of the paper",
}


def gate_outcome(gate: Gate) -> Outcome:
    """Give a gate's outcome its headline."""
    return Outcome(gate.status, _headline(gate), gate.reasons, gate.doubts, gate.next_steps)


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
    return Section("The paper's claims", [*redrawn, table], printed=True)
