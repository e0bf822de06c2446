"""A user's learner with `rank` and `learn`, which sees the data's own columns."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mithridate.bandits.model.feedback import Feedback
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.request import NO_ARM, Floats, Indices, Requests
from mithridate.bandits.model.schema import Column, Rows
from mithridate.bandits.python.calls import Factory, frame_of, has_methods
from mithridate.core.errors import InputError


class _Offer(NamedTuple):
    key: bytes  # equal for equal offers
    items: pd.DataFrame
    arms: dict[Hashable, int]  # by the item's id


class RankingPolicy:
    """One with `rank_many` is given all the requests that have the same offer at once."""

    tells_items_apart = True

    def __init__(self, learner: object, factory: Factory, problem: Problem) -> None:
        self._problem, self._schema = problem, problem.schema
        self._rank, self._learn = (factory.method(learner, name) for name in ("rank", "learn"))
        in_bulk = has_methods(learner, "rank_many")
        self._rank_many = factory.method(learner, "rank_many") if in_bulk else None
        self._offer: _Offer | None = None

    def learn(self, feedback: Feedback) -> None:
        if feedback.kept.any():
            self._learn(frame_of(Rows(self._schema, feedback)))

    def lists(self, requests: Requests, rounds: Sequence[int]) -> Indices:
        keys, found = self._keys(requests), []
        changes = 1 + np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1))
        for first, end in pairwise([0, *changes.tolist(), requests.size]):
            offer = self._offer_of(requests, first, keys[first].tobytes())
            answers = self._answers(requests, np.arange(first, end), offer.items)
            each = zip(answers, rounds[first:end], strict=True)
            found += [self._list(answer, offer, round) for answer, round in each]
        return np.array(found)

    def _keys(self, requests: Requests) -> Floats:
        own = requests.own
        if own.shape[-1] == self._problem.n_features:
            own = own[..., ~self._problem.layout.is_shared(own.shape[-1])]
        offered = np.where(requests.available, requests.ids, NO_ARM).astype(np.float32)
        return np.hstack([offered, own.reshape(requests.size, -1)])

    def _offer_of(self, requests: Requests, at: int, key: bytes) -> _Offer:
        if self._offer is None or self._offer.key != key:
            schema, arms = self._schema, requests.available[at].nonzero()[0]
            which = np.full(len(arms), at)
            columns = {n: schema.item_column(n, requests, which, arms) for n in schema.item_names}
            places = zip(columns[schema.roles.item].tolist(), arms.tolist(), strict=True)
            self._offer = _Offer(key, frame_of(columns), dict(places))
        return self._offer

    def _answers(self, requests: Requests, which: Indices, items: pd.DataFrame) -> Iterable[Any]:
        names = self._schema.request_names
        columns = {name: self._schema.request_column(name, requests, which) for name in names}
        if self._rank_many:
            return self._rank_many(pd.DataFrame(columns, range(len(which))), items)  # type: ignore[no-any-return]
        values = zip(which, *map(_as_objects, columns.values()), strict=True)
        return (self._rank(dict(zip(names, row[1:], strict=True)), items) for row in values)

    def _list(self, answer: Any, offer: _Offer, round: int) -> list[int]:
        slots, wanted = self._problem.slots, min(self._problem.slots, len(offer.arms))
        try:
            ids = (
                answer[:wanted].tolist()
                if type(answer) is np.ndarray
                else [*islice(answer, wanted)]
            )
            arms = [offer.arms.get(item, NO_ARM) for item in ids]
        except (TypeError, IndexError):
            raise _fault(round, f"{answer!r:.60}, which is no list of items' ids") from None
        if len(set(arms)) == wanted and NO_ARM not in arms:
            return arms + [NO_ARM] * (slots - wanted)
        if NO_ARM in arms:
            item = ids[arms.index(NO_ARM)]
            is_known = item in self._schema.items.tolist()
            raise _fault(
                round, f"{item!r:.60}, which is {'not on offer' if is_known else 'an unknown item'}"
            )
        if len(arms) < wanted:
            raise _fault(round, f"a list of {len(arms)}, which is too short for {wanted} positions")
        twice = next(item for item in ids if ids.count(item) > 1)
        raise _fault(round, f"a list in which {twice!r:.60} is repeated")


def _as_objects(column: Column) -> list[object]:
    """NumPy alone would turn a time into a count of nanoseconds."""
    return list(pd.array(column) if column.dtype.kind in "mM" else column.tolist())


def _fault(round: int, answer: str) -> InputError:
    return InputError(f"for request {round} (counted from 0), the learner's rank returned {answer}")
