"""Read a user's table (delimited text, Parquet, JSON or ARFF) through DuckDB.

Paths and column names never enter the text of a query: paths are bound as parameters, and columns
are renamed `c0`, `c1`, ... by position. Cells arrive as text, so that no type is ever guessed.
"""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets import notation
from mithridate.datasets.columns import counted, listing
from mithridate.datasets.text_files import as_utf8, read_arff, with_tabs_for_spaces

MAX_COLUMNS = 10_000
MEMORY_LIMIT = "1500MB"  # past this, DuckDB spills to a temporary folder

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_MOVIELENS_COLUMNS = ("user", "item", "rating", "timestamp")
_SUMMARY_WORDS = r"(?i)((grand|sub) ?)?(totals?|sum|average|mean):?"


@dataclass(frozen=True)
class TextFormat:
    """What cannot be told safely from a text file's bytes, so the user says it."""

    encoding: str = "utf-8"
    skip: int | None = None
    decimal: str = "auto"  # a point, unless that could as well mark thousands


def is_missing(at: int) -> str:
    """SQL for whether a cell is empty, or says that it is."""
    return f"(c{at} IS NULL OR lower(c{at}) IN {notation.MISSING})"


class TableReader:
    """An open table. Choose columns with `load`, then query the temporary table `cells`."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, path: Path, form: TextFormat, scratch: Path
    ) -> None:
        self.file = path.name
        self.notes: list[str] = []
        self.n_read = 0
        self.has_header = True
        self.nominal: set[int] = set()  # the columns that the file declares to be categories
        self._connection = connection
        self._form = form
        self._loaded: list[int] = []
        self._arguments: dict[str, Any] = {"path": _literal(path)}
        name = Path(path.name.lower().removesuffix(".gz"))
        if name.suffix in {".parquet", ".pq"}:
            self._source = "read_parquet($path, hive_partitioning = false)"
            self.columns = self._described_columns()
        elif name.suffix in _JSON_SUFFIXES:
            if form.encoding != TextFormat.encoding:
                self._arguments["path"] = _literal(as_utf8(path, form.encoding, scratch))
            self.columns = self._open_json()
        elif name.suffix == ".arff":
            frame, self.nominal = read_arff(as_utf8(path, form.encoding, scratch), self.file)
            connection.register("arff", frame)
            self._source, self._arguments = "arff", {}
            self.columns = tuple(frame.columns)
        else:
            copy = as_utf8(path, form.encoding, scratch)
            self._arguments["path"] = _literal(with_tabs_for_spaces(copy, form.skip or 0))
            self.columns = self._open_text(name)
        self._is_json = name.suffix in _JSON_SUFFIXES
        if len(self.columns) > MAX_COLUMNS:
            raise InputError(
                f"{self.file} has {len(self.columns):,} columns; the limit is {MAX_COLUMNS:,}."
            )

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """Run a query and return its rows."""
        return self._connection.execute(query, values).fetchall()

    def arrays(self, query: str, *values: object) -> list[NDArray[Any]]:
        """Run a query and return its columns."""
        found = self._connection.execute(query, values).fetchnumpy()
        return [np.asarray(column) for column in found.values()]

    def load(self, positions: Sequence[int]) -> None:
        """Stream these columns into `cells` as trimmed text, with NULL for an empty cell."""
        every = ", ".join(f"c{at}" for at in range(len(self.columns)))
        text = "c{} ->> '$'" if self._is_json else "c{}::VARCHAR"
        cells = ", ".join(
            f"nullif(nfc_normalize(trim({text.format(at)})), '') AS c{at}"
            for at in dict.fromkeys(positions)
        )
        self._connection.execute(
            f"CREATE TEMP TABLE cells AS SELECT {cells} FROM {self._source} AS source({every})",
            self._arguments,
        )
        self.n_read, self._loaded = self.count(), list(dict.fromkeys(positions))
        self.drop(f"coalesce({', '.join(f'c{at}' for at in positions)}) IS NULL", "empty")
        self._drop_summary_row(positions)
        if self.count() == 0:
            raise InputError(f"{self.file} has no rows of data.")

    def repeats(self, position: int) -> bool:
        """Whether a column has far fewer values than rows. Before `load`."""
        every = ", ".join(f"c{at}" for at in range(len(self.columns)))
        found = self._connection.execute(
            f"SELECT count(*) >= 1.5 * count(DISTINCT c{position}) "
            f"FROM {self._source} AS source({every})",
            self._arguments,
        )
        return bool(found.fetchall()[0][0])

    def count(self, condition: str = "true") -> int:
        """Count the rows that are left and meet a condition."""
        return int(self.rows(f"SELECT count(*) FROM cells WHERE {condition}")[0][0])

    def drop(self, condition: str, reason: str, *values: object) -> None:
        """Delete the rows that meet a condition, and say so in the notes."""
        if dropped := self.rows(f"DELETE FROM cells WHERE {condition}", *values)[0][0]:
            self.notes.append(f"Dropped {counted(dropped, 'row')}: {reason}.")

    def number(self, position: int) -> str:
        """Return SQL for a column's value as a number: NULL where it is none."""
        cell = f"c{position}"
        if self._form.decimal == "auto":
            return f"try_cast({cell} AS DOUBLE)"
        cell = f"translate({cell}, ',.', '.,')" if self._form.decimal == "comma" else cell
        is_grouped = f"regexp_full_match({cell}, '{notation.GROUPED}')"
        digits = f"regexp_replace({cell}, '[^-0-9.]', '', 'g')"
        return f"try_cast(IF({is_grouped}, {digits}, {cell}) AS DOUBLE)"

    def share(self, position: int, pattern: str) -> float:
        """The share of a column's filled cells that match a pattern."""
        query = f"SELECT avg(regexp_full_match(c{position}, ?)::INTEGER) FROM cells"
        return float(self.rows(f"{query} WHERE NOT {is_missing(position)}", pattern)[0][0] or 0)

    def first(self, position: int, condition: str) -> tuple[str, str] | None:
        """Find the first cell of a column that meets a condition: its text, and words for it."""
        found = self.rows(
            f"SELECT c{position}, rowid FROM cells WHERE {condition} ORDER BY rowid LIMIT 1"
        )
        if not found:
            return None
        text, row = found[0]
        column = self.columns[position]
        return text, f"{self.file}, data row {row + 1:,}: {text[:40]!r} in column {column!r}"

    def require_numbers(self, position: int, advice: str = "Correct or remove that row.") -> None:
        """Refuse a column with any cell that is neither empty nor a finite number."""
        finite = f"coalesce(isfinite({self.number(position)}), false)"
        if found := self.first(position, f"c{position} IS NOT NULL AND NOT {finite}"):
            text, place = found
            raise InputError(f"{place} {notation.complaint(text, self._form.decimal, advice)}")
        self.require_plain_points(position)

    def require_plain_points(self, position: int) -> None:
        if self._may_group_thousands(position):
            [(text, place)] = filter(None, [self.first(position, f"c{position} LIKE '%.%'")])
            raise InputError(
                f"{place} could mean {float(text):g} or {text.replace('.', '')}. Add "
                ",decimal=comma to the path if its point marks thousands, or ,decimal=point if not."
            )

    def _may_group_thousands(self, position: int) -> bool:
        """Whether every point could mark thousands, in a file that may be from such a country."""
        separator = self._arguments.get("separator")
        if self._form.decimal != "auto" or separator is None:
            return False

        def any_match(at: int, pattern: str) -> bool:
            query = f"FROM cells WHERE regexp_full_match(c{at}, ?) LIMIT 1"
            return bool(self.rows(query, pattern))

        if any_match(position, notation.UNGROUPED) or not any_match(position, r".*\..*"):
            return False
        if separator == ",":
            # No program writes 250 beside 15.000 for decimals.
            return any_match(position, r"[-+]?\d+") and any_match(position, r".*\.\d\d0")
        return not any(any_match(at, notation.SURE_POINT) for at in self._loaded)

    def _open_json(self) -> tuple[str, ...]:
        """Every key of every row is a column, however many or rare they are."""
        self._source = (
            "read_json($path, hive_partitioning = false, maximum_depth = 1, sample_size = -1, "
            "map_inference_threshold = -1, field_appearance_threshold = 0)"
        )
        names = self._described_columns()
        self._arguments["columns"] = dict.fromkeys(names, "JSON")
        self._source = "read_json($path, hive_partitioning = false, columns = $columns)"
        return names

    def _described_columns(self) -> tuple[str, ...]:
        described = self._connection.execute(f"DESCRIBE FROM {self._source}", self._arguments)
        return tuple(row[0] for row in described.fetchall())

    def _open_text(self, name: Path) -> tuple[str, ...]:
        """Sniff the separator and header leniently, then read strictly.

        Left to itself, DuckDB gets round a ragged row by skipping all that comes before it, and
        takes rows that start with # for comments. This way such a row is an error with a line.
        """
        fixed = """quote = '"', escape = '"', comment = ''"""
        known = ", delim = '::'" if name.name == "ratings.dat" else ""
        if self._form.skip is not None:
            known += f", skip = {self._form.skip:d}"
        separator, skip, has_header, width = self._connection.execute(
            "SELECT Delimiter, SkipRows, HasHeader, len(Columns) "
            f"FROM sniff_csv($path, {fixed}, ignore_errors = true{known})",
            self._arguments,
        ).fetchall()[0]
        self._arguments |= {
            "separator": separator,
            "skip": skip,
            "header": False,
            "columns": {f"c{at}": "VARCHAR" for at in range(width)},
        }
        self._source = (
            f"read_csv($path, {fixed}, auto_detect = false, hive_partitioning = false, "
            "delim = $separator, skip = $skip, header = $header, columns = $columns)"
        )
        is_movielens = re.fullmatch(r"ratings\.dat|u\.data|u\w\.(base|test)", name.name)
        if is_movielens and not has_header and width == len(_MOVIELENS_COLUMNS):
            return _MOVIELENS_COLUMNS
        # Read as data, the header keeps its blanks and repeats, which DuckDB would rename.
        first = self._connection.execute(
            f"FROM {self._source[:-1]}, ignore_errors = true) LIMIT 1", self._arguments
        ).fetchall()
        if not first:
            raise InputError(f"{self.file} is empty.")
        names = tuple((cell or "").strip() for cell in first[0])
        if sum(map(bool, names)) < 2:
            raise InputError(
                f"{self.file} starts with {listing([''.join(names)])}, which is not a header of "
                "columns split by commas, semicolons, tabs, bars or spaces. If a title stands "
                "above the header, delete it or add ,skip=LINES to the path."
            )
        self.has_header = self._arguments["header"] = has_header
        if not has_header:
            return tuple(str(at + 1) for at in range(width))
        return names

    def _drop_summary_row(self, positions: Sequence[int]) -> None:
        """Drop a last row that says "Total" in a column where no other row does."""
        last = "rowid = (SELECT max(rowid) FROM cells)"
        for row in self.rows(f"FROM cells WHERE {last}"):
            for at, text in zip(dict.fromkeys(positions), row, strict=True):
                if text and re.fullmatch(_SUMMARY_WORDS, text):
                    same = self.rows(f"SELECT count(*) FROM cells WHERE c{at} = ?", text)
                    if same[0][0] == 1:
                        self.drop(last, f"a totals row ({text!r}) at the end")
                        return


