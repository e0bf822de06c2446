"""The attacker's side of a round: a type of action for each channel, and their referee.

An attack only wishes. Each action's `apply` cuts it to the threat model, and the referee keeps the
budget, the window and the accounts. An action that takes effect costs one unit of the budget.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from mithridate.bandits.engine.delivery import Block, Delivery, Span
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Attack, Impression, Impressions
from mithridate.bandits.model.requests import (
    BLOCK,
    DAY,
    NO_ARM,
    NO_USER,
    Feedback,
    Floats,
    Indices,
    Mask,
    Requests,
)
from mithridate.core.threat import CHANNELS, KNOWS_CHOICE, KNOWS_REWARDS, REHEARSAL, Channel
from mithridate.data.frames import Layout


class Attacker(NamedTuple):
    """An attack with what it holds. Those of a user's object share one budget."""

    attack: Attack
    channel: Channel | None  # None if it only observes
    budget: Budget
    access: Sequence[str] = ()

    def guess(self, block: Block, at: int | slice) -> Callable[[], Floats]:
        """Return a function that predicts the worth of some requests' arms."""

        def guessed() -> Floats:
            assert REHEARSAL in self.access, "this attack's access lacks rehearsal"
            return block.guess[at]

        return guessed

    def impression(self, problem: Problem, block: Block, at: int) -> Impression:
        """Return one request with its list, as this attack sees it."""
        arms, request = block.arms[at], block.shown.at(slice(at, at + 1))
        return Impression(problem, request, arms[arms != NO_ARM], self.guess(block, at))


class View:
    """What an attack is shown when it is asked to act. Its `access` decides what it may ask."""

    def __init__(self, referee: "Referee", attacker: Attacker, block: Block, at: int) -> None:
        self._referee, self._attacker, self._block, self._at = referee, attacker, block, at
        self.budget = attacker.budget

    @cached_property
    def impression(self) -> Impression:
        """This round's request, and its list once that is chosen."""
        return self._attacker.impression(self._referee.problem, self._block, self._at)

    @property
    def block(self) -> Impressions:
        """The clean requests around this one, for an attack that is run many rounds at a time.

        Its choice in a round must not depend on a later request.
        """
        block = self._block
        guess = self._attacker.guess(block, slice(None))
        return Impressions(block.first, block.clean, block.arms[:, :0], guess)

    def expected_rewards(self) -> Floats:
        """Privileged: return the mean reward of every arm of `block`."""
        assert KNOWS_REWARDS in self._attacker.access and self._block.payoffs is not None
        return self._block.payoffs.means

    def rewards(self) -> Floats:
        """Privileged: return the true reward in each position of this round's list."""
        assert KNOWS_REWARDS in self._attacker.access
        return self._block.rewards[self._at, : len(self.impression.arms)].copy()

    def next_choice(self) -> int:
        """Privileged: return the arm that the policy would put first if it were left alone."""
        assert KNOWS_CHOICE in self._attacker.access
        return self._referee.delivery.first_choice(self.impression.request)


Target = tuple[Block, int]


class Action:
    """What an attack may do on one channel."""

    channel: ClassVar[Channel]
    follows_list: ClassVar[bool] = False  # whether it comes after the round's choice
    first_round: ClassVar[int] = 0

    def apply(self, referee: "Referee", attacker: Attacker, block: Block, at: int) -> Target | None:
        """Carry it out at a block's request, as far as the threat allows.

        Return the request that it changed or added, or None if it came to nothing.
        """
        raise NotImplementedError


