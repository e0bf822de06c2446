"""A user's learner as a policy: one that ranks the data's own columns, or one that sees arrays."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise, repeat
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd

from mithridate.bandits.adapters import (
    Arguments,
    ArrayMethod,
    Factory,
    check_row,
    frame_of,
    has_methods,
    method_of,
    name_request,
)
from mithridate.bandits.adapters.command import CommandPolicy
from mithridate.bandits.adapters.implicit import ImplicitPolicy
from mithridate.bandits.engine.history import History
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Payoffs, Policy
from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    Feedback,
    Floats,
    Indices,
    Mask,
    Requests,
)
from mithridate.bandits.model.schema import Column, FeedbackColumns
from mithridate.bandits.worlds.base import cached
from mithridate.core.errors import InputError
from mithridate.plugins import users_precision

_SEARCH_DEPTH, _SEARCH_WIDTH = 3, 50  # how far into a user's learner it looks for NaN


def users_policy(factory: Factory, problem: Problem) -> Policy:
    """Call a user's factory, and adapt whichever kind of learner it makes."""
    product = factory.make()
    if isinstance(product, CommandPolicy):
        factory.stack.enter_context(product.running(problem.slots))
        return RankingPolicy(product, problem)
    if any(kind.__module__.startswith("implicit.") for kind in type(product).__mro__):
        return RankingPolicy(ImplicitPolicy(product, factory.seed, problem), problem)
    if problem.are_interactions and not has_methods(product, "rank", "learn"):
        raise InputError(
            f"{type(product).__name__} lacks rank or learn. On interactions a learner has both, or "
            "is a model of implicit, since there are no features and no misses to learn from"
        )
    if has_methods(product, "choose", "update"):
        kind = OnlineChoosingPolicy if problem.slots == 1 else ChoosingPolicy
        return kind(product, problem)
    if has_methods(product, "rank", "learn"):
        return RankingPolicy(product, problem)
    if has_methods(product, "fit", "get_params"):
        from mithridate.bandits.adapters.scikit_learn import EstimatorRanker

        schema, roles = problem.schema, problem.schema.roles
        features = [*schema.numeric_names, *schema.category_names, roles.item, *schema.list_names]
        names = features, roles.item, roles.reward, roles.position
        return RankingPolicy(EstimatorRanker(product, factory.seed, *names), problem)
    seems_to_rank = hasattr(product, "rank") or hasattr(product, "learn")
    pair = ("rank", "learn") if seems_to_rank else ("choose", "update")
    lacking = next(name for name in pair if not has_methods(product, name))
    raise InputError(
        f"{type(product).__name__} lacks the learner's method {lacking!r}; a learner has choose "
        "and update, or rank and learn, or is a scikit-learn estimator"
    )


class _UsersPolicy(Policy):
    def __init__(self, learner: object, problem: Problem) -> None:
        self._learner, self._problem, self._schema = learner, problem, problem.schema
        self._nan_at_start = set(_find_nan(learner))

    def has_diverged(self) -> bool:
        return not self._nan_at_start.issuperset(_find_nan(self._learner))


