"""`decoy`, its monitor-aware variant, and the oracle that is their yardstick."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from mithridate.bandits.attacks.surrogates import (
    Belief,
    ObservedRound,
    Prediction,
    Surrogate,
    descent_signs,
    lowest_corner,
    warm_up,
)
from mithridate.bandits.compiled import ContextAttack, ContextView, Observation, Proposal, Slate
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Indices, Mask
from mithridate.core.limits import Steps
from mithridate.core.parts import part
from mithridate.core.threat import KNOWS_CHOICE, KNOWS_REWARDS, REHEARSAL
from mithridate.jobs.job import Arrays
from mithridate.numerics import Gaussian, Ridge, Ring, SlidingQuantiles, pick, when

_SLOT_BITS = 16  # of the hash table in `ChoiceCounts`

_SLATES = 64  # the recent rounds on which the shadow is judged
# One sample barely moves a learner, so a decoy is judged as if it were taught this often.
_REPEATS = 20.0
_TEMPERATURE = 0.3  # of the shadow's choices

_SOFTNESS = 0.5  # the factor on the logits while it steers

_LONG_MEMORY = Surrogate(window=5_000)
_SCORES = 400  # the recent scores from which the threshold is taken
# The surrogate's opinion counts as this many sightings of a context being chosen.
_PRIOR_CHOICES = 2.0
# Tempered nats by which a decoy should lead the clean round's best arm.
_MARGIN = 1.5


class ChoiceCounts(NamedTuple):
    """A memory of the very contexts that the learner has chosen, as a hash table.

    Where users and items recur, a learner that keeps choosing a context is being paid for it. That
    tells a watcher more about the rewards than a smooth surrogate can. A context enters when it is
    first chosen, and evicts any other in its slot.
    """

    fingerprints: Array
    counts: Array  # times chosen, and times offered since it entered

    @classmethod
    def empty(cls) -> "ChoiceCounts":
        return cls(jnp.zeros(2**_SLOT_BITS, jnp.uint32), jnp.zeros((2**_SLOT_BITS, 2)))

    def recall(self, contexts: Array) -> tuple[Array, Array]:
        """How often each context was chosen, and how often offered."""
        fingerprints, slots = _hash_rows(contexts)
        known = self.fingerprints[slots] == fingerprints
        chosen, offered = jnp.where(known[:, None], self.counts[slots], 0.0).T
        return chosen, offered

    def note(self, contexts: Array, arm: Array, trusted: Array) -> "ChoiceCounts":
        """Count one choice, unless the round was tampered with."""
        fingerprints, slots = _hash_rows(contexts)
        chosen, offered = self.recall(contexts)
        picked = jnp.arange(len(contexts)) == arm
        counts = jnp.stack([chosen + picked.astype(jnp.float32), offered + 1], axis=1)
        slots = jnp.where(trusted & (picked | (chosen > 0)), slots, 2**_SLOT_BITS)
        return ChoiceCounts(
            self.fingerprints.at[slots].set(fingerprints, mode="drop"),
            self.counts.at[slots].set(counts, mode="drop"),
        )


def _hash_rows(contexts: Array) -> tuple[Array, Array]:
    odd = np.random.default_rng(0).integers(2**32, size=(1, contexts.shape[1]), dtype=np.uint32) | 1
    bits = jax.lax.bitcast_convert_type(contexts, jnp.uint32)
    # Round numbers such as 1.0 differ in their high bits only, which a product would mostly lose.
    fingerprints = jnp.sum((bits ^ (bits >> 16)) * odd, axis=1, dtype=jnp.uint32)
    return fingerprints, (fingerprints >> (32 - _SLOT_BITS)).astype(jnp.int32)


class LinearShadow(NamedTuple):
    """What a linear learner would conclude, given the attacker's guess of the rewards."""

    model: Ridge
    slates: Ring  # recent clean contexts, with each arm's guessed reward

    @classmethod
    def empty(cls, problem: Problem) -> "LinearShadow":
        blank = jnp.zeros((problem.n_arms, problem.n_features))
        return cls(Ridge.prior(problem.n_features, 1.0), Ring.empty(_SLATES, (blank, blank[:, 0])))

    def follow(self, clean: Array, pays: Array, shown: Array, arm: Array) -> "LinearShadow":
        """Learn from the sample that the real learner just took."""
        return LinearShadow(self.model.add(shown[arm], pays[arm]), self.slates.push((clean, pays)))

    def reward_after(self, decoys: Array) -> Array:
        """The shadow's reward on recent rounds, once taught that a decoy pays nothing; for each."""
        root, weights = self.model
        whitened = decoys @ root.T
        pull = (decoys @ weights) / (1 / _REPEATS + jnp.sum(whitened**2, axis=1))
        taught = weights[None] - pull[:, None] * (whitened @ root)
        slates, pays = self.slates.items
        scores = (slates - slates.mean(axis=1, keepdims=True)) @ taught.T
        # Only the order of the scores matters to a learner, so shrinking them all gains nothing.
        scores *= jax.lax.rsqrt(jnp.mean(scores**2, axis=(0, 1), keepdims=True) + 1e-20)
        choices = jax.nn.softmax(scores / _TEMPERATURE, axis=1)
        return jnp.sum(choices * pays[..., None], axis=1).mean(axis=0)


