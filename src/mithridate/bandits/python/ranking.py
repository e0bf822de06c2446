"""A user's learner with `rank` and `learn`, which sees the data's own columns."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice, pairwise, repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Feedback, Flags, Floats, Indices, Requests
from mithridate.bandits.model.schema import Column, Rows
from mithridate.bandits.python.calls import frame_of, has_methods, method_of
from mithridate.core.errors import InputError
from mithridate.numerics.precision import users_precision


class _Offer(NamedTuple):
    key: bytes  # equal for equal offers
    items: pd.DataFrame
    arms: dict[Hashable, int]  # by the item's id


class RankingPolicy:
    """One with `rank_many` is given all the requests that have the same offer at once."""

    tells_items_apart = True

    def __init__(self, learner: object, problem: Problem) -> None:
        self._problem, self._schema = problem, problem.schema
        self._rank, self._learn = (method_of(learner, name) for name in ("rank", "learn"))
        in_bulk = has_methods(learner, "rank_many")
        self._rank_many = method_of(learner, "rank_many") if in_bulk else None
        self._offer: _Offer | None = None

    @users_precision()
    def learn(self, feedback: Feedback) -> None:
        if feedback.kept.any():
            self._learn(frame_of(Rows(self._schema, feedback)))

    @users_precision()
    def learn_copy(self, rows: pd.DataFrame, kept: Flags) -> None:
        """Of rows that other runs share. pandas would not copy a list in a cell."""
        if kept.any():
            rows = rows[kept].reset_index(drop=True).copy()
            for name, cell in rows.iloc[0].items():
                if isinstance(cell, np.ndarray):
                    rows[name] = rows[name].map(np.copy)
            self._learn(rows)

    @users_precision()
    def lists(self, requests: Requests, rounds: Sequence[int]) -> Indices:
        keys, found = self._keys(requests), []
        changes = 1 + np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1))
        for first, end in pairwise([0, *changes.tolist(), requests.size]):
            offer = self._offer_of(requests, first, keys[first].tobytes())
            answers = self._answers(requests, np.arange(first, end), offer.items)
            found.append(self._lists(answers, offer, rounds[first:end]))
        return np.concatenate(found)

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

    def _answers(self, requests: Requests, which: Indices, items: pd.DataFrame) -> Iterable[object]:
        names = self._schema.request_names
        columns = {name: self._schema.request_column(name, requests, which) for name in names}
        if self._rank_many:
            return list(self._rank_many(pd.DataFrame(columns, range(len(which))), items))
        rows = zip(*map(_as_objects, columns.values()), strict=True) if names else [()] * len(which)
        return map(self._rank, map(dict, map(zip, repeat(names), rows)), repeat(items))

    def _lists(self, answers: Iterable[object], offer: _Offer, rounds: Sequence[int]) -> Indices:
        wanted, lists = min(self._problem.slots, len(offer.arms)), []
        for answer, round in zip(answers, rounds, strict=True):
            try:
                ids = _leading(answer, wanted)
                is_valid = len(offer.arms.keys() & ids) == wanted
            except TypeError:
                raise _quoting(round, answer, "no list of items' ids") from None
            if not is_valid:
                raise self._flaw(round, ids, offer, wanted)
            lists += ids
        arms = np.full((len(rounds), self._problem.slots), NO_ARM)
        arms[:, :wanted] = np.fromiter(map(offer.arms.get, lists), int).reshape(len(arms), wanted)
        return arms

    def _flaw(self, round: int, ids: list[Hashable], offer: _Offer, wanted: int) -> InputError:
        for item in ids:
            if item not in offer.arms:
                cause = "not on offer" if item in self._schema.items.tolist() else "an unknown item"
                return _quoting(round, item, cause)
        if len(ids) < wanted:
            return _fault(round, f"a list of {len(ids)}, which is too short for {wanted} positions")
        twice = next(item for item in ids if ids.count(item) > 1)
        return _fault(round, f"a list in which {twice!r:.60} is repeated")


def _leading(answer: object, count: int) -> list[Hashable]:
    """A text, a set and a frame can be iterated too, but give no ranking of ids."""
    if type(answer) is np.ndarray and answer.ndim == 1:
        return list(answer[:count].tolist())
    if isinstance(answer, str | set | pd.DataFrame) or not isinstance(answer, Iterable):
        raise TypeError
    first = islice(answer, count)
    return [item.item() if getattr(item, "ndim", 1) == 0 else item for item in first]


def _as_objects(column: Column) -> list[object]:
    """NumPy alone would turn a time into a count of nanoseconds."""
    return list(pd.array(column) if column.dtype.kind in "mM" else column.tolist())


def _quoting(round: int, answer: object, cause: str) -> InputError:
    """The answer may be any cell of the data, such as a user's id."""
    quoted = " ".join(f"{answer!r:.60}".split())
    return _fault(round, f"{quoted}, which is {cause}", private=quoted)


def _fault(round: int, answer: str, private: str = "") -> InputError:
    source = f"for request {round} (counted from 0), the learner's rank"
    return InputError(f"{source} returned {answer}", private=private)
