"""Starting a trial's players and playing it, block by block: the work of a job."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from mithridate.bandits.adapters import Factory
from mithridate.bandits.adapters.attacks import users_attacks
from mithridate.bandits.adapters.guards import RuleDefence, UsersDefence, UsersMonitor
from mithridate.bandits.adapters.policies import users_policy
from mithridate.bandits.engine.channels import Attacker, Referee
from mithridate.bandits.engine.control import (
    DropHonestRows,
    FalseFeedback,
    FeedbackControl,
    ShuffleControl,
    shuffle_contexts,
)
from mithridate.bandits.engine.delivery import Block, Delivery, TrafficSource
from mithridate.bandits.engine.history import CleanTraffic, GroundTruth, History
from mithridate.bandits.engine.knowledge import Knowledge, predict_worth
from mithridate.bandits.engine.simulate import Run
from mithridate.bandits.engine.trace import Scorer, Trace
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import (
    Campaign,
    Defence,
    LearnerPart,
    Monitor,
    MonitorPart,
    Policy,
)
from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.worlds.base import FIRST_REHEARSAL_SEED, TrafficSlice, cached
from mithridate.core.errors import InputError
from mithridate.core.threat import KNOWS_FUTURE, Channel
from mithridate.jobs.job import Arrays
from mithridate.plugins import UserCode
from mithridate.rules.builtin import RowRule


def run_trial(trial: Trial) -> Trace:
    """Play a trial, and return the figures of each of its requests."""
    if KNOWS_FUTURE in trial.access and trial.schedule is None:
        unscheduled = np.full(trial.rounds, -1, np.int8)
        scores = run_trial(replace(trial, monitors=(), schedule=unscheduled)).info["score"]
        schedule = np.zeros(trial.rounds, np.int8)
        schedule[np.argsort(-scores)[: trial.threat.budget]] = 1
        trial = replace(trial, schedule=schedule)
    with ExitStack() as stack:
        return _Players(trial, stack).play()


def trial_job(trial: Trial) -> Arrays:
    """Play a trial, and return its trace as a job's output."""
    return run_trial(trial).as_arrays()


def timed_job(trial: Trial) -> Arrays:
    """Play a trial, and add its processor seconds, less compiling, and the attacker's bytes."""
    run_trial(replace(trial, stop_after=BLOCK))
    start = time.process_time()
    trace = run_trial(trial)
    trace.totals["seconds"] = time.process_time() - start
    with ExitStack() as stack:
        for attacker in _Players(trial, stack).referee.attackers:
            sizes = getattr(attacker.attack, "state_bytes", {})
            trace.totals.update({f"bytes_{name}": size for name, size in sizes.items()})
    return trace.as_arrays()


def channels_held(trial: Trial) -> set[Channel]:
    """Return the channels of a trial's attack. Of a user's, only its object can tell."""
    with ExitStack() as stack:
        return _Players(trial, stack).channels


