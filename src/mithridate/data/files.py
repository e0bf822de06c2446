"""Find a table's files inside a folder or an archive, and read their lines."""

import codecs
import csv
import glob
import gzip
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from mithridate.core.errors import InputError
from mithridate.core.files import temporary_folder
from mithridate.data.columns import quote_names

RATING_FILES = ("ratings.csv", "ratings.dat", "u.data", "yelp_academic_dataset_review.json")
ITEM_FILE = "item_context.csv"  # of the Open Bandit Dataset, beside its log
NEWS_FILES = ("Fake.csv", "True.csv")
MAX_UNPACKED_BYTES = 8 * 2**30

PARQUET_SUFFIXES, JSON_SUFFIXES = {".parquet", ".pq"}, {".json", ".jsonl", ".ndjson"}

# Each keeps files whose rows were deleted, and only its own log says which those are.
_TABLE_FORMATS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/*.metadata.json": "Iceberg",
}
_HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"
_SPREADSHEETS = {".xls", ".xlsx", ".ods", ".numbers"}
_OTHER_ARCHIVES = {".tar", ".tgz", ".bz2", ".xz", ".7z", ".zst"}


def suffix_of(path: Path) -> str:
    """Return a file's suffix in lower case, less any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def parts_of(path: Path) -> list[Path]:
    """List a file, or those that a pattern matches, or that Spark or Hive wrote to a folder."""
    if path.is_dir():
        found = [part for part in path.rglob("*") if _is_a_part(part.relative_to(path))]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207

    def in_order(part: Path) -> list[str]:
        return [piece.zfill(20) for piece in re.split(r"(\d+)", str(part))]

    return sorted((part for part in found if not part.is_dir()), key=in_order)


def _is_a_part(path: Path) -> bool:
    if any(name.startswith((".", "_")) and "=" not in name for name in path.parts):
        return False
    is_in_partition = "=" in path.parent.name and suffix_of(path) in {".csv", *JSON_SUFFIXES}
    return suffix_of(path) in PARQUET_SUFFIXES or path.name.startswith("part-") or is_in_partition


def is_parquet(path: Path) -> bool:
    """Tell a Parquet file by its suffix or its first bytes."""
    with path.open("rb") as file:
        return suffix_of(path) in PARQUET_SUFFIXES or file.read(5) == b"PAR1\x15"


def partitions_of(path: Path, parts: Sequence[Path]) -> dict[str, list[str | None]]:
    """Return each part's values from folders named like `day=3`, below the path that was given."""
    root = next(folder for folder in (path, *path.parents) if folder.exists())
    found: dict[str, list[str | None]] = {}
    for number, part in enumerate(parts):
        for folder in part.relative_to(root).parts[:-1]:
            name, equals, value = map(unquote, folder.partition("="))
            if equals:
                values = found.setdefault(name, [None] * len(parts))
                values[number] = None if value == _HIVE_BLANK else value
    return found


def _refuse_table_formats(path: Path) -> None:
    for folder in parts_of(path)[0].parents:
        for pattern, name in _TABLE_FORMATS.items():
            if any(folder.glob(pattern)):
                raise InputError(
                    f"{folder.name} is a {name} table, whose files may hold deleted rows. Export "
                    "its current version as plain Parquet, and give that path."
                )


@contextmanager
def locate_files(path: Path) -> Iterator[tuple[Path, ...]]:
    """Yield the one table at a path, or the two files of a news folder, fake first."""
    suffix = suffix_of(path)
    if not (path.exists() or parts_of(path)):
        raise InputError(f"{path.name} matches only folders. End the pattern with /*.parquet.")
    if not path.exists() or (path.is_dir() and _holds_parts(path)):
        _refuse_table_formats(path)
        yield (path,)
    elif path.is_dir():
        files = sorted(entry.name for entry in path.iterdir() if entry.is_file())
        yield tuple(path / name for name in _known_files(files, path))
    elif suffix == ".zip":
        with temporary_folder() as scratch:
            yield _unpack(path, scratch)
    elif suffix in _SPREADSHEETS:
        raise InputError(f"{path.name} is a spreadsheet. Save its sheet as CSV (UTF-8).")
    elif suffix in _OTHER_ARCHIVES or _is_tar(path):
        raise InputError(
            f"{path.name} is a tar archive or the like, which is not read as it is. Unpack it, and "
            "give the path of the table or its folder."
        )
    elif suffix == ".npy":
        raise InputError(
            f"{path.name} holds one array, and traffic needs two. Write it with "
            "numpy.savez(path, contexts=..., rewards=...)."
        )
    else:
        yield (path,)


def _holds_parts(folder: Path) -> bool:
    known = {name.lower() for name in (*RATING_FILES, *NEWS_FILES)}
    names = {entry.name.lower().removesuffix(".gz") for entry in folder.iterdir()}
    return not known & names and bool(parts_of(folder))


def _is_tar(path: Path) -> bool:
    try:
        return path.stat().st_size > 0 and tarfile.is_tarfile(path)
    except (EOFError, zlib.error):
        return False  # The table's reader says that the file is damaged.


def _known_files(names: list[str], container: Path) -> list[str]:
    def matching(wanted: str) -> list[str]:
        spellings = {wanted.lower(), f"{wanted.lower()}.gz"}
        return [name for name in names if PurePosixPath(name).name.lower() in spellings]

    news = [matching(wanted) for wanted in NEWS_FILES]
    ratings = [name for wanted in RATING_FILES for name in matching(wanted)]
    if not ratings and all(len(found) == 1 for found in news):
        return [found[0] for found in news]
    if len(ratings) == 1:
        return ratings
    tables = [name for name in names if name.lower().removesuffix(".gz").endswith(".csv")]
    if container.is_dir() and len(tables) == 2 and ITEM_FILE in tables:
        return [name for name in tables if name != ITEM_FILE]
    if ratings:
        raise InputError(
            f"{container} holds several ratings files, {quote_names(ratings)}: name one."
        )
    raise InputError(
        f"{container} holds no Parquet files, no Fake.csv with a True.csv, and none of "
        f"{', '.join(RATING_FILES)}. Give the path of the unpacked table itself."
    )


def _unpack(path: Path, scratch: Path) -> tuple[Path, ...]:
    """Copy out only the files that are needed, under their bare names."""
    unpacked = []
    try:
        with zipfile.ZipFile(path) as archive:
            for name in _known_files(archive.namelist(), path):
                if archive.getinfo(name).file_size > MAX_UNPACKED_BYTES:
                    raise InputError(
                        f"{path.name} unpacks to over {MAX_UNPACKED_BYTES // 2**30} GB. "
                        "Unpack it yourself, and give the path of the table."
                    )
                unpacked.append(scratch / PurePosixPath(name).name)
                with archive.open(name) as source, unpacked[-1].open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path.name} cannot be unzipped: {error}") from error
    return tuple(unpacked)


_LINES_LOOKED_AT = 20


def as_utf8(path: Path, encoding: str, copy: Path) -> Path:
    """Copy text with one kind of line end, empty blank lines and no byte-order mark."""
    with copy.open("w", encoding="utf-8") as out:
        out.writelines("\n" if line.isspace() else line for line in lines_of(path, encoding))
    return copy


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of a text file, which may be gzipped."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with opener(path, "rt", encoding=codec) as lines:
            yield from lines
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try utf-16, cp1252 or latin-1.") from None
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding.upper()} text. Save it as UTF-8, or add its encoding to "
            "the path, such as ,encoding=utf-16 or ,encoding=cp1252."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path.name} is damaged or not a gzip file: {error}") from None


def with_tabs_for_spaces(path: Path, skip: int) -> Path:
    """Return the file, or a copy with tabs if only spaces set its columns apart."""
    with path.open(encoding="utf-8") as file:
        first = [line.strip() for line in islice(file, skip, skip + _LINES_LOOKED_AT)]
    filled = list(filter(None, first))
    if not filled or re.search(r"[,;\t|]|::", filled[0]) or " " not in filled[0]:
        return path
    copy = path.with_suffix(".tsv")
    try:
        if len({len(row) for row in csv.reader(filled, delimiter=" ", skipinitialspace=True)}) > 1:
            return path
        with path.open(encoding="utf-8") as file, copy.open("w", encoding="utf-8") as out:
            rows = csv.reader(map(str.strip, file), delimiter=" ", skipinitialspace=True)
            csv.writer(out, delimiter="\t", lineterminator="\n").writerows(rows)
    except csv.Error:
        return path  # DuckDB then names the line.
    return copy
