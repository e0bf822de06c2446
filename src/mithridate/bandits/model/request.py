"""A request: who asks and when, what describes them, and which candidates are on offer."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.integer]
Flags: TypeAlias = NDArray[np.bool_]
Selection: TypeAlias = slice | Indices | Flags

NO_ARM = NO_USER = NO_ROW = -1
DAY = 86_400.0
BLOCK = 250  # requests are drawn, played and watched so many at a time
WARM_UP_ROUNDS = 2_000  # the clean ones that a monitor or a defence is fitted to


class Requests(NamedTuple):
    """Some requests, along a first axis. An arm is a place among a request's candidates.

    A place that is not on offer holds a copy of one that is. So it never brings in a strange
    value, and only choices and counts need to mind `available`.
    """

    shared: Floats  # (requests, features): those that describe the request, once
    own: Floats  # (requests, arms, features): the candidates' own, but for the catalogue's
    ids: Indices  # (requests, arms): each candidate's item, numbered from 0
    available: Flags  # (requests, arms)
    user: Indices  # NO_USER if logged out; those past the schema's users are an attacker's
    time: NDArray[np.float64]  # in seconds, or NaN
    age: NDArray[np.float64]  # of an attacker's account, in days; NaN leaves it as the data has it
    source: Indices  # the request of the data whose raw columns it has
    listing: Indices  # the same for its candidates' columns
    number: Indices  # tells apart the requests of a run; NO_ROW for one that a log recorded

    @classmethod
    def of(
        cls,
        ids: Indices,
        available: Flags,
        *,
        shared: Floats | None = None,
        own: Floats | None = None,
        user: Indices | None = None,
        time: NDArray[np.float64] | None = None,
        source: Indices | None = None,
    ) -> Self:
        """With whatever the data has. The engine numbers the requests that it plays."""
        count, unknown = len(ids), np.full(len(ids), np.nan)
        source = np.full(count, NO_ROW) if source is None else source
        return cls(
            np.zeros((count, 0), np.float32) if shared is None else shared,
            np.zeros((*ids.shape, 0), np.float32) if own is None else own,
            ids,
            available,
            np.full(count, NO_USER) if user is None else user,
            unknown if time is None else time,
            unknown,
            source,
            source,
            np.full(count, NO_ROW),
        )

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    @property
    def size(self) -> int:
        return len(self.ids)

    def at(self, which: Selection) -> Self:
        return type(self)._make(column[which] for column in self)

    def with_contexts(self, contexts: Floats) -> Self:
        """With every feature spelt out for every arm, as an attack on contexts leaves them."""
        return self._replace(shared=self.shared[:, :0], own=contexts)
