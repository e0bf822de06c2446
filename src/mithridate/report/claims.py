"""The section with which a paper's preset ends: its figure, and its claims with their verdicts."""

from collections.abc import Sequence

from mithridate.report.page import Block, Section, Table
from mithridate.verdict.claims import Claim, Standing

_MEANINGS: dict[Standing, str] = {
    "holds": "the 95% interval lies on the claimed side",
    "holds, by less": "it lies on the claimed side, and falls short of the size claimed",
    "holds for the best seed": "some seed shows it, and the mean over seeds does not",
    "does not hold": "the run could have shown it, and its interval excludes it",
    "not testable here": "the run had too few seeds, or too little room, to show it",
    "unclear": "the interval allows both answers",
    "depends on the reading": "it holds under only some readings of the paper",
}


def claims_section(claims: Sequence[Claim], redrawn: Sequence[Block], scope: str) -> Section:
    """`redrawn` holds the paper's figures or tables, and `scope` says what the run leaves out."""
    rows = [
        [one.source, one.claim, one.paper, one.verdict, format(one.ours, one.style)]
        for one in claims
    ]
    used = {one.verdict for one in claims}
    meanings = [f"{name.capitalize()}: {text}." for name, text in _MEANINGS.items() if name in used]
    columns = ["source", "claim", "the paper", "verdict", "this run"]
    table = Table(columns, rows, " ".join([scope, *meanings]), labels=4)
    return Section("The paper's claims", [*redrawn, table], printed=True)
