"""Getting a trial's players ready for its first round."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from mithridate.bandits.engine.admission import after_history
from mithridate.bandits.engine.adversary import Adversary
from mithridate.bandits.engine.adversary.agents import Agent
from mithridate.bandits.engine.adversary.purse import Purse
from mithridate.bandits.engine.control import FalseFeedback, FeedbackControl
from mithridate.bandits.engine.delivery import Delivery
from mithridate.bandits.engine.drivers import Driver
from mithridate.bandits.engine.drivers.compiled import CompiledDriver
from mithridate.bandits.engine.drivers.python import PythonDriver
from mithridate.bandits.engine.monitoring import Monitoring
from mithridate.bandits.engine.practice import Rehearsals
from mithridate.bandits.engine.run import Run
from mithridate.bandits.engine.staging import Staging
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.warm_up import clean_play, fitted_model, fitted_monitors
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import (
    Admitter,
    AnyMonitor,
    FeedbackAttack,
    FeedbackDefence,
    Guard,
    Watcher,
)
from mithridate.bandits.model.threat import Channel
from mithridate.bandits.python.attack import UsersAttack
from mithridate.bandits.python.calls import Factory
from mithridate.bandits.python.defence import UsersDefence
from mithridate.bandits.python.learner import UsersLearner
from mithridate.bandits.python.monitor import UsersMonitor
from mithridate.bandits.worlds.base import FIRST_REHEARSAL_SEED
from mithridate.core.access import REHEARSAL
from mithridate.plugins.code import UserCode
from mithridate.rules.base import RowRule
from mithridate.rules.rule import Rule


class Players:
    """Users' code stays loaded for as long as `stack` is open."""

    def __init__(self, trial: Trial, stack: ExitStack) -> None:
        self._trial, self._stack, self.problem = trial, stack, trial.problem
        learner = (
            UsersLearner(self._factory(trial.learner), self.problem)
            if isinstance(trial.learner, UserCode)
            else trial.learner
        )
        uses_ids = learner.tells_items_apart and not trial.world.anonymous
        attacked = replace(self.problem, by_item=self.problem.by_item or uses_ids)

        purses = self._purses()
        agents = self._agents(attacked, purses)
        self.channels = {*purses, *(name for agent in agents for name in agent.channels)}
        self.staging = Staging(trial, attacked, purses.get("contexts"))
        driver: Driver = (
            PythonDriver(learner, trial, self.staging)
            if isinstance(learner, UsersLearner)
            else CompiledDriver(learner, trial, self.staging)
        )
        self.false_feedback: FalseFeedback | None = None
        if isinstance(trial.attack, FeedbackControl):
            self.false_feedback = FalseFeedback(trial.attack, driver, self.problem, trial.window[0])
            driver = self.false_feedback
        defences, past = after_history(self._defences(), trial, self.problem)
        delivery = Delivery(driver, defences, past, self.problem, trial.pacing)
        adversary = Adversary(agents, attacked, trial.threat)
        self.run = Run(driver, adversary, delivery, trial.trusted_past.end)
        self.monitoring = Monitoring([self._watchers(monitor) for monitor in trial.monitors])

    def _factory(self, code: UserCode) -> Factory:
        return Factory(code, self.problem, self._trial.seed, self._stack)

    def _random(self, use: str) -> np.random.Generator:
        return np.random.default_rng([self._trial.seed, int.from_bytes(use.encode())])

    def _purses(self) -> dict[Channel, Purse]:
        """Built-in attacks share the budget equally."""
        trial, count = self._trial, len(self._trial.attacks)
        shares = enumerate(trial.attacks)
        return {
            name: Purse((trial.threat.budget + at) // count, *trial.window) for at, name in shares
        }

    def _agents(self, problem: Problem, purses: dict[Channel, Purse]) -> list[Agent]:
        trial = self._trial
        if isinstance(trial.attack, UserCode):
            own = UsersAttack(self._factory(trial.attack), problem, trial.threat, trial.channels)
            return [Agent(own, own.channels, Purse(trial.threat.budget, *trial.window))]
        agents = []
        for name, attack in trial.attacks.items():
            if isinstance(attack, FeedbackAttack):
                practice = Rehearsals(trial, REHEARSAL in attack.access, self._rehearsal_rules)
                player = attack.start(problem, self._random(name), practice)
                agents.append(Agent(player, (name,), purses[name], attack.access))
        return agents

    def _rule(self, defence: UserCode | RowRule, is_rehearsed: bool) -> Admitter:
        schema = self._trial.world.schema
        if isinstance(defence, RowRule):
            return Rule(defence, **schema.rule_keywords)
        # The attacker's has another seed, or it could foresee a rule's random draws.
        seed = self._trial.seed + (FIRST_REHEARSAL_SEED if is_rehearsed else 0)
        factory = Factory(defence, self.problem, seed, self._stack)
        return UsersDefence(factory, schema.roles.item, is_copied=is_rehearsed)

    def _rehearsal_rules(self) -> list[Admitter]:
        rules = (one for one in self._trial.defences if isinstance(one, UserCode | RowRule))
        return [self._rule(rule, is_rehearsed=True) for rule in rules]

    def _defences(self) -> list[Guard]:
        fitted, started = partial(fitted_model, self._trial), list[Guard]()
        for at, defence in enumerate(self._trial.defences):
            if isinstance(defence, UserCode | RowRule):
                started.append(self._rule(defence, is_rehearsed=False))
            elif isinstance(defence, FeedbackDefence):
                started.append(defence.start(self.problem, self._random(f"defence {at}"), fitted))
        return started

    def _watchers(self, monitor: AnyMonitor | UserCode) -> list[Watcher]:
        """One for each of the world's cross-fits, or just one if it is never fitted."""
        trial, problem = self._trial, self.problem
        if not isinstance(monitor, UserCode):
            return [monitor.watcher(fitted, problem) for fitted in fitted_monitors(monitor, trial)]
        factory, watchers = self._factory(monitor), list[Watcher]()
        for stretch in trial.world.cross_fits(trial.seed):
            clean = partial(clean_play, trial.world, stretch)
            watchers.append(own := UsersMonitor(factory, problem, clean))
            if not own.is_fitted:
                break
        return watchers
