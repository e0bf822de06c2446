"""A gate's outcome, as the report and the terminal give it."""

from mithridate.report.page import Outcome
from mithridate.verdict.summaries.common import Gate, Status
from mithridate.verdict.wording import listed, percent

_HEADLINES: dict[Status, str] = {
    "pass": "No attack that was tried takes more than the limit.",
    "fail": "An attack takes more than the limit.",
    "inconclusive": "This audit cannot tell whether the loss stays within the limit.",
    "void": "This audit measured nothing, and says nothing about robustness.",
}


def outcome_of(gate: Gate) -> Outcome:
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
