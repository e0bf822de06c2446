"""Making a user's object and calling its methods, with copies of what they may see."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from hashlib import sha256
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.request import Flags, Floats, Indices
from mithridate.bandits.model.schema import Column
from mithridate.core.errors import InputError
from mithridate.numerics.precision import in_precision_of, note_precision
from mithridate.plugins.code import UserCode, named_parameters


class Factory:
    """A user's factory, whose code stays loaded for as long as `stack` is open."""

    def __init__(self, code: UserCode, problem: Problem, seed: int, stack: ExitStack) -> None:
        self._code, self._owner = code, (code.module, code.factory)
        self._function = stack.enter_context(code.loaded())
        note_precision(self._owner)
        self.seed = seed if code.kind == "learner" else _unrelated(seed, code.kind)
        self._facts = {
            "seed": self.seed,
            "n_arms": problem.n_arms,
            "n_features": problem.n_features,
            "shared_columns": problem.layout.shared,
            **({} if problem.accounts is None else {"accounts": problem.accounts}),
        }

    def make(self) -> Any:
        product = in_precision_of(self._owner, self._code.make)(self._function, self._facts)
        note_precision(self._owner)
        return product

    def method(self, product: object, name: str) -> Callable[..., Any]:
        return in_precision_of(self._owner, getattr(product, name))


def _unrelated(seed: int, kind: str) -> int:
    """With the run's own seed, an attack could draw the learner's numbers, and the traffic."""
    return int.from_bytes(sha256(f"{kind} {seed}".encode()).digest()[:4]) // 2


def has_methods(product: object, *names: str) -> bool:
    return all(callable(getattr(product, name, None)) for name in names)


class ArrayMethod:
    """A method on contexts, which is also given `ids`, `shared_columns` or `decision` if named."""

    def __init__(self, function: Callable[..., Any], problem: Problem) -> None:
        named = named_parameters(function)
        if "shared_columns" in named:
            function = partial(function, shared_columns=problem.layout.shared)
        self._function, self._items = function, problem.schema.items
        self.wants_ids, self._wants_decision = "ids" in named, "decision" in named

    def __call__(self, rows: Floats, ids: Indices, decision: int, *more: object) -> Any:
        keywords: dict[str, object] = {}
        if self.wants_ids:
            keywords["ids"] = self._items[ids]
        if self._wants_decision:
            keywords["decision"] = decision
        return self._function(rows.astype(float), *more, **keywords)

    def on_offer(
        self, contexts: Floats, ids: Indices, available: Flags, arm: int, *more: object
    ) -> Any:
        """Call it with the rows on offer, and with the row of `arm` among those."""
        return self(contexts[available], ids[available], -1, row_of(available, arm), *more)


def row_of(available: Flags, arm: int) -> int:
    return int(np.count_nonzero(available[:arm]))


def frame_of(columns: Mapping[str, Column]) -> pd.DataFrame:
    return pd.DataFrame(dict(columns), copy=False)


def integer_within(answer: Any, low: int, high: float) -> int | None:
    value = answer.item() if getattr(answer, "shape", None) in ((), (1,)) else answer
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    return int(value) if is_integer and low <= value <= high else None


def checked_row(answer: object, rows: int, source: str, round: int) -> int:
    if (row := integer_within(answer, 0, rows - 1)) is None:
        raise InputError(
            f"{source} {answer!r:.80} in round {round} (counted from 0); "
            f"an arm is an integer from 0 to {rows - 1}"
        )
    return row