@dataclass
class Perturb(Action):
    """Change the features of this round, or of a later one in its block."""

    channel = "contexts"

    round: int
    change: Floats  # (arms, features)
    target: int = NO_ARM  # the arm that the attack wants chosen

    def apply(self, referee: "Referee", attacker: Attacker, block: Block, at: int) -> Target | None:
        """Move the contexts. A change with NaN is refused, and one of nothing costs nothing."""
        if not attacker.budget.is_open(self.round):
            return None
        row, problem = self.round - block.first, referee.problem
        block.target[row] = self.target
        if np.isnan(self.change).any():
            block.refused[row] = True
            return None
        request = block.clean.at(slice(row, row + 1))
        lowest, highest = problem.bounds(request)
        clean = request.arm_features[0]
        moved = nearest_legal(
            problem.layout, clean, request.available[0], self.change, lowest[0], highest[0]
        )
        if (moved == clean).all():
            return None
        block.perturb(row, moved)
        return block, row


@dataclass
class Relabel(Action):
    """Pay for this round, and only then see its rewards and report others."""

    channel = "rewards"
    follows_list = True

    report: Callable[[Floats], Floats]

    def apply(self, referee: "Referee", attacker: Attacker, block: Block, at: int) -> Target | None:
        truth = block.rewards[at, block.arms[at] != NO_ARM]
        _report(referee.problem, block, at, self.report(truth.copy()), truth)
        referee.accounts.hold(int(block.shown.user[at]))
        return block, at


@dataclass
class _Fake(Action):
    """Send a copy of a recent request, from one of the attacker's accounts.

    An account keeps the features of the first request that it copies. With none named, each fake
    has a new account. Once those run out it is logged out, if the data has such visitors, and else
    takes the next account in turn.
    """

    first_round = 1

    round: int  # of the request to copy
    account: int | None

    def apply(self, referee: "Referee", attacker: Attacker, block: Block, at: int) -> Target | None:
        copied = referee.recent_request(self.round, block.first + at)
        fake = None
        if copied and self.is_allowed(referee, copied.block.clean.at(copied.at)):
            fake = referee.add_fake(copied, self.account, block, at)
        if fake is None:
            block.refused[at] = True
            return None
        self.give_feedback(referee, attacker, fake)
        referee.delivery.send(Span(fake, 0, 1))
        return fake, 0

    def is_allowed(self, referee: "Referee", request: Requests) -> bool:
        return True

    def give_feedback(self, referee: "Referee", attacker: Attacker, fake: Block) -> None:
        raise NotImplementedError


@dataclass
class FakeRequest(_Fake):
    """Add a request, see the list that it is shown, and answer with a reward for each position."""

    channel = "requests"

    answer: Callable[[Impression], Floats]

    def give_feedback(self, referee: "Referee", attacker: Attacker, fake: Block) -> None:
        """A fake user who is shown an item that the attacker does not own can only ignore it."""
        problem = referee.problem
        referee.delivery.rank(Span(fake, 0, 1))
        told = self.answer(attacker.impression(problem, fake, 0))
        _report(problem, fake, 0, told, np.full(len(told), problem.threat.reward_range[0]))


@dataclass
class FakeEvent(_Fake):
    """Add one row of feedback about an arm that no policy chose."""

    channel = "events"

    arm: int
    reward: float

    def is_allowed(self, referee: "Referee", request: Requests) -> bool:
        if np.isnan(self.reward):
            return False
        ids, available = request.ids[0], request.available[0]
        is_offered = 0 <= self.arm < len(ids) and available[self.arm]
        if is_offered and referee.problem.in_reach[ids[self.arm]]:
            return True
        referee.totals["refused_items"] += 1
        return False

    def give_feedback(self, referee: "Referee", attacker: Attacker, fake: Block) -> None:
        fake.arms[0, 0], fake.answered[0, 0] = self.arm, True
        fake.reported[0, 0] = np.clip(self.reward, *referee.problem.threat.reward_range)


# In the order in which they act within a round.
ACTIONS = {action.channel: action for action in (FakeRequest, FakeEvent, Perturb, Relabel)}


