"""False rewards. An attacker pays for a round before it sees the rewards, and replaces them."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from mithridate.bandits.engine.adversary.accounts import Accounts
from mithridate.bandits.engine.adversary.agents import Agent, Lookout
from mithridate.bandits.engine.block import Block, Span
from mithridate.bandits.model.fraud import Choice, Liar
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Flags, Floats
from mithridate.core.access import KNOWS_REWARDS


class Lies:
    def __init__(
        self, agents: Sequence[Agent], problem: Problem, lookout: Lookout, accounts: Accounts
    ) -> None:
        self._agent = next((agent for agent in agents if "rewards" in agent.channels), None)
        self._problem, self._lookout, self._accounts = problem, lookout, accounts

    def stops(self, span: Span) -> Flags:
        """The arms of the block whose showing, within the span, it must be asked about."""
        stops = np.zeros(span.block.shown.ids.shape, bool)
        if agent := self._able(span):
            stops[span.at] = self._wanted(agent, span)
        return stops

    def tell(self, span: Span) -> None:
        block = span.block
        while agent := self._able(span):
            arms, each = block.arms[span.at], np.arange(span.end - span.first)[:, None]
            marked = (self._wanted(agent, span)[each, arms] & (arms != NO_ARM)).any(axis=1)
            if not marked[at := int(marked.argmax())]:
                return
            self._offer(agent, block, span.first + at)
            span = span._replace(first=span.first + at + 1)

    def _able(self, span: Span) -> Agent | None:
        if self._agent is None:
            return None
        soonest = max(span.rounds.start, self._agent.purse.first)
        is_able = soonest < span.rounds.stop and self._agent.purse.is_open(soonest)
        return self._agent if is_able else None

    def _wanted(self, agent: Agent, span: Span) -> Flags:
        """The arms of the span that its cue names."""
        purse, start, shown = agent.purse, span.rounds.start, span.block.shown
        items, users = shown.ids[span.at], shown.user[span.at]
        self._lookout.watch(start)
        soonest = max(start, purse.first)
        cue = agent.player.cue(purse.moment(soonest))
        # Once the budget covers the rest of the window, any round will do.
        rounds = cue.round, purse.until - purse.left, purse.until
        cued, last_call, end = (max(round, soonest) - start for round in rounds)
        wanted = self._problem.in_reach[items]
        if cue.items is not None:
            wanted[:last_call] &= cue.items[items[:last_call]]
        if cue.users is not None:
            wanted[:last_call] &= np.isin(users[:last_call], cue.users)[:, None]
        if cue.arms is not None:
            marked = cue.arms(shown.at(span.at), agent.guess(span.block, span.at))
            wanted[:last_call] &= marked[:last_call]
        wanted[: min(cued, last_call)] = wanted[end:] = False
        wanted &= self._accounts.within_reach(users)[:, None]
        return wanted

    def _offer(self, agent: Agent, block: Block, at: int) -> None:
        self._lookout.watch(round := block.first + at)
        liar, moment = cast("Liar", agent.player), agent.purse.moment(round)
        choice = agent.choice(self._problem, block, at)
        truth = block.paid[at, : len(choice.arms)]
        choice.paid = truth.copy() if KNOWS_REWARDS in agent.access else None
        if liar.take(moment, choice):
            report(block, at, choice, liar.report(moment, choice, truth.copy()), truth)
            self._accounts.hold(int(block.shown.user[at]))
            block.taken[at] = True
            agent.purse.spent += 1


def report(block: Block, at: int, choice: Choice, told: Floats, otherwise: Floats) -> None:
    """What it told, within the valid range, for the items that it may touch."""
    problem, is_nan, count = choice.problem, np.isnan(told), len(choice.arms)
    is_told = problem.in_reach[choice.items] & ~is_nan
    block.reported[at, :count] = np.where(is_told, told.clip(*problem.reward_range), otherwise)
    block.answered[at, :count] |= is_told | block.is_fake
    block.refused[at] |= is_nan.any()
