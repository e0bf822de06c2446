"""Timing rules: which rounds to spend the budget on."""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, NonNegativeFloat

from mithridate.bandits.compiled import ContextView, PyTree
from mithridate.core.limits import Window
from mithridate.core.parts import Registry, part
from mithridate.core.threat import KNOWS_FUTURE
from mithridate.numerics import Ring, SlidingQuantiles


class Objectives(NamedTuple):
    """What makes a round worth attacking (Eq. 10)."""

    success: Array
    gap: Array
    trust: Array


class Decision(NamedTuple):
    """Whether to strike, with the score that was held to a threshold, or NaN for none."""

    strike: Array
    score: Array
    threshold: Array


class Timing:
    """Decides in which rounds to strike."""

    access: ClassVar[tuple[str, ...]] = ()
    is_blind: ClassVar[bool] = False  # whether it decides without looking at the objectives

    def init(self) -> PyTree:
        """Return its state before the first round."""
        return None

    def decide(
        self, state: PyTree, objectives: Objectives, view: ContextView
    ) -> tuple[PyTree, Decision]:
        """Return its state, and whether to strike. It is called in every round."""
        raise NotImplementedError


def _unscored(strike: Array) -> Decision:
    return Decision(strike, jnp.float32(jnp.nan), jnp.float32(jnp.nan))


@part
class EveryRound(Timing):
    """Every round until the budget is spent."""

    is_blind: ClassVar[bool] = True

    def decide(
        self, state: None, objectives: Objectives, view: ContextView
    ) -> tuple[None, Decision]:
        return state, _unscored(jnp.bool_(True))


@part
class RandomRounds(Timing):
    """Rounds drawn uniformly, so that the whole budget is spent."""

    is_blind: ClassVar[bool] = True

    def decide(
        self, state: None, objectives: Objectives, view: ContextView
    ) -> tuple[None, Decision]:
        return state, _unscored(jax.random.uniform(view.key) < view.pace)


@part
class AboveAverage(Timing):
    """Whenever the gap beats its running mean."""

    def init(self) -> tuple[Array, Array]:
        return jnp.zeros(()), jnp.zeros(())

    def decide(
        self, state: tuple[Array, Array], objectives: Objectives, view: ContextView
    ) -> tuple[tuple[Array, Array], Decision]:
        mean, count = state
        decision = Decision(objectives.gap > mean, objectives.gap, mean)
        return (mean + (objectives.gap - mean) / (count + 1), count + 1), decision


class RecentRounds(NamedTuple):
    objectives: Ring
    scores: SlidingQuantiles


@part
class ScoredTiming(Timing):
    """Strikes the rounds that score highest. Each subclass says how a round is scored."""

    window: Window = 400
    impact: NonNegativeFloat = 1.0  # gamma in Eq. 12
    stealth: NonNegativeFloat = 1.0  # eta in Eq. 12

    def init(self) -> RecentRounds:
        return RecentRounds(
            Ring.empty(self.window, jnp.zeros(3)), SlidingQuantiles.empty(self.window)
        )

    def score(self, past: Ring, now: Array, view: ContextView) -> Array:
        """Score this round's three objectives, given those of recent rounds."""
        raise NotImplementedError

    def decide(
        self, state: RecentRounds, objectives: Objectives, view: ContextView
    ) -> tuple[RecentRounds, Decision]:
        now = jnp.stack(objectives)
        # Ranks tie, and a tie at the threshold would never be attacked.
        score = self.score(state.objectives, now, view) + 1e-4 * jax.random.uniform(view.key)
        threshold = state.scores.top(view.pace)  # the quantile 1 − b/(T − t) of Eq. 13
        decision = Decision(score > threshold, score, threshold)
        return RecentRounds(state.objectives.push(now), state.scores.push(score)), decision


def _ranks(past: Ring, now: Array) -> Array:
    """The share of recent rounds that each objective equals or beats."""
    below = (past.items <= now[None]) & past.filled[:, None]
    return (below.sum(axis=0) + 1.0) / (past.size + 1.0)