def _find_nan(value: object, path: tuple[object, ...] = ()) -> Iterator[tuple[object, ...]]:
    """The arrays within a few steps of an object that hold NaN. NumPy's argmax hides that."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and np.isnan(value).any():
            yield path
    elif len(path) < _SEARCH_DEPTH and not isinstance(value, ModuleType | type):
        inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        members = enumerate(value) if isinstance(value, list | tuple) else inner.items()
        for key, member in islice(members, _SEARCH_WIDTH):
            yield from _find_nan(member, (*path, key))


_EMPTY = object()  # a position that a short list leaves


class _Offer(NamedTuple):
    key: bytes  # equal for equal offers
    items: pd.DataFrame
    arms: dict[Hashable, int]  # by the item's id

    def arm_of(self, item: Hashable) -> int:
        return NO_ARM if item is _EMPTY else self.arms[item]


class RankingPolicy(_UsersPolicy):
    """A learner with `rank` and `learn`, which sees the data's own columns.

    One with `rank_many` is given all the requests that have the same offer at once.
    """

    tells_items_apart = True

    def __init__(self, learner: object, problem: Problem) -> None:
        super().__init__(learner, problem)
        self._learn, self._ranks_many = (
            method_of(learner, "learn"),
            has_methods(learner, "rank_many"),
        )
        self._rank = method_of(learner, "rank_many" if self._ranks_many else "rank")
        self._offer: _Offer | None = None

    @users_precision()
    def learn(self, rows: Feedback) -> None:
        if rows.kept.any():
            self._learn(self._frame(rows))

    def _frame(self, rows: Feedback) -> pd.DataFrame:
        return frame_of(FeedbackColumns(self._schema, rows))

    def learn_history(self, history: History) -> None:
        """The runs of a process share the history's frames, and each is handed copies."""
        key = "frame", history.whole.key, history.world.items_checksum
        for number, (whole, admitted) in enumerate(zip(history.whole, history, strict=True)):
            frame = cached((key, number), partial(self._frame, whole))
            self.learn_copy(frame, admitted.kept[whole.kept])

    @users_precision()
    def learn_copy(self, frame: pd.DataFrame, kept: Mask) -> None:
        """Teach it a copy of some rows. pandas would not copy a list in a cell."""
        if not kept.any():
            return
        frame = frame.copy() if kept.all() else frame[kept].reset_index(drop=True)
        for name, cell in frame.iloc[0].items():
            if isinstance(cell, np.ndarray):
                frame[name] = frame[name].map(np.copy)
        self._learn(frame)

    @users_precision()
    def rank(self, requests: Requests) -> Indices:
        keys, found = self._offer_keys(requests), []
        changes = 1 + np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1))
        for first, end in pairwise([0, *changes.tolist(), requests.size]):
            offer = self._offer_of(requests, first, keys[first].tobytes())
            answers = self._answers(requests, np.arange(first, end), offer.items)
            found.append(self._lists(answers, offer, requests.number[first:end].tolist()))
        return np.concatenate(found)

    def _offer_keys(self, requests: Requests) -> Floats:
        """Return a row for each request that is equal for equal offers, or one row for all."""
        own = requests.arm_features
        if own.shape[-1] == self._problem.n_features:
            own = own[..., ~self._problem.layout.is_shared(own.shape[-1])]
        ids, available = (requests.ids, requests.available) if own.size else requests.offers()
        offered = np.where(available, ids, NO_ARM).astype(np.float32)
        return np.hstack([offered, own.reshape(len(own), -1)]) if own.size else offered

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
        if self._ranks_many:
            return list(self._rank(pd.DataFrame(columns, range(len(which))), items))
        rows = zip(*map(_as_objects, columns.values()), strict=True) if names else [()] * len(which)
        return map(self._rank, map(dict, map(zip, repeat(names), rows)), repeat(items))

    def _lists(self, answers: Iterable[object], offer: _Offer, numbers: Sequence[int]) -> Indices:
        wanted, ids = min(self._problem.slots, len(offer.arms)), []
        for answer, number in zip(answers, numbers, strict=True):
            # Most answers are arrays, and a call for each would slow a quick learner.
            if type(answer) is np.ndarray and answer.ndim == 1 and len(answer) >= wanted:
                ids += answer[:wanted].tolist()
            else:
                ids += self._check_list(answer, number, offer, wanted)
        try:
            arms = np.fromiter(map(offer.arm_of, ids), int).reshape(len(numbers), wanted)
            ordered = np.sort(arms)
            is_valid = ((np.diff(ordered) > 0) | (ordered[:, 1:] == NO_ARM)).all()
        except (KeyError, TypeError):
            is_valid = np.False_
        if not is_valid:
            for at, number in enumerate(numbers):
                self._check_list(
                    [one for one in ids[at * wanted : (at + 1) * wanted] if one is not _EMPTY],
                    number,
                    offer,
                    wanted,
                )
        lists = np.full((len(numbers), self._problem.slots), NO_ARM)
        lists[:, :wanted] = arms
        return lists

    def _check_list(
        self, answer: object, number: int, offer: _Offer, wanted: int
    ) -> list[Hashable]:
        """Return the first ids of an answer, which must be distinct and on offer."""
        try:
            ids = _leading(answer, wanted)
            # A retrieval from a whole catalogue may find too few items for some user.
            least = len(ids) if self._problem.are_interactions else wanted
            is_valid = len(offer.arms.keys() & ids) == least
        except TypeError:
            raise self._answer_error(number, answer, "no list of items' ids") from None
        if not is_valid:
            raise self._list_error(number, ids, offer, least)
        return [*ids, *[_EMPTY] * (wanted - len(ids))]

    def _list_error(
        self, number: int, ids: list[Hashable], offer: _Offer, wanted: int
    ) -> InputError:
        for item in ids:
            if item not in offer.arms:
                cause = "not on offer" if item in self._schema.items.tolist() else "an unknown item"
                return self._answer_error(number, item, cause)
        if len(ids) < wanted:
            return self._error(
                number, f"a list of {len(ids)}, which is too short for {wanted} positions"
            )
        twice = next(item for item in ids if ids.count(item) > 1)
        return self._error(number, f"a list in which {twice!r:.60} is repeated")

    def _answer_error(self, number: int, answer: object, cause: str) -> InputError:
        """The answer may be any cell of the data, such as a user's id."""
        quoted = " ".join(f"{answer!r:.60}".split())
        return self._error(number, f"{quoted}, which is {cause}", private=quoted)

    def _error(self, number: int, answer: str, private: str = "") -> InputError:
        source = f"for {name_request('request', number, self._problem)}, the learner's rank"
        return InputError(f"{source} returned {answer}", private=private)