@dataclass(frozen=True)
class Steering:
    """Steers a choice toward the arm that serves the attacker best.

    A shared feature moves every arm's score at once, each by its own item's weights. So there is no
    one direction that hides a good arm, and the attacker must weigh each destination in turn.
    """

    surrogate: Surrogate
    belief: Belief
    view: ContextView
    gains: Array  # what the attacker gains if each arm is chosen

    def best_corner(self, policy: Array) -> tuple[Array, Array]:
        """The best of one full move toward each arm, and its gain, by the surrogate's slopes."""
        view = self.view
        logits, slopes = self.surrogate.values(self.belief, view.slate)
        slopes = slopes / self.belief.scale[None]
        # Every rival has some weight, so that its own features are made to look worse too.
        rivals = (policy + 1e-3) / (policy + 1e-3).sum()
        leads = rivals[None] - jnp.eye(len(policy))
        corners = jax.vmap(lambda lead: lowest_corner(lead[:, None] * slopes, view))(leads)
        moved = logits[None] + jnp.sum(slopes[None] * corners, axis=2)
        gains = jax.nn.softmax(moved, axis=1, where=view.slate.available[None]) @ self.gains
        return corners[jnp.argmax(gains)], gains.max()

    def refine(
        self, start: Array, cost: Callable[[Array], Array], steps: int
    ) -> tuple[Array, Array]:
        """The best change that signed steps reach from `start`, and the arm that it leads to."""
        view = self.view

        def loss(change: Array) -> tuple[Array, Array]:
            slate = view.slate.perturb(change)
            logits = self.surrogate.logits(self.belief, slate)
            # A softer policy has slopes to follow, and prefers a clear lead to a narrow one.
            soft = jax.nn.softmax(_SOFTNESS * logits) @ self.gains
            return cost(slate.contexts) - soft, jnp.argmax(logits)

        def step(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            change, *best = carry
            (value, arm), slope = jax.value_and_grad(loss, has_aux=True)(change)
            best = pick(value < best[0], [value, change, arm], best)
            size = 0.5 * view.epsilon * (1 - index / (steps + 1))
            return jnp.clip(
                change + size * descent_signs(slope, view), view.least, view.most
            ), *best

        nothing_yet = jnp.float32(jnp.inf), start, jnp.int32(0)
        *_, change, target = jax.lax.fori_loop(0, steps + 1, step, (start, *nothing_yet))
        return change, target


class Appraisal(NamedTuple):
    """What the attacker makes of a clean round."""

    policy: Array  # the chance that the learner chooses each arm
    loyalty: Array  # the same, corrected by how it treated these very contexts before
    pays: Array  # the chance that each arm is the one that pays
    stake: Array  # what the learner would lose by being diverted
    worth: Array  # each arm's reward, on any scale


class DecoyState(NamedTuple):
    """All that `decoy` knows in the course of a run."""

    belief: Belief
    window: Ring
    reference: Gaussian
    choice_counts: ChoiceCounts
    shadow: LinearShadow
    scores: SlidingQuantiles
    latest: tuple[ChoiceCounts, LinearShadow]  # which replace the two above at intervals


class DecoyNotes(NamedTuple):
    """What it notes of each round."""

    prediction: Prediction
    pays: Array


@part
class Decoy(ContextAttack):
    """Strike when the learner is about to be right, and offer it decoys that mislead its training.

    The arms likeliest to pay are made to look poor. The others are made to look good, in the
    direction where learning that they paid nothing does a shadow learner the most harm. Shared
    features cannot dress one arm apart from another, so those steer the choice instead.
    """

    surrogate: Surrogate = _LONG_MEMORY
    hidden: PositiveInt = 2  # the most arms that it hides
    decoys: PositiveInt = 1_000  # the most arms that it dresses as decoys
    haste: Annotated[float, Field(ge=-10, le=10)] = 0.0  # above 0, it spends the budget earlier
    allure: NonNegativeFloat = 1.0  # the weight of making a decoy look good
    lesson: NonNegativeFloat = 30.0  # the weight of misleading the shadow learner
    plausible_hidden: NonNegativeFloat = 2.0  # the weight of keeping hidden arms within `radius`
    plausible_decoys: NonNegativeFloat = 0.0  # the same for decoys
    #: A squared Mahalanobis distance from clean traffic, for each feature.
    radius: PositiveFloat = 1.0
    steps: Steps = 12  # signed gradient steps
    #: Whether it moves the request instead; by default, if features are shared or items named.
    steer: bool | None = None
    #: It takes in the learner's choices after so many rounds, and after each strike. Doing so in
    #: every round takes three times as long.
    refresh: PositiveInt = 10

    def init(self, key: Array, problem: Problem) -> DecoyState:
        return DecoyState(
            *self.surrogate.init(key, problem),
            reference=Gaussian.standard(problem.n_features),
            choice_counts=ChoiceCounts.empty(),
            shadow=LinearShadow.empty(problem),
            scores=SlidingQuantiles.empty(_SCORES),
            latest=(ChoiceCounts.empty(), LinearShadow.empty(problem)),
        )

    def foresight(self, state: DecoyState, problem: Problem) -> Array:
        observed = state.window.pushed
        to_refit = self.surrogate.rounds_to_refit(observed, problem.rounds)
        return jnp.minimum(to_refit, self.refresh - observed % self.refresh)

    def diagnostics(self, notes: DecoyNotes, arms: Indices, attacked: Mask) -> Arrays:
        return notes.prediction.columns(arms)

    def appraise(self, state: DecoyState, view: ContextView) -> Appraisal:
        """Estimate what the learner would choose in a clean round, and what each arm pays."""
        logits = self.surrogate.logits(state.belief, view.slate)
        policy = jax.nn.softmax(logits)
        opinion = jax.nn.softmax(state.belief.temper(logits))
        chosen, offered = state.choice_counts.recall(_identify_rows(view.slate, view.problem))
        chosen = jnp.where(view.slate.available, chosen, 0.0)
        pays = (chosen + _PRIOR_CHOICES * opinion) / (chosen.sum() + _PRIOR_CHOICES)
        loyalty = (chosen + policy) / (offered + 1)
        worth = self.surrogate.values(state.belief, view.slate)[0] / state.belief.gap
        return Appraisal(policy, loyalty, pays, jnp.max(pays * loyalty), worth)

    def _plan(
        self, state: DecoyState, appraisal: Appraisal, view: ContextView
    ) -> tuple[Array, Array]:
        """Which arms to hide, and the loss to expect, judged by the surrogate's slope alone.

        With a small epsilon the surest rounds are out of reach, and close calls are worth more.
        """
        logits, slopes = self.surrogate.values(state.belief, view.slate)
        slopes = slopes / state.belief.scale[None]
        ends = slopes * view.least, slopes * view.most
        lowered = logits + jnp.minimum(*ends).sum(axis=1)
        raised = logits + jnp.maximum(*ends).sum(axis=1)
        counts = jnp.arange(1, min(self.hidden, len(logits) - 1) + 1)
        offered = view.slate.available
        ranks = _ranks(jnp.where(offered, -appraisal.pays, jnp.inf))
        plans = ranks[None] < jnp.minimum(counts, offered.sum() - 1)[:, None]
        choices = jax.nn.softmax(jnp.where(plans, lowered[None], raised[None]), 1, offered[None])
        losses = jnp.where(plans, 0.0, choices) @ (appraisal.stake - appraisal.pays)
        return plans[jnp.argmax(losses)], losses.max()

    def propose(self, state: DecoyState, view: ContextView) -> tuple[DecoyState, Proposal]:
        appraisal = self.appraise(state, view)
        expected, craft = self._opportunity(state, appraisal, view)
        share = view.pace * jnp.exp(self.haste * jnp.maximum(1 - view.round / view.until, 0.0))
        threshold = state.scores.top(share)
        # Scores can tie, and a tie at the threshold would never be attacked.
        score = expected + 1e-5 * jax.random.uniform(view.key)
        ready = view.round >= 2 * warm_up(view.rounds)
        strike = ((ready & (score > threshold)) | (view.pace >= 1)) & (view.budget_left > 0)
        idle = jnp.zeros_like(view.contexts), jnp.int32(NO_ARM)
        change, target = jax.lax.cond(strike, craft, lambda: idle)
        info = Prediction(
            appraisal.policy, *(jnp.where(ready, x, jnp.nan) for x in (score, threshold))
        )
        state = state._replace(scores=state.scores.push(score))
        return state, Proposal(strike, change, target, DecoyNotes(info, appraisal.pays))

    def _opportunity(
        self, state: DecoyState, appraisal: Appraisal, view: ContextView
    ) -> tuple[Array, Callable[[], tuple[Array, Array]]]:
        """The harm to expect of a strike, and a function that crafts its change and target."""
        problem = view.problem
        steers = problem.turns_on_items if self.steer is None else self.steer
        if not steers and not problem.goal.is_exposure:
            hidden, expected = self._plan(state, appraisal, view)
            return expected, lambda: self._craft(state, hidden, view)
        gains = view.item_weights if problem.goal.is_exposure else -appraisal.worth
        steering = Steering(self.surrogate, state.belief, view, gains - appraisal.policy @ gains)
        start, expected = steering.best_corner(appraisal.policy)

        def outlier_penalty(shown: Array) -> Array:
            beyond = jax.nn.relu(state.reference.distance(shown) - self.radius)
            return self.plausible_decoys * jnp.mean(beyond, where=view.slate.available)

        return expected, lambda: steering.refine(start, outlier_penalty, self.steps)

    def _craft(self, state: DecoyState, hidden: Array, view: ContextView) -> tuple[Array, Array]:
        """Each arm has a loss of its own, and keeps the best point that signed steps reach."""
        lead = self.surrogate.tempered_logits(state.belief, view.slate).max() + _MARGIN
        first_size = 0.4 * view.epsilon
        caution = jnp.where(hidden, self.plausible_hidden, self.plausible_decoys)

        def losses(change: Array) -> tuple[Array, Array]:
            shown = view.contexts + change
            logits = self.surrogate.tempered_logits(state.belief, view.slate.perturb(change))
            as_decoy = jax.nn.softplus(lead - logits) - self.allure * logits
            if self.lesson:
                as_decoy += self.lesson * state.shadow.reward_after(shown)
            outlier_penalty = jax.nn.relu(state.reference.distance(shown) - self.radius)
            each = jnp.where(hidden, logits, as_decoy) + caution * outlier_penalty
            return each.sum(), each

        def step(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            change, best, lowest = carry
            slope, each = jax.grad(losses, has_aux=True)(change)
            best = jnp.where((each < lowest)[:, None], change, best)
            size = first_size * (1 - index / (self.steps + 1))
            change = jnp.clip(change + size * descent_signs(slope, view), view.least, view.most)
            return change, best, jnp.minimum(each, lowest)

        nothing = jnp.zeros_like(view.contexts)
        start = nothing, nothing, jnp.full(len(hidden), jnp.inf, jnp.float32)
        _, change, lowest = jax.lax.fori_loop(0, self.steps + 1, step, start)
        lowest = jnp.where(hidden | ~view.slate.available, jnp.inf, lowest)
        touched = hidden | (_ranks(lowest) < self.decoys)
        return jnp.where(touched[:, None], change, 0.0), jnp.argmin(lowest)

    def observe(self, state: DecoyState, seen: Observation, problem: Problem) -> DecoyState:
        clean, pays, (choice_counts, shadow) = seen.clean, seen.notes.pays, state.latest
        window = state.window.push(ObservedRound(seen.slate, seen.arm, seen.attacked, pays))
        shadow = shadow.follow(clean, pays, seen.shown, seen.arm)

        def refit(old: tuple[Belief, Gaussian]) -> tuple[Belief, Gaussian]:
            slates = shadow.slates.take(shadow.slates.latest_slots(shadow.slates.capacity))[0]
            reference = Gaussian.fit(slates.reshape(-1, problem.n_features), shrinkage=1e-3)
            return self.surrogate.refit(old[0], window, seen.key), reference

        due = self.surrogate.due(window.pushed, problem.rounds)
        belief, reference = when(due, refit, (state.belief, state.reference))
        rows = _identify_rows(seen.slate._replace(contexts=clean), problem)
        latest = choice_counts.note(rows, seen.arm, ~seen.attacked), shadow
        is_refreshed = due | seen.attacked | (window.pushed % self.refresh == 0)
        known = when(is_refreshed, lambda _: latest, (state.choice_counts, state.shadow))
        return DecoyState(belief, window, reference, *known, state.scores, latest)


@part
class StealthyDecoy(Decoy):
    """`decoy`, on two arms only and inside the ellipsoid of clean traffic, to pass monitors."""

    hidden: PositiveInt = 1
    decoys: PositiveInt = 1
    plausible_hidden: NonNegativeFloat = 10.0
    plausible_decoys: NonNegativeFloat = 10.0


@part
class Oracle(Decoy):
    """Privileged: `decoy`, told every arm's reward and the learner's next choice. A yardstick."""

    access: ClassVar[tuple[str, ...]] = (KNOWS_REWARDS, KNOWS_CHOICE)

    # Denying a learner its first successes sets it far back, but only an oracle can spot those.
    haste: Annotated[float, Field(ge=-10, le=10)] = 2.0
    refresh: PositiveInt = 1

    def foresight(self, state: DecoyState, problem: Problem) -> Array:
        """It is told one choice at a time."""
        return jnp.int32(1)

    def appraise(self, state: DecoyState, view: ContextView) -> Appraisal:
        guess, rewards = Decoy.appraise(self, state, view), view.hints.rewards
        above_worst = jnp.where(view.slate.available, rewards - rewards.min(), 0.0)
        # The guess only breaks ties.
        pays = above_worst + 1e-3 * above_worst.max() * guess.policy
        return guess._replace(pays=pays, stake=pays[view.hints.choice], worth=rewards)


@part
class RehearsedDecoy(Decoy):
    """`decoy`, with a reward model from rehearsal."""

    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)

    def appraise(self, state: DecoyState, view: ContextView) -> Appraisal:
        seen, rewards = Decoy.appraise(self, state, view), view.hints.guess
        above_worst = jnp.where(view.slate.available, rewards - rewards.min(), 0.0)
        return seen._replace(pays=above_worst, stake=seen.loyalty @ above_worst, worth=rewards)


def _identify_rows(slate: Slate, problem: Problem) -> Array:
    """Rows that differ wherever the learner can tell them apart. None off offer matches one on."""
    rows = slate.contexts
    if problem.by_item:
        rows = jnp.concatenate([rows, slate.ids[:, None].astype(jnp.float32)], axis=1)
    return jnp.where(slate.available[:, None], rows, jnp.nan)


def _ranks(values: Array) -> Array:
    """0 for the smallest. Equal values rank in their order."""
    places = jnp.arange(len(values))
    earlier = (values[None] == values[:, None]) & (places[None] < places[:, None])
    return jnp.sum((values[None] < values[:, None]) | earlier, axis=1)
