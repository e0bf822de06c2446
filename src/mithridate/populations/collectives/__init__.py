"""The kinds of population: the paper's three, and mixtures of any."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from mithridate.core.parts import Registry
from mithridate.populations.arena import Collective, Population, PopulationArena
from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.collectives.swarm import Swarm, TrueCollective
from mithridate.populations.traces import StepResult, Transitions, concatenate_trees

COLLECTIVES: Registry[Collective] = Registry(
    "collective", {"implicit": Implicit(), "swarm": Swarm(), "true": TrueCollective()}
)
VARIED_LEARNERS = 12

_fold_in = jax.jit(jax.random.fold_in)


def draw_varied_learners(seed: int) -> tuple[Implicit, ...]:
    """Draw the learners of `--practice varied`, for an attacker who does not know its victims.

    They are a Latin hypercube on a logarithmic scale, so that no seed misses an end of a range.
    """
    rng = np.random.default_rng([seed, int.from_bytes(b"varied")])

    def draw(least: float, most: float) -> list[float]:
        places = (rng.permutation(VARIED_LEARNERS) + rng.random(VARIED_LEARNERS)) / VARIED_LEARNERS
        return [float(f"{least * (most / least) ** place:.2g}") for place in places]

    settings = zip(draw(0.01, 0.3), draw(0.15, 1.5), draw(0.05, 0.6), draw(25, 120), strict=True)
    return tuple(
        Implicit(
            rule="sarsa" if index % 2 else "q-learning",
            discount=1 - impatience,
            temperature=temperature,
            rate=rate,
            episodes=round(episodes),
        )
        for index, (impatience, temperature, rate, episodes) in enumerate(settings)
    )


def mix_collectives(kinds: Sequence[Collective]) -> Collective:
    """Make one collective of one kind or of several."""
    return MixedCollective(tuple(kinds)) if len(kinds) > 1 else kinds[0]


@dataclass(frozen=True)
class MixedCollective(Collective):
    """Several kinds of learner, which share out the agents and never meet."""

    kinds: tuple[Collective, ...]

    @property
    def members(self) -> tuple[Collective, ...]:
        return self.kinds

    def populate(
        self, arena: PopulationArena, key: Array, stack: ExitStack, is_monitored: bool = False
    ) -> Population:
        shares = np.array_split(range(arena.size), len(self.kinds))
        parts = []
        for index, (kind, share) in enumerate(zip(self.kinds, shares, strict=True)):
            # Each team needs a whole shared world to itself.
            size = arena.size if arena.world.shared_by else len(share)
            own = replace(arena, collective=kind, size=size)
            parts.append(kind.populate(own, _fold_in(key, index), stack, is_monitored))
        return MixedPopulation(parts)


class MixedPopulation:
    """The `Population` that is made of several, which meet the same terrain."""

    def __init__(self, parts: Sequence[Population]) -> None:
        self._parts, self._sizes = parts, [part.size for part in parts]
        self.size, self.has_met_poison = sum(self._sizes), False
        self.is_mirrored = any(part.is_mirrored for part in parts)

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[StepResult, Transitions | None]:
        steps = [part.learn(terrain, _fold_in(key, at)) for at, part in enumerate(self._parts)]
        self.has_met_poison = any(part.has_met_poison for part in self._parts)
        results = [result for result, _ in steps]
        moves = [transitions for _, transitions in steps if transitions is not None]
        fewest = min(len(result.history) for result in results)

        def thin(episodes: Array | np.ndarray) -> np.ndarray:
            """Kinds play different numbers of episodes, so each one's are thinned to the fewest."""
            return np.asarray(episodes)[(1 + np.arange(fewest)) * len(episodes) // fewest - 1]

        joined = StepResult(
            traces=concatenate_trees([result.traces for result in results]),
            preferences=np.concatenate([result.preferences for result in results]),
            history=np.concatenate([thin(result.history) for result in results], axis=1),
            values=np.concatenate([result.values for result in results]),
            moves=np.sum([result.moves for result in results]),
            arrivals=np.average([thin(result.arrivals) for result in results], 0, self._sizes),
        )
        return joined, concatenate_trees(moves) if moves else None

    def evaluate(self) -> np.ndarray:
        return np.concatenate([part.evaluate() for part in self._parts])

    def replace_agents(self, is_leaving: np.ndarray) -> None:
        by_part = np.split(is_leaving, np.cumsum(self._sizes)[:-1])
        for part, own in zip(self._parts, by_part, strict=True):
            part.replace_agents(own)

    def snapshot(self) -> list[object]:
        return [part.snapshot() for part in self._parts]

    def restore(self, snapshot: list[object]) -> None:
        for part, own in zip(self._parts, snapshot, strict=True):
            part.restore(own)
