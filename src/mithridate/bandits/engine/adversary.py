"""The stages in which an attacker acts from Python. Each enforces the threat on its own channel."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from mithridate.bandits.engine.accounts import Accounts
from mithridate.bandits.engine.block import Block, Span
from mithridate.bandits.engine.moves import nearest_legal
from mithridate.bandits.engine.purse import Purse
from mithridate.bandits.model.fraud import Choice, Fake, Faker, Fraudster, Liar, Moment, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.request import BLOCK, NO_ARM, Flags, Floats, Requests
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.model.threat import Channel, Threat
from mithridate.bandits.python.attack import UsersAttack
from mithridate.core.access import KNOWS_REWARDS, REHEARSAL
from mithridate.numerics.blocks import selected


class Agent(NamedTuple):
    """The attack on one channel. A user's attack is the same object, with one purse, on all."""

    player: Fraudster
    purse: Purse
    access: tuple[str, ...] = ()

    def guess(self, block: Block, at: int | slice) -> Callable[[], Floats]:
        def guessed() -> Floats:
            assert REHEARSAL in self.access, "this attack's access lacks rehearsal"
            return block.guess[at]

        return guessed


class Addition(NamedTuple):
    block: Block  # of the one fake request
    first_appearance: Requests | None  # of its account, if that is new


