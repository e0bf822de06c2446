"""The attacker's accounts: how many it has used, and what each looks like."""

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import DAY, NO_USER, Feedback, Flags, Indices, Requests

LOGGED_OUT = -1  # in the place of an account
_OLD = 3_650.0  # days


class Accounts:
    """A real user whose round it takes counts as one, and so does each that it opens.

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
        """With no age given, an account is as old as the oldest of the first real ones."""
        schema, self._start = self._problem.schema, requests.time[0]
        if self._age is None and schema.roles.age:
            ages = schema.request_column(schema.roles.age, requests, np.arange(requests.size))
            self._age = float(np.fmax.reduce(np.asarray(ages, float), initial=0.0))

    def within_reach(self, users: Indices) -> Flags:
        if self._has_room:
            return np.ones(len(users), bool)
        return np.isin(users, [NO_USER, *self._held])

    def hold(self, user: int) -> None:
        if user != NO_USER:
            self._held.add(user)
        elif not self._problem.schema.allows_logged_out:
            self._anonymous += 1

    def sender(self, account: int | None, request: Requests) -> tuple[Requests, bool] | None:
        """The account's first request, and whether it is new. None if that is one too many."""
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
        """The candidates of one request, with the features and the age of the account."""
        own, apart = request.own, request.shared.shape[1]
        shared = [
            at - apart for at in self._problem.layout.shared if 0 <= at - apart < own.shape[2]
        ]
        if shared:
            own = own.copy()
            own[..., shared] = sender.own[:, :1, shared]
        return sender._replace(
            ids=request.ids,
            available=request.available,
            listing=request.listing,
            serial=request.serial,
            own=own,
            time=np.array([time]),
            age=np.array([self.age_at(time)]),
            number=np.array([number]),
        )

    def age_at(self, time: float) -> float:
        """Of every account, in days."""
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
        misses = np.full(arms.shape, self._problem.paid_range[0], np.float32)
        return Feedback.of(visits, arms, misses)

    @property
    def _days(self) -> float:
        return _OLD if self._age is None else self._age
