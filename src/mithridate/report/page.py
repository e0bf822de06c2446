"""What a report is made of. All text is plain text; the renderers escape it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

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
    """`length` and `bounds` are shares of the picture's width."""

    label: str
    text: str
    length: float
    bounds: tuple[float, float] | None
    is_control: bool = False


@dataclass(frozen=True)
class Bars:
    """A picture that reflows to any width: panels by title, and in each, bars by heading."""

    caption: str
    panels: Mapping[str, Mapping[str, Sequence[Bar]]]
    mark: float | None = None  # where a limit lies


@dataclass(frozen=True)
class Outcome:
    status: str
    headline: str
    reasons: Sequence[str]
    next_steps: Sequence[str]


@dataclass(frozen=True)
class FirstScreen:
    """What someone who decides on a launch needs, in plain words."""

    answers: Mapping[str, Sequence[str]]  # by question
    picture: Bars | None


Block = str | Table | Chart | Verbatim


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False


@dataclass(frozen=True)
class Page:
    """`finding` (its first sentence is the headline) and `table` also go to the terminal."""

    title: str
    finding: Sequence[str]
    table: Table
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()
    outcome: Outcome | None = None
    first_screen: FirstScreen | None = None

    @property
    def charts(self) -> list[Chart]:
        return [b for section in self.sections for b in section.blocks if isinstance(b, Chart)]
