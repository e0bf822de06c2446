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
        """Whether most held-out rows are like the fitted ones with the nearest value."""
        values = np.nan_to_num(column.values[fitted], nan=column.gap)
        distinct, places = np.unique(values, return_inverse=True)
        votes = 2 * np.bincount(places, pays[fitted]) > np.bincount(places)
        borders = distinct[:-1] / 2 + distinct[1:] / 2
        guesses = votes[
            np.searchsorted(borders, np.nan_to_num(column.values[held], nan=column.gap))
        ]
        return bool(np.mean(guesses == pays[held]) >= _GIVEN_AWAY)

    single = [column for column in frame.columns if column.is_feature and column.values.ndim == 1]
    if not (leaks := [column.source or column.name for column in single if tells(column)]):
        return ()
    return (
        f"In {file}, {listing(leaks)} alone gives away which rows pay, so the audit says little "
        "about a real learner. If it is not known in advance, leave it out with ,ignore=COLUMN.",
    )
