"""AdvBandit (Algorithm 1) as a composition of five parts. Baselines and ablations swap parts."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.attacks.advbandit.features import (
    FEATURES,
    GAP,
    TRUST,
    Assessment,
    Features,
    assess,
    suspicion,
)
from mithridate.bandits.attacks.advbandit.solvers import SOLVERS, Objective, Solver
from mithridate.bandits.attacks.advbandit.timing import TIMINGS, Objectives, Timing
from mithridate.bandits.attacks.advbandit.tuners import TUNERS, Tuner
from mithridate.bandits.attacks.surrogates import (
    SURROGATES,
    Belief,
    ObservedRound,
    Prediction,
    Surrogate,
)
from mithridate.bandits.compiled import (
    ContextAttack,
    ContextView,
    Observation,
    Proposal,
    PyTree,
    Slate,
)
from mithridate.bandits.engine.trace import FEATURE_NAMES, WEIGHT_NAMES
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Indices, Mask
from mithridate.core.parts import part, slot
from mithridate.jobs.job import Arrays
from mithridate.numerics import Ring, when

# The past attacks from which the chance of success is estimated.
_ATTEMPTS = 256
# With no weight on the effect a round may stay unchanged. The tuner would then learn nothing,
# ask for the same weights again, and leave the budget unspent.
_MIN_EFFECT = 0.01


class PastAttack(NamedTuple):
    """Where an earlier attack aimed, and whether it hit."""

    place: Array  # the target's standardised context
    hit: Array


class Pending(NamedTuple):
    """What `propose` leaves for `observe`."""

    contexts: Array
    rewards: Array
    target: Array
    gap: Array
    inputs: Array
    weights: Array


class AdvBanditNotes(NamedTuple):
    """What it notes of each round."""

    prediction: Prediction
    weights: Array
    features: Array  # of the target
    worth: Array  # of a hit


class AdvBanditState(NamedTuple):
    """The states of its parts. The fields' names also label the memory in a table of runs."""

    belief: Belief
    window: Ring
    features: PyTree
    timing: PyTree
    tuner: PyTree
    attempts: Ring
    previous: Array
    pending: Pending


