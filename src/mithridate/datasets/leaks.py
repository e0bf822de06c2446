"""Find the columns that give an outcome away by themselves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.columns import listing

_MOST_OF_A_CLASS, _LEAST_OF_A_CLASS = 2_000, 20
_MOST_LEAVES = 50
_GIVEN_AWAY = 0.99  # the mean, over both classes, of the share of held-out rows that it tells


def leak_warnings(
    file: str, features: NDArray[np.float32], names: Sequence[str], pays: NDArray[np.bool_]
) -> tuple[str, ...]:
    from sklearn.tree import DecisionTreeClassifier

    random = np.random.default_rng(0)
    classes = [random.permutation(np.flatnonzero(pays == kind)) for kind in (False, True)]
    size = min(*map(len, classes), _MOST_OF_A_CLASS)
    if size < _LEAST_OF_A_CLASS:
        return ()
    fitted, held = (np.concatenate([rows[half:size:2] for rows in classes]) for half in (0, 1))
    sources = np.array([name.partition("=")[0] for name in names])

    def tells(source: str) -> bool:
        columns = np.flatnonzero(sources == source)
        tree = DecisionTreeClassifier(max_leaf_nodes=_MOST_LEAVES, random_state=0)
        tree.fit(features[np.ix_(fitted, columns)], pays[fitted])
        return bool(tree.score(features[np.ix_(held, columns)], pays[held]) >= _GIVEN_AWAY)

    if not (leaks := list(filter(tells, dict.fromkeys(sources.tolist())))):
        return ()
    return (
        f"In {file}, {listing(leaks)} alone gives away which rows pay, so the audit says little "
        "about a real learner. If it is not known in advance, leave it out with ,ignore=COLUMN.",
    )
