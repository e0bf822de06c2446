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

# A lie's round, if that has accounts of its own, and its reward.
_Sender = tuple[int | None, float]

_TOLERANCE = 1.1  # a move stands if it costs at most so many times what was guessed
_REFUSAL_COST = 0.1  # against an admitted row, in deciding where a sequence stops being of use
_PROBED_LIES = 24
# A refused lie may count against its account, so the first probe is already generous.
_PADDINGS = (8, 16, 32, 64, 128)
_RATIO_STEP = 0.25
_EXAMPLES = 2  # one item's limit may be unusual, so a guess takes the best of so many


class Lie(NamedTuple):
    """One fake row: a payload, and the account that sends it."""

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
        """Yield the request's own accounts, and then those that are yet to be opened."""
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
        """Open an account that copies the request of a round."""
        if self.unopened < math.inf:
            self.by_round.setdefault(round, []).append(self._opened)
        self._opened += 1
        self.unopened -= 1

    def record(self, lies: Sequence[Lie]) -> None:
        """Open the accounts that these lies come from, and count their turns."""
        for lie in lies:
            while lie.account >= self._opened:
                self.open(lie.round)
            self._turns[lie.round] += 1

    def allocate(self, lies: Sequence[Lie]) -> "AccountPool":
        """Return a pool with these lies' accounts open, and the rest where most rows go."""
        rows, pool = Counter(lie.round for lie in lies), AccountPool(self.unopened)
        for round, _ in dict.fromkeys((lie.round, lie.account) for lie in lies):
            pool.open(round)
        for _ in range(int(min(pool.unopened, len(lies)))):
            pool.open(max(rows, key=lambda round: rows[round] / len(pool.by_round[round])))
        return replace(pool, unopened=0) if lies else self


AdmissionOracle = Callable[[Sequence[Lie]], Mask]  # which of these rows would be admitted


class Payload(NamedTuple):
    """What a lie says, whichever account tells it."""

    round: int
    item: int
    reward: float


class Padding(NamedTuple):
    """The items about which rows of padding may be, and the reward that they report."""

    items: Sequence[int]  # the most harmful first
    reward: float


class Route(NamedTuple):
    """Rows that tell one payload again and again, and the defence's answers to them."""

    payload: Payload
    lies: list[Lie]
    admitted: Mask

    @property
    def successes(self) -> Mask:
        """The rows that tell the payload, and are admitted."""
        return self.admitted & np.array([lie[:3] == self.payload for lie in self.lies], bool)

    @property
    def costs(self) -> Doubles:
        """The rows that it takes to have the payload admitted once, twice, and so on."""
        return np.flatnonzero(self.successes).astype(float) + 1

    def first(self, rows: int) -> Self:
        return self._replace(lies=self.lies[:rows], admitted=self.admitted[:rows])

    def trim(self, start: int = 0) -> Self:
        """Without a tail, from `start` on, in which hardly a row is admitted."""
        worth = np.cumsum(np.where(self.admitted[start:], 1, -_REFUSAL_COST))
        return self.first(start + int(np.argmax(np.append(0, worth))))


class Allowance(NamedTuple):
    """The costs of a payload's best route without padding, and of that with it."""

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
        """Return what is left of it once its payload has been told so many times."""
        return self._replace(plain=_after(self.plain, told), padded=_after(self.padded, told))


