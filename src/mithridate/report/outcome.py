"""A gate's outcome, as the report and the terminal give it."""

from collections.abc import Mapping
from typing import Any

from mithridate.report.page import Outcome

_HEADLINES = {
    "pass": "No attack that was tried takes more than the limit.",
    "fail": "An attack takes more than the limit.",
    "inconclusive": "This audit cannot tell whether the loss stays within the limit.",
    "void": "This audit measured nothing, and says nothing about robustness.",
}


def outcome_of(summary: Mapping[str, Any]) -> Outcome | None:
    if gate := summary.get("gate"):
        return Outcome(
            gate["status"], _HEADLINES[gate["status"]], gate["reasons"], gate["next_steps"]
        )
    return None
