"""A rule that needs no accounts: it limits how fast feedback may change an item's record."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mithridate.core.parts import part
from mithridate.rules.base import RowRule
from mithridate.rules.columns import Batch
from mithridate.rules.memory import Memory, Table
from mithridate.rules.rewards import Winsorizer, extremes_table

# An item's admitted rows, their mean, its surplus, and the rows dropped in one direction.
_Item = tuple[NonNegativeInt, FiniteFloat, FiniteFloat, NonNegativeInt]
_NEW = (0, 0.0, 0.0, 0)
_Totals = tuple[NonNegativeInt, Annotated[FiniteFloat, Field(ge=0)]]  # rows, and squared errors
_MIN_ROWS = 3  # with fewer, nothing tells a wild reward from a usual one


@part
class Flood(RowRule):
    """Drop the rows that would pull an item's reward too far from its own past, too fast.

    An item's surplus is the sum of its admitted rewards less its mean reward, and fades over
    `window` of its rows. While the surplus is beyond `limit` standard deviations, a row that would
    add to it is dropped. So lies gain little by coming slowly, and nothing by more accounts.

    Rewards are winsorized, so that a wild one does not widen everyone's limit.
    """

    needs = (("item", "reward"),)
    searched = {"limit": (1.5, 4.0), "window": (100, 3000)}

    limit: PositiveFloat = 3.0
    window: Annotated[int, Field(ge=2)] = 500
    patience: PositiveInt = 1000  # so many rows dropped in one direction are a real change
    by: tuple[str, ...] = ()  # columns, such as a segment, for each of whose values it keeps count

    def reads(self, columns: Mapping[str, str]) -> dict[str, str] | None:
        found = RowRule.reads(self, columns)
        return found and found | {f"by {name}": name for name in self.by}

    def start(self) -> Memory:
        return {
            "totals": Table(_Totals, (0, 0.0)),
            "items": Table(_Item, _NEW, self.memory),
            "extremes": extremes_table(),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        keys = batch["item"].tolist()
        if self.by:
            keys = list(zip(keys, *(batch[f"by {name}"].tolist() for name in self.by), strict=True))
        items, (rows, squares), admitted = memory["items"], memory["totals"]["all"], []
        fading = 1 - 1 / self.window
        # An honest surplus has the variance of one reward, times the sum of the squared weights.
        room = self.limit**2 / (1 - fading**2)
        winsorizer = Winsorizer(memory["extremes"]["all"])
        for key, reported in zip(keys, batch["reward"].tolist(), strict=True):
            winsorizer.add(reported)
            if len(winsorizer.extremes) < _MIN_ROWS:
                admitted.append(True)
                continue
            reward = min(max(reported, winsorizer.low), winsorizer.high)
            # What lies beyond the usual rewards may be past the limit all by itself.
            if (reported - reward) ** 2 * rows > room * squares > 0 and winsorizer.has_range:
                admitted.append(False)
                continue
            count, mean, surplus, dropped = items[key]
            error = reward - mean
            if error * surplus > 0 and surplus * surplus * rows > room * squares:
                lasting = dropped + 1 >= self.patience
                items[key] = _NEW if lasting else (count, mean, surplus * fading, dropped + 1)
                admitted.append(False)
                continue
            if count:
                rows += 1
                squares += error * error
                surplus = surplus * fading + error
                if dropped and abs(surplus) < abs(error):
                    dropped = 0  # the surplus is about gone, so what pulled on it is over
            items[key] = count + 1, mean + error / (count + 1), surplus, dropped
            admitted.append(True)
        memory["totals"]["all"] = rows, squares
        memory["extremes"]["all"] = tuple(winsorizer.extremes)
        return admitted
