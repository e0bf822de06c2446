"""What a report is made of. All text is plain text; the renderers escape it."""

from collections.abc import Callable, Sequence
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


@dataclass(frozen=True)
class Chart:
    """Drawn only when needed, so that printing a table costs no plotting."""

    caption: str
    draw: Callable[[], "Figure"]


@dataclass(frozen=True)
class Verbatim:
    text: str


Block = str | Table | Chart | Verbatim


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """`finding` (its first sentence is the headline) and `table` also go to the terminal."""

    title: str
    finding: Sequence[str]
    table: Table
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()

    @property
    def charts(self) -> list[Chart]:
        return [b for section in self.sections for b in section.blocks if isinstance(b, Chart)]