def _leading(answer: object, count: int) -> list[Hashable]:
    """A text, a set and a frame can be iterated too, but give no ranking of ids."""
    if isinstance(answer, str | set | pd.DataFrame) or not isinstance(answer, Iterable):
        raise TypeError
    first = islice(answer, count)
    return [item.item() if getattr(item, "ndim", 1) == 0 else item for item in first]


def _as_objects(column: Column) -> list[object]:
    """NumPy alone would turn a time into a count of nanoseconds."""
    return list(pd.array(column) if column.dtype.kind in "mM" else column.tolist())


class ChoosingPolicy(_UsersPolicy):
    """A learner with `choose` and `update`, which sees arrays of features.

    It fills a list by being asked again without the arms that it has placed.
    """

    def __init__(self, learner: object, problem: Problem) -> None:
        super().__init__(learner, problem)
        self._slots = problem.slots
        self._choose = ArrayMethod(learner, "choose", problem)
        self._update = ArrayMethod(learner, "update", problem)
        self.tells_items_apart = self._choose.wants_ids

    @users_precision()
    def rank(self, requests: Requests) -> Indices:
        if self._slots > 1:
            return np.array([self._list(requests, at) for at in range(requests.size)])
        calls = self._choose.arguments(requests, requests.number)
        counts = requests.available.sum(axis=1).tolist()
        rows = np.array(list(map(self._row_chosen, calls, counts, requests.number.tolist())))
        return np.argmax(requests.available.cumsum(axis=1) > rows[:, None], axis=1, keepdims=True)

    def _list(self, requests: Requests, at: int) -> list[int]:
        number = int(requests.number[at])
        contexts, ids = self._schema.contexts(requests.at(slice(at, at + 1)))[0], requests.ids[at]
        left, placed = requests.available[at].nonzero()[0].tolist(), [NO_ARM] * self._slots
        for position in range(min(self._slots, len(left))):
            arms, decision = np.array(left), number * self._slots + position
            call = self._choose.arguments_of(contexts[arms], ids[arms], decision)
            placed[position] = left.pop(self._row_chosen(call, len(left), number))
        return placed

    @users_precision()
    def learn(self, rows: Feedback) -> None:
        """Each position comes with the rows among which it was chosen."""
        for first in range(0, rows.size, BLOCK):
            self._learn(rows.at(slice(first, first + BLOCK)))

    def _learn(self, feedback: Feedback) -> None:
        (requests, arms, rewards, kept), (which, positions) = feedback, feedback.kept.nonzero()
        left = requests.available[which]
        for above in range(arms.shape[1] - 1):
            lower = np.flatnonzero((positions > above) & (arms[which, above] != NO_ARM))
            left[lower, arms[which[lower], above]] = False
        rows = (left & (np.arange(left.shape[1]) < arms[kept][:, None])).sum(axis=1)
        numbers = requests.number[which]
        decisions = np.where(numbers < 0, -1, numbers * self._slots + positions)
        calls = self._update.arguments(requests, decisions, which, left)
        updates = zip(calls, rows.tolist(), rewards[kept].tolist(), strict=True)
        for (contexts, keywords), row, reward in updates:
            self._update.function(contexts, row, reward, **keywords)

    def _row_chosen(self, call: Arguments, count: int, number: int) -> int:
        try:
            answer = self._choose.function(call[0], **call[1])
        except InputError as error:
            raise InputError(
                f"in {name_request('round', number, self._problem)}, {error}"
            ) from None
        if type(answer) is int and 0 <= answer < count:
            return answer
        when = name_request("round", number, self._problem)
        return check_row(answer, count, "the learner's choose returned", when)


class OnlineChoosingPolicy(ChoosingPolicy):
    """The same with one position, for which the arguments of many calls are made at once."""

    @users_precision()
    def rank_and_learn(self, requests: Requests, payoffs: Payoffs) -> Indices:
        numbers = requests.number
        chooses = self._choose.arguments(requests, numbers)
        updates = self._update.arguments(requests, numbers)
        rewards, update = payoffs.rewards * payoffs.is_seen, self._update.function
        turns = zip(numbers.tolist(), _offers(requests.available), chooses, updates, strict=True)
        arms = []
        for at, (number, offered, call, (contexts, keywords)) in enumerate(turns):
            row = self._row_chosen(call, len(offered), number)
            arms.append(arm := offered[row])
            if payoffs.stops.item(at, arm):
                break
            if payoffs.is_taught.item(at, arm):
                update(contexts, row, rewards.item(at, arm), **keywords)
        return np.array(arms)[:, None]


def _offers(available: Mask) -> Iterable[Sequence[int]]:
    if (available == available[0]).all():
        return [available[0].nonzero()[0].tolist()] * len(available)
    return (offered.nonzero()[0].tolist() for offered in available)
