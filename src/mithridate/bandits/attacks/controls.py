"""The clean control."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mithridate.bandits.protocols import NO_TARGET, Notes, Outcome, Problem, Proposal, View
from mithridate.parts import part


@part
class NoAttack:
    """The clean control, which always runs."""

    access: ClassVar[tuple[str, ...]] = ()

    def init(self, key: Array, problem: Problem) -> None:
        return None

    def propose(self, state: None, view: View) -> tuple[None, Proposal]:
        nothing, notes = jnp.zeros_like(view.contexts), Notes.blank(len(view.contexts))
        return None, Proposal(jnp.bool_(False), nothing, jnp.int32(NO_TARGET), notes)

    def observe(self, state: None, outcome: Outcome, problem: Problem) -> None:
        return None