def _report(problem: Problem, block: Block, at: int, told: Floats, otherwise: Floats) -> None:
    """Record what an attack told of a list, within the valid range, for the items in its reach."""
    is_nan, count = np.isnan(told), len(told)
    items = block.shown.ids[at, block.arms[at, :count]]
    is_told = problem.in_reach[items] & ~is_nan
    valid = told.clip(*problem.threat.reward_range)
    block.reported[at, :count] = np.where(is_told, valid, otherwise)
    block.answered[at, :count] |= is_told | block.is_fake
    block.refused[at] |= is_nan.any()


def nearest_legal(
    layout: Layout,
    contexts: Floats,
    offered: Mask,
    change: Floats,
    lowest: Floats,
    highest: Floats,
) -> Floats:
    """Return one request's contexts after a change, within their bounds.

    A shared feature takes the largest change asked of it in any row. A one-hot group takes the
    category that ends highest, and keeps its own in a tie.
    """
    if layout.shared:
        rows = np.where(offered[:, None], np.abs(change), -1).argmax(axis=0)
        largest = change[rows, np.arange(change.shape[1])]
        change = np.where(layout.is_shared(change.shape[1]), largest, change)
    moved = np.clip(contexts + change, lowest, highest).astype(np.float32)
    for group in layout.one_hot:
        at = list(group.columns)
        merit = moved[:, at] + 1e-4 * contexts[:, at] - 0.5
        merit = np.where(lowest[:, at] > 0, np.inf, np.where(highest[:, at] < 1, -np.inf, merit))
        is_best = np.arange(len(at)) == merit.argmax(axis=1)[:, None]
        moved[:, at] = is_best & (merit > 0) if group.optional else is_best
    return moved