@contextmanager
def open_table(path: Path, form: TextFormat) -> Iterator[TableReader]:
    """Open a table, and turn whatever DuckDB finds wrong with it into one line."""
    if path.stat().st_size == 0:
        raise InputError(f"{path.name} is empty.")
    with tempfile.TemporaryDirectory(prefix="mithridate-") as scratch:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": scratch,
            "threads": 2,  # each thread holds buffers, so many would exhaust the memory limit
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                yield TableReader(connection, path, form, Path(scratch))
            except duckdb.Error as error:
                raise InputError(_explain(path.name, str(error))) from error


@contextmanager
def as_file(frame: Any, name: str) -> Iterator[Path]:
    """A DataFrame as a temporary Parquet file, so that it is read just as a file is."""
    with tempfile.TemporaryDirectory(prefix="mithridate-") as scratch, duckdb.connect() as database:
        path = Path(scratch, f"{name}.parquet")
        try:
            database.register("frame", frame)
            database.table("frame").write_parquet(str(path))
        except duckdb.Error as error:
            raise InputError(_explain(name, str(error))) from error
        yield path


def _literal(path: Path) -> str:
    """Absolute, so that DuckDB never takes it for a URL; escaped, so never for a pattern."""
    return glob.escape(str(path.absolute()))


def _explain(file: str, message: str) -> str:
    line = re.search(r"Error on Line: (\d+)", message)
    place = f"{file}, line {int(line[1]):,}," if line else file
    if re.search(r"Maximum line size|maximum_object_size|max_line_size=\d+.*exceed", message):
        return (
            f"{place} has a row too long to read: over 2 MB of text, or 16 MB of JSON. Shorten "
            "it, or save the table as Parquet. A quotation mark that is never closed does this too."
        )
    if "when sniffing" in message:
        return f"{file} is not a table: no separator splits its first lines into equal rows."
    if fields := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        cause = (
            "Is there a decimal comma or another unquoted separator in it, or a title above the "
            "header?"
            if int(fields[2]) > int(fields[1])
            else "Is it a totals row, a note, or cut short?"
        )
        return f"{place} does not have the {fields[1]} fields of the first line. {cause}"
    if "unterminated quote" in message:
        return f"{place} has a quotation mark that is never closed, or not doubled inside a value."
    cause = message.splitlines()[0].removeprefix("Invalid Input Error: ").strip()
    return f"{file} cannot be read as a table: {cause}"
