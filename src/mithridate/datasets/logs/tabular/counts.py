"""Rows that each stand for many showings, such as impressions and clicks by day."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.frames import Column
from mithridate.datasets.logs.tabular.outcomes import LIKELY, note_outcomes
from mithridate.datasets.logs.tabular.roles import is_total
from mithridate.datasets.logs.tabular.sheet import Sheet

_WHOLE = 0.05  # a rate that was saved with few digits gives clicks this near to a whole number


def split_counts(sheet: Sheet) -> None:
    """Make each row stand for showings that are alike, and hold what one of them paid."""
    sheet.require("count")
    if (odd := sheet["count"] < 0).any():
        raise InputError(f"{sheet.where(odd.argmax())}: the count is below 0.")
    sheet.drop(sheet["count"] == 0, "no showings")
    sheet.parts.pop("request", None)
    paid = np.nan_to_num(sheet["reward"])
    are_totals = is_total(sheet.parts["reward"].name) or _grows_with(np.abs(paid), sheet["count"])
    sheet.notes.append(
        f"Each row stands for {sheet.name('count')!r} showings, and holds "
        + ("their totals." if are_totals else "what one of them paid on average.")
    )
    tallies = [column.name for column in sheet.inputs if _is_tally(sheet, column)]
    sheet.inputs = [column for column in sheet.inputs if column.name not in tallies]
    note_outcomes(sheet.notes, tallies, LIKELY)
    for role in {"reward", "value", "spend"} & sheet.parts.keys() if are_totals else ():
        sheet[role] = sheet[role] / sheet["count"]
    _split_clicks(sheet)


def _is_tally(sheet: Sheet, column: Column) -> bool:
    """Whether it counts something else that came of the showings, and so grows with them."""
    values, counts = column.values, sheet["count"]
    if not column.is_number or sheet.is_asked_for(column.name):
        return False
    return bool(((values <= counts) & (values == values.round())).all()) and _grows_with(
        values, counts
    )


def _grows_with(values: NDArray[Any], counts: NDArray[np.float64]) -> bool:
    if values.max() <= 1 or not (np.ptp(values) and np.ptp(counts)):
        return False
    return bool(np.corrcoef(values, counts)[0, 1] > 0.2 + 2 / np.sqrt(len(counts)))


def _split_clicks(sheet: Sheet) -> None:
    """If the rewards are clicks, a row becomes two: the showings that paid 1, and the others."""
    counts = sheet["count"]
    clicks = np.nan_to_num(sheet["reward"]) * counts
    if not (abs(clicks - clicks.round().clip(0, counts)) < _WHOLE).all():
        return
    halves = np.column_stack([clicks.round(), counts - clicks.round()])
    rows, missed = np.nonzero(halves)
    sheet.take(rows)
    rates = sheet["reward"]
    if "value" in sheet:  # It is earned by the showings that paid, if any did.
        sheet["value"] = sheet["value"] * np.where(rates > 0, (1 - missed) / rates.clip(1e-300), 1)
    sheet["count"] = halves[rows, missed]
    sheet["reward"] = np.where(np.isnan(rates), np.nan, 1.0 - missed)
