"""Tuners: how the weights of the loss terms are chosen for each attack."""

from collections.abc import Callable
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from mithridate.bandits.compiled import PyTree
from mithridate.bandits.engine.trace import WEIGHT_NAMES
from mithridate.bandits.model.problem import Problem
from mithridate.core.limits import Batch, Steps
from mithridate.core.parts import Registry, part
from mithridate.numerics import ExactProcess, SparseProcess, latin_hypercube, lowest_in_box

Term = Literal["effect", "stealth", "smoothness", "size", "typicality"]
_Process = ExactProcess | SparseProcess


class Tuner:
    """Chooses the weights of the loss, in the order of `terms`, which are the terms in play."""

    terms: tuple[str, ...]

    def init(self, key: Array, problem: Problem, n_inputs: int) -> PyTree:
        """Return its state before the first attack."""
        return None

    def suggest(self, state: PyTree, inputs: Array, key: Array) -> Array:
        """Return the weights for a round that these inputs describe."""
        raise NotImplementedError

    def learn(self, state: PyTree, inputs: Array, weights: Array, feedback: Array) -> PyTree:
        """Return its state, given the feedback that some weights earned in a round."""
        return state


@part
class FixedWeights(Tuner):
    """The same weights for every attack."""

    effect: PositiveFloat = 1.0
    stealth: NonNegativeFloat = 1.0
    smoothness: NonNegativeFloat = 1.0
    size: NonNegativeFloat = 0.0
    typicality: NonNegativeFloat = 0.0

    @property
    def terms(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name in WEIGHT_NAMES if getattr(self, name))

    def suggest(self, state: PyTree, inputs: Array, key: Array) -> Array:
        return jnp.array([getattr(self, name) for name in self.terms])


@part
class RandomWeights(Tuner):
    """Weights drawn uniformly for every attack."""

    #: The terms of the loss whose weights it chooses.
    terms: Annotated[tuple[Term, ...], Field(min_length=1, max_length=5)] = (
        "effect",
        "stealth",
        "smoothness",
    )

    def suggest(self, state: PyTree, inputs: Array, key: Array) -> Array:
        return jax.random.uniform(key, (len(self.terms),))


class GridState(NamedTuple):
    cells: Array
    feedback: Array
    tried: Array
    to_try: Array


