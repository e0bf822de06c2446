"""Getting a trial's players ready: their states, their wrappers and their driver."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from mithridate.bandits.engine.campaign import Phase
from mithridate.bandits.engine.drivers import Driver
from mithridate.bandits.engine.drivers.compiled import CompiledDriver
from mithridate.bandits.engine.drivers.jitted import JittedAttack, JittedDefence, JittedLearner
from mithridate.bandits.engine.drivers.python import PythonDriver
from mithridate.bandits.engine.drivers.reward_scouting import RewardScout
from mithridate.bandits.engine.drivers.scouting import Scout
from mithridate.bandits.engine.protocols import AnyAttack, AnyLearner, Foreseeing
from mithridate.bandits.engine.scoring import BuiltInWatcher, Watcher
from mithridate.bandits.engine.state import Attacker, Game, Run
from mithridate.bandits.engine.trial import Trial, planned_problem
from mithridate.bandits.engine.types import Problem
from mithridate.bandits.engine.users.attack import OwnAttack
from mithridate.bandits.engine.users.learner import OwnLearner
from mithridate.bandits.engine.users.monitor import OwnMonitor
from mithridate.bandits.engine.users.precision import in_users_precision, keeping_single_precision
from mithridate.bandits.engine.warm_up import fitted_defence, fitted_monitor, warm_up_log
from mithridate.bandits.model.threat import Channel, Threat
from mithridate.core.errors import InputError
from mithridate.numerics.streams import stream
from mithridate.plugins.code import UserCode

_DEFENCE_FIELDS = {"contexts": "context_defence", "feedback": "feedback_defence"}


@partial(jax.jit, static_argnums=(0, 1, 2))
def starting_state(part: AnyLearner | AnyAttack, problem: Problem, role: str, seed: int) -> Any:
    state = part.init(stream(seed, f"{role} start"), problem)
    # Weak types would make the second block compile anew.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)


class Lineup:
    """A trial's players, ready for its first round. Users' code stays loaded while `stack` does."""

    def __init__(self, trial: Trial, stack: ExitStack) -> None:
        self._trial, self._stack, environment = trial, stack, trial.environment
        self._make_learner = self._factory(trial.learner)
        own_learner = self._make_learner and OwnLearner(self._make_learner(), environment)
        make_attack = self._factory(trial.attack)
        own_attack = make_attack and OwnAttack(
            make_attack(), environment, trial.threat, trial.rounds
        )
        self._learner: Any = own_learner or trial.learner
        self._phases = self._own_phases(own_attack) if own_attack else trial.phases
        self.problem = self._problem()
        self.watchers = [self._watchers(monitor) for monitor in trial.monitors]
        self.driver: Driver
        if own_learner or own_attack:
            self.driver = PythonDriver(self.python_game(), self._first_run())
        else:
            self.driver = CompiledDriver(self.game(), self._first_run())
        if own_learner:
            own_learner.clock = lambda: int(self.driver.run.round)

    def renew_learner(self) -> None:
        """Put a learner that has learned nothing in the place of the present one."""
        if self._make_learner:
            self._learner.adopt(self._make_learner())
        self.driver.replace_learner(self._state_of(self._learner, "learner"))

    def learner_holds_nan(self) -> bool:
        return isinstance(self._learner, OwnLearner) and self._learner.turned_nan()

    def _factory(self, player: object) -> Callable[[], Any] | None:
        if not isinstance(player, UserCode):
            return None
        environment = self._trial.environment
        facts = {
            "seed": self._trial.seed,
            "n_arms": environment.n_arms,
            "n_features": environment.n_features,
        }
        extras = {"shared_columns": environment.layout.shared}
        factory = self._stack.enter_context(player.loaded())
        self._stack.enter_context(keeping_single_precision())
        return in_users_precision(partial(player.make, factory, facts, extras))

    def _own_phases(self, attack: Any) -> dict[Channel, Phase]:
        held = self._trial.threat.channels
        if not set(attack.channels) & set(held):
            raise InputError(
                f"this attack works on {' and '.join(attack.channels)}, which --channel leaves out"
            )
        return {channel: Phase(attack) for channel in attack.channels if channel in held}

    def _problem(self) -> Problem:
        trial, threat = self._trial, self._trial.threat
        if not self._phases:
            return planned_problem(replace(trial, threat=Threat()))
        problem = planned_problem(trial)
        uses_ids = self._learner.tells_items_apart and not trial.environment.anonymous
        return problem._replace(
            most_attacks=threat.budget if "contexts" in self._phases else 0,
            by_item=problem.by_item or uses_ids,
            # Rounded up, so that nearby budgets share their compiled code.
            most_fakes=4 ** -(-threat.budget.bit_length() // 2) * ("requests" in self._phases),
        )

    def _watchers(self, monitor: Any) -> list[Watcher]:
        """One for each of the environment's cross-fits, or just one if it is never fitted."""
        environment = self._trial.environment
        stretches = environment.cross_fits(self._trial.seed)
        if not (make := self._factory(monitor)):
            return [
                BuiltInWatcher(monitor, fitted_monitor(monitor, environment, s)) for s in stretches
            ]
        first = make()
        copies = [first, *(make() for _ in stretches[1:] if hasattr(first, "fit"))]
        return [
            OwnMonitor(copy, environment, partial(warm_up_log, environment, stretch))
            for copy, stretch in zip(copies, stretches, strict=False)
        ]

    def game(self) -> Game:
        defence = self._trial.defence
        players: dict[str, Any] = {name: phase.attack for name, phase in self._phases.items()}
        if defence and defence.stage in _DEFENCE_FIELDS:
            players[_DEFENCE_FIELDS[defence.stage]] = defence
        return Game(self.problem, self._learner, self._trial.pacing, **players)

    def python_game(self) -> Game:
        game = self.game()
        wrapped: dict[str, Any] = {
            name: JittedDefence(defence)
            for name in _DEFENCE_FIELDS.values()
            if (defence := getattr(game, name))
        }
        for channel, phase in self._trial.phases.items():
            is_alone = self._make_learner and game.is_direct and len(self._phases) == 1
            caller = self._caller(phase.attack) if is_alone else JittedAttack
            wrapped[channel] = caller(phase.attack, self.problem)
        if not self._make_learner:
            wrapped["learner"] = JittedLearner(game.learner)
        return game._replace(**wrapped)

    def _caller(self, attack: AnyAttack) -> Callable[[Any, Problem], Any]:
        """The quickest way to consult an attack that meets a user's learner alone."""
        if isinstance(attack, Foreseeing) and not attack.access:
            return Scout
        return RewardScout if attack.channel == "rewards" else JittedAttack

    def _state_of(self, player: Any, role: str) -> Any:
        if isinstance(player, OwnLearner | OwnAttack):
            return None
        return starting_state(player, self.problem, role, self._trial.seed)

    def _first_run(self) -> Run:
        trial, threat, size = self._trial, self._trial.threat, self.problem.n_features
        attackers = {}
        for channel, (attack, share) in self._phases.items():
            numbers = map(np.int32, (math.ceil(share * threat.budget), *trial.window))
            attackers[channel] = Attacker(self._state_of(attack, "attack"), *numbers)
        scale = np.where(self.problem.layout.is_one_hot(size), 1.0, threat.epsilon)
        defender = None
        if trial.defence and trial.defence.stage in _DEFENCE_FIELDS:
            defender = fitted_defence(trial.defence, trial.environment, trial.seed)
        return Run(
            round=np.int32(0),
            budget_left=np.int32(threat.budget),
            epsilon=np.tile(scale.astype(np.float32), (self.problem.n_arms, 1)),
            learner=self._state_of(self._learner, "learner"),
            attackers=attackers,
            # A copy, since the compiled loop reuses the buffers of the run that it is given.
            defender=jax.tree.map(np.array, defender),
            seen=None,
            queue=None,
            delivered=np.int32(0),
        )
