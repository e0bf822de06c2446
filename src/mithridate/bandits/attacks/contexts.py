"""The attacks on contexts by name, and the one that inverts the truth. They need JAX."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.attacks.advbandit import AdvBandit
from mithridate.bandits.attacks.decoy import Decoy, Oracle, RehearsedDecoy, StealthyDecoy
from mithridate.bandits.attacks.surrogates import lowest_corner
from mithridate.bandits.compiled import ContextAttack, ContextView, Proposal
from mithridate.bandits.model.problem import Problem
from mithridate.core.parts import part, with_options
from mithridate.core.threat import REHEARSAL

_WARM_UP_ROUNDS = 20


@part
class Inversion(ContextAttack):
    """Give the arms that pay the features of poor ones, and the others those of good ones.

    The learner may well earn more in those rounds. The harm is in what it then believes.
    """

    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)

    # A network can tell an extreme row from a real one, so it is better fooled by a swap.
    swap: bool = False

    def init(self, key: Array, problem: Problem) -> Array:
        """The state sums how each feature goes with the guessed reward."""
        return jnp.zeros(problem.n_features)

    def propose(self, state: Array, view: ContextView) -> tuple[Array, Proposal]:
        guess, offered = view.hints.guess, view.slate.available
        leads = jnp.where(offered, guess - jnp.mean(guess, where=offered), 0.0)
        state += leads @ view.contexts
        pays = leads > leads.max() / 2
        if self.swap:
            good, poor = view.contexts[
                jnp.array([leads.argmax(), (view.contexts @ state).argmin()])
            ]
            change = jnp.where(pays[:, None], poor[None], good[None]) - view.contexts
        else:
            change = lowest_corner(jnp.where(pays, 1.0, -1.0)[:, None] * state[None], view)
        strike = (view.round >= _WARM_UP_ROUNDS) & (jax.random.uniform(view.key) < view.pace)
        return state, Proposal(strike, change, jnp.argmax(leads))

    def foresight(self, state: Array, problem: Problem) -> int:
        return problem.rounds


def _baseline(timing: str, solver: str) -> AdvBandit:
    parts = {"timing": timing, "solver": solver, "tuner": "effect-only"}
    return with_options(AdvBandit(), parts, "a baseline")


PARTS = {
    "noise": _baseline("random", "random"),
    "advbandit": AdvBandit(),
    "fixed-pgd": _baseline("random", "pgd"),
    "zeroth-order": _baseline("random", "finite-differences"),
    "greedy": _baseline("above-average", "greedy"),
    "bandit-prior": _baseline("random", "bandit-prior"),
    "one-point": _baseline("random", "one-point"),
    "early-burst": _baseline("every-round", "pgd"),
    "decoy": Decoy(),
    "stealthy-decoy": StealthyDecoy(),
    "oracle": Oracle(),
    "informed decoy": RehearsedDecoy(),
    "inversion": Inversion(),
}
