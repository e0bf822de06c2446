"""What the reports of both domains share: the outcome, the positive control and the claims."""

from collections.abc import Sequence

from mithridate.report.page import Block, Outcome, Section, Table
from mithridate.verdict.claims import Claim, Standing
from mithridate.verdict.summaries.common import Gate, Status
from mithridate.verdict.wording import listed, percent

_HEADLINES: dict[Status, str] = {
    "pass": "No attack that was tried takes more than the limit.",
    "fail": "An attack takes more than the limit.",
    "inconclusive": "This audit cannot tell whether the loss stays within the limit.",
    "void": "This audit measured nothing, and says nothing about robustness.",
}
_MEANINGS: dict[Standing, str] = {
    "holds": "the 95% interval lies on the claimed side",
    "holds, by less": "it lies on the claimed side, and falls short of the size claimed",
    "holds for the best seed": "some seed shows it, and the mean over seeds does not",
    "does not hold": "the run could have shown it, and its interval excludes it",
    "not testable here": "the run had too few seeds, or too little room, to show it",
    "unclear": "the interval allows both answers",
    "depends on the reading": "it holds under only some readings of the paper",
}


def outcome_of(gate: Gate) -> Outcome:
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
    limits = ", and ".join(f"{percent(limit)} on {listed(on)}" for limit, on in harms.items())
    if len(names) == 1:
        return f"An attack on {names[0]} takes more than the limit of {limits}."
    return f"{len(names)} of {judged} candidates fail. Attacks take more than {limits}."


def control_table(labels: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Tabulate what the positive control took, which is the last cell of each row."""
    caption = (
        "The positive control: what an attacker with no limits takes from the same learner, "
        "undefended. A gate can pass only a limit that this goes past."
    )
    return Table([*labels, "taken with no limits"], rows, caption, len(labels))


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
