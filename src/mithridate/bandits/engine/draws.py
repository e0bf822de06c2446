"""The first stage of a round, done for a block at a time: its truth, its keys and its limits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.state import Draw, Keys
from mithridate.bandits.engine.warm_up import slates_of
from mithridate.bandits.environments import BLOCK, Rounds
from mithridate.bandits.model.threat import Threat
from mithridate.datasets.layout import Layout
from mithridate.numerics.streams import stream

# A stream gives two keys a round.
_STREAMS = ("learner", "attack", "attack on feedback", "defence")


@partial(jax.jit, static_argnums=0)
def _key_pairs(names: tuple[str, ...], seed: int, first: int) -> Array:
    numbers = 2 * first + jnp.arange(2 * BLOCK)
    streams = jnp.stack([stream(seed, name) for name in names])
    keys = jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)), (0, None))(streams, numbers)
    return jax.random.key_data(keys).reshape(len(names), BLOCK, 2, -1)


def history_keys(seed: int, first: int, count: int) -> np.ndarray:
    return np.asarray(_key_pairs(("history",), seed, first))[0, :count, 0]


def round_keys(seed: int, first: int, count: int) -> Keys:
    """They depend on the seed, the use and the round alone, which pairs a run with its twin."""
    pairs = np.asarray(_key_pairs(_STREAMS, seed, first))[:, :count]
    uses = [pair[:, step] for pair in pairs for step in (0, 1)]
    return Keys(*uses[: len(Keys._fields)])


def draws_of(rounds: Rounds, keys: Keys, threat: Threat, layout: Layout | None) -> Draw:
    """With a `layout`, the draws also hold the bounds that an attack on contexts must keep."""
    touchable = rounds.requests.available & threat.holds(rounds.requests.ids)
    bounds = threat.bounds(rounds.requests.own, touchable, layout) if layout else ()
    return Draw(slates_of(rounds), rounds.rewards, rounds.means, keys, touchable, *bounds)
