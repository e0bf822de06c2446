"""What features lose by being held as float32."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.columns import listing


class Rounding(NamedTuple):
    """For each column: its extremes as they were given, and the most that a value moved."""

    lowest: NDArray[Any]
    highest: NDArray[Any]
    error: NDArray[Any]

    @classmethod
    def of(cls, rows: NDArray[Any]) -> "Rounding":
        if np.can_cast(rows.dtype, np.float32):
            return cls(*np.zeros((3, rows.shape[1])))
        exact = rows.astype(float)
        return cls(exact.min(0), exact.max(0), np.abs(exact - rows.astype(np.float32)).max(0))

    @classmethod
    def together(cls, parts: Sequence["Rounding"]) -> "Rounding":
        lowest, highest, errors = np.swapaxes(parts, 0, 1)
        return cls(lowest.min(0), highest.max(0), errors.max(0))

    def notes(self, names: Sequence[str]) -> list[str]:
        """Rounding matters if it merges whole numbers, or shows beside a column's range."""
        span = self.highest - self.lowest
        coarse = np.flatnonzero((span > 0) & (self.error > np.minimum(1e-3 * span, 0.5)))
        if not (named := listing([names[at] for at in coarse.tolist()])):
            return []
        return [
            f"Features keep about 7 digits, so the values of {named} were rounded by up to "
            f"{self.error[coarse].max():.3g}. Subtract an offset from them, such as their least."
        ]
