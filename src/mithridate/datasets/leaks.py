"""Find the columns that give an outcome away by themselves."""

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.columns import listing
from mithridate.datasets.frames import Column, Frame

_MOST_OF_A_CLASS, _LEAST_OF_A_CLASS = 2_000, 20
_GIVEN_AWAY = 0.99  # the mean, over both classes, of the share of held-out rows that it tells


def giveaway_warnings(file: str, frame: Frame, pays: NDArray[np.bool_]) -> tuple[str, ...]:
    random = np.random.default_rng(0)
    classes = [np.flatnonzero(pays == kind) for kind in (False, True)]
    size = min(*map(len, classes), _MOST_OF_A_CLASS)
    if size < _LEAST_OF_A_CLASS:
        return ()
    drawn = [random.choice(rows, size, replace=False) for rows in classes]
    fitted, held = (np.concatenate([rows[half::2] for rows in drawn]) for half in (0, 1))

    def tells(column: Column) -> bool:
        """Whether a row is like the fitted one whose value is next to its own."""
        order = fitted[np.argsort(column.values[fitted], kind="stable")]
        values, paid = column.values[order], np.append(0, np.cumsum(pays[order]))
        first = np.searchsorted(values, column.values[held]).clip(max=len(values) - 1)
        end = np.searchsorted(values, values[first], side="right")
        guesses = 2 * (paid[end] - paid[first]) > end - first
        return bool(np.mean(guesses == pays[held]) >= _GIVEN_AWAY)

    single = [column for column in frame.columns if column.is_feature and column.values.ndim == 1]
    if not (leaks := [column.source or column.name for column in single if tells(column)]):
        return ()
    return (
        f"In {file}, {listing(leaks)} alone gives away which rows pay, so the audit says little "
        "about a real learner. If it is not known in advance, leave it out with ,ignore=COLUMN.",
    )


def leak_warnings(
    file: str, features: NDArray[np.float32], names: tuple[str, ...], pays: NDArray[np.bool_]
) -> tuple[str, ...]:
    return giveaway_warnings(file, Frame.of_matrix(features, names), pays)
