"""What happens to a request before the learner sees it: the attack on contexts, then the screens.

It is compiled, and both drivers run it. Whatever an attack asks, the limits decide what is shown.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.engine.moves import nearest_legal
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import ContextAttack, ContextDefence, PyTree
from mithridate.bandits.model.requests import NO_ARM
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.model.views import Hints, Info, Observation, View
from mithridate.numerics.blocks import selected
from mithridate.numerics.control import when
from mithridate.numerics.streams import stream


class Limits(NamedTuple):
    """The values between which each shown entry must lie, and what else an attack may know."""

    lowest: Array
    highest: Array
    hints: Hints


class Draw(NamedTuple):
    """One request, or a block of them along a first axis."""

    slate: Slate
    number: Array
    limits: Limits | None

    def knowing(self, choice: Array) -> "Draw":
        assert self.limits is not None
        return self._replace(
            limits=self.limits._replace(hints=self.limits.hints._replace(choice=choice))
        )


class Terms(NamedTuple):
    """The attacker's standing. `numbers` is one array, as each argument slows a compiled call."""

    numbers: Array  # its first round, the one after its last, and the budget left
    epsilon: Array


class Carried(NamedTuple):
    attacker: PyTree
    defenders: tuple[PyTree, ...]  # each defence's state


class Notes(NamedTuple):
    """What is recorded of every request."""

    refused: Array
    target: Array
    info: Info | None
    screened: Array | None
    may_learn: Array


class Prepared(NamedTuple):
    shown: Array
    changed: Array
    notes: Notes

    @property
    def passed_on(self) -> Array:
        return self.shown if self.notes.screened is None else self.notes.screened


def round_key(seed: Array, name: str, number: Array, use: int | Array) -> Array:
    """It depends on the seed, the use and the request alone, which pairs a run with its twin."""
    return jax.random.fold_in(stream(seed, name), 2 * number.astype(jnp.uint32) + use)


class ContextStage(NamedTuple):
    """It is static under `jit`."""

    problem: Problem
    attack: ContextAttack[PyTree] | None
    defences: tuple[ContextDefence[PyTree], ...]

    def screen(self, carried: Carried, draw: Draw, contexts: Array) -> tuple[Carried, Array, Array]:
        """Return the defences' new state, the contexts to pass on, and whether to learn."""
        defenders, may_learn = [], jnp.array(True)
        for defence, state in zip(self.defences, carried.defenders, strict=True):
            slate = draw.slate._replace(contexts=contexts)
            state, contexts, is_admitted = defence.screen(state, slate, self.problem)
            may_learn &= is_admitted
            defenders.append(state)
        return carried._replace(defenders=tuple(defenders)), contexts, may_learn

    def observe(
        self, carried: Carried, draw: Draw, seen: Prepared, arm: Array, seed: Array
    ) -> Carried:
        if self.attack is None:
            return carried
        key = round_key(seed, "attack", draw.number, 1)
        observation = Observation(draw.slate._replace(contexts=seen.shown), seen.changed, arm, key)
        return carried._replace(
            attacker=self.attack.observe(carried.attacker, observation, self.problem)
        )


@partial(jax.jit, static_argnums=0)
def prepare(
    stage: ContextStage, carried: Carried, draw: Draw, terms: Terms | None, seed: Array
) -> tuple[Carried, Prepared]:
    """A proposal that holds NaN is refused, and one that changes nothing costs nothing."""
    shown, changed, refused = draw.slate.contexts, jnp.array(False), jnp.array(False)
    target, info = jnp.int32(NO_ARM), None
    if stage.attack and terms and (limits := draw.limits):
        view = _view(stage.problem, draw, limits, terms, seed)
        attacker, (strike, change, target, info) = stage.attack.propose(carried.attacker, view)
        carried = carried._replace(attacker=attacker)

        def apply(_: object) -> tuple[Array, Array, Array]:
            valid = ~jnp.isnan(change).any()
            moved = nearest_legal(stage.problem.layout, draw.slate, change, *limits[:2])
            return jnp.where(valid, moved, shown), valid & (moved != shown).any(), ~valid

        shown, changed, refused = when(
            strike & (view.budget_left > 0), apply, (shown, changed, refused)
        )
    # Fused with an attack, the learner could round differently from its clean twin.
    shown = jax.lax.optimization_barrier(shown)
    carried, screened, may_learn = stage.screen(carried, draw, shown)
    notes = Notes(refused, target, info, screened if stage.defences else None, may_learn)
    return carried, Prepared(shown, changed, notes)


def blank_results(
    stage: ContextStage, carried: Carried, draws: Draw, terms: Terms | None, seed: Array
) -> tuple[Prepared, Notes]:
    """Zeros for a loop over the draws to start from: its last result, and all of its notes."""
    shapes = prepare.eval_shape(stage, carried, selected(draws, 0), terms, seed)[1]
    last = jax.tree.map(jnp.zeros_like, shapes)
    return last, jax.tree.map(lambda leaf: jnp.repeat(leaf[None], len(draws.number), 0), last.notes)


def _view(problem: Problem, draw: Draw, limits: Limits, terms: Terms, seed: Array) -> View:
    (first, until, left), round, clean = terms.numbers, draw.number, draw.slate.contexts
    return View(
        problem,
        round,
        until,
        left * ((round >= first) & (round < until)),
        round_key(seed, "attack", round, 0),
        draw.slate,
        least=limits.lowest - clean,
        most=limits.highest - clean,
        epsilon=terms.epsilon,
        hints=limits.hints,
    )
