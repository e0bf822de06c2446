"""The look that all charts share. Figures are made without pyplot, so no global state changes."""

import io
import math
from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import LineStyleType

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
CONTROL_COLOUR = "#8a8f98"
_DASHES: "Sequence[LineStyleType]" = ("-", "--", ":", "-.", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)))


def colour(index: int) -> str:
    """Return the nth colour of the palette, which repeats."""
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> "LineStyleType":
    """Return the nth style of line, which tells apart lines of one colour."""
    return _DASHES[index % len(_DASHES)]


def escape_label(text: str, width: int = 48) -> str:
    """Wrap a user's text for a label, and keep it from being read as a formula."""
    return fill(text, width).replace("$", r"\$")


def panels(
    titles: Sequence[str], columns: int = 2, height: float = 3.0, share_y: bool = True
) -> tuple["Figure", list["Axes"]]:
    """Make a figure as wide as the page, with one titled panel for each title."""
    from matplotlib.figure import Figure

    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(9.5, height * rows), layout="constrained")
    axes: list[Axes] = []
    for index, title in enumerate(titles):
        shared = axes[0] if axes and share_y else None
        panel = figure.add_subplot(rows, columns, index + 1, sharey=shared)
        panel.set_title(escape_label(title, 100 // columns), fontsize=10, loc="left")
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
        panel.locator_params(nbins=5)
        axes.append(panel)
    return figure, axes


def band(
    panel: "Axes",
    x: ArrayLike,
    mean: ArrayLike,
    half: ArrayLike,
    label: str,
    shade: str,
    style: "LineStyleType" = "-",
) -> None:
    """Draw a mean with its interval, which reaches `half` to either side."""
    middle, spread = np.asarray(mean, dtype=float), np.asarray(half, dtype=float)
    panel.plot(x, middle, linestyle=style, color=shade, label=escape_label(label), linewidth=1.6)
    panel.fill_between(x, middle - spread, middle + spread, color=shade, alpha=0.1, linewidth=0)


def legend(figure: "Figure") -> None:
    """Add one legend under all panels."""
    handles = (line for panel in figure.axes for line in panel.get_legend_handles_labels()[0])
    lines = {line.get_label(): line for line in handles}
    if lines:
        columns = max(1, min(len(lines), 110 // (max(len(str(name)) for name in lines) + 8)))
        text_lines = sum(str(name).count("\n") + 1 for name in lines)
        figure.set_figheight(figure.get_figheight() + 0.22 * (math.ceil(text_lines / columns) - 1))
        figure.legend(
            handles=list(lines.values()), loc="outside lower center", ncols=columns, frameon=False
        )


def to_svg(figure: "Figure", salt: str) -> str:
    """Render SVG for a page. The salt keeps its ids repeatable and apart from other charts'."""
    from matplotlib import rc_context

    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}):
        figure.savefig(
            text,
            format="svg",
            metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
        )
    return text.getvalue()[text.getvalue().index("<svg") :]
