"""A candidate is a learner with its defence: what one would ship. Each harm has its worst case."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from mithridate.core.harms import Harm
from mithridate.verdict.evidence import Evidence
from mithridate.verdict.records import MISSING, Estimate
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.common import Basis, Exceeded, WorstCase

Key = TypeVar("Key")


class Whole(NamedTuple):
    """What a harm is a share of. A share means nothing unless the amount is positive."""

    basis: Basis
    amount: float
    most: float = math.inf  # of the share

    def share(self, harm: Estimate) -> Estimate:
        return harm.times(1 / self.amount).within(most=self.most) if self.amount > 0 else MISSING


def reward_whole(reward: Whole, gain: float, share_of: str | None, limit: float | None) -> Whole:
    """The gain over random play stands in for a reward that would let random play pass."""
    lets_random_pass = limit is not None and gain <= limit * reward.amount
    if share_of == "gain" or reward.amount <= 0 or lets_random_pass:
        return Whole("gain", gain)
    return reward


@dataclass(frozen=True)
class Attempt(Generic[Key]):
    """One attack on one candidate. `key` is what its domain knows that combination by."""

    key: Key
    attack: str
    taken: Mapping[Harm, Samples]  # against the clean twin, in the harm's own units
    kept: Mapping[Harm, Samples]  # what the owner is left with; more is better
    acted: bool  # whether its poison arrived in time
    described: Callable[[], Exceeded]  # for the JSON, should it fail the gate


class Worst(NamedTuple, Generic[Key]):
    """The attempt that took most, and what the worst of all the attempts takes."""

    attempt: Attempt[Key]
    taken: Estimate
    comparisons: int  # for the interval of any other figure of that attempt


def worst_of(attempts: Sequence[Attempt[Key]], harm: Harm, looks: int) -> Worst[Key]:
    """Each end of its interval is the highest of all the attempts' ends.

    Picking the highest flatters the lower end, which is therefore widened by Bonferroni's rule
    for the attempts that could be the worst. The upper end needs no such correction, but it is
    widened as for two, because losses have a long tail of bad seeds.
    """
    attempt = max(attempts, key=lambda one: one.taken[harm].mean)
    mean, above = attempt.taken[harm].mean, min(len(attempts), 2) * looks
    each = [one.taken[harm].estimate(above) for one in attempts]
    if not all(taken.interval for taken in each):
        return Worst(attempt, Estimate(mean), above)
    surely = max(taken.low for taken in each)
    rivals = [one for one, taken in zip(attempts, each, strict=True) if taken.high >= surely]
    below = max(above, looks * len(rivals))
    low = max(one.taken[harm].estimate(below).low for one in rivals)
    return Worst(attempt, Estimate(mean, (low, max(taken.high for taken in each))), below)


@dataclass(frozen=True, eq=False)
class Candidate(Generic[Key]):
    """Under one threat. It has attempts and evidence unless none of its attacked runs finished."""

    name: str
    attempts: Sequence[Attempt[Key]] = ()
    evidence: Evidence | None = None
    wholes: Mapping[Harm, Whole] = field(default_factory=dict)
    missing: int = 0  # runs that were planned and did not finish
    looks: int = 1  # how often `--seeds auto` may look at the results
    # What the loss of reward is a share of however the rewards are shifted. Both must agree.
    unshifted: Whole | None = None

    @cached_property
    def _worst(self) -> dict[Harm, Worst[Key]]:
        return {harm: worst_of(self.attempts, harm, self.looks) for harm in self.wholes}

    def worst(self, harm: Harm) -> Worst[Key]:
        return self._worst[harm]

    def worst_case(self, harm: Harm) -> WorstCase:
        worst, whole = self.worst(harm), self.wholes[harm]
        return WorstCase(
            worst_attack=worst.attempt.attack,
            taken=worst.taken,
            share=whole.share(worst.taken),
            share_of=whole.basis,
        )
