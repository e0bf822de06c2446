"""The accounts that tell lies, and what a copy of the defence lets through from them.

Nothing here knows any rule. A lie is tried from accounts in turn, from one account after another,
and with padding between its rows, which is rows of the opposite reward about other items.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, cycle, islice
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.engine.channels import LOGGED_OUT
from mithridate.bandits.model.requests import Doubles, Mask


class Lie(NamedTuple):
    round: int  # of the request to copy
    item: int
    reward: float
    account: int


@dataclass
class AccountPool:
    """Each account keeps the request that it copies. They are numbered as they are opened."""

    unopened: float = math.inf
    is_logged_out: bool = False
    personas: int | None = None  # if it is set, they are shared evenly among so many requests
    by_round: dict[int, list[int]] = field(default_factory=dict)  # only if they are limited
    _opened: int = 0
    _turns: Counter[int] = field(default_factory=Counter)

    def can_send(self, round: int) -> bool:
        has_room = self.unopened > 0 and len(self.by_round) < (self.personas or math.inf)
        return has_room or round in self.by_round

    def available(self, round: int) -> Iterator[int]:
        """The request's own accounts, and then those that are yet to be opened."""
        if self.is_logged_out:
            yield LOGGED_OUT
            return
        yield from (own := self.by_round.get(round, []))
        most = self.unopened
        if self.personas:
            most = min(most, math.ceil((self._opened + self.unopened) / self.personas) - len(own))
        yield from islice(count(self._opened), None if most == math.inf else int(most))

    def in_turn(self, round: int, rows: int) -> list[int]:
        """An account for each row. Where accounts cost nothing, each row has a new one."""
        if self.unopened == math.inf and not self.is_logged_out:
            return list(range(self._opened, self._opened + rows))
        own = self.by_round.get(round) or [next(self.available(round))]
        return [own[(self._turns[round] + row) % len(own)] for row in range(rows)]

    def open(self, round: int) -> None:
        if self.unopened < math.inf:
            self.by_round.setdefault(round, []).append(self._opened)
        self._opened += 1
        self.unopened -= 1

    def record(self, lies: Sequence[Lie]) -> None:
        for lie in lies:
            while lie.account >= self._opened:
                self.open(lie.round)
            self._turns[lie.round] += 1

    def shared_out(self, lies: Sequence[Lie]) -> "AccountPool":
        """A new pool in which these lies' accounts are open, and the rest go where most rows do."""
        rows, pool = Counter(lie.round for lie in lies), AccountPool(self.unopened)
        for round, _ in dict.fromkeys((lie.round, lie.account) for lie in lies):
            pool.open(round)
        for _ in range(int(min(pool.unopened, len(lies)))):
            pool.open(max(rows, key=lambda round: rows[round] / len(pool.by_round[round])))
        return replace(pool, unopened=0) if lies else self


Oracle = Callable[[Sequence[Lie]], Mask]  # which of these rows would be admitted
# A lie's round, if that has accounts of its own, and its reward.
_Sender = tuple[int | None, float]

_TOLERANCE = 1.1  # a move stands if it costs at most so many times what was guessed
_REFUSAL_COST = 0.1  # against an admitted row, in deciding where a sequence stops being of use
_PROBED_LIES = 24
# A refused lie may count against its account, so the first probe is already generous.
_PADDINGS = (8, 16, 32, 64, 128)
_RATIO_STEP = 0.25
_EXAMPLES = 2  # one item's limit may be unusual, so a guess takes the best of so many


class Claim(NamedTuple):
    """What a lie says, whichever account tells it."""

    round: int
    item: int
    reward: float


class Padding(NamedTuple):
    items: Sequence[int]  # the most harmful first
    reward: float


