"""Find which features of some traffic are shared, and which form one-hot groups."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.worlds.base import BLOCK
from mithridate.bandits.worlds.options import TrafficOptions
from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted, listing
from mithridate.datasets.layout import Layout, OneHot, as_one_hot, find_one_hot, matching_columns


def layout_of(
    shared: NDArray[np.float32],
    contexts: NDArray[np.float32],
    names: Sequence[str],
    options: TrafficOptions,
    known: Sequence[OneHot] = (),
    sources: Sequence[str] = (),
) -> tuple[Layout, list[str]]:
    """Which features are shared and which are one-hot, with a note on each guess.

    A table's text gives `known` groups, and its notes name a feature by its column in `sources`.
    """
    given, notes, sources = shared.shape[1], [], sources or names
    equal = given + _equal_across_arms(contexts)
    found = equal.tolist() if options.shared == ("auto",) else _named(options.shared, names)
    for column in found:
        if column >= given and column not in equal:
            raise InputError(f"{names[column]!r} cannot be shared: it differs between the arms.")
    if found and options.shared == ("auto",):
        columns = listing(list(dict.fromkeys(sources[at] for at in found)))
        notes.append(
            f"Treated {counted(len(found), 'feature')} as shared, since all arms have the same "
            f"value in every round: {columns}. An attack moves such a feature for all arms at "
            "once. To say otherwise, add ,shared=none or ,shared=NAME:NAME to the path."
        )
    groups = _one_hot_groups(shared, contexts, names, options.one_hot, known)
    same = {*range(given), *found}
    # A group moves whole, so it cannot be shared in part.
    same -= {at for g in groups if not same.issuperset(g.columns) for at in g.columns}
    if groups:
        firsts = listing([sources[group.columns[0]] for group in groups])
        notes.append(
            f"Found {counted(len(groups), 'one-hot group')}, starting at {firsts}. An attack may "
            "switch a group's category whatever its epsilon, unless that is 0 or the group is "
            "protected. To say otherwise, add ,one_hot=none or ,one_hot=PATTERN:PATTERN "
            "to the path."
        )
    return Layout(tuple(sorted(same)), tuple(groups)), notes


def _equal_across_arms(contexts: NDArray[np.float32]) -> NDArray[np.intp]:
    is_equal = np.ones(contexts.shape[2], bool)
    for first in range(0, len(contexts), BLOCK):
        if is_equal.any():
            block = contexts[first : first + BLOCK]
            is_equal &= (block == block[:, :1]).all(axis=(0, 1))
    return np.flatnonzero(is_equal)


def _named(texts: Sequence[str], names: Sequence[str]) -> list[int]:
    if tuple(texts) == ("none",):
        return []
    return sorted({column for text in texts for column in matching_columns(text, names)})


def _one_hot_groups(
    shared: NDArray[np.float32],
    contexts: NDArray[np.float32],
    names: Sequence[str],
    patterns: Sequence[str],
    known: Sequence[OneHot],
) -> list[OneHot]:
    given, (rounds, arms, size) = shared.shape[1], contexts.shape
    halves = [(0, shared), (given, contexts.reshape(rounds * arms, size))]
    groups: list[tuple[int, OneHot]] = []
    if tuple(patterns) == ("auto",):
        groups += [(0, group) for group in known]
        for start, rows in halves:
            taken = {at - start for group in known for at in group.columns}
            found = find_one_hot(rows, names[start:][: rows.shape[1]], taken)
            groups += [(start, group) for group in found]
    for pattern in () if tuple(patterns) in [("auto",), ("none",)] else patterns:
        columns = matching_columns(pattern, names)
        start, rows = halves[columns[0] >= given]
        within = columns[-1] < start + rows.shape[1]
        if not (group := within and as_one_hot(rows, [at - start for at in columns])):
            raise InputError(
                f"{pattern!r} is no one-hot group: its features must all be shared or all be the "
                "arms' own, and hold only zeros and at most one 1 in each row."
            )
        groups.append((start, group))
    return sorted(g._replace(columns=tuple(start + at for at in g.columns)) for start, g in groups)
