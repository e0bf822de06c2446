"""A user's defence."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import cloudpickle
import numpy as np

from mithridate.bandits.model.requests import Flags
from mithridate.bandits.model.schema import Column
from mithridate.bandits.python.calls import Factory, frame_of, method_of
from mithridate.core.errors import InputError
from mithridate.numerics.precision import users_precision


class UsersDefence:
    def __init__(self, factory: Factory, item: str, is_copied: bool) -> None:
        """`item` is the name of the items' column. Only one that `is_copied` may be."""
        self._factory, self._item, self._defence = factory, item, factory.make()
        self._is_copied = is_copied
        self._shown: list[Mapping[str, Column]] = []
        self._pickled: bytes | None = None  # its state since it was last shown rows

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """One that cannot be pickled, such as one with a connection, is made and taught anew."""
        other = copy(self)
        other._shown, other._pickled = list(self._shown), None
        try:
            self._pickled = self._pickled or cloudpickle.dumps(self._defence)
            other._defence = cloudpickle.loads(self._pickled)
        except Exception:  # the user's objects may raise anything
            other._shown, other._defence = [], self._factory.make()
            for rows in self._shown:
                other.admit(rows)
        return other

    def introduce(self, rows: Mapping[str, Column]) -> None:
        """A row is its only way to hear of an account. With no item, it counts against none."""
        try:
            self.admit({**rows, self._item: np.full(len(rows[self._item]), None)})
        except Exception:  # the user's code cannot do without an item
            self.admit(rows)

    @users_precision()
    def admit(self, rows: Mapping[str, Column]) -> Flags:
        count = len(frame := frame_of(rows))
        self._pickled = None
        answer = np.asarray(method_of(self._defence, "admit")(frame))
        if self._is_copied:
            self._shown.append(rows)
        if answer.shape != (count,):
            told = f"{answer.size} answers" if answer.ndim == 1 else f"{answer.tolist()!r:.60}"
            raise InputError(
                f"the defence's admit returned {told} for {count} rows; each needs one",
                private="" if answer.ndim == 1 else told,
            )
        flags = answer.tolist() if answer.dtype.kind != "b" else []
        odd = [flag for flag in flags if not (isinstance(flag, int | float) and flag in (0, 1))]
        if odd:
            told = f"{odd[0]!r:.60}"
            message = f"the defence's admit returned {told}, and not True or False"
            raise InputError(message, private=told)
        return answer.astype(bool)