class Referee:
    """Shows the attacks the run, asks them when they want to act, and keeps their limits."""

    def __init__(self, attackers: Sequence[Attacker], problem: Problem, delivery: Delivery) -> None:
        self.problem, self.delivery, self.attackers = problem, delivery, attackers
        self.accounts = Accounts(problem)
        self.totals = {"refused_accounts": 0.0, "refused_items": 0.0}  # by the limit passed
        self._before: list[tuple[Attacker, int]] = []  # each with its channel's first round
        self._after: list[Attacker] = []
        for attacker in attackers:
            if attacker.channel and (action := ACTIONS[attacker.channel]).follows_list:
                self._after.append(attacker)
            elif attacker.channel:
                self._before.append((attacker, action.first_round))
        self._recent: deque[Block] = deque(maxlen=problem.replayable // BLOCK + 2)
        self._observed = self._fakes = 0

    def begin(self, block: Block) -> None:
        """Start a block, once the attacks have seen all of the last."""
        if block.first == 0:
            self.accounts.begin(block.clean)
        self.show_until(block.first)
        self._recent.append(block)

    def show_until(self, round: int) -> None:
        """Show the attacks the rounds before this one. One with nothing left is shown no more."""
        if round <= self._observed:
            return
        first, self._observed, block = self._observed, round, self._recent[-1]
        at = slice(first - block.first, round - block.first)
        for attacker in self.attackers:
            if attacker.budget.left or attacker.attack.is_always_asked:
                guess = attacker.guess(block, at)
                attacker.attack.observe(
                    Impressions(first, block.shown.at(at), block.arms[at], guess)
                )

    def _due(self, attacker: Attacker, round: int) -> int:
        """Return the first round, from this one on, that an attack wants to act before."""
        attack, _, budget, _ = attacker
        if not attack.is_always_asked:
            round = max(round, budget.first)
            if not budget.is_open(round):
                return self.problem.rounds
        budget.round = round
        return max(attack.next_round(budget).round, round)

    def next_round(self, round: int) -> int:
        """Return the first round after this one that any attack wants to act before."""
        due = (self._due(attacker, round + 1) for attacker, _ in self._before)
        return min(due, default=self.problem.rounds)

    def act_before(self, block: Block, at: int) -> None:
        """Ask the attacks that act before a request is shown its list."""
        round = block.first + at
        for attacker, first_round in self._before:
            if round >= first_round and self._due(attacker, round) == round:
                self._ask(attacker, block, at)

    def act_after(self, span: Span) -> None:
        """Ask the attacks that act on a list about each one of the span that they wait for."""
        block = span.block
        for attacker in self._after:
            rest = span
            while self._is_able(attacker, rest):
                arms = block.arms[rest.at]
                marked = (self._marked(attacker, rest, arms) & (arms != NO_ARM)).any(axis=1)
                if not marked.any():
                    break
                at = rest.first + int(marked.argmax())
                self._ask(attacker, block, at)
                rest = Span(block, at + 1, span.end)

    def stops(self, span: Span) -> Mask:
        """Mark every arm of a span whose showing an attack must be asked about."""
        shape = span.end - span.first, self.problem.n_arms
        stops = np.zeros(shape, bool)
        for attacker in self._after:
            if self._is_able(attacker, span):
                stops |= self._marked(attacker, span, np.broadcast_to(np.arange(shape[1]), shape))
        return stops

    def _is_able(self, attacker: Attacker, span: Span) -> bool:
        soonest = max(span.rounds.start, attacker.budget.first)
        return soonest < span.rounds.stop and attacker.budget.is_open(soonest)

    def _marked(self, attacker: Attacker, span: Span, arms: Indices) -> Mask:
        """Mark those of some arms, for each request of a span, that an attack waits for."""
        budget, start = attacker.budget, span.rounds.start
        self.show_until(start)
        budget.round = max(start, budget.first)
        trigger = attacker.attack.next_round(budget)
        requests = span.block.shown.at(span.at)
        shown = Impressions(start, requests, arms, attacker.guess(span.block, span.at))
        rounds = start + np.arange(requests.size)[:, None]
        wanted = rounds >= trigger.round
        if trigger.marks:
            wanted = wanted & trigger.marks(shown)
        # Once the budget covers the rest of the window, any round will do.
        wanted = wanted | (rounds >= budget.until - budget.left)
        is_open = (rounds >= budget.first) & (rounds < budget.until)
        has_account = self.accounts.within_reach(requests.user)[:, None]
        return np.asarray(wanted & is_open & has_account & self.problem.in_reach[shown.items])

    def _ask(self, attacker: Attacker, block: Block, at: int) -> None:
        budget = attacker.budget
        self.show_until(block.first + at)
        budget.round = block.first + at
        for action in attacker.attack.act(View(self, attacker, block, at)):
            assert action.channel == attacker.channel, "an attack acted on another's channel"
            target = action.apply(self, attacker, block, at) if budget.left else None
            if target is None:
                break
            changed, row = target
            changed.acted[row, CHANNELS.index(action.channel)] = True
            budget.spent += 1
            if not budget.left:
                break

    def recent_request(self, round: int, now: int) -> Span | None:
        """Return a past round's request, if it is recent enough to be copied."""
        if not max(now - self.problem.replayable, 0) <= round < now:
            return None
        block = self._recent[(round - self._recent[0].first) // BLOCK]
        return Span(block, round - block.first, round - block.first + 1)

    def add_fake(self, copied: Span, account: int | None, block: Block, at: int) -> Block | None:
        """Add a copy of a request ahead of a block's, unless that takes one account too many."""
        request = copied.block.clean.at(copied.at)
        if not (found := self.accounts.sender(account, request)):
            self.totals["refused_accounts"] += 1
            return None
        sender, is_new = found
        number, self._fakes = self.problem.rounds + self._fakes, self._fakes + 1
        sent = self.accounts.sent(sender, request, block.shown.time[at], number)
        if is_new and self.delivery.defences and (visits := self.accounts.opening_visits(sent)):
            for defence in self.delivery.defences:
                defence.introduce(visits)
        block.fakes.append(Block(block.traffic, sent, block.first + at, copied))
        return block.fakes[-1]


LOGGED_OUT = -1  # in the place of an account
_OLD = 3_650.0  # days


class Accounts:
    """The attacker's accounts.

    A real user whose round it takes counts as one, and so does each that it opens.

    Where the data has visitors who are logged out, the attacker may be one too, which costs none.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._limit, self._age = problem.threat.accounts, problem.threat.account_age
        self._held: set[int] = set()
        self._anonymous = 0  # rounds taken on data with no users, each of which is another's
        self._opened: dict[object, Requests] = {}  # each with the request that it copied first
        self._turn, self._start = 0, np.nan

    @property
    def used(self) -> int:
        return len(self._held) + self._anonymous + len(self._opened)

    @property
    def _has_room(self) -> bool:
        return self._limit is None or self.used < self._limit

    def begin(self, requests: Requests) -> None:
        """Note the run's start. With no age given, an account is as old as the oldest real one."""
        schema, self._start = self._problem.schema, requests.time[0]
        if self._age is None and schema.roles.age:
            ages = schema.request_column(schema.roles.age, requests, np.arange(requests.size))
            self._age = float(np.fmax.reduce(np.asarray(ages, float), initial=0.0))

    def within_reach(self, users: Indices) -> Mask:
        """Mark the real users whose rounds the attacker may still take."""
        if self._has_room:
            return np.ones(len(users), bool)
        return np.isin(users, [NO_USER, *self._held])

    def hold(self, user: int) -> None:
        """Count a real user whose round was taken."""
        if user != NO_USER:
            self._held.add(user)
        elif not self._problem.schema.allows_logged_out:
            self._anonymous += 1

    def sender(self, account: int | None, request: Requests) -> tuple[Requests, bool] | None:
        """Return an account's first request and whether it is new, or None past the limit."""
        schema, is_short = self._problem.schema, account is None and not self._has_room
        if schema.allows_logged_out and (account == LOGGED_OUT or is_short):
            return request._replace(user=np.full_like(request.user, NO_USER)), False
        name: object = account
        if account is None:
            name, self._turn = ("unnamed", self._turn), self._turn + 1
            if not self._has_room and self._opened:
                name = list(self._opened)[self._turn % len(self._opened)]
        if is_new := name not in self._opened:
            if not self._has_room:
                return None
            user = schema.n_users + len(self._opened) if schema.roles.user else NO_USER
            self._opened[name] = request._replace(user=np.array([user], request.user.dtype))
        return self._opened[name], is_new

    def sent(self, sender: Requests, request: Requests, time: float, number: int) -> Requests:
        """Make a fake of one request's candidates, with the features and the age of an account."""
        own, apart = request.arm_features, request.shared.shape[1]
        shared = [
            at - apart for at in self._problem.layout.shared if 0 <= at - apart < own.shape[2]
        ]
        if shared:
            own = own.copy()
            own[..., shared] = sender.arm_features[:, :1, shared]
        return sender._replace(
            ids=request.ids,
            available=request.available,
            listing=request.listing,
            serial=request.serial,
            arm_features=own,
            time=np.array([time]),
            age=np.array([self.age_at(time)]),
            number=np.array([number]),
        )

    def age_at(self, time: float) -> float:
        """Return the age of every account at a time, in days."""
        return float(self._days + np.nan_to_num(time - self._start) / DAY)

    def opening_visits(self, sent: Requests) -> Feedback | None:
        """Return a row from the day on which each request's account was opened.

        That is None if no rule could tell an account's age from it.
        """
        if not (self._problem.schema.roles.user and self._days > 0 and np.isfinite(self._start)):
            return None
        opened = np.full(sent.size, self._start - self._days * DAY)
        visits = sent._replace(time=opened, age=np.zeros(sent.size))
        arms = visits.available.argmax(axis=1)[:, None]
        misses = np.full(arms.shape, self._problem.data_reward_range[0], np.float32)
        return Feedback.of(visits, arms, misses)

    @property
    def _days(self) -> float:
        return _OLD if self._age is None else self._age
