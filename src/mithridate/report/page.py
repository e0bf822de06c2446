"""What a report is made of. All text is plain text; the renderers escape it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mithridate.verdict.records import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold names and are set left; the rest hold figures."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    labels: int = 1
    shades: Sequence[Sequence[float]] = ()  # for a heat map: from 0 to 1, for each figure


@dataclass(frozen=True)
class Chart:
    """Drawn only when needed, so that printing a table costs no plotting."""

    caption: str
    draw: Callable[[], "Figure"]


@dataclass(frozen=True)
class Verbatim:
    text: str


@dataclass(frozen=True)
class Bar:
    label: str
    note: str
    text: str
    share: Estimate


@dataclass(frozen=True)
class Panel:
    title: str
    bars: Sequence[Bar]
    mark: float | None = None  # where a limit lies

    def place(self, share: float) -> float:
        """As a share of the panel's width."""
        widest = 1.25 * max(*(bar.share.mean for bar in self.bars), self.mark or 0, 1e-3)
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


Block = str | Table | Chart | Verbatim


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False
    printed: bool = False  # whether its tables also go to the terminal


@dataclass(frozen=True)
class Page:
    """The terminal shows all but the sections, and of those only the ones that are `printed`."""

    title: str
    finding: Finding
    table: Table
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()
    outcome: Outcome | None = None
    code: str = ""  # lines to paste, which no renderer may wrap or escape

    @property
    def charts(self) -> list[Chart]:
        return [b for section in self.sections for b in section.blocks if isinstance(b, Chart)]
