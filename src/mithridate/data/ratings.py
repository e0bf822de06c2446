"""Read ratings: any table of them, a MovieLens archive, or the Yelp features of EE-Net."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pooch
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import Field

from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.data.columns import counted, find_column
from mithridate.data.frames import as_ids
from mithridate.data.spec import TableOptions
from mithridate.data.table import Table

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

    user: str | None = None  # the column of users, if its name is unusual
    item: str | None = None  # the column of items
    rating: str | None = None  # the column of ratings
    #: A rating below it is poor; without it that is 2, on a scale from 0 to 5.
    low: float | None = None
    unrated: float | None = None  # a value that means "not rated", whose rows are dropped
    top_users: _Top = 2_000  # how many of the most active users are kept
    top_items: _Top = 10_000  # how many of the most rated items are kept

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


BASE_URL = "https://files.grouplens.org/datasets/movielens/"
CREDIT = (
    "MovieLens is by GroupLens (Harper and Konstan, 2015), for non-commercial use: see the README "
    "in its archive."
)


@dataclass(frozen=True)
class Archive:
    """A file that GroupLens publishes."""

    file: str
    md5: str


ARCHIVES = {
    "100k": Archive("ml-100k.zip", "0e33842e24a9c977be4e0107933c0723"),
    "1m": Archive("ml-1m.zip", "c4d9eecfca2ab87c1945afe126590906"),
    "25m": Archive("ml-25m.zip", "6b51fb2759a8657d3bfcbfc42b592ada"),
}


def data_folder() -> Path:
    """Where downloads are kept: `$MITHRIDATE_DATA`, or else the user's cache folder."""
    chosen = os.environ.get("MITHRIDATE_DATA")
    return Path(chosen).expanduser() if chosen else Path(pooch.os_cache("mithridate")) / "data"


def fetch_movielens(version: str) -> Path:
    """Return the path of a verified archive, which is downloaded if it is not in the cache."""
    archive = ARCHIVES[version]
    url, path = BASE_URL + archive.file, data_folder() / archive.file
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):  # a second process waits, then finds the file
                pooch.retrieve(url, f"md5:{archive.md5}", fname=path.name, path=path.parent)
        except OSError as error:
            raise InputError(
                f"could not download MovieLens ({type(error).__name__}). Fetch {url} on another "
                f"machine and save it, still zipped, as {path}"
            ) from error
        except ValueError as error:
            raise InputError(
                f"the download of {url} does not have the MD5 checksum {archive.md5}, so it was "
                f"discarded. Try again, or fetch it yourself and save it as {path}"
            ) from error
    # Checked here, since pooch would overwrite a file that the user may have put there.
    elif pooch.file_hash(str(path), "md5") != archive.md5:
        raise InputError(
            f"{path} does not have the MD5 checksum {archive.md5}. Delete it to download it again, "
            f"or replace it with {url}"
        )
    return path


REVIEWS = "yelp_2000users_10000items_entry.npy"
USERS = "yelp_2000users_10000items_features.npy"
ITEMS = "yelp_10000items_2000users_features.npy"
_MAX_ROWS = 65_536  # a pool numbers users and items in 16 bits


class YelpFeatures(NamedTuple):
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    users: np.ndarray  # of each review
    items: np.ndarray
    poor: np.ndarray


def holds_yelp_features(path: Path) -> bool:
    """Tell whether a folder holds any of EE-Net's Yelp files."""
    return path.is_dir() and any((path / name).exists() for name in (REVIEWS, USERS, ITEMS))


def read_yelp_features(folder: Path) -> YelpFeatures:
    """Read EE-Net's Yelp files. A review is a user, an item and a label, which is 1 if good."""
    reviews, *vectors = (_matrix(folder / name) for name in (REVIEWS, USERS, ITEMS))
    if reviews.shape[1] != 3 or (reviews % 1).any():
        raise InputError(f"{REVIEWS} must have three whole numbers a row: user, item and label.")
    users, items, labels = reviews.astype(np.int64).T
    for name, numbers, rows in zip((USERS, ITEMS), (users, items), vectors, strict=True):
        if len(rows) > _MAX_ROWS:
            raise InputError(f"{name} has {len(rows):,} rows, and the limit is {_MAX_ROWS:,}.")
        if len(strays := numbers[(numbers < 0) | (numbers >= len(rows))]):
            raise InputError(f"{REVIEWS} names row {strays[0]} of {name}, which has {len(rows)}.")
    user_vectors, item_vectors = (rows.astype(np.float32) for rows in vectors)
    return YelpFeatures(user_vectors, item_vectors, users, items, labels != 1)


def _matrix(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"{path.parent} has some of EE-Net's Yelp files, but not {path.name}.")
    try:
        with path.open("rb") as file:
            matrix = np.lib.format.read_array(file)
    except ValueError as error:
        raise InputError(f"{path.name} is no NumPy array: {error}") from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "iuf" or not np.isfinite(matrix).all():
        raise InputError(f"{path.name} must be a table of finite numbers.")
    return matrix