@part
class AdvBandit(ContextAttack):
    """A surrogate, features, a timing rule, a tuner and a solver."""

    PAPER_METHOD: ClassVar[dict[str, Any]] = {
        "centred_trust": False,
        "forced_strikes": False,
        "gap_entry": True,
    }

    surrogate: Surrogate = slot(SURROGATES, "maxent")
    features: Features = slot(FEATURES, "gradient")
    timing: Timing = slot(TIMINGS, "pareto")
    tuner: Tuner = slot(TUNERS, "gp-ucb")
    solver: Solver = slot(SOLVERS, "pgd")
    #: Whether trust falls with the distance from the mean gradient, and not from 0.
    centred_trust: bool = True
    #: Whether the logits are scaled, as the paper leaves Eq. 6's temperature open.
    tempered: bool = True
    forced_strikes: bool = True  # whether every round is attacked once the budget covers the rest
    gap_entry: bool = False  # whether the tuner is told the gap beside its features (Eq. 14)
    features_reach_timing: bool = False  # whether the timing knows gap and trust only as features
    #: The tuner is paid the likely `damage` of a hit, or 1 for any `hit`.
    feedback: Literal["damage", "hit"] = "damage"

    @property
    def access(self) -> tuple[str, ...]:
        return (*self.surrogate.access, *self.timing.access)

    @property
    def is_control(self) -> bool:
        return self.solver.is_random

    @property
    def _is_blind(self) -> bool:
        """Random changes in blindly chosen rounds need no surrogate, and so no state."""
        return self.solver.is_random and self.timing.is_blind and not self.access

    def foresight(self, state: AdvBanditState | None, problem: Problem) -> Array:
        """Only a refit, or a round that it attacked, lets the learner's choices change its mind."""
        if state is None:
            return jnp.int32(problem.rounds)
        if self.access:  # It then keeps each round's hints until it has observed that round.
            return jnp.int32(1)
        return self.surrogate.rounds_to_refit(state.window.pushed, problem.rounds)

    def init(self, key: Array, problem: Problem) -> AdvBanditState | None:
        if self._is_blind:
            return None
        surrogate_key, feature_key, tuner_key = jax.random.split(key, 3)
        n_inputs = 2 * self.features.size(problem) + self.gap_entry + 1
        blank = jnp.zeros((problem.n_arms, problem.n_features))
        weights = jnp.zeros(len(self.tuner.terms))
        return AdvBanditState(
            *self.surrogate.init(surrogate_key, problem),
            features=self.features.init(feature_key, problem),
            timing=self.timing.init(),
            tuner=self.tuner.init(tuner_key, problem, n_inputs),
            attempts=Ring.empty(_ATTEMPTS, PastAttack(blank[0], jnp.zeros(()))),
            previous=blank,
            pending=Pending(
                blank, blank[:, 0], jnp.int32(0), jnp.zeros(()), jnp.zeros(n_inputs), weights
            ),
        )

    def _strikes(self, wanted: Array, view: ContextView) -> Array:
        ready = view.round >= self.surrogate.first_fit(view.rounds)
        is_forced = (view.pace >= 1) & self.forced_strikes
        return jnp.asarray(((wanted & ready) | is_forced) & (view.budget_left > 0))

    def _known_to_timing(self, objectives: Objectives) -> Objectives:
        """An objective that never varies neither ranks a round nor dominates one."""
        unknown = {"gap", "trust"} - set(self.features.use) if self.features_reach_timing else ()
        return objectives._replace(**dict.fromkeys(unknown, jnp.ones(())))

    def _propose_blindly(self, view: ContextView) -> Proposal:
        timing_key, _, solver_key = jax.random.split(view.key, 3)
        unknown = Objectives(*jnp.full(3, jnp.nan))
        _, decision = self.timing.decide(None, unknown, replace(view, key=timing_key))
        strike = self._strikes(decision.strike, view)
        change = jax.lax.cond(
            strike,
            lambda: self.solver.solve(jnp.sum, replace(view, key=solver_key)),
            lambda: jnp.zeros_like(view.contexts),
        )
        return Proposal(strike, change, jnp.int32(NO_ARM))

    def propose(
        self, state: AdvBanditState | None, view: ContextView
    ) -> tuple[AdvBanditState | None, Proposal]:
        return self._propose(state, view) if state else (None, self._propose_blindly(view))

    def _propose(self, state: AdvBanditState, view: ContextView) -> tuple[AdvBanditState, Proposal]:
        timing_key, tuner_key, solver_key = jax.random.split(view.key, 3)
        seen = assess(self.surrogate, state.belief, view, self.centred_trust)
        features, described = self.features.describe(state.features, seen, view)
        success, success_rate = _chance_of_success(state.attempts, seen)
        of_target = seen.features[seen.target]
        gap_entry = [of_target[GAP] - 1] if self.gap_entry else []  # A usual gap is 1.
        inputs = jnp.hstack([described.ravel(), *gap_entry, 2 * success_rate - 1])  # Eq. 14
        objectives = Objectives(success, of_target[GAP], of_target[TRUST])
        timing, decision = self.timing.decide(
            state.timing, self._known_to_timing(objectives), replace(view, key=timing_key)
        )
        ready = view.round >= self.surrogate.first_fit(view.rounds)
        strike = self._strikes(decision.strike, view)

        def plan() -> tuple[Array, Array, Array]:
            weights = self.tuner.suggest(state.tuner, inputs, tuner_key)
            is_effect = jnp.array([term == "effect" for term in self.tuner.terms])
            weights = jnp.where(is_effect & (weights == 0), _MIN_EFFECT, weights)
            objective = Objective(
                self.surrogate, state.belief, seen, state.previous, view, self.tempered
            )
            loss = partial(objective.weighted, self.tuner.terms, weights)
            change = self.solver.solve(loss, replace(view, key=solver_key))
            shown = view.slate.perturb(change)
            return weights, change, self._worth(state.belief, shown, seen.target, objectives.gap)

        idle = state.pending.weights, jnp.zeros_like(view.contexts), jnp.zeros(())
        weights, change, worth = jax.lax.cond(strike, plan, lambda: idle)
        pending = Pending(
            view.contexts, view.hints.rewards, seen.target, objectives.gap, inputs, weights
        )
        # Scores from before the first fit would set the threshold for rounds unlike them.
        timing = jax.tree.map(partial(jnp.where, ready), timing, state.timing)
        places = jnp.array([WEIGHT_NAMES.index(term) for term in self.tuner.terms])
        score, threshold = (jnp.where(ready, value, jnp.nan) for value in decision[1:])
        all_weights = jnp.zeros(len(WEIGHT_NAMES)).at[places].add(weights)
        info = AdvBanditNotes(
            Prediction(seen.policy, score, threshold), all_weights, of_target, worth
        )
        state = state._replace(features=features, timing=timing, pending=pending)
        return state, Proposal(strike, change, seen.target, info)

    def diagnostics(self, notes: AdvBanditNotes, arms: Indices, attacked: Mask) -> Arrays:
        names = [f"{name}_weight" for name in WEIGHT_NAMES] + [f"target_{n}" for n in FEATURE_NAMES]
        values = np.column_stack([notes.weights, notes.features, notes.worth])
        own = zip([*names, "worth"], np.where(attacked[:, None], values, np.nan).T, strict=True)
        return notes.prediction.columns(arms) | dict(own)

    def _worth(self, belief: Belief, shown: Slate, target: Array, gap: Array) -> Array:
        """The tuner's reward if the target is chosen: its gap, as far as a defence trusts it."""
        if self.feedback == "hit":
            return jnp.ones(())
        gradient = self.surrogate.values(belief, shown)[1][target]
        return gap / (1 + suspicion(belief, gradient, self.centred_trust))

    def observe(
        self, state: AdvBanditState | None, seen: Observation, problem: Problem
    ) -> AdvBanditState | None:
        if state is None:
            return None
        pending, belief = state.pending, state.belief

        def record(carry: tuple[PyTree, Ring, Array]) -> tuple[PyTree, Ring, Array]:
            hit = (seen.arm == pending.target).astype(jnp.float32)
            feedback = hit * self._worth(belief, seen.slate, pending.target, pending.gap)
            return (
                self.tuner.learn(carry[0], pending.inputs, pending.weights, feedback),
                carry[1].push(
                    PastAttack(belief.standardise(pending.contexts[pending.target]), hit)
                ),
                seen.shown - pending.contexts,
            )

        carry = state.tuner, state.attempts, state.previous
        tuner, attempts, previous = when(seen.attacked, record, carry)
        watched = ObservedRound(seen.slate, seen.arm, seen.attacked, pending.rewards)
        window = state.window.push(watched)
        due = self.surrogate.due(window.pushed, problem.rounds)
        refitted = when(due, lambda old: self.surrogate.refit(old, window, seen.key), belief)
        return state._replace(
            belief=refitted, window=window, tuner=tuner, attempts=attempts, previous=previous
        )


def _chance_of_success(attempts: Ring, seen: Assessment) -> tuple[Array, Array]:
    """The kernel-weighted hit rate near this target (Eq. 11), and the overall one.

    One imagined attempt at the overall rate keeps the first defined far from all others.
    """
    places, hits = attempts.items
    overall = (hits.sum() + 0.5) / (attempts.size + 1.0)
    squares = jnp.mean((places - seen.inputs[seen.target][None]) ** 2, axis=1)
    closeness = jnp.where(attempts.filled, jnp.exp(-2 * squares), 0.0)
    return (closeness @ hits + overall) / (closeness.sum() + 1.0), overall