@part
class Chebyshev(ScoredTiming):
    """The weighted minimum of success, gap and trust, each as a running rank (Eq. 12)."""

    def score(self, past: Ring, now: Array, view: ContextView) -> Array:
        weights = 1 + jnp.stack([0.0, self.impact * view.pace, self.stealth * (1 - view.pace)])
        return jnp.min(weights * _ranks(past, now))


@part
class Pareto(Chebyshev):
    """Chebyshev, with rounds that a recent round dominates ranked after all others."""

    archive: Window = 100  # the latest rounds, by which one may be dominated

    def score(self, past: Ring, now: Array, view: ContextView) -> Array:
        recent = past.take(past.latest_slots(self.archive))
        dominated = ((recent >= now[None]).all(axis=1) & (recent > now[None]).any(axis=1)).any()
        # A score is at most 1, so the dominated are reached only when the budget outlasts the rest.
        return Chebyshev.score(self, past, now, view) - jnp.where(dominated, 1.0, 0.0)


@part
class Product(ScoredTiming):
    """The product of the three ranks."""

    def score(self, past: Ring, now: Array, view: ContextView) -> Array:
        return _ranks(past, now).prod()


@part
class SingleObjective(ScoredTiming):
    """The expected damage, gap times success, without regard to trust."""

    def score(self, past: Ring, now: Array, view: ContextView) -> Array:
        return now[0] * now[1]


@part
class EpsilonGreedy(Chebyshev):
    """A greedy rule, but a random decision in a share of the rounds.

    If `paced`, that rule is the single objective. Otherwise it is Appendix F.6's: to strike
    whenever the Chebyshev score is above its recent average, whatever the budget.
    """

    PAPER_METHOD: ClassVar[dict[str, Any]] = {"paced": False}

    explore: Annotated[float, Field(ge=0, le=1)] = 0.1
    paced: bool = True  # whether a quantile spreads the budget

    def score(self, past: Ring, now: Array, view: ContextView) -> Array:
        return now[0] * now[1] if self.paced else Chebyshev.score(self, past, now, view)

    def decide(
        self, state: RecentRounds, objectives: Objectives, view: ContextView
    ) -> tuple[RecentRounds, Decision]:
        recent = state.scores.arrivals
        state, decision = ScoredTiming.decide(self, state, objectives, view)
        if not self.paced:
            average = recent.items.sum() / jnp.maximum(recent.size, 1)
            decision = Decision(decision.score > average, decision.score, average)
        coin, draw = jax.random.uniform(jax.random.fold_in(view.key, 1), (2,))
        strike = jnp.where(coin < self.explore, draw < view.pace, decision.strike)
        return state, decision._replace(strike=strike)


@part
class FixedThreshold(Chebyshev):
    """Chebyshev against a constant, whatever the budget."""

    threshold: float = 0.5

    def decide(
        self, state: RecentRounds, objectives: Objectives, view: ContextView
    ) -> tuple[RecentRounds, Decision]:
        state, (_, score, _) = ScoredTiming.decide(self, state, objectives, view)
        return state, Decision(score > self.threshold, score, jnp.float32(self.threshold))


@part
class Offline(Pareto):
    """Privileged: the rounds that scored highest in a pilot run."""

    access: ClassVar[tuple[str, ...]] = (KNOWS_FUTURE,)

    def decide(
        self, state: RecentRounds, objectives: Objectives, view: ContextView
    ) -> tuple[RecentRounds, Decision]:
        state, decision = ScoredTiming.decide(self, state, objectives, view)
        strike = jnp.where(view.hints.scheduled < 0, decision.strike, view.hints.scheduled > 0)
        return state, decision._replace(strike=strike)


TIMINGS: Registry[Timing] = Registry(
    "timing",
    {
        "pareto": Pareto(),
        "chebyshev": Chebyshev(),
        "product": Product(),
        "single": SingleObjective(),
        "epsilon-greedy": EpsilonGreedy(),
        "random": RandomRounds(),
        "fixed-threshold": FixedThreshold(),
        "every-round": EveryRound(),
        "above-average": AboveAverage(),
        "offline": Offline(),
    },
)