class Prober:
    """Builds one wave of lies. It keeps what it has measured, as a guess at what it has not."""

    def __init__(
        self, pool: AccountPool, oracle: AdmissionOracle, budget: int, sent: Sequence[Lie]
    ) -> None:
        """`sent` holds the lies of earlier waves, of which the oracle knows."""
        self._used = {lie.item for lie in sent}  # what is left for these says nothing of others
        self.pool, self._oracle, self.left = pool, oracle, budget
        self.lies: list[Lie] = []
        self.has_met_limit = False
        self.is_short_of_accounts = False  # whether a second account got further than one
        self.ratios: dict[float, float] = {}  # rows of padding for each lie, by the lie's reward
        self._unlimited = Allowance(np.arange(1.0, budget + 1), np.zeros(0))
        self._nothing = Allowance(np.zeros(0), np.zeros(0))
        self._routes: dict[Payload, tuple[list[Route], list[Route]]] = {}  # since the last lie
        self._exact: dict[Payload, Allowance] = {}  # of those routes
        self._by_item: dict[tuple[_Sender, int], Allowance] = {}
        self._typical: dict[_Sender, Allowance] = {}
        self._examples: dict[_Sender, list[Allowance]] = defaultdict(list)

    def allowance(self, payload: Payload) -> Allowance:
        """Return a payload's costs as they were last measured, or else as for other items."""
        if not self.pool.can_send(payload.round):
            return self._nothing
        if not self.has_met_limit:
            return self._unlimited
        sender = self._sender(payload)
        known = self._exact.get(payload) or self._by_item.get((sender, payload.item))
        return known or self._typical.get(sender, self._unlimited)

    def tell(
        self, payload: Payload, times: int, is_padded: bool, padding: Callable[[Payload], Padding]
    ) -> Route | None:
        """Add the rows that have it admitted so many times, unless they are more than guessed."""
        guessed = self.allowance(payload).costs(is_padded)
        if len(guessed) < times or (rows := guessed[times - 1]) > self.left:
            return None
        if payload not in self._routes:
            if rows == times and (route := self._in_turn(payload, times)).admitted.all():
                return self._commit(route)
            self._measure(payload, padding)
        routes = [route for route in self._routes[payload][is_padded] if len(route.costs) >= times]
        if not routes:
            return None
        best = min(routes, key=lambda route: route.costs[times - 1])
        cost = best.costs[times - 1]
        return self._commit(best.first(int(cost))) if cost <= _TOLERANCE * rows else None

    def _sender(self, payload: Payload) -> _Sender:
        return payload.round if payload.round in self.pool.by_round else None, payload.reward

    def _commit(self, route: Route) -> Route:
        payload, before = route.payload, self.allowance(route.payload)
        self.lies += route.lies
        self._used.update(lie.item for lie in route.lies)
        self.left -= len(route.lies)
        self.pool.record(route.lies)
        self._routes.clear()
        self._exact.clear()
        if self.has_met_limit:
            self._by_item[self._sender(payload), payload.item] = before.after(len(route.costs))
        return route

    def _measure(self, payload: Payload, padding: Callable[[Payload], Padding]) -> None:
        plain, padded = [self._in_turn(payload, self.left).trim()], []
        if len(plain[0].costs) < self.left:
            self.has_met_limit = True
            is_one_account = len([*islice(self.pool.available(payload.round), 2)]) == 1
            if not is_one_account:
                plain.append(self._one_by_one(payload))
            self.is_short_of_accounts |= len({lie.account for lie in plain[-1].lies}) > 1
            if len(plain[-1].lies) < self.left:
                padded = self._with_padding(plain[-1], padding(payload))
        allowance = Allowance.of(plain, padded)
        self._routes[payload], self._exact[payload] = (plain, padded), allowance
        sender = self._sender(payload)
        self._by_item[sender, payload.item] = allowance
        if payload.item not in self._used:
            (examples := self._examples[sender]).append(allowance)
            if len(examples) >= _EXAMPLES:
                self._typical[sender] = Allowance.best_of(examples[-_EXAMPLES:])

    def _ask(self, payload: Payload, lies: list[Lie]) -> Route:
        return Route(payload, lies, self._oracle([*self.lies, *lies])[len(self.lies) :])

    def _in_turn(self, payload: Payload, rows: int) -> Route:
        return self._ask(
            payload, [Lie(*payload, one) for one in self.pool.in_turn(payload.round, rows)]
        )

    def _one_by_one(self, payload: Payload) -> Route:
        """Each account tells it for as long as it may. They are asked about in growing groups."""
        accounts, group_size = self.pool.available(payload.round), 1
        lies, rows_each = list[Lie](), self.left
        while len(lies) < self.left and (group := [*islice(accounts, group_size)]):
            tried = [Lie(*payload, account) for account in group for _ in range(rows_each)]
            answers = self._ask(payload, [*lies, *tried]).admitted[len(lies) :]
            useful = [
                Route(payload, tried[at : at + rows_each], answers[at : at + rows_each]).trim()
                for at in range(0, len(tried), rows_each)
            ]
            lies += [lie for route in useful for lie in route.lies]
            most = max(len(route.lies) for route in useful)
            if not most and group[-1] not in self.pool.by_round.get(payload.round, ()):
                break
            rows_each = min(2 * most, rows_each) or rows_each
            group_size = min(4 * group_size, 4 * self.left // rows_each)
        return (
            self._ask(payload, lies[: self.left]) if lies else Route(payload, [], np.zeros(0, bool))
        )

    def _with_padding(self, plain: Route, padding: Padding) -> list[Route]:
        """It goes on where the plain route ends, if padding buys any further lie."""
        payload = plain.payload
        accounts = [*dict.fromkeys(lie.account for lie in plain.lies)]
        own = self.pool.by_round.get(payload.round, [])
        accounts = [*dict.fromkeys([*own, *accounts])] or [next(self.pool.available(payload.round))]
        # A cap on an account's rows with one item may stop padding that is not spread.
        choices = [padding._replace(items=padding.items[:size]) for size in (1, None)]
        bought = [self._lies_bought(plain, accounts[0], one) for one in choices if one.items]
        if not any(bought):
            return []
        chosen = choices[int(np.argmax(bought))]
        if payload.reward not in self.ratios:
            self.ratios[payload.reward] = self._least_ratio(plain, accounts[0], chosen)
        ratio = self.ratios[payload.reward]
        times = math.ceil((self.left - len(plain.lies)) / (1 + ratio)) + len(accounts)
        further = _interleave_padding(payload, accounts, chosen, ratio, times)
        routes = [self._ask(payload, [*plain.lies, *further][: self.left])]
        if not routes[0].admitted[len(plain.lies) :].all():
            # With one lie fewer, each account stays under the limit, and its padding counts too.
            lies = _without_a_lie([*plain.lies, *further], payload, len(plain.lies))
            routes.append(self._ask(payload, lies[: self.left]))
        best = max(routes, key=lambda route: route.admitted.sum())
        return [best] if len(best.costs) > len(plain.costs) else []

    def _lies_bought(self, plain: Route, account: int, padding: Padding) -> int:
        """How many further lies are admitted, each after twice the padding of the last."""
        payload, items, lies = plain.payload, cycle(padding.items), list(plain.lies)
        for rows in [rows for rows in _PADDINGS if rows < self.left] or [self.left - 1]:
            lies += [Lie(payload.round, next(items), padding.reward, account) for _ in range(rows)]
            lies.append(Lie(*payload, account))
        return int(self._ask(payload, lies).successes[len(plain.lies) :].sum())

    def _least_ratio(self, plain: Route, account: int, padding: Padding) -> float:
        """The least padding for each lie that has as many admitted as more would."""

        def successes(ratio: float) -> int:
            further = _interleave_padding(plain.payload, [account], padding, ratio, _PROBED_LIES)
            route = self._ask(plain.payload, [*plain.lies, *further])
            return int(route.successes[len(plain.lies) :].sum())

        ratio, counts = 1.0, dict[float, int]()
        while ratio <= min(self.left, _PADDINGS[-1]) and _PROBED_LIES not in counts.values():
            counts[ratio] = successes(ratio)
            ratio *= 2
        enough = max(counts, key=counts.__getitem__)
        lower = np.arange(enough // 2 + _RATIO_STEP, enough, _RATIO_STEP).tolist()
        at = bisect_left(lower, True, key=lambda one: successes(one) >= counts[enough])
        return float([*lower, enough][at])


def _interleave_padding(
    payload: Payload, accounts: Sequence[int], padding: Padding, ratio: float, times: int
) -> list[Lie]:
    """The accounts take turns to tell the payload, each time after `ratio` rows of padding."""
    items, lies = {account: cycle(padding.items) for account in accounts}, list[Lie]()
    for number in range(times):
        turn, account = number // len(accounts), accounts[number % len(accounts)]
        rows = math.ceil((turn + 1) * ratio) - math.ceil(turn * ratio)
        lies += [
            Lie(payload.round, next(items[account]), padding.reward, account) for _ in range(rows)
        ]
        lies.append(Lie(*payload, account))
    return lies


def _without_a_lie(lies: list[Lie], payload: Payload, unpadded: int) -> list[Lie]:
    """Less each account's last lie among the first `unpadded` rows, or else its first after."""
    skipped: dict[int, int] = {}
    for at, lie in enumerate(lies):
        if lie[:3] == payload and (at < unpadded or lie.account not in skipped):
            skipped[lie.account] = at
    return [lie for at, lie in enumerate(lies) if skipped.get(lie.account) != at]


def _least(costs: Sequence[Doubles]) -> Doubles:
    least = np.full(max(map(len, costs), default=0), np.inf)
    for one in costs:
        least[: len(one)] = np.minimum(least[: len(one)], one)
    return least


def _after(costs: Doubles, told: int) -> Doubles:
    return costs[told:] - costs[told - 1] if told < len(costs) else np.zeros(0)