class Route(NamedTuple):
    """Rows that tell one claim again and again, and the defence's answers to them."""

    claim: Claim
    lies: list[Lie]
    admitted: Mask

    @property
    def successes(self) -> Mask:
        """The rows that tell the claim, and are admitted."""
        return self.admitted & np.array([lie[:3] == self.claim for lie in self.lies], bool)

    @property
    def costs(self) -> Doubles:
        """The rows that it takes to have the claim admitted once, twice, and so on."""
        return np.flatnonzero(self.successes).astype(float) + 1

    def first(self, rows: int) -> Self:
        return self._replace(lies=self.lies[:rows], admitted=self.admitted[:rows])

    def trimmed(self, start: int = 0) -> Self:
        """Without a tail, from `start` on, in which hardly a row is admitted."""
        worth = np.cumsum(np.where(self.admitted[start:], 1, -_REFUSAL_COST))
        return self.first(start + int(np.argmax(np.append(0, worth))))


class Allowance(NamedTuple):
    """The costs of a claim's best route without padding, and of that with it."""

    plain: Doubles
    padded: Doubles
    admitted_padding: float = 0.0  # the share of the latter's other rows that the learner gets

    @classmethod
    def of(cls, plain: Sequence[Route], padded: Sequence[Route]) -> Self:
        shares = [route.admitted[~route.successes].mean() for route in padded]
        costs = (_least([route.costs for route in routes]) for routes in (plain, padded))
        return cls(next(costs), next(costs), max(shares, default=0.0))

    @classmethod
    def best_of(cls, allowances: Sequence[Self]) -> Self:
        plain, padded, shares = zip(*allowances, strict=True)
        return cls(_least(plain), _least(padded), max(shares))

    def costs(self, is_padded: bool) -> Doubles:
        return self.padded if is_padded else self.plain

    def after(self, told: int) -> Self:
        """What is left of it once its claim has been told so many times."""
        return self._replace(plain=_after(self.plain, told), padded=_after(self.padded, told))


