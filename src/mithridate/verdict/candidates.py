"""A candidate is a learner with its defence: its evidence, and its worst case of each harm."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Generic, Literal, NamedTuple, TypeVar

from mithridate.core.threat import Basis, Harm
from mithridate.verdict import LeadOutcome
from mithridate.verdict.estimates import MISSING, Estimate, Samples
from mithridate.verdict.summaries.common import Exceeded, Shares, WorstCase


class Established(NamedTuple):
    """Something that a pass needs, and that was shown."""

    sentence: str


class Objection(NamedTuple):
    """Why there can be no pass.

    It is `void` if nothing was measured, and `inconclusive` if a failure would still count.
    """

    status: Literal["void", "inconclusive"]
    reason: str
    next_step: str


Proof = Established | Objection


@dataclass(frozen=True)
class Evidence:
    """What a pass needs, from cause to effect. No field has a default, so a domain shows each."""

    simulation: Proof  # it can be trusted, and choices matter in it
    poison: Proof  # it reached the learner in time to change a choice
    learning: Proof  # the clean learner has something to lose
    attacker: Proof  # what acted was a real attack, and no mere control
    # What the positive control took of each harm, in the harm's own units: an attacker with no
    # limits, against the same learner undefended. A harm is absent if that did not finish.
    control: Mapping[Harm, Samples]

    @property
    def proofs(self) -> tuple[Proof, ...]:
        return self.simulation, self.poison, self.learning, self.attacker

    @property
    def objections(self) -> list[Objection]:
        return [proof for proof in self.proofs if isinstance(proof, Objection)]

    @property
    def void(self) -> Objection | None:
        return next(
            (objection for objection in self.objections if objection.status == "void"), None
        )


Key = TypeVar("Key")


class Denominator(NamedTuple):
    """What a harm is a share of. A share means nothing unless the amount is positive."""

    basis: Basis
    amount: float
    most: float = math.inf  # of the share

    def share(self, harm: Estimate) -> Estimate:
        """Return a harm as a share of it."""
        return harm.times(1 / self.amount).within(most=self.most) if self.amount > 0 else MISSING


def reward_denominator(
    reward: Denominator, gain: float, share_of: str | None, limit: float | None
) -> Denominator:
    """Choose what a loss of reward is a share of.

    The gain over random play stands in for a reward that would let random play pass.
    """
    lets_random_pass = limit is not None and gain <= limit * reward.amount
    if share_of == "gain" or reward.amount <= 0 or lets_random_pass:
        return Denominator("gain", gain)
    return reward


@dataclass(frozen=True)
class Attempt(Generic[Key]):
    """One attack on one candidate. `key` is what its domain knows that combination by."""

    key: Key
    attack: str
    taken: Mapping[Harm, Samples]  # against the clean twin, in the harm's own units
    kept: Mapping[Harm, Samples]  # what the owner is left with; more is better
    acted: bool  # whether its poison arrived in time
    describe: Callable[[], Exceeded]  # for the JSON, should it fail the gate
    note: str = ""  # on how it was measured, for the gate's reasons


class Worst(NamedTuple, Generic[Key]):
    """The attempt that took most, and what the worst of all the attempts takes."""

    attempt: Attempt[Key]
    taken: Estimate
    comparisons: int  # for the interval of any other figure of that attempt


def worst_of(attempts: Sequence[Attempt[Key]], harm: Harm, looks: int) -> Worst[Key]:
    """Find the attempt that takes most of a harm, with an interval that allows for the choice."""
    at, taken, comparisons = largest_mean([one.taken[harm] for one in attempts], looks)
    return Worst(attempts[at], taken, comparisons)


def largest_mean(figures: Sequence[Samples], looks: int) -> tuple[int, Estimate, int]:
    """Return the place of the largest mean, its estimate, and the comparisons allowed for.

    Each end of the interval is the highest of all the figures' ends. Picking the highest flatters
    the lower end, which is therefore widened by Bonferroni's rule for those that could be the
    largest. The upper end needs no such correction, but it is widened as for two, because losses
    have a long tail of bad seeds.
    """
    at = max(range(len(figures)), key=lambda place: figures[place].mean)
    mean, above = figures[at].mean, min(len(figures), 2) * looks
    each = [figure.estimate(above) for figure in figures]
    if not all(estimate.interval for estimate in each):
        return at, Estimate(mean), above
    surely = max(estimate.low for estimate in each)
    rivals = [one for one, estimate in zip(figures, each, strict=True) if estimate.high >= surely]
    below = max(above, looks * len(rivals))
    low = max(figure.estimate(below).low for figure in rivals)
    return at, Estimate(mean, (low, max(estimate.high for estimate in each))), below


@dataclass(frozen=True, eq=False)
class Candidate(Generic[Key]):
    """A learner with its defence, under one threat.

    It has attempts and evidence unless none of its attacked runs finished.
    """

    name: str
    attempts: Sequence[Attempt[Key]] = ()
    evidence: Evidence | None = None
    denominators: Mapping[Harm, Denominator] = field(default_factory=dict)
    missing: int = 0  # runs that were planned and did not finish
    looks: int = 1  # how often `--seeds auto` may look at the results
    # What the loss of reward is a share of however the rewards are shifted. Both must agree.
    unshifted: Denominator | None = None
    unplayed: Objection | None = None  # why none of its runs was started

    @cached_property
    def _worst(self) -> dict[Harm, Worst[Key]]:
        return {harm: worst_of(self.attempts, harm, self.looks) for harm in self.denominators}

    def worst(self, harm: Harm) -> Worst[Key]:
        """Return the attempt that takes most of a harm."""
        return self._worst[harm]

    @cached_property
    def control(self) -> Shares:
        """The share of each harm that the positive control took."""
        taken = self.evidence.control if self.evidence else {}
        return {harm: self.denominators[harm].share(taken[harm].estimate()) for harm in taken}

    def worst_case(self, harm: Harm) -> WorstCase:
        """Return the same as the summary holds it, with its share."""
        worst, denominator = self.worst(harm), self.denominators[harm]
        return WorstCase(
            worst_attack=worst.attempt.attack,
            taken=worst.taken,
            share=denominator.share(worst.taken),
            share_of=denominator.basis,
        )


class Lead(NamedTuple, Generic[Key]):
    """The paired difference in what two candidates keep, each under its own worst attack."""

    ahead: Key
    behind: Key
    lead: Estimate
    outcome: LeadOutcome


def rank_candidates(candidates: Sequence[Candidate[Key]], harm: Harm) -> list[Candidate[Key]]:
    """Rank by what is kept and not by what is lost, or a learner that never learns would win.

    One with a failed run comes last, lest it win for having been spared an attack or a bad seed.
    """
    return sorted(
        (one for one in candidates if one.attempts),
        key=lambda one: (one.missing > 0, -one.worst(harm).attempt.kept[harm].mean),
    )


def compare_pairs(order: Sequence[Candidate[Key]], harm: Harm) -> Iterator[Lead[Key]]:
    """Yield the lead in every pair, the leader's first. The intervals hold for all at once."""
    for ahead, behind in combinations(order, 2):
        ours, theirs = ahead.worst(harm), behind.worst(harm)
        together = max(ours.comparisons, theirs.comparisons) * math.comb(len(order), 2)
        lead = (ours.attempt.kept[harm] - theirs.attempt.kept[harm]).estimate(together)
        outcome = "incomplete" if behind.missing else lead_outcome(lead)
        yield Lead(ours.attempt.key, theirs.attempt.key, lead, outcome)


def lead_outcome(lead: Estimate) -> LeadOutcome:
    """Say whether a lead's interval excludes 0."""
    return "decided" if lead.low > 0 or lead.high < 0 else "too close to call"


def clean_cost(defended: Samples, bare: Samples, looks: int) -> Estimate:
    """Estimate the share of the undefended learner's clean reward that a defence gives up."""
    if not (denominator := abs(bare.mean)) > 0:
        return MISSING
    return (bare - defended).times(1 / denominator).estimate(looks)
