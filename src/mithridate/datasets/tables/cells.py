"""The cells of an open table, as DuckDB holds them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.cells import MISSING
from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted, named_column
from mithridate.datasets.frames import Column
from mithridate.datasets.options import TextOptions
from mithridate.datasets.tables.formats import Database, Kind, Source

MAX_COLUMNS = 10_000
_SAMPLED_CELLS = 1_000
_MOST_VIEWED = 100
_SUMMARY_WORDS = r"(?i)((grand|sub) ?)?(totals?|sum|average|mean):?"


class Cells:
    """Choose columns with `load`. They are then `c0`, `c1`, ... of the temporary table `cells`."""

    def __init__(self, database: Database, file: str, source: Source, form: TextOptions) -> None:
        self.file, self.form, self.has_header = file, form, source.has_header
        self.fields = list(source.fields)
        self.columns = tuple(field.name for field in source.fields)
        self.notes: list[str] = []
        self.n_read = 0
        self.date_orders: dict[int, str] = {}  # of the columns whose dates are not ISO's
        self._database, self._source = database, source
        self._loaded: list[int] = []
        self._is_view = False
        self._categories: dict[int, Column] = {}  # those read since a row was last dropped
        self._kinds: dict[int, Kind] = {}
        if len(self.columns) > MAX_COLUMNS:
            raise InputError(
                f"{file} has {len(self.columns):,} columns; the limit is {MAX_COLUMNS:,}."
            )

    def named(self, *names: str) -> set[int]:
        """The columns that a user named."""
        return {named_column(self.columns, name, self.file) for name in names}

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self._database.execute(query, values).fetchall()

    def arrays(self, query: str, *values: object) -> list[NDArray[Any]]:
        """Run a query and return its columns. One that holds NULL is masked there."""
        found: Any = self._database.execute(query, values).fetchnumpy()
        return list(found.values())

    def each(self, value: str) -> NDArray[Any]:
        """An expression's value in each row, in order."""
        return self.arrays(f"SELECT {value} FROM cells")[0]

    def count_unloaded(self) -> int:
        query = f"SELECT count(*) FROM {self._source.sql}"
        return int(self._database.execute(query, self._source.arguments).fetchall()[0][0])

    def load(self, positions: Sequence[int], as_text: bool = False) -> None:
        """Text is trimmed, and an empty cell is NULL."""
        self._loaded, cells = list(dict.fromkeys(positions)), []
        for at in self._loaded:
            if as_text:
                self.fields[at] = self.fields[at]._replace(kind="cell")
            sql = self.fields[at].sql
            text = f"nullif(nfc_normalize(trim({sql}::VARCHAR)), '')"
            cells.append(f"{text if self._is_text(at) else sql} AS c{at}")
        query = f"SELECT {', '.join(cells)} FROM {self._source.sql}"
        # A copy costs memory or disk, and saves time only if each query would bind many columns.
        self._is_view = self._source.is_columnar and not as_text and len(cells) <= _MOST_VIEWED
        made = "VIEW" if self._is_view else "TABLE"
        self._database.execute(f"CREATE TEMP {made} cells AS {query}", self._source.arguments)
        self.n_read = self.count()
        self.drop(" AND ".join(f"c{at} IS NULL" for at in self._loaded), "empty")
        if not self._source.is_columnar:
            self._drop_summary_row()
        if self.count() == 0:
            raise InputError(f"{self.file} has no rows of data.")

    def count(self, condition: str = "true") -> int:
        """Count the rows that are left and meet a condition."""
        return int(self.rows(f"SELECT count(*) FROM cells WHERE {condition}")[0][0])

    def drop(self, condition: str, reason: str, *values: object) -> None:
        """Delete the rows that meet a condition, and say so in the notes."""
        if dropped := self.rows(f"SELECT count(*) FROM cells WHERE {condition}", *values)[0][0]:
            self._copy()
            self.rows(f"DELETE FROM cells WHERE {condition}", *values)
            self.notes.append(f"Dropped {counted(dropped, 'row')}: {reason}.")
            self._categories.clear()

    def _copy(self) -> None:
        """Only a table has a `rowid`, and can lose rows."""
        if self._is_view:
            self.rows("CREATE TEMP TABLE copy AS FROM cells")
            self.rows("DROP VIEW cells; ALTER TABLE copy RENAME TO cells")
            self._is_view = False

    def row_numbers(self) -> NDArray[np.int32]:
        """Of the rows that are left, counted from 1 below the header."""
        if self._is_view:
            return np.arange(1, self.n_read + 1, dtype=np.int32)
        return self.each("(rowid + 1)::INTEGER")

    def is_missing(self, at: int) -> str:
        """SQL for whether a cell is empty, or says that it is."""
        said = f" OR lower(c{at}) IN {MISSING}" if self._is_text(at) else ""
        return f"(c{at} IS NULL{said})"

    def first(self, at: int, condition: str) -> tuple[str, str] | None:
        """Find the first cell of a column that meets a condition: its text, and words for it."""
        if not self.count(condition):
            return None
        self._copy()
        query = f"SELECT c{at}::VARCHAR, rowid FROM cells WHERE {condition} ORDER BY rowid LIMIT 1"
        [(text, row)], column = self.rows(query), self.columns[at]
        return text, f"{self.file}, data row {row + 1:,}: {text[:40]!r} in column {column!r}"

    def sample(self, at: int) -> list[str]:
        """The first cells that are not missing, as text."""
        query = f"SELECT c{at}::VARCHAR FROM cells WHERE NOT {self.is_missing(at)} LIMIT ?"
        return [text for (text,) in self.rows(query, _SAMPLED_CELLS)]

    def _is_text(self, at: int) -> bool:
        return self.fields[at].kind in ("cell", "text")

    def _drop_summary_row(self) -> None:
        """Drop a last row that says "Total" in a column where no other row does."""
        texts = list(filter(self._is_text, self._loaded))
        last = "rowid = (SELECT max(rowid) FROM cells)"
        query = f"SELECT rowid, {', '.join(f'c{at}' for at in texts)} FROM cells WHERE {last}"
        for _, *row in self.rows(query):
            for at, text in zip(texts, row, strict=True):
                if text and re.fullmatch(_SUMMARY_WORDS, text):
                    same = self.rows(f"SELECT count(*) FROM cells WHERE c{at} = ?", text)
                    if same[0][0] == 1:
                        self.drop(last, "a row of totals at the end")
                        return
