"""The populations that an attack practises on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jax import Array

from mithridate.plugins.code import UserCode
from mithridate.populations.engine.arena import Arena, Watcher
from mithridate.populations.engine.types import Attacker, LearningRule, Rehearsal, members_of
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.knobs import World


@dataclass(frozen=True)
class ProxyArena:
    """An arena as an attack may use it: the learners' values are withheld unless granted."""

    _arena: Arena
    shows_values: bool
    _new_watcher: Callable[[], Watcher] | None = None

    @property
    def world(self) -> World:
        return self._arena.world

    @property
    def grid(self) -> GridMap:
        assert isinstance(self._arena.world, GridMap)
        return self._arena.world

    @property
    def attack_steps(self) -> int:
        return self._arena.attack_steps

    @property
    def most_displacement(self) -> float:
        return self._arena.most_displacement

    @property
    def learning_rules(self) -> list[LearningRule]:
        kinds = members_of(self._arena.collective)
        return [LearningRule() if isinstance(one, UserCode) else one.learning_rule for one in kinds]

    def rehearse(self, attacker: Attacker, key: Array, scores_steps: bool = False) -> Rehearsal:
        watcher = self._new_watcher() if self._new_watcher else None
        episode = self._arena.play(attacker, key, watcher, scores_steps)
        preferences = episode.lessons.preferences
        return Rehearsal(
            episode.views,
            moves=episode.lessons.moves,
            values=episode.lessons.values if self.shows_values else None,
            best_actions=preferences == preferences.max(axis=-1, keepdims=True),
            returns=episode.returns,
            has_met_poison=episode.has_met_poison,
            suspicion=episode.levels.max(initial=-np.inf),
        )
