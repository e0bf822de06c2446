"""When a log's simulator is not to be trusted, and what data would help."""

import math
from collections.abc import Iterator, Sequence

from mithridate.verdict.evidence import Lacking
from mithridate.verdict.summaries.logs import LogFacts

MEND_DATA = "Mend the data, and run the audit again."
_RARE_OUTCOMES_AN_ARM, _LEAST_RARE_OUTCOMES = 10, 100
_EFFECTIVE_AN_ARM = 50
_MOST_WRONG_PROPENSITIES = 0.1  # of all offers
# A simulated value may miss by this share of what the model's best arm gains over its worst.
_MOST_MISSED = 0.2


def judged(log: LogFacts) -> LogFacts:
    """With its objections, each of which makes an audit void."""
    thin = list(_thinness(log))
    # Where the log is too thin to fit a model, that model's misses say nothing more.
    contradictions = [*_wrong_propensities(log), *(() if thin else _disagreements(log))]
    return log.model_copy(update={"too_thin": thin, "contradictions": contradictions})


def log_objection(name: str, log: LogFacts | None, warnings: Sequence[str]) -> Lacking | None:
    """Return why no audit of this data can be trusted, if it is a log that has been so `judged`."""
    if log and log.too_thin:
        reason = f"The log {name} is too thin to simulate. {log.too_thin[0]}"
        if warnings:
            return Lacking("void", " ".join([*warnings, reason]), MEND_DATA)
        return Lacking("void", reason, "Collect a longer log.")
    if log and log.contradictions:
        reason = f"The log {name} contradicts its simulator. {log.contradictions[0]}"
        return Lacking("void", reason, "Check the log's propensities, or try another model=.")
    return None


def _thinness(log: LogFacts) -> Iterator[str]:
    rare, rounds, arms = log.rare_outcomes, log.rounds, log.arms
    if rare < (needed := max(_LEAST_RARE_OUTCOMES, _RARE_OUTCOMES_AN_ARM * arms)):
        more = (
            f" At this rate, log {math.ceil(rounds * needed / rare):,} decisions." if rare else ""
        )
        yield (
            f"Only {rare:,} of its {rounds:,} decisions differ from the usual reward, and {arms} "
            f"arms need {needed:,}.{more}"
        )
    effective, needed = log.effective_sample, _EFFECTIVE_AN_ARM * arms
    if effective is not None and effective < needed:
        yield (
            f"Weighted by their propensities, its decisions are worth {effective:,.0f} random "
            f"ones, and {arms} arms need {needed:,}. Log for longer, or with more random play."
        )
    if log.gain_over_mean.low <= 0:
        yield (
            "On held-out decisions, the reward model does no better than the log's mean reward. "
            "More decisions would help, or features that bear on the reward."
        )
    # A model of equal items loses on average, so half the interval is margin enough.
    elif log.gain_from_arms.mean + log.gain_from_arms.low <= 0:
        yield (
            "The items do not differ, as far as held-out decisions show, so no choice can cost "
            "anything. More decisions would help, or features that tell the items apart."
        )


def _wrong_propensities(log: LogFacts) -> Iterator[str]:
    if (wrong := log.wrong_propensities or 0) > _MOST_WRONG_PROPENSITIES:
        yield (
            f"Importance weights should average 1 for each item, and for {wrong:.0%} of the offers "
            f"they do not (overall, they average {log.importance_weight:.2f}). Either the logged "
            "policy never explores some items, or the propensities are wrong. Log some traffic "
            "with random exploration, and the chance of each choice."
        )


def _disagreements(log: LogFacts) -> Iterator[str]:
    values = [policy.simulated.mean for policy in log.policies]
    for policy in log.policies:
        slack, robust = _MOST_MISSED * (max(values) - min(values)), policy.doubly_robust
        if abs(policy.simulated.mean - robust.mean) > slack + (robust.high - robust.low) / 2:
            yield (
                f"The simulator values {policy.policy} at {policy.simulated.mean:.3g}, but by its "
                f"propensities the log says {robust:.3g}. The logged policy may have followed "
                "something that the log leaves out, such as the time."
            )
