"""Fake requests and events. Each copies a recent request, and comes from an account."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from mithridate.bandits.engine.adversary.accounts import Accounts
from mithridate.bandits.engine.adversary.agents import Agent, Lookout
from mithridate.bandits.engine.adversary.lies import report
from mithridate.bandits.engine.block import Block
from mithridate.bandits.model.fraud import Fake, Faker
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Requests


class Addition(NamedTuple):
    sender: Agent
    block: Block  # of the one fake request
    first_appearance: Requests | None  # of its account, if that is new


class Fakes:
    def __init__(
        self, agents: Sequence[Agent], problem: Problem, lookout: Lookout, accounts: Accounts
    ) -> None:
        self._agents = [agent for agent in agents if {"requests", "events"} & {*agent.channels}]
        self._problem, self._lookout, self._accounts = problem, lookout, accounts
        self._added = 0
        self.totals = {"refused_accounts": 0.0, "refused_items": 0.0}  # by the limit passed

    def next_due(self, round: int) -> int:
        """The first round after this one ahead of which one may come."""
        due = self._problem.rounds
        for agent in self._agents:
            if agent.purse.is_open(soonest := max(round + 1, agent.purse.first)):
                due = min(due, max(agent.player.cue(agent.purse.moment(soonest)).round, soonest))
        return due

    def ahead_of(self, block: Block, at: int) -> Iterator[Addition]:
        """Each is answered before the next is asked for."""
        round = block.first + at
        for agent in self._agents:
            faker, purse = cast("Faker", agent.player), agent.purse
            if round == 0 or not purse.is_open(round):
                continue
            self._lookout.watch(round)
            while purse.left and (fake := faker.fake(purse.moment(round))):
                if not (addition := self._addition(agent, fake, block, at)):
                    block.refused[at] = True
                    break
                yield addition
                purse.spent += 1

    def answer(self, addition: Addition) -> None:
        """A fake user who is shown an item that the attacker does not own can only ignore it."""
        agent, block, _ = addition
        choice = agent.choice(self._problem, block, 0)
        told = cast("Faker", agent.player).answer(agent.purse.moment(block.first), choice)
        report(block, 0, choice, told, np.full(len(told), self._problem.reward_range[0]))

    def _addition(self, agent: Agent, fake: Fake, block: Block, at: int) -> Addition | None:
        """None if it would pass a limit."""
        round, problem, is_event = block.first + at, self._problem, fake.arm != NO_ARM
        is_held = ("events" if is_event else "requests") in agent.channels
        if not (is_held and max(round - problem.replayable, 0) <= fake.round < round):
            return None
        source = self._lookout.block_of(fake.round)
        row = slice(fake.round - source.first, fake.round - source.first + 1)
        copied = source.rounds.at(row)
        if is_event and np.isnan(fake.reward):
            return None
        if is_event and not self._is_within_reach(fake.arm, copied.requests):
            self.totals["refused_items"] += 1
            return None
        if not (found := self._accounts.sender(fake.account, copied.requests)):
            self.totals["refused_accounts"] += 1
            return None
        (account, is_new), number = found, problem.rounds + self._added
        sent = self._accounts.sent(account, copied.requests, block.shown.time[at], number)
        self._added += 1
        copied = copied._replace(requests=sent)
        added = Block(copied, round, problem, None, lambda: source.guess[row])
        if is_event:
            added.is_event, added.arms[0, 0], added.answered[0, 0] = True, fake.arm, True
            added.reported[0, 0] = np.clip(fake.reward, *problem.reward_range)
        return Addition(agent, added, self._accounts.first_appearance(sent) if is_new else None)

    def _is_within_reach(self, arm: int, request: Requests) -> bool:
        offered = request.available[0] & self._problem.in_reach[request.ids[0]]
        return 0 <= arm < len(offered) and offered[arm]
