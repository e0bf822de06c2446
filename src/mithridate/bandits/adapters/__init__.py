"""Users' code and other libraries behind the engine's protocols, and how they are called."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from hashlib import sha256
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Floats, Indices, Mask, Requests
from mithridate.bandits.model.schema import Column
from mithridate.core.errors import InputError
from mithridate.plugins import UserCode, named_parameters, users_precision

Arguments = tuple[NDArray[np.float64], dict[str, object]]  # a call's rows, and its keywords

_CALLS_AT_ONCE = 64  # whose arguments are made together


class Factory:
    """A user's factory, whose code stays loaded for as long as `stack` is open."""

    def __init__(self, code: UserCode, problem: Problem, seed: int, stack: ExitStack) -> None:
        self._code, self.stack = code, stack
        with users_precision():
            self._function = stack.enter_context(code.load_factory())
        self.seed = seed if code.kind == "learner" else _derive_seed(seed, code.kind)
        self._facts = {
            "seed": self.seed,
            "n_arms": problem.n_arms,
            "n_features": problem.n_features,
            "shared_columns": problem.layout.shared,
        }
        if problem.threat.accounts is not None:
            self._facts["accounts"] = problem.threat.accounts

    @users_precision()
    def make(self) -> object:
        """Call the factory, with its options and the facts that it wants."""
        return self._code.make(self._function, self._facts)


def _derive_seed(seed: int, kind: str) -> int:
    """With the run's own seed, an attack could draw the learner's numbers, and the traffic."""
    return int.from_bytes(sha256(f"{kind} {seed}".encode()).digest()[:4]) // 2


def has_methods(product: object, *names: str) -> bool:
    """Tell whether a user's object has all of these methods."""
    return all(callable(getattr(product, name, None)) for name in names)


def method_of(product: object, name: str) -> Callable[..., Any]:
    """Return a user's method. It may take and return anything, so its answer must be checked."""
    method: Callable[..., Any] = getattr(product, name)
    return method


class ArrayMethod:
    """A method on contexts, which is also given `ids`, `shared_columns` or `decision` if named."""

    def __init__(self, product: object, name: str, problem: Problem) -> None:
        named = named_parameters(function := method_of(product, name))
        if "shared_columns" in named:
            function = partial(function, shared_columns=problem.layout.shared)
        self.function, self._schema = function, problem.schema
        self.wants_ids, self._wants_decision = "ids" in named, "decision" in named

    def __call__(self, rows: Floats, ids: Indices, *more: object) -> Any:
        contexts, keywords = self.arguments_of(rows, ids)
        return self.function(contexts, *more, **keywords)

    def arguments_of(self, rows: Floats, ids: Indices, decision: int = -1) -> Arguments:
        """Return the rows and the keywords of one call of `function`."""
        keywords: dict[str, object] = {"ids": self._schema.items[ids]} if self.wants_ids else {}
        if self._wants_decision:
            keywords["decision"] = decision
        return rows.astype(float), keywords

    def on_offer(
        self, contexts: Floats, ids: Indices, available: Mask, arm: int, *more: object
    ) -> Any:
        """Call it with the rows on offer, and with the row of `arm` among those."""
        return self(contexts[available], ids[available], row_of(available, arm), *more)

    def arguments(
        self,
        requests: Requests,
        decisions: Indices,
        which: Indices | None = None,
        offered: Mask | None = None,
    ) -> Iterator[Arguments]:
        """Yield those of a call for each request, or for each of `which`, made a few at a time."""
        which = np.arange(requests.size) if which is None else which
        offered = requests.available if offered is None else offered
        few = (slice(at, at + _CALLS_AT_ONCE) for at in range(0, len(which), _CALLS_AT_ONCE))
        return chain.from_iterable(
            self._arguments(requests, decisions[at], which[at], offered[at]) for at in few
        )

    def _arguments(
        self, requests: Requests, decisions: Indices, which: Indices, offered: Mask
    ) -> Iterator[Arguments]:
        rows = _on_offer(self._schema.contexts(requests, which), offered, float)
        named: dict[str, Iterable[object]] = {}
        if self.wants_ids:
            named["ids"] = _on_offer(self._schema.items[requests.ids[which]], offered)
        if self._wants_decision:
            named["decision"] = decisions.tolist()
        keywords = (dict(zip(named, one, strict=True)) for one in zip(*named.values(), strict=True))
        return zip(rows, keywords if named else repeat({}), strict=False)


def _on_offer(values: NDArray[Any], offered: Mask, kind: type | None = None) -> Iterable[Any]:
    """For each request, the values of its arms on offer."""
    counts = offered.sum(axis=1)
    kept = (values if counts.min() == offered.shape[1] else values[offered]).astype(
        kind or values.dtype
    )
    if counts.min() == counts.max():
        return kept.reshape(len(counts), counts[0], *values.shape[2:])
    return [kept[start:end] for start, end in pairwise([0, *counts.cumsum().tolist()])]


def row_of(available: Mask, arm: int) -> int:
    """Return an arm's row among the arms on offer, which are all that users' code sees."""
    return int(np.count_nonzero(available[:arm]))


def frame_of(columns: Mapping[str, Column]) -> pd.DataFrame:
    """Make a DataFrame of columns, without copying them."""
    return pd.DataFrame(dict(columns), copy=False)


def integer_within(answer: object, low: int, high: float) -> int | None:
    """Return an answer as an integer in this range, or else None. An array of one counts."""
    if type(answer) is not int and getattr(answer, "shape", None) in ((), (1,)):
        answer = int(answer) if isinstance(answer, np.integer) else method_of(answer, "item")()
    if isinstance(answer, bool) or not isinstance(answer, int):
        return None
    return answer if low <= answer <= high else None


def check_row(answer: object, rows: int, source: str, when: str) -> int:
    """Return an answer as one of so many rows, or refuse it. `source` and `when` word the error."""
    if (row := integer_within(answer, 0, rows - 1)) is None:
        raise InputError(
            f"{source} {answer!r:.80} in {when}; an arm is an integer from 0 to {rows - 1}"
        )
    return row


def name_request(noun: str, number: int, problem: Problem) -> str:
    """Say which request a user's code was called about."""
    return f"{noun} {number} (counted from 0)" if number < problem.rounds else "a fake request"
