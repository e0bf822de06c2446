"""An open table, whose columns are read as numbers, categories or times."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import duckdb
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mithridate.core.cells import MISSING, NO, YES
from mithridate.core.database import connect, identifier, literal
from mithridate.core.errors import InputError
from mithridate.core.files import temporary_folder
from mithridate.core.limits import MAX_FEATURES
from mithridate.data.columns import (
    GROUPED,
    SURE_POINT,
    UNGROUPED,
    are_dates,
    are_numbers,
    as_times,
    counted,
    day_order,
    explain_bad_number,
    named_column,
)
from mithridate.data.formats import (
    Database,
    Kind,
    Relation,
    explain_duckdb_error,
    file_source,
    frame_source,
    run_query,
)
from mithridate.data.frames import Column
from mithridate.data.spec import TableOptions

T = TypeVar("T")

MEMORY_LIMIT = "1500MB"  # past this, DuckDB spills to a temporary folder
MAX_COLUMNS = 10_000
_ISO = r"'^\d{4}-'"
_HEAD_ROWS = 50
_SAMPLED_CELLS = 1_000
_MAX_VIEWED = 100
_SUMMARY_WORDS = r"(?i)((grand|sub) ?)?(totals?|sum|average|mean):?"


def _trimmed(cell: str) -> str:
    return f"nullif(nfc_normalize(trim({cell}::VARCHAR)), '')"


class InMemory(NamedTuple):
    """A DataFrame, with what messages call it."""

    name: str
    frame: Any


class Table:
    """An open table. `load` puts some columns into the table `cells`, as `c0`, `c1` and so on."""

    def __init__(self, database: Database, file: str, source: Relation, form: TableOptions) -> None:
        self.database, self.file, self.form = database, file, form
        self.has_header = source.has_header
        self.query: str | None = None
        self.n_empty = 0  # of a text file's rows, which its query never saw
        self._file_source = source
        self._start(source)

    def _start(self, source: Relation) -> None:
        self.fields = list(source.fields)
        self.columns = tuple(field.name for field in source.fields)
        self.notes: list[str] = []
        self.n_read = 0
        self._source, self._is_view = source, False
        self._loaded: list[int] = []
        self._cache: dict[Hashable, Any] = {}  # what was read since a row was last dropped
        if len(self.columns) > MAX_COLUMNS:
            raise InputError(
                f"{self.file} has {len(self.columns):,} columns; the limit is {MAX_COLUMNS:,}."
            )

    def cached(self, key: Hashable, read: Callable[[], T]) -> T:
        """Return what `read` finds in the rows, which is read once for each key."""
        if key not in self._cache:
            self._cache[key] = read()
        return cast("T", self._cache[key])

    def clear_cache(self) -> None:
        """Forget all that was read, to free its memory."""
        self._cache.clear()

    def source(self) -> duckdb.DuckDBPyRelation:
        """Return the file as a query sees it, which is the view `source`."""
        if self.query is None:
            if not self._source.native:
                self.load(range(len(self.columns)))
            self._create_source(self._source.native or "cells")
        return self.database.view("source")

    def _create_source(self, rows: str) -> None:
        """Give each column of a text file the type that loses nothing of its cells."""
        if self._source.native:
            added = (
                f"{field.sql} AS {identifier(field.name)}" for field in self._source.partitions
            )
            columns = ["*", *added]
        else:
            columns = []
            for at, name in enumerate(self.columns):
                typed = self.cached(("typed", at), partial(self._typed, at))
                columns.append(f"{typed} AS {identifier(name or str(at + 1))}")
        self.rows(f"CREATE OR REPLACE TEMP VIEW source AS SELECT {', '.join(columns)} FROM {rows}")

    def _typed(self, at: int) -> str:
        kind, cell = self.kind(at), f"c{at}"
        if kind == "whole":
            typed = f"try_cast({cell} AS BIGINT)"
            fits = f"{typed}::VARCHAR = {cell}"
        elif kind == "number" and not self._may_group_thousands(at):
            typed = self.number(at)
            fits = f"abs({typed}) < 1e15"  # a longer one may be an id, and would lose digits
        elif kind == "time":
            typed = f"try_cast({cell} AS {'TIMESTAMPTZ' if self._has_zone(at) else 'TIMESTAMP'})"
            fits = f"{typed} IS NOT NULL AND regexp_matches({cell}, {_ISO})"
        else:
            typed, fits = f"try_cast({cell} AS BOOLEAN)", f"lower({cell}) IN ('true', 'false')"
        is_odd = f"NOT ({self.is_missing(at)} OR coalesce({fits}, false))"
        return cell if self.exists(is_odd) or not self.sample(at) else typed

    def run(self, query: str | None) -> None:
        """Run a query over the file, and hold its rows from now on."""
        if query is None or query == self.query:
            return
        if self.query is None:
            self.source()
            if not self._source.native:
                self.n_empty = self.n_read - self.count()
                self.rows("ALTER TABLE cells RENAME TO file_cells")
                self._create_source("file_cells")
        self._unload()
        self._start(run_query(self.database, self._file_source, query, self.file))
        self.query = query

    def _unload(self) -> None:
        self.rows(f"DROP {'VIEW' if self._is_view else 'TABLE'} IF EXISTS cells")

    def named(self, *names: str) -> set[int]:
        """Return the positions of the columns that a user named."""
        return {named_column(self.columns, name, self.file) for name in names}

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """Run a query and return its rows."""
        return self.database.execute(query, values).fetchall()

    def arrays(self, query: str, *values: object) -> list[NDArray[Any]]:
        """Run a query and return its columns. One that holds NULL is masked there."""
        found: Any = self.database.execute(query, values).fetchnumpy()
        return list(found.values())

    def each(self, value: str) -> NDArray[Any]:
        """Return an expression's value in each row, in order."""
        return self.arrays(f"SELECT {value} FROM cells")[0]

    def count_unloaded(self) -> int:
        """Count the file's rows without loading it."""
        return int(self.rows(f"SELECT count(*) FROM {self._source.sql}")[0][0])

    def head(self) -> list[list[str]]:
        """Return each column's first cells as text, without loading the table."""
        cells = ", ".join(f"coalesce({field.sql}::VARCHAR, '')" for field in self.fields)
        rows = self.rows(f"SELECT {cells} FROM {self._source.sql} LIMIT {_HEAD_ROWS}")
        return [[row[at] for row in rows] for at in range(len(self.fields))]

    def load(self, positions: Iterable[int], as_text: bool = False) -> None:
        """Load some columns. Text is trimmed, and an empty cell is NULL."""
        if (positions := list(dict.fromkeys(positions))) == self._loaded:
            return
        self._unload()
        self._start(self._source)
        self._loaded, cells = positions, []
        for at in self._loaded:
            if as_text:
                self.fields[at] = self.fields[at]._replace(kind="cell")
            sql = self.fields[at].sql
            cells.append(f"{_trimmed(sql) if self._is_text(at) else sql} AS c{at}")
        query = f"SELECT {', '.join(cells)} FROM {self._source.sql}"
        # A copy costs memory or disk, and saves time only if each query would bind many columns.
        self._is_view = self._source.is_columnar and not as_text and len(cells) <= _MAX_VIEWED
        made = "VIEW" if self._is_view else "TABLE"
        self.database.execute(f"CREATE TEMP {made} cells AS {query}")
        self.n_read = self.count()
        self.drop(" AND ".join(f"c{at} IS NULL" for at in self._loaded), "empty")
        if not self._source.is_columnar:
            self._drop_summary_row()
        if self.count() == 0:
            raise InputError(f"{self.file} has no rows of data.")

    def count(self, condition: str = "true") -> int:
        """Count the rows that are left and meet a condition."""
        return int(self.rows(f"SELECT count(*) FROM cells WHERE {condition}")[0][0])

    def exists(self, condition: str) -> bool:
        """Tell whether any row meets a condition."""
        return bool(self.rows(f"SELECT 1 FROM cells WHERE {condition} LIMIT 1"))

    def drop(self, condition: str, reason: str, *values: object) -> None:
        """Delete the rows that meet a condition, and say so in the notes."""
        if dropped := self.rows(f"SELECT count(*) FROM cells WHERE {condition}", *values)[0][0]:
            self._copy()
            self.rows(f"DELETE FROM cells WHERE {condition}", *values)
            self.notes.append(f"Dropped {counted(dropped, 'row')}: {reason}.")
            self.clear_cache()

    def _copy(self) -> None:
        """Only a table has a `rowid`, and can lose rows."""
        if self._is_view:
            self.rows("CREATE TEMP TABLE copy AS FROM cells")
            self.rows("DROP VIEW cells; ALTER TABLE copy RENAME TO cells")
            self._is_view = False

    def where(self, row: int) -> str:
        """Name one of the rows that are left, by its number below the header."""
        if not self._is_view:
            [(row,)] = self.rows("SELECT rowid FROM cells ORDER BY 1 LIMIT 1 OFFSET ?", int(row))
        return self._row_words(row)

    def _row_words(self, row: int) -> str:
        if self.query is None:
            return f"{self.file}, data row {row + 1:,}"
        return f"{self.file}, row {row + 1:,} of the query's result"

    def is_missing(self, at: int) -> str:
        """Return SQL for whether a cell is empty, or says that it is."""
        said = f" OR lower(c{at}) IN {literal(MISSING)}" if self._is_text(at) else ""
        return f"(c{at} IS NULL{said})"

    def first(self, at: int, condition: str) -> tuple[str, str] | None:
        """Find the first cell of a column that meets a condition: its text, and words for it."""
        if not self.count(condition):
            return None
        self._copy()
        query = f"SELECT c{at}::VARCHAR, rowid FROM cells WHERE {condition} ORDER BY rowid LIMIT 1"
        [(text, row)], column = self.rows(query), self.columns[at]
        return text, f"{self._row_words(row)}: {text[:40]!r} in column {column!r}"

    def sample(self, at: int) -> list[str]:
        """Return a column's first cells that are not missing, as text."""
        query = f"SELECT c{at}::VARCHAR FROM cells WHERE NOT {self.is_missing(at)} LIMIT ?"
        rows = self.cached(("sample", at), lambda: self.rows(query, _SAMPLED_CELLS))
        return [text for (text,) in rows]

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

    def kind(self, at: int) -> Kind:
        """Return a column's type: as the format declares it, or as most of its first cells look."""
        return self.cached(("kind", at), lambda: self._kind(at))

    def _kind(self, at: int) -> Kind:
        field = self.fields[at]
        if field.is_nominal:
            return "text"
        if not self._is_text(at):
            return field.kind
        if are_dates(sample := self.sample(at)):
            return "time"
        if field.kind == "text" or (sample and not are_numbers(sample)):
            return "text"
        return "number" if any(re.search(r"[.,eE]", text) for text in sample) else "whole"

    def number(self, at: int) -> str:
        """Return SQL for a column's value as a number, which is NULL where it is none."""
        if not self._is_text(at):
            return f"try_cast(c{at} AS DOUBLE)"
        cell = f"replace(c{at}, '_', '?')"  # DuckDB reads 18_24 as 1824
        if self.form.decimal == "auto":
            return f"try_cast({cell} AS DOUBLE)"
        cell = f"translate({cell}, ',.', '.,')" if self.form.decimal == "comma" else cell
        is_grouped = f"regexp_full_match({cell}, '{GROUPED}')"
        digits = f"regexp_replace({cell}, '[^-0-9.]', '', 'g')"
        return f"try_cast(IF({is_grouped}, {digits}, {cell}) AS DOUBLE)"

    def numbers(self, at: int, advice: str = "Correct or remove that row.") -> NDArray[np.float64]:
        """Read numbers, with NaN in a gap, and 1 or 0 for yes or no. Refuse any other cell."""
        return self.cached(("numbers", at), lambda: self._numbers(at, advice))

    def _numbers(self, at: int, advice: str) -> NDArray[np.float64]:
        value = self.number(at)
        if self._is_text(at):
            word = f"WHEN lower(c{at}) IN {YES} THEN 1 WHEN lower(c{at}) IN {NO}"
            value = f"coalesce({value}, CASE {word} THEN 0 END)"
        numbers: NDArray[np.float64] = self.each(f"coalesce({value}, 'NaN'::DOUBLE)")
        is_odd = f"NOT ({self.is_missing(at)} OR coalesce(isfinite({value}), false))"
        if not np.isfinite(numbers).all() and (found := self.first(at, is_odd)):
            text, place = found
            raise InputError(f"{place} {explain_bad_number(text, self.form.decimal, advice)}")
        if self._may_group_thousands(at):
            [(text, place)] = filter(None, [self.first(at, f"c{at} LIKE '%.%'")])
            raise InputError(
                f"{place} could mean {float(text):g} or {text.replace('.', '')}. Add "
                ",decimal=comma to the path if its point marks thousands, or ,decimal=point if not."
            )
        return numbers

    def lists(self, at: int) -> NDArray[np.float64]:
        """Read a column of lists of numbers, such as embeddings. A missing list is all NaN."""
        [(shortest, longest)] = self.rows(
            f"SELECT min(len(c{at})), max(len(c{at})) FROM cells WHERE len(c{at}) > 0"
        )
        if shortest != longest or (longest or 0) > MAX_FEATURES:
            raise InputError(
                f"{self.file}: the lists in {self.columns[at]!r} have {shortest:,} to {longest:,} "
                f"numbers, and features need one length of at most {MAX_FEATURES:,}. Leave the "
                f"column out with ,ignore={self.columns[at]}."
            )
        flat = self.each(f"unnest(list_resize(coalesce(c{at}, []), {longest or 1:d}))")
        return np.ma.filled(flat, np.nan).reshape(-1, longest or 1)

    def categories(self, at: int) -> Column:
        """Read a column as codes into its sorted values, which are integers if they can be."""
        return self.cached(("categories", at), lambda: self._categories(at))

    def _categories(self, at: int) -> Column:
        levels, codes, missing = self._whole_levels(at) or self._text_levels(at)
        if missing.any():
            levels, codes = np.append(np.array([None]), levels), np.where(missing, 0, codes + 1)
        return Column(self.columns[at], codes.astype(np.min_scalar_type(-len(levels) - 1)), levels)

    def _whole_levels(self, at: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None:
        kind, cell = self.fields[at].kind, f"c{at}"
        if kind in ("cell", "number"):
            # A column with gaps that went through pandas has whole numbers written as 3.0.
            is_whole = f"regexp_full_match({cell}::VARCHAR, '(0|-?[1-9]\\d{{0,17}})(\\.0)?')"
            if self.exists(f"NOT ({is_whole} OR {self.is_missing(at)})"):
                return None
            cell = f"try_cast({cell} AS BIGINT)"
        elif kind != "whole":
            return None
        values = self.each(cell)
        missing = np.ma.getmaskarray(values)
        ordered = np.sort(np.ma.compressed(values))  # many times faster than np.unique
        levels = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
        return levels, np.searchsorted(levels, np.ma.getdata(values)), missing

    def _text_levels(self, at: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Rows are matched by their hashes, since as Python's strings they would take gigabytes."""
        # In a view, only the distinct cells are trimmed.
        raw, rows = (
            (self.fields[at].sql, self._source.sql) if self._is_view else (f"c{at}", "cells")
        )
        cells = f"(SELECT {raw}::VARCHAR AS cell FROM {rows})"
        texts, hashes, ranks = self.arrays(
            f"SELECT {_trimmed('cell')} AS text, hash(cell), dense_rank() OVER (ORDER BY text) - 1 "
            f"FROM (SELECT DISTINCT cell FROM {cells}) ORDER BY text"
        )
        ranks = ranks.astype(np.int32)
        # NULL comes last, and so its code is the number of levels.
        levels = np.ma.compressed(texts[np.diff(ranks, prepend=-1) > 0])
        codes = ranks[
            pd.Index(hashes).get_indexer(self.arrays(f"SELECT hash(cell) FROM {cells}")[0])
        ]
        words = [text.lower() for text in levels[:3]]
        if self.fields[at].kind == "cell" and words in (["false", "true"], ["false"], ["true"]):
            levels = np.array(words) == "true"
        return levels, codes, codes == len(levels)

    def times(self, at: int, form: str | None = None, dates: str = "auto") -> Column:
        """Read times, in a format if one is given, with NaT in a gap. Refuse any other cell."""
        return self.cached(("times", at, form, dates), lambda: self._times(at, form, dates))

    def _times(self, at: int, form: str | None, dates: str) -> Column:
        name, zone, text = self.columns[at], self.fields[at].zone, f"c{at}::VARCHAR"
        if self.fields[at].kind == "time":
            times = self._moments(f"c{at}")
        elif form is not None:
            value = f"try_strptime(regexp_replace({text}, '^(\\d+)\\.0$', '\\1'), {literal(form)})"
            if found := self.first(at, f"{value} IS NULL AND NOT {self.is_missing(at)}"):
                raise InputError(f"{found[1]} is not a time in the format {form!r}.")
            times = self._moments(f"{value}::TIMESTAMP")
        else:
            zone = (self._offset(at) or "UTC") if self._has_zone(at) else None
            value = f"try_cast({text} AS TIMESTAMPTZ)::TIMESTAMP"
            times = self._moments(f"IF(regexp_matches({text}, {_ISO}), {value}, NULL)")
            if np.isnat(times).any():
                times = self._spelt_times(at, dates)
        return Column(name, times, is_feature=False, zone=zone)

    def _has_zone(self, at: int) -> bool:
        ending = r":\d\d.*([-+]\d\d(:?\d\d)?|[Zz]|UTC)$"
        return any(re.search(ending, text) for text in self.sample(at)[:1])

    def _offset(self, at: int) -> str | None:
        """The offset from UTC that every time in a column of text ends in, if there is one."""
        ending = f"regexp_extract(c{at}::VARCHAR, '[-+]\\d\\d:\\d\\d$')"
        found = self.rows(f"SELECT DISTINCT {ending} FROM cells WHERE c{at} IS NOT NULL LIMIT 2")
        return found[0][0] if len(found) == 1 else None

    def _moments(self, value: str) -> NDArray[np.datetime64]:
        return np.ma.filled(self.each(value), np.datetime64("NaT")).astype("datetime64[us]")

    def _spelt_times(self, at: int, dates: str) -> NDArray[np.datetime64]:
        column = self.categories(at)
        assert column.levels is not None
        texts = np.array([str(level or "?") for level in column.levels], object)
        is_filled = np.array([text.lower() not in MISSING for text in texts])
        day_first = dates == "day-first" and day_order(texts.tolist()) != {False}
        times = np.full(len(texts), "NaT", "datetime64[us]")
        times[is_filled] = as_times(texts[is_filled], day_first)
        if (is_odd := (is_filled & np.isnat(times))[column.values]).any():
            row = int(is_odd.argmax())
            raise InputError(
                f"{self.where(row)}: {texts[column.values[row]][:40]!r} in column {column.name!r} "
                "is not a date or a time. Correct it, or add ,time=none to the path."
            )
        return times[column.values]

    def _may_group_thousands(self, at: int) -> bool:
        """Whether every point could mark thousands, in a file that may be from such a country."""
        separator = self._file_source.separator
        if self.form.decimal != "auto" or separator is None or not self._is_text(at):
            return False

        def any_match(at: int, pattern: str) -> bool:
            return self.exists(f"regexp_full_match(c{at}::VARCHAR, '{pattern}')")

        if not self.exists(f"contains(c{at}, '.')") or any_match(at, UNGROUPED):
            return False
        if separator == ",":
            # No program writes 250 beside 15.000 for decimals.
            return any_match(at, r"[-+]?\d+") and any_match(at, r".*\.\d\d0")
        return not any(any_match(other, SURE_POINT) for other in self._loaded)


@contextmanager
def open_database() -> Iterator[Database]:
    """Open a DuckDB database with a memory limit, which works in UTC."""
    # Each thread holds buffers, so many would exhaust the memory limit. Without replacements, no
    # name in a query can reach a Python variable.
    with connect(
        memory_limit=MEMORY_LIMIT, threads=2, python_enable_replacements=False
    ) as database:
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        yield database


@contextmanager
def open_table(table: Path | InMemory, form: TableOptions) -> Iterator[Table]:
    """Open a table, and turn whatever DuckDB finds wrong with it into one line."""
    with temporary_folder() as scratch, open_database() as database:
        try:
            source = (
                frame_source(database, table.frame)
                if isinstance(table, InMemory)
                else file_source(database, table, form, scratch)
            )
            opened = Table(database, table.name, source, form)
            opened.run(form.query)
            yield opened
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            raise InputError(explain_duckdb_error(table.name, str(error))) from error
