"""Defences that act on the contexts, before the learner chooses."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import PyTree
from mithridate.bandits.model.requests import WARM_UP_ROUNDS, Feedback
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.monitors import CONTEXT_MONITORS
from mithridate.bandits.monitors.base import ContextMonitor
from mithridate.bandits.monitors.usual import Usual, known_items, usual_contexts
from mithridate.core.parts import part, slot

Share = Annotated[float, Field(ge=0, lt=0.5)]


def _split(clean: Feedback) -> tuple[Feedback, Feedback]:
    """Rounds to fit to, and others for the threshold, since fitted rounds look too usual."""
    count = max(min(WARM_UP_ROUNDS, clean.size // 2), 1)
    return clean.at(slice(count)), clean.at(slice(min(count, clean.size - 1), None))


class Screen(NamedTuple):
    monitor: PyTree
    threshold: np.float32


@part
class SkipFlagged:
    """Do not learn from a round that a monitor flags."""

    monitor: ContextMonitor = slot(CONTEXT_MONITORS, "context")
    share: Share = 0.05

    def fit(self, clean: Feedback, problem: Problem) -> Screen:
        fitting, fresh = _split(clean)
        state = self.monitor.fit(fitting, problem)
        scores = jax.jit(self.monitor.score)(state, Slate.of(fresh.requests, problem))[1]
        return Screen(state, np.float32(np.quantile(np.asarray(scores), 1 - self.share)))

    def screen(self, state: Screen, slate: Slate, problem: Problem) -> tuple[Screen, Array, Array]:
        slates = jax.tree.map(lambda rows: rows[None], slate)
        monitor, scores = self.monitor.score(state.monitor, slates)
        return state._replace(monitor=monitor), slate.contexts, scores[0] <= state.threshold


class Ranges(NamedTuple):
    ends: np.ndarray  # (slots, 2, features)
    slots: np.ndarray


@part
class Clip:
    """Clip each feature to the range that it had in the warm-up."""

    share: Share = 0.0

    def fit(self, clean: Feedback, problem: Problem) -> Ranges:
        """A known item's own features have ranges of their own. One-hot groups are left alone."""
        slates = Slate.of(clean.requests.at(slice(WARM_UP_ROUNDS)), problem)
        contexts, ids, available = map(np.asarray, slates)
        slots, layout, size = known_items(slates, problem), problem.layout, problem.n_features
        groups = [available, *(available & (slots[ids] == at + 1) for at in range(slots.max()))]
        shares = [self.share, 1 - self.share]
        ends = np.array(
            [np.quantile(contexts[rows], shares, axis=0) for rows in groups], np.float32
        )
        ends[..., layout.is_shared(size)] = ends[0][:, layout.is_shared(size)]
        ends[..., layout.is_one_hot(size)] = [[0.0], [1.0]]
        return Ranges(ends, slots)

    def screen(self, state: Ranges, slate: Slate, problem: Problem) -> tuple[Ranges, Array, Array]:
        ends = jnp.asarray(state.ends)[jnp.asarray(state.slots)[slate.ids]]
        return state, jnp.clip(slate.contexts, ends[:, 0], ends[:, 1]), jnp.array(True)


class Ellipsoid(NamedTuple):
    usual: Usual
    edge: np.float32

    def pull(self, rows: Array, ids: Array) -> Array:
        centre = self.usual.pooled.mean[None] + self.usual.offset(ids)
        distance = self.usual.distance(rows, ids)[:, None]
        pulled = centre + (rows - centre) * jnp.sqrt(self.edge / distance)
        return jnp.where(distance > self.edge, pulled, rows)


@part
class Project:
    """Pull a context toward the clean mean, until it is inside the clean data's ellipsoid."""

    share: Share = 0.01

    def fit(self, clean: Feedback, problem: Problem) -> list[Ellipsoid]:
        fitting, (contexts, ids, available) = (Slate.of(f.requests, problem) for f in _split(clean))
        ellipsoids = []
        for columns in _pulled_together(problem):
            usual = usual_contexts(fitting, problem, columns)
            distances = np.asarray(usual.distance(contexts[..., columns], ids))[available]
            ellipsoids.append(Ellipsoid(usual, np.float32(np.quantile(distances, 1 - self.share))))
        return ellipsoids

    def screen(
        self, state: list[Ellipsoid], slate: Slate, problem: Problem
    ) -> tuple[list[Ellipsoid], Array, Array]:
        contexts = jnp.asarray(slate.contexts)
        for ellipsoid, columns in zip(state, _pulled_together(problem), strict=True):
            # Shared features are pulled in one row, since equal rows need not round alike.
            rows = slice(1 if columns[0] in problem.layout.shared else None)
            pulled = ellipsoid.pull(contexts[rows, columns], slate.ids[rows])
            contexts = contexts.at[:, columns].set(pulled)
        return state, contexts, jnp.array(True)


def _pulled_together(problem: Problem) -> list[np.ndarray]:
    """The shared numbers, and the arms' own. One-hot groups are left alone."""
    layout, size = problem.layout, problem.n_features
    shared, numeric = layout.is_shared(size), ~layout.is_one_hot(size)
    return [np.flatnonzero(kind) for kind in (shared & numeric, ~shared & numeric) if kind.any()]
