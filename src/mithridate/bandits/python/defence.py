"""A user's defence."""

from collections.abc import Mapping

import numpy as np

from mithridate.bandits.model.request import Flags
from mithridate.bandits.model.schema import Column
from mithridate.bandits.python.calls import Factory, frame_of, method_of
from mithridate.core.errors import InputError
from mithridate.numerics.precision import users_precision


class UsersDefence:
    def __init__(self, factory: Factory, item: str) -> None:
        """`item` is the name of the items' column."""
        self._admit, self._item = method_of(factory.make(), "admit"), item

    def introduce(self, rows: Mapping[str, Column]) -> None:
        """A row is its only way to hear of an account. With no item, it counts against none."""
        try:
            self.admit({**rows, self._item: np.full(len(rows[self._item]), None)})
        except Exception:  # the user's code cannot do without an item
            self.admit(rows)

    @users_precision()
    def admit(self, rows: Mapping[str, Column]) -> Flags:
        count = len(frame := frame_of(rows))
        answer = np.asarray(self._admit(frame))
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
