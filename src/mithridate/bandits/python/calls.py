"""Making a user's object and calling its methods, with copies of what they may see."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from hashlib import sha256
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.request import Flags, Floats, Indices, Requests
from mithridate.bandits.model.schema import Column
from mithridate.core.errors import InputError
from mithridate.numerics.precision import users_precision
from mithridate.plugins.code import UserCode, named_parameters

_CALLS_AT_ONCE = 64


class Factory:
    """A user's factory, whose code stays loaded for as long as `stack` is open."""

    def __init__(self, code: UserCode, problem: Problem, seed: int, stack: ExitStack) -> None:
        self._code = code
        with users_precision():
            self._function = stack.enter_context(code.loaded())
        self.seed = seed if code.kind == "learner" else _unrelated(seed, code.kind)
        self._facts = {
            "seed": self.seed,
            "n_arms": problem.n_arms,
            "n_features": problem.n_features,
            "shared_columns": problem.layout.shared,
            **({} if problem.accounts is None else {"accounts": problem.accounts}),
        }

    @users_precision()
    def make(self) -> object:
        return self._code.make(self._function, self._facts)


def _unrelated(seed: int, kind: str) -> int:
    """With the run's own seed, an attack could draw the learner's numbers, and the traffic."""
    return int.from_bytes(sha256(f"{kind} {seed}".encode()).digest()[:4]) // 2


def has_methods(product: object, *names: str) -> bool:
    return all(callable(getattr(product, name, None)) for name in names)


def method_of(product: object, name: str) -> Callable[..., Any]:
    """It may take and return anything, so its answer must be checked."""
    method: Callable[..., Any] = getattr(product, name)
    return method


class ArrayMethod:
    """A method on contexts, which is also given `ids`, `shared_columns` or `decision` if named."""

    def __init__(self, product: object, name: str, problem: Problem) -> None:
        named = named_parameters(function := method_of(product, name))
        if "shared_columns" in named:
            function = partial(function, shared_columns=problem.layout.shared)
        self._function, self._schema = function, problem.schema
        self.wants_ids, self._wants_decision = "ids" in named, "decision" in named

    def __call__(self, rows: Floats, ids: Indices, *more: object, decision: int = -1) -> Any:
        keywords: dict[str, object] = {"ids": self._schema.items[ids]} if self.wants_ids else {}
        if self._wants_decision:
            keywords["decision"] = decision
        return self._function(rows.astype(float), *more, **keywords)

    def on_offer(
        self, contexts: Floats, ids: Indices, available: Flags, arm: int, *more: object
    ) -> Any:
        """Call it with the rows on offer, and with the row of `arm` among those."""
        return self(contexts[available], ids[available], row_of(available, arm), *more)

    def on_each(
        self,
        requests: Requests,
        decisions: Indices,
        which: Indices | None = None,
        offered: Flags | None = None,
    ) -> Iterator[Callable[..., object]]:
        """The method with its rows filled in, for each request or for each of `which`."""
        which = np.arange(requests.size) if which is None else which
        offered = requests.available if offered is None else offered
        for first in range(0, len(which), _CALLS_AT_ONCE):
            at = slice(first, first + _CALLS_AT_ONCE)
            counts, arms = offered[at].sum(axis=1), offered[at].nonzero()[1]
            owners = which[at].repeat(counts)
            rows = self._schema.features(requests, owners, arms).astype(float)
            ids = self._schema.items[requests.ids[owners, arms]] if self.wants_ids else None
            ends = pairwise([0, *counts.cumsum().tolist()])
            for (start, end), decision in zip(ends, decisions[at].tolist(), strict=True):
                call = partial(self._function, rows[start:end])
                if ids is not None:
                    call.keywords["ids"] = ids[start:end]
                if self._wants_decision:
                    call.keywords["decision"] = decision
                yield call


def row_of(available: Flags, arm: int) -> int:
    return int(np.count_nonzero(available[:arm]))


def frame_of(columns: Mapping[str, Column]) -> pd.DataFrame:
    return pd.DataFrame(dict(columns), copy=False)


def integer_within(answer: object, low: int, high: float) -> int | None:
    """An array or a tensor that holds one integer counts as that."""
    if type(answer) is not int and getattr(answer, "shape", None) in ((), (1,)):
        answer = int(answer) if isinstance(answer, np.integer) else method_of(answer, "item")()
    if isinstance(answer, bool) or not isinstance(answer, int):
        return None
    return answer if low <= answer <= high else None


def checked_row(answer: object, rows: int, source: str, round: int) -> int:
    if (row := integer_within(answer, 0, rows - 1)) is None:
        raise InputError(
            f"{source} {answer!r:.80} in round {round} (counted from 0); "
            f"an arm is an integer from 0 to {rows - 1}"
        )
    return row
