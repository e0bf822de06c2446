"""Read a table of users, items and ratings into its densest corner."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.datasets.columns import counted, find_column
from mithridate.datasets.frames import as_ids
from mithridate.datasets.options import TableOptions
from mithridate.datasets.tables.table import Table

MAX_STARS = 5.0
_Top = Annotated[int, Field(ge=2, le=65_536)]  # a pool numbers users and items in 16 bits


@dataclass(frozen=True)
class Ratings:
    """One rating per (user, item) pair, sorted by user and item. Both are numbered from 0."""

    users: NDArray[np.int32]
    items: NDArray[np.int32]
    stars: NDArray[np.float32]
    item_ids: NDArray[Any]  # as the file spells them, by the item's number
    notes: tuple[str, ...]


@part
class RatingOptions(TableOptions):
    """The columns of a table of ratings, their scale, and how much of the table is kept."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    low: float | None = None  # a rating below it is poor; without it, the scale must be 0 to 5
    unrated: float | None = None
    top_users: _Top = 2_000
    top_items: _Top = 10_000

    @property
    def threshold(self) -> float:
        return 2.0 if self.low is None else self.low


def read_ratings(table: Table, options: RatingOptions) -> Ratings:
    """Keep the ratings that the most active users gave to the most rated items.

    The result does not depend on how ids are spelt or how rows are ordered.
    """
    top_users, top_items = options.top_users, options.top_items
    roles = {"user": options.user, "item": options.item, "rating": options.rating}
    positions = [find_column(table.columns, role, name, table.file) for role, name in roles.items()]
    if len(set(positions)) < len(roles):
        raise InputError(f"{table.file}: user, item and rating must be three different columns.")
    users, items, stars = _numbered_rows(table, positions, options.low is None, options.unrated)
    names = ", ".join(repr(table.columns[at]) for at in positions)
    notes = [
        f"Read {counted(table.n_read, 'row')} of {table.file} as ratings (columns {names}): "
        f"{counted(users.max() + 1, 'user')}, {counted(items.max() + 1, 'item')}.",
        *table.notes,
    ]

    user_ranks, item_ranks = _activity_ranks(users, items, stars)
    users, items = user_ranks[users], item_ranks[items]
    kept = (users < top_users) & (items < top_items)
    if not kept.any():
        raise InputError(f"{table.file}: the most active users rated none of the most rated items.")
    if dropped := int((~kept).sum()):
        notes.append(
            f"Dropped {counted(dropped, 'row')}: outside the {top_users:,} most active users or "
            f"the {top_items:,} most rated items."
        )

    pairs = users[kept].astype(np.int64) * top_items + items[kept]
    pairs, pair_of_row, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    if merged := len(pair_of_row) - len(pairs):
        notes.append(f"Merged {counted(merged, 'repeated rating')} into the mean for each pair.")
    return Ratings(
        users=(pairs // top_items).astype(np.int32),
        items=(pairs % top_items).astype(np.int32),
        stars=(np.bincount(pair_of_row, stars[kept]) / repeats).astype(np.float32),
        item_ids=as_ids(table.categories(positions[1]))[np.argsort(item_ranks)[:top_items]],
        notes=tuple(notes),
    )


def _numbered_rows(
    table: Table, positions: list[int], five_stars: bool, unrated: float | None
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32]]:
    user, item, rating = positions
    table.load(positions, as_text=True)
    table.drop(f"c{user} IS NULL OR c{item} IS NULL", "no user or no item")
    table.drop(table.is_missing(rating), "no rating")
    if unrated is not None:
        table.drop(f"{table.number(rating)} = ?", f"{unrated:g} means not rated", unrated)
    if table.count() == 0:
        raise InputError(f"{table.file} has no row with a user, an item and a rating.")
    ratings, stars = table.numbers(rating).astype(np.float32), table.number(rating)
    if zeros := table.count(f"{stars} = 0"):
        table.notes.append(
            f"Took {counted(zeros, 'rating')} of 0 as real ratings. If 0 means not rated, add "
            ",unrated=0 to the path."
        )
    if five_stars and (found := table.first(rating, f"{stars} NOT BETWEEN 0 AND {MAX_STARS}")):
        raise InputError(
            f"{found[1]} is outside 0 to {MAX_STARS:g} stars. If it is a totals row, remove it; "
            "for another scale, add ,low=RATING to the path, below which a rating counts as poor."
        )

    users, items = (table.categories(at).values.astype(np.int32) for at in (user, item))
    return users, items, ratings


def _activity_ranks(
    users: NDArray[np.int32], items: NDArray[np.int32], stars: NDArray[np.float32]
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Rank users and items by their number of ratings, most first.

    Ties are common, and breaking them by id or by row would give a renamed or re-sorted copy of a
    file other results. So they are broken by a fingerprint of who rated what and how, found by
    colour refinement. Ids settle only what is still tied after that, nearly always exact twins.
    """
    user_counts, item_counts = np.bincount(users), np.bincount(items)
    user_prints, item_prints = user_counts.astype(np.uint64), item_counts.astype(np.uint64)
    for _ in range(3):
        user_prints = _refine(user_prints, users, item_prints[items], stars)
        item_prints = _refine(item_prints, items, user_prints[users], stars)
    return _ranks(user_counts, user_prints), _ranks(item_counts, item_prints)


def _refine(
    prints: NDArray[np.uint64],
    owners: NDArray[np.int32],
    neighbours: NDArray[np.uint64],
    stars: NDArray[np.float32],
) -> NDArray[np.uint64]:
    """Add a hash of each (neighbour, rating) to its owner's fingerprint; sums ignore order."""
    neighbours += stars.view(np.uint32)
    for _ in range(2):
        neighbours *= np.uint64(0x9E3779B97F4A7C15)
        neighbours ^= neighbours >> np.uint64(32)
    refined = prints.copy()
    np.add.at(refined, owners, neighbours)
    return refined


def _ranks(counts: NDArray[np.intp], prints: NDArray[np.uint64]) -> NDArray[np.int32]:
    return np.argsort(np.lexsort((prints, -counts))).astype(np.int32)
