"""The rows that a plan sends, and the accounts that send them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import NamedTuple

from mithridate.bandits.engine.accounts import LOGGED_OUT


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
