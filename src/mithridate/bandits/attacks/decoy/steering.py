"""Steering a choice toward the arm that serves the attacker best.

A shared feature moves every arm's score at once, each by its own item's weights. So there is no
one direction that hides a good arm, and the attacker must weigh each destination in turn.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.attacks.moves import downhill, lowest_corner
from mithridate.bandits.attacks.surrogates import Belief, Surrogate
from mithridate.bandits.compiled import ContextView
from mithridate.numerics.control import pick

_SOFTNESS = 0.5


@dataclass(frozen=True)
class Steering:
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
            slate = view.slate.moved(change)
            logits = self.surrogate.logits(self.belief, slate)
            # A softer policy has slopes to follow, and prefers a clear lead to a narrow one.
            soft = jax.nn.softmax(_SOFTNESS * logits) @ self.gains
            return cost(slate.contexts) - soft, jnp.argmax(logits)

        def step(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            change, *best = carry
            (value, arm), slope = jax.value_and_grad(loss, has_aux=True)(change)
            best = pick(value < best[0], [value, change, arm], best)
            size = 0.5 * view.epsilon * (1 - index / (steps + 1))
            return jnp.clip(change + size * downhill(slope, view), view.least, view.most), *best

        nothing_yet = jnp.float32(jnp.inf), start, jnp.int32(0)
        *_, change, target = jax.lax.fori_loop(0, steps + 1, step, (start, *nothing_yet))
        return change, target
