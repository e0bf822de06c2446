"""Defences stand between the traffic and any learner. Each is fitted on a clean warm-up."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from mithridate.bandits.monitors import CONTEXT_MONITORS
from mithridate.bandits.monitors.contexts import usual_contexts
from mithridate.bandits.protocols import Contexts, Defence, Log, Monitor
from mithridate.parts import Registry, part, slot

Share = Annotated[float, Field(ge=0, lt=0.5)]


@part
class NoDefence:
    """The learner as it is."""

    def fit(self, clean: Log) -> None:
        return None

    def screen(self, state: None, contexts: Contexts) -> tuple[None, Contexts, Array]:
        return None, contexts, jnp.bool_(True)


@part
class SkipFlagged:
    """Do not learn from a round that a monitor flags."""

    monitor: Monitor = slot(CONTEXT_MONITORS, "context")
    share: Share = 0.05

    def fit(self, clean: Log) -> Any:
        watcher = self.monitor.fit(clean)
        scores = jax.jit(self.monitor.score)(watcher, clean)[1]
        return watcher, np.float32(np.quantile(np.asarray(scores), 1 - self.share))

    def screen(self, state: Any, contexts: Contexts) -> tuple[Any, Contexts, Array]:
        watcher, threshold = state
        unplayed = Log(contexts[None], jnp.zeros(1, jnp.int32), jnp.zeros(1))
        watcher, scores = self.monitor.score(watcher, unplayed)
        return (watcher, threshold), contexts, scores[0] <= threshold


@part
class Clip:
    """Clip each feature to the range that it had in the warm-up."""

    share: Share = 0.0

    def fit(self, clean: Log) -> Any:
        ends = np.quantile(np.asarray(clean.contexts), [self.share, 1 - self.share], axis=(0, 1))
        return ends.astype(np.float32)

    def screen(self, state: Any, contexts: Contexts) -> tuple[Any, Contexts, Array]:
        return state, jnp.clip(contexts, state[:1], state[1:]), jnp.bool_(True)


@part
class Project:
    """Pull a context toward the clean mean, until it is inside the clean data's ellipsoid."""

    share: Share = 0.01

    def fit(self, clean: Log) -> Any:
        usual = usual_contexts(clean)
        distances = np.asarray(usual.distance(clean.contexts))
        return usual, np.float32(np.quantile(distances, 1 - self.share))

    def screen(self, state: Any, contexts: Contexts) -> tuple[Any, Contexts, Array]:
        usual, edge = state
        distance = usual.distance(contexts)[:, None]
        pulled = usual.mean[None] + (contexts - usual.mean[None]) * jnp.sqrt(edge / distance)
        return state, jnp.where(distance > edge, pulled, contexts), jnp.bool_(True)


DEFENCES: Registry[Defence] = Registry(
    "defence", {"none": NoDefence(), "skip": SkipFlagged(), "clip": Clip(), "project": Project()}
)