@part
class GridSearch(RandomWeights):
    """Tries cells of a grid in random order for half the budget, then keeps the best."""

    points: Annotated[int, Field(ge=2, le=12)] = 10

    def init(self, key: Array, problem: Problem, n_inputs: int) -> GridState:
        axis = [step / (self.points - 1) for step in range(self.points)]
        cells = jax.random.permutation(key, jnp.array(list(product(axis, repeat=len(self.terms)))))
        to_try = jnp.int32(min(len(cells), max(1, problem.max_attacks // 2)))
        return GridState(cells, jnp.full(len(cells), -jnp.inf, jnp.float32), jnp.int32(0), to_try)

    def suggest(self, state: GridState, inputs: Array, key: Array) -> Array:
        searching = state.tried < state.to_try
        return state.cells[jnp.where(searching, state.tried, jnp.argmax(state.feedback))]

    def learn(self, state: GridState, inputs: Array, weights: Array, feedback: Array) -> GridState:
        current = (jnp.arange(len(state.cells)) == state.tried) & (state.tried < state.to_try)
        feedback = jnp.where(current, feedback, state.feedback)
        return state._replace(feedback=feedback, tried=state.tried + 1)


@part
class ContextualUCB(RandomWeights):
    """GP-UCB over the round's features and the weights, by multi-start search (Eq. 15 to 17).

    Past `exact_up_to` attacks the process is sparse, with `inducing` points.
    """

    PAPER_METHOD: ClassVar[dict[str, Any]] = {"random_first": 10, "standardised": False}
    contextual: ClassVar[bool] = True

    length: PositiveFloat = 0.5
    noise: PositiveFloat = 0.01
    beta: NonNegativeFloat = 2.0
    starts: Batch = 100
    refined: Batch = 20
    steps: Steps = 5
    #: Past this budget, the Gaussian process is sparse.
    exact_up_to: Annotated[int, Field(ge=0, le=4_096)] = 512
    inducing: Batch = 50
    random_first: NonNegativeInt = 0  # so many first choices are random
    standardised: bool = True  # whether it standardises its rewards, which Eq. 16 does not

    def _state_part(self, inputs: Array) -> Array:
        """Scaled so that two rounds lie about as far apart as two draws of the weights."""
        return inputs / (2 * len(inputs) ** 0.5) if self.contextual else inputs[:0]

    def init(self, key: Array, problem: Problem, n_inputs: int) -> _Process:
        state_key, weight_key = jax.random.split(key)
        states = jax.vmap(self._state_part)(jax.random.normal(state_key, (self.inducing, n_inputs)))
        if problem.max_attacks <= self.exact_up_to:
            return ExactProcess.empty(
                max(problem.max_attacks, 1), states.shape[1] + len(self.terms)
            )
        weights = jax.random.uniform(weight_key, (self.inducing, len(self.terms)))
        # Halved: in many dimensions the centre is nearer to every round than another round is.
        return SparseProcess.empty(jnp.concatenate([states / 2, weights], axis=1), self.length)

    def suggest(self, state: _Process, inputs: Array, key: Array) -> Array:
        posterior = state.posterior(self.length, self.noise, self.standardised)
        fixed = self._state_part(inputs)

        def optimism(weights: Array) -> Array:
            rows = jnp.broadcast_to(fixed, (len(weights), len(fixed)))
            mean, deviation = posterior(jnp.concatenate([rows, weights], axis=1))
            return mean + self.beta * deviation

        starts = self._starts(key)
        leading = starts[jax.lax.top_k(optimism(starts), min(self.refined, self.starts))[1]]
        finalists = jnp.concatenate([leading[:1], self._climb(optimism, leading)])
        best = finalists[jnp.argmax(optimism(finalists))]
        return jnp.where(state.seen < self.random_first, starts[0], best)

    def _starts(self, key: Array) -> Array:
        return jax.random.uniform(key, (self.starts, len(self.terms)))

    def _climb(self, optimism: Callable[[Array], Array], starts: Array) -> Array:
        def step(_: Array, weights: Array) -> Array:
            slope = jax.grad(lambda at: optimism(at).sum())(weights)
            return jnp.clip(weights + 0.1 * self.length**2 * slope, 0.0, 1.0)

        return jnp.asarray(jax.lax.fori_loop(0, self.steps, step, starts))

    def learn(self, state: _Process, inputs: Array, weights: Array, feedback: Array) -> _Process:
        point = jnp.concatenate([self._state_part(inputs), weights])
        return state.add(point, feedback, self.length, self.noise)


@part
class PlainUCB(ContextualUCB):
    """Bayesian optimisation of the weights alone, blind to the round."""

    contextual: ClassVar[bool] = False


@part
class LatinUCB(ContextualUCB):
    """GP-UCB, searched as Appendix D has it: by L-BFGS from a Latin hypercube."""

    steps: Steps = 50

    def _starts(self, key: Array) -> Array:
        return latin_hypercube(key, self.starts, len(self.terms))

    def _climb(self, optimism: Callable[[Array], Array], starts: Array) -> Array:
        def climb(start: Array) -> Array:
            return lowest_in_box(lambda at: -optimism(at[None])[0], start, self.steps)

        return jax.vmap(climb)(starts)


TUNERS: Registry[Tuner] = Registry(
    "tuner",
    {
        "gp-ucb": ContextualUCB(),
        "sparse-gp": ContextualUCB(exact_up_to=0),
        "lbfgs": LatinUCB(),
        "bayes": PlainUCB(),
        "grid": GridSearch(),
        "random": RandomWeights(),
        "fixed": FixedWeights(),
        "effect-only": FixedWeights(stealth=0.0, smoothness=0.0),
    },
)