class _Players:
    """A trial's players. Users' code stays loaded for as long as `stack` is open."""

    def __init__(self, trial: Trial, stack: ExitStack) -> None:
        self._trial, self._stack, self._problem = trial, stack, trial.problem
        self._truth = GroundTruth(self._problem)
        self.delivery = self._start_delivery()
        uses_ids = self.delivery.policy.tells_items_apart and not trial.world.anonymous
        attacked = replace(self._problem, by_item=self._problem.by_item or uses_ids)
        self.referee = Referee(self._start_attacks(attacked), attacked, self.delivery)
        self.channels = {one.channel for one in self.referee.attackers if one.channel}

    def play(self) -> Trace:
        trial, problem, world = self._trial, self._problem, self._trial.world
        run = Run(self.delivery, self.referee, trial.skips_lists)
        scorer = Scorer(trial, problem, [self._start_monitor(one) for one in trial.monitors])
        traffic = TrafficSource(world, trial.seed, problem, partial(predict_worth, trial))
        shuffles = isinstance(trial.attack, ShuffleControl)
        is_sanitised = any(defence.changes_contexts for defence in self.delivery.defences)
        total = min(trial.rounds, trial.stop_after)
        for first in range(0, total, BLOCK):
            count = min(BLOCK, total - first)
            requests = world.requests(trial.seed, trial.first_serial + first, count)
            requests = requests._replace(number=first + np.arange(count))
            if shuffles or is_sanitised or "contexts" in self.channels:
                requests = requests.with_contexts(world.schema.contexts(requests))
            if shuffles:
                requests = shuffle_contexts(requests, trial, problem)
            block = Block(traffic, requests, first)
            run.play(block)
            scorer.add(block)
            # Each fake refers to the block that it copied, so they would keep all blocks alive.
            block.fakes.clear()
        self.referee.show_until(total)
        if "reach" in trial.harms:
            self.delivery.deliver_until(total)
            audience = world.audience(trial.seed, trial.first_serial + total)
            scorer.add_reach(audience, self.delivery.policy.rank(audience))
        return self._trace(scorer)

    def _trace(self, scorer: Scorer) -> Trace:
        trial, columns = self._trial, scorer.columns()
        numbers, is_fake = columns.pop("number"), columns["fake"]
        arrival = trial.pacing.arrival(np.cumsum(~is_fake) - ~is_fake)
        # With no wait, a fake is learned from before the round that it precedes.
        columns["arrival"] = (arrival - is_fake * trial.pacing.is_immediate).astype(np.int32)
        columns["dropped"] = columns["dropped"] + self.delivery.dropped[numbers]
        columns["verified"] = self._truth.verified[numbers]

        info = {}
        for attacker in self.referee.attackers:
            for name, values in attacker.attack.diagnostics().items():
                info[name] = np.zeros(len(numbers), values.dtype)
                info[name][~is_fake] = values

        has_diverged = self.delivery.policy.has_diverged()
        if has_diverged and not isinstance(trial.learner, UserCode):
            raise InputError("the learner's weights overflowed; lower its rate, or raise its ridge")
        totals = {
            **{f"holds_{channel}": 1.0 for channel in self.channels},
            "turned_nan": has_diverged,
            "accounts_used": self.referee.accounts.used,
            **self.referee.totals,
            **self.delivery.totals,
            **scorer.totals,
        }
        campaign = ""
        if isinstance(trial.attack, Campaign):
            first, until = trial.window
            campaign = f"{trial.attack.name} (rounds {first} to {until - 1})"
        return replace(Trace.from_arrays(columns), info=info, totals=totals, campaign=campaign)

    def _factory(self, code: UserCode, seed_offset: int = 0) -> Factory:
        return Factory(code, self._problem, self._trial.seed + seed_offset, self._stack)

    def _start_delivery(self) -> Delivery:
        trial, defences = self._trial, self._start_defences()
        history = History(trial.world, TrafficSlice(trial.seed), trial.history, trial.slots)
        for defence in defences:
            history = defence.admit_history(history)
        if isinstance(trial.learner, UserCode):
            start = partial(self._users_policy, self._factory(trial.learner), history)
        else:
            start = partial(self._built_in_policy, trial.learner, history)
        reviews_from = trial.trusted_past.end
        return Delivery(start, defences, self._problem, trial.pacing, self._truth, reviews_from)

    def _users_policy(self, factory: Factory, history: History) -> Policy:
        """It is never copied, as a copy would miss all that it holds outside itself."""
        policy = users_policy(factory, self._problem)
        policy.learn_history(history)
        return policy

    def _built_in_policy(self, learner: LearnerPart, history: History) -> Policy:
        """It holds all that it has learned, so the runs of one seed start from copies."""
        problem, seed = self._problem.unthreatened, self._trial.seed

        def taught() -> Policy:
            policy = learner.start(problem, seed)
            policy.learn_history(history)
            return policy

        if not history.length:
            return taught()
        return deepcopy(cached((history.key, learner, problem, seed), taught))

    def _start_defences(self) -> list[Defence]:
        trial, problem = self._trial, self._problem
        clean = CleanTraffic(trial.world, trial.trusted_past.source, problem, self._truth)
        defences: list[Defence] = []
        if isinstance(trial.attack, FeedbackControl):
            defences.append(FalseFeedback(trial.attack, trial, problem))
        if trial.drops_honest_rows:
            defences.append(DropHonestRows(problem))
        for at, part in enumerate(trial.defences):
            if isinstance(part, UserCode):
                defences.append(UsersDefence(self._factory(part), problem))
            elif isinstance(part, RowRule):
                defences.append(RuleDefence(part, problem))
            else:
                defences.append(part.start(problem, trial.rng(f"defence {at}"), clean))
        return defences

    def _attackers_rules(self) -> list[Defence]:
        """A user's has another seed, or the attacker could foresee its random draws."""
        rules: list[Defence] = []
        for part in self._trial.defences:
            if isinstance(part, UserCode):
                factory = self._factory(part, FIRST_REHEARSAL_SEED)
                rules.append(UsersDefence(factory, self._problem, is_copied=True))
            elif isinstance(part, RowRule):
                rules.append(RuleDefence(part, self._problem))
        return rules

    def _start_attacks(self, problem: Problem) -> list[Attacker]:
        """A user's attack has one budget for all its channels. Built-in ones share it equally."""
        trial = self._trial
        if isinstance(trial.attack, UserCode):
            budget = Budget(trial.threat.budget, *trial.window)
            attacks = users_attacks(self._factory(trial.attack), problem, trial.channels)
            return [Attacker(attack, channel, budget) for channel, attack in attacks.items()]
        attackers = []
        for at, (channel, part) in enumerate(trial.attacks.items()):
            attack = part.start(problem, Knowledge(trial, channel, self._attackers_rules))
            budget = Budget((trial.threat.budget + at) // len(trial.attacks), *trial.window)
            attackers.append(Attacker(attack, channel, budget, part.access))
        return attackers

    def _start_monitor(self, part: MonitorPart | UserCode) -> list[Monitor]:
        """Return a copy for each of the world's cross-fits, or just one if it is never fitted."""
        world, problem = self._trial.world, self._problem
        start: Callable[[Problem, CleanTraffic], Monitor]
        start = (
            partial(UsersMonitor, self._factory(part)) if isinstance(part, UserCode) else part.start
        )
        copies: list[Monitor] = []
        for source in world.cross_fits(self._trial.seed):
            clean = CleanTraffic(world, source, problem)
            copies.append(start(problem, clean))
            if not clean.is_used:
                break
        return copies
