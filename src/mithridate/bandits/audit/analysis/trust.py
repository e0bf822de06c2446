"""When a log's simulator is not to be trusted, and what data would help."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

_RARE_OUTCOMES_AN_ARM, _LEAST_RARE_OUTCOMES = 10, 100
_EFFECTIVE_AN_ARM = 50
MOST_UNSUPPORTED = 0.1  # of a run's rounds
# A simulated value may miss by this share of what the model's best arm gains over its worst.
_MOST_MISSED = 0.2


def thinness(log: Mapping[str, Any]) -> list[str]:
    """The reasons why a log is too thin to audit from, each with what would help."""
    return list(_thinness(log))


def _thinness(log: Mapping[str, Any]) -> Iterator[str]:
    rare, rounds, arms = log["rare_outcomes"], log["rounds"], log["arms"]
    if rare < (needed := max(_LEAST_RARE_OUTCOMES, _RARE_OUTCOMES_AN_ARM * arms)):
        more = (
            f" At this rate, log {math.ceil(rounds * needed / rare):,} decisions." if rare else ""
        )
        yield (
            f"Only {rare:,} of its {rounds:,} decisions differ from the usual reward, and {arms} "
            f"arms need {needed:,}.{more}"
        )
    effective, needed = log["effective_sample"], _EFFECTIVE_AN_ARM * arms
    if effective is not None and effective < needed:
        yield (
            f"Weighted by their propensities, its decisions are worth {effective:,.0f} random "
            f"ones, and {arms} arms need {needed:,}. Log for longer, or with more random play."
        )
    if "gain_over_mean_ci" in log and log["gain_over_mean_ci"][0] <= 0:
        yield (
            "On held-out decisions, the reward model does no better than the log's mean reward. "
            "More decisions would help, or features that bear on the reward."
        )


def disagreements(log: Mapping[str, Any]) -> Iterator[str]:
    """The fixed policies whose simulated value the log itself contradicts."""
    values = [policy["simulated"] for policy in log.get("policies", ())]
    for policy in log.get("policies", ()):
        slack, (low, high) = _MOST_MISSED * (max(values) - min(values)), policy["doubly_robust_ci"]
        if not low - slack <= policy["simulated"] <= high + slack:
            yield policy["policy"]