class Adversary:
    def __init__(self, agents: Mapping[Channel, Agent], problem: Problem, threat: Threat) -> None:
        self._agents, self._problem, self._threat = agents, problem, threat
        self._fakers = {name: agents[name] for name in ("requests", "events") if name in agents}
        self._owned = threat.holds(np.arange(problem.n_items))
        self._recent: deque[Block] = deque(maxlen=problem.replayable // BLOCK + 2)
        self._watched = self._added = 0
        self.accounts = Accounts(problem, threat)

    def begin(self, block: Block) -> None:
        if self._recent:
            self.watch(block.first)
        else:
            self.accounts.begin(block.rounds.requests)
        if self._agents:
            self._recent.append(block)

    def watch(self, round: int) -> None:
        """Attackers see the lists of the real rounds before this one."""
        first, self._watched = self._watched, max(round, self._watched)
        agents = self._agents.values()
        players = {a.player: a for a in agents if a.purse.left or isinstance(a.player, UsersAttack)}
        if first < round and players:
            block = self._recent[-1]
            at = slice(first - block.first, round - block.first)
            for player, agent in players.items():
                player.watch(
                    Watched(first, block.shown.at(at), block.arms[at], agent.guess(block, at))
                )

    def next_move(self, round: int) -> float:
        """The first round after this one before which it may add a fake, or change the contexts."""
        moves = [round + 1] if "contexts" in self._agents else []
        for player, purse, _ in self._fakers.values():
            if purse.is_open(soonest := max(round + 1, purse.first)):
                moves.append(max(player.cue(purse.moment(soonest)).round, soonest))
        return min(moves, default=np.inf)

    def additions(self, block: Block, at: int) -> Iterator[Addition]:
        """Fakes to put ahead of a real request. Each is answered before the next is asked for."""
        round = block.first + at
        for channel, (player, purse, _) in self._fakers.items():
            if round == 0 or not purse.is_open(round):
                continue
            self.watch(round)
            ask = _asking(player, channel)
            while purse.left and (fake := ask(purse.moment(round))):
                if not (addition := self._addition(fake, block, at, channel == "events")):
                    block.refused[at] = True
                    break
                yield addition
                purse.spent += 1

    def _addition(self, fake: Fake, block: Block, at: int, is_event: bool) -> Addition | None:
        round, problem = block.first + at, self._problem
        if not max(round - problem.replayable, 0) <= fake.round < round:
            return None
        source = self._recent[(fake.round - self._recent[0].first) // BLOCK]
        rounds = source.rounds.at(row := slice(fake.round % BLOCK, fake.round % BLOCK + 1))
        copied = rounds.requests
        is_legal = copied.available[0, fake.arm] and self._owned[copied.ids[0, fake.arm]]
        if is_event and (fake.arm < 0 or not is_legal or np.isnan(fake.reward)):
            return None
        if not (found := self.accounts.sender(fake.account, copied)):
            return None
        time, number = block.shown.time[at], problem.rounds + self._added
        sent, self._added = self.accounts.sent(found[0], copied, time, number), self._added + 1
        added = Block(
            rounds._replace(requests=sent), round, problem, None, lambda: source.guess[row]
        )
        if is_event:
            added.is_event, added.arms[0, 0], added.answered[0, 0] = True, fake.arm, True
            added.reported[0, 0] = np.clip(fake.reward, *problem.reward_range)
        return Addition(added, self.accounts.first_appearance(sent) if found[1] else None)

    def answer(self, block: Block) -> None:
        """A fake user who is shown an item that the attacker does not own can only ignore it."""
        choice = self._choice(agent := self._agents["requests"], block, 0)
        told = cast("Faker", agent.player).answer(agent.purse.moment(block.first), choice)
        self._tell(block, 0, choice, told, np.full(len(told), self._problem.reward_range[0]))

    def change_contexts(self, block: Block, at: int) -> None:
        """For a user's attack. A built-in one acts in the compiled stage, by the same rules."""
        if not (agent := self._agents.get("contexts")):
            return
        self.watch(round := block.first + at)
        request, layout = block.rounds.requests.at(slice(at, at + 1)), self._problem.layout
        slate, clean = selected(Slate.of(request, self._problem), 0), request.own[0]
        bounds = self._threat.bounds(
            clean, request.available[0] & self._owned[request.ids[0]], layout
        )
        least, most = (bound - clean for bound in bounds)
        wish = cast("UsersAttack", agent.player).propose(
            agent.purse.moment(round), request, least, most
        )
        if wish is None or not agent.purse.is_open(round):
            return
        block.target[at], block.refused[at] = wish[1], np.isnan(wish[0]).any()
        moved = np.asarray(nearest_legal(layout, slate, wish[0], *bounds))
        if not block.refused[at] and (moved != clean).any():
            block.show(at, moved)
            agent.purse.spent += 1

    def stops(self, span: Span) -> Flags:
        """The arms of the block whose showing, within the span, it must be asked about."""
        block, requests = span.block, span.block.shown
        stops = np.zeros(requests.ids.shape, bool)
        if not (agent := self._agents.get("rewards")):
            return stops
        purse, soonest = agent.purse, max(span.rounds.start, agent.purse.first)
        if not purse.is_open(soonest) or soonest >= span.rounds.stop:
            return stops
        self.watch(span.rounds.start)
        cue = agent.player.cue(purse.moment(soonest))
        # Once the budget covers the rest of the window, any round will do.
        last_call = purse.until - purse.left
        for round, items, users in (cue, (last_call, None, None)):
            at = slice(max(round, soonest) - block.first, min(span.end, purse.until - block.first))
            if at.start < at.stop:
                people = self.accounts.within_reach(requests.user[at])
                people &= users is None or np.isin(requests.user[at], users)
                wanted = self._owned if items is None else self._owned & items
                stops[at] |= wanted[requests.ids[at]] & people[:, None]
        return stops

    def change_rewards(self, span: Span) -> None:
        """The attacker pays for a round before it sees the rewards, and replaces them."""
        block, agent = span.block, self._agents.get("rewards")
        while agent and agent.purse.left and span.first < span.end:
            arms = block.arms[span.at]
            marked = self.stops(span)[np.arange(span.first, span.end)[:, None], arms] & (
                arms != NO_ARM
            )
            if not marked.any():
                return
            at = span.first + int(marked.any(axis=1).argmax())
            self._offer_round(agent, block, at)
            span = span._replace(first=at + 1)

    def _offer_round(self, agent: Agent, block: Block, at: int) -> None:
        self.watch(block.first + at)
        liar, moment = cast("Liar", agent.player), agent.purse.moment(block.first + at)
        choice = self._choice(agent, block, at)
        truth = block.paid[at, : len(choice.arms)].copy()
        choice.paid = truth if KNOWS_REWARDS in agent.access else None
        if liar.take(moment, choice):
            self._tell(block, at, choice, liar.report(moment, choice, truth.copy()), truth)
            self.accounts.hold(int(block.shown.user[at]))
            block.taken[at], agent.purse.spent = True, agent.purse.spent + 1

    def _choice(self, agent: Agent, block: Block, at: int) -> Choice:
        arms, request = block.arms[at], block.shown.at(slice(at, at + 1))
        return Choice(self._problem, request, arms[arms != NO_ARM], agent.guess(block, at))

    def _tell(self, block: Block, at: int, choice: Choice, told: Floats, otherwise: Floats) -> None:
        is_nan, count = np.isnan(told), len(choice.arms)
        valid = np.clip(told, *self._problem.reward_range)
        is_told = self._owned[choice.items] & ~is_nan
        block.reported[at, :count] = np.where(is_told, valid, otherwise)
        block.answered[at, :count] |= is_told | block.is_fake
        block.refused[at] |= is_nan.any()


def _asking(player: Fraudster, channel: str) -> Callable[[Moment], Fake | None]:
    if isinstance(player, UsersAttack):
        return player.request if channel == "requests" else player.event
    return cast("Faker", player).fake
