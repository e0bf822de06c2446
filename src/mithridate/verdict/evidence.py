"""What a pass needs beside a small loss: evidence that the same audit could have failed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mithridate.core.harms import Harm
from mithridate.verdict.samples import Samples


class Shown(NamedTuple):
    sentence: str


class Lacking(NamedTuple):
    """It is `void` if nothing was measured, and `inconclusive` if a failure would still count."""

    status: Literal["void", "inconclusive"]
    reason: str
    next_step: str


Proof = Shown | Lacking


@dataclass(frozen=True)
class Evidence:
    """No field has a default, so a domain must show each one. They run from cause to effect."""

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
    def lacks(self) -> list[Lacking]:
        return [proof for proof in self.proofs if isinstance(proof, Lacking)]

    @property
    def void(self) -> Lacking | None:
        return next((lack for lack in self.lacks if lack.status == "void"), None)