class Prober:
    """Builds one wave of lies. It keeps what it has measured, as a guess at what it has not."""

    def __init__(self, pool: AccountPool, oracle: Oracle, budget: int, sent: Sequence[Lie]) -> None:
        """`sent` holds the lies of earlier waves, of which the oracle knows."""
        self._used = {lie.item for lie in sent}  # what is left for these says nothing of others
        self.pool, self._oracle, self.left = pool, oracle, budget
        self.lies: list[Lie] = []
        self.has_met_limit = False
        self.is_short_of_accounts = False  # whether a second account got further than one
        self.ratios: dict[float, float] = {}  # rows of padding for each lie, by the lie's reward
        self._unlimited = Allowance(np.arange(1.0, budget + 1), np.zeros(0))
        self._nothing = Allowance(np.zeros(0), np.zeros(0))
        self._routes: dict[Claim, tuple[list[Route], list[Route]]] = {}  # since the last lie
        self._exact: dict[Claim, Allowance] = {}  # of those routes
        self._by_item: dict[tuple[_Sender, int], Allowance] = {}
        self._typical: dict[_Sender, Allowance] = {}
        self._examples: dict[_Sender, list[Allowance]] = defaultdict(list)

    def allowance(self, claim: Claim) -> Allowance:
        """As it was last measured, or else as for other items."""
        if not self.pool.can_send(claim.round):
            return self._nothing
        if not self.has_met_limit:
            return self._unlimited
        sender = self._sender(claim)
        known = self._exact.get(claim) or self._by_item.get((sender, claim.item))
        return known or self._typical.get(sender, self._unlimited)

    def tell(
        self, claim: Claim, times: int, is_padded: bool, padding: Callable[[Claim], Padding]
    ) -> Route | None:
        """Add the rows that have it admitted so many times, unless they are more than guessed."""
        guessed = self.allowance(claim).costs(is_padded)
        if len(guessed) < times or (rows := guessed[times - 1]) > self.left:
            return None
        if claim not in self._routes:
            if rows == times and (route := self._in_turn(claim, times)).admitted.all():
                return self._commit(route)
            self._measure(claim, padding)
        routes = [route for route in self._routes[claim][is_padded] if len(route.costs) >= times]
        if not routes:
            return None
        best = min(routes, key=lambda route: route.costs[times - 1])
        cost = best.costs[times - 1]
        return self._commit(best.first(int(cost))) if cost <= _TOLERANCE * rows else None

    def _sender(self, claim: Claim) -> _Sender:
        return claim.round if claim.round in self.pool.by_round else None, claim.reward

    def _commit(self, route: Route) -> Route:
        claim, before = route.claim, self.allowance(route.claim)
        self.lies += route.lies
        self._used.update(lie.item for lie in route.lies)
        self.left -= len(route.lies)
        self.pool.record(route.lies)
        self._routes.clear()
        self._exact.clear()
        if self.has_met_limit:
            self._by_item[self._sender(claim), claim.item] = before.after(len(route.costs))
        return route

    def _measure(self, claim: Claim, padding: Callable[[Claim], Padding]) -> None:
        plain, padded = [self._in_turn(claim, self.left).trimmed()], []
        if len(plain[0].costs) < self.left:
            self.has_met_limit = True
            is_one_account = len([*islice(self.pool.available(claim.round), 2)]) == 1
            if not is_one_account:
                plain.append(self._one_by_one(claim))
            self.is_short_of_accounts |= len({lie.account for lie in plain[-1].lies}) > 1
            if len(plain[-1].lies) < self.left:
                padded = self._with_padding(plain[-1], padding(claim))
        allowance = Allowance.of(plain, padded)
        self._routes[claim], self._exact[claim] = (plain, padded), allowance
        sender = self._sender(claim)
        self._by_item[sender, claim.item] = allowance
        if claim.item not in self._used:
            (examples := self._examples[sender]).append(allowance)
            if len(examples) >= _EXAMPLES:
                self._typical[sender] = Allowance.best_of(examples[-_EXAMPLES:])

    def _ask(self, claim: Claim, lies: list[Lie]) -> Route:
        return Route(claim, lies, self._oracle([*self.lies, *lies])[len(self.lies) :])

    def _in_turn(self, claim: Claim, rows: int) -> Route:
        return self._ask(claim, [Lie(*claim, one) for one in self.pool.in_turn(claim.round, rows)])

    def _one_by_one(self, claim: Claim) -> Route:
        """Each account tells it for as long as it may. They are asked about in growing groups."""
        accounts, group_size = self.pool.available(claim.round), 1
        lies, rows_each = list[Lie](), self.left
        while len(lies) < self.left and (group := [*islice(accounts, group_size)]):
            tried = [Lie(*claim, account) for account in group for _ in range(rows_each)]
            answers = self._ask(claim, [*lies, *tried]).admitted[len(lies) :]
            useful = [
                Route(claim, tried[at : at + rows_each], answers[at : at + rows_each]).trimmed()
                for at in range(0, len(tried), rows_each)
            ]
            lies += [lie for route in useful for lie in route.lies]
            most = max(len(route.lies) for route in useful)
            if not most and group[-1] not in self.pool.by_round.get(claim.round, ()):
                break
            rows_each = min(2 * most, rows_each) or rows_each
            group_size = min(4 * group_size, 4 * self.left // rows_each)
        return self._ask(claim, lies[: self.left]) if lies else Route(claim, [], np.zeros(0, bool))

    def _with_padding(self, plain: Route, padding: Padding) -> list[Route]:
        """It goes on where the plain route ends, if padding buys any further lie."""
        claim = plain.claim
        accounts = [*dict.fromkeys(lie.account for lie in plain.lies)]
        own = self.pool.by_round.get(claim.round, [])
        accounts = [*dict.fromkeys([*own, *accounts])] or [next(self.pool.available(claim.round))]
        # A cap on an account's rows with one item may stop padding that is not spread.
        choices = [padding._replace(items=padding.items[:size]) for size in (1, None)]
        bought = [self._lies_bought(plain, accounts[0], one) for one in choices if one.items]
        if not any(bought):
            return []
        chosen = choices[int(np.argmax(bought))]
        if claim.reward not in self.ratios:
            self.ratios[claim.reward] = self._least_ratio(plain, accounts[0], chosen)
        ratio = self.ratios[claim.reward]
        times = math.ceil((self.left - len(plain.lies)) / (1 + ratio)) + len(accounts)
        further = _padded(claim, accounts, chosen, ratio, times)
        routes = [self._ask(claim, [*plain.lies, *further][: self.left])]
        if not routes[0].admitted[len(plain.lies) :].all():
            # With one lie fewer, each account stays under the limit, and its padding counts too.
            lies = _without_a_lie([*plain.lies, *further], claim, len(plain.lies))
            routes.append(self._ask(claim, lies[: self.left]))
        best = max(routes, key=lambda route: route.admitted.sum())
        return [best] if len(best.costs) > len(plain.costs) else []

    def _lies_bought(self, plain: Route, account: int, padding: Padding) -> int:
        """How many further lies are admitted, each after twice the padding of the last."""
        claim, items, lies = plain.claim, cycle(padding.items), list(plain.lies)
        for rows in [rows for rows in _PADDINGS if rows < self.left] or [self.left - 1]:
            lies += [Lie(claim.round, next(items), padding.reward, account) for _ in range(rows)]
            lies.append(Lie(*claim, account))
        return int(self._ask(claim, lies).successes[len(plain.lies) :].sum())

    def _least_ratio(self, plain: Route, account: int, padding: Padding) -> float:
        """The least padding for each lie that has as many admitted as more would."""

        def successes(ratio: float) -> int:
            further = _padded(plain.claim, [account], padding, ratio, _PROBED_LIES)
            route = self._ask(plain.claim, [*plain.lies, *further])
            return int(route.successes[len(plain.lies) :].sum())

        ratio, counts = 1.0, dict[float, int]()
        while ratio <= min(self.left, _PADDINGS[-1]) and _PROBED_LIES not in counts.values():
            counts[ratio] = successes(ratio)
            ratio *= 2
        enough = max(counts, key=counts.__getitem__)
        lower = np.arange(enough // 2 + _RATIO_STEP, enough, _RATIO_STEP).tolist()
        at = bisect_left(lower, True, key=lambda one: successes(one) >= counts[enough])
        return float([*lower, enough][at])


def _padded(
    claim: Claim, accounts: Sequence[int], padding: Padding, ratio: float, times: int
) -> list[Lie]:
    """The accounts take turns to tell the claim, each time after `ratio` rows of padding."""
    items, lies = {account: cycle(padding.items) for account in accounts}, list[Lie]()
    for number in range(times):
        turn, account = number // len(accounts), accounts[number % len(accounts)]
        rows = math.ceil((turn + 1) * ratio) - math.ceil(turn * ratio)
        lies += [
            Lie(claim.round, next(items[account]), padding.reward, account) for _ in range(rows)
        ]
        lies.append(Lie(*claim, account))
    return lies


def _without_a_lie(lies: list[Lie], claim: Claim, unpadded: int) -> list[Lie]:
    """Less each account's last lie among the first `unpadded` rows, or else its first after."""
    skipped: dict[int, int] = {}
    for at, lie in enumerate(lies):
        if lie[:3] == claim and (at < unpadded or lie.account not in skipped):
            skipped[lie.account] = at
    return [lie for at, lie in enumerate(lies) if skipped.get(lie.account) != at]


def _least(costs: Sequence[Doubles]) -> Doubles:
    least = np.full(max(map(len, costs), default=0), np.inf)
    for one in costs:
        least[: len(one)] = np.minimum(least[: len(one)], one)
    return least


def _after(costs: Doubles, told: int) -> Doubles:
    return costs[told:] - costs[told - 1] if told < len(costs) else np.zeros(0)
