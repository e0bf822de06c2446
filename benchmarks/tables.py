"""Tables in Markdown, as the page of results takes them."""

from collections.abc import Iterable, Sequence


def format_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(format_row(*line) for line in lines)


def print_headings(*headings: str) -> None:
    """Begin a table, whose rows are printed as they are measured."""
    print(f"\n{format_table(headings, [])}", flush=True)


def print_row(*cells: object) -> None:
    print(format_row(*cells), flush=True)
