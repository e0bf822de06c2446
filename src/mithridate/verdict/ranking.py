"""Which candidate to ship, and what a defence costs and saves."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Generic, NamedTuple

from mithridate.core.harms import Harm
from mithridate.verdict.candidates import Candidate, Key
from mithridate.verdict.records import MISSING, Estimate
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.common import LeadOutcome


class Lead(NamedTuple, Generic[Key]):
    """The paired difference in what two candidates keep, each under its own worst attack."""

    ahead: Key
    behind: Key
    lead: Estimate
    outcome: LeadOutcome


def ranked(candidates: Sequence[Candidate[Key]], harm: Harm) -> list[Candidate[Key]]:
    """By what is kept and not by what is lost, or a learner that never learns would win.

    One with a failed run comes last, lest it win for having been spared an attack or a bad seed.
    """
    return sorted(
        (one for one in candidates if one.attempts),
        key=lambda one: (one.missing > 0, -one.worst(harm).attempt.kept[harm].mean),
    )


def leads(order: Sequence[Candidate[Key]], harm: Harm) -> Iterator[Lead[Key]]:
    """For every pair, the leader's first. The intervals hold for all pairs at once."""
    for ahead, behind in combinations(order, 2):
        ours, theirs = ahead.worst(harm), behind.worst(harm)
        together = max(ours.comparisons, theirs.comparisons) * math.comb(len(order), 2)
        lead = ours.attempt.kept[harm].less(theirs.attempt.kept[harm]).estimate(together)
        outcome = "incomplete" if behind.missing else outcome_of(lead)
        yield Lead(ours.attempt.key, theirs.attempt.key, lead, outcome)


def outcome_of(lead: Estimate) -> LeadOutcome:
    return "decided" if lead.low > 0 or lead.high < 0 else "too close to call"


def clean_cost(defended: Samples, bare: Samples, looks: int) -> Estimate:
    """The share of the undefended learner's clean reward that a defence gives up."""
    if not (whole := abs(bare.mean)) > 0:
        return MISSING
    return bare.less(defended).times(1 / whole).estimate(looks)
