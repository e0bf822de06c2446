"""An open table, whose columns are read as numbers, categories or times."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from mithridate.core.cells import MISSING, NO, YES
from mithridate.core.database import connect
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_FEATURES
from mithridate.core.temporary import temporary_folder
from mithridate.datasets.frames import Column
from mithridate.datasets.options import TextOptions
from mithridate.datasets.tables import notation
from mithridate.datasets.tables.cells import Cells
from mithridate.datasets.tables.formats import (
    Kind,
    explain,
    file_source,
    frame_source,
)

MEMORY_LIMIT = "1500MB"  # past this, DuckDB spills to a temporary folder


class InMemory(NamedTuple):
    """A DataFrame, with what messages call it."""

    name: str
    frame: Any


class TableReader(Cells):
    """Once it is loaded, each column can be read in its own type."""

    def dated_columns(self) -> list[int]:
        """Those whose first cell is a time."""
        [first] = self.rows("SELECT COLUMNS(*)::VARCHAR FROM cells LIMIT 1")
        return [
            at
            for at, text in zip(self._loaded, first, strict=True)
            if notation.are_dates([text or ""])
        ]

    def kind(self, at: int) -> Kind:
        """As the format declares it, or else as most of the first cells look."""
        if at not in self._kinds:
            self._kinds[at] = self._kind(at)
        return self._kinds[at]

    def _kind(self, at: int) -> Kind:
        field = self.fields[at]
        if field.is_nominal:
            return "text"
        if not self._is_text(at):
            return field.kind
        if notation.are_dates(sample := self.sample(at)):
            return "time"
        if field.kind == "text" or not notation.are_numbers(sample):
            return "text"
        return "number" if any(re.search(r"[.,eE]", text) for text in sample) else "whole"

    def is_sorted(self, at: int) -> bool:
        """Whether a column of numbers or times rises, or falls, through the table."""
        try:
            values = self.times(at).values if self.kind(at) == "time" else self.numbers(at)
        except InputError:
            return False
        rises, falls = (values[1:] >= values[:-1]).all(), (values[1:] <= values[:-1]).all()
        return bool(rises != falls)

    def number(self, at: int) -> str:
        """SQL for a column's value as a number: NULL where it is none."""
        if not self._is_text(at):
            return f"try_cast(c{at} AS DOUBLE)"
        cell = f"replace(c{at}, '_', '?')"  # DuckDB reads 18_24 as 1824
        if self.form.decimal == "auto":
            return f"try_cast({cell} AS DOUBLE)"
        cell = f"translate({cell}, ',.', '.,')" if self.form.decimal == "comma" else cell
        is_grouped = f"regexp_full_match({cell}, '{notation.GROUPED}')"
        digits = f"regexp_replace({cell}, '[^-0-9.]', '', 'g')"
        return f"try_cast(IF({is_grouped}, {digits}, {cell}) AS DOUBLE)"

    def numbers(self, at: int, advice: str = "Correct or remove that row.") -> NDArray[np.float64]:
        """With NaN in a gap, and 1 or 0 for yes or no. Any other cell is refused."""
        value = self.number(at)
        if self._is_text(at):
            word = f"WHEN lower(c{at}) IN {YES} THEN 1 WHEN lower(c{at}) IN {NO}"
            value = f"coalesce({value}, CASE {word} THEN 0 END)"
        numbers: NDArray[np.float64] = self.each(f"coalesce({value}, 'NaN'::DOUBLE)")
        is_odd = f"NOT ({self.is_missing(at)} OR coalesce(isfinite({value}), false))"
        if not np.isfinite(numbers).all() and (found := self.first(at, is_odd)):
            text, place = found
            raise InputError(f"{place} {notation.complaint(text, self.form.decimal, advice)}")
        if self._may_group_thousands(at):
            [(text, place)] = filter(None, [self.first(at, f"c{at} LIKE '%.%'")])
            raise InputError(
                f"{place} could mean {float(text):g} or {text.replace('.', '')}. Add "
                ",decimal=comma to the path if its point marks thousands, or ,decimal=point if not."
            )
        return numbers

    def lists(self, at: int) -> NDArray[np.float64]:
        """A column of lists of numbers, such as embeddings. A missing list is all gaps."""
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
        """Codes into the sorted values, which are whole numbers if that loses nothing."""
        if at not in self._categories:
            levels, codes, gaps = self._whole_levels(at) or self._text_levels(at)
            if gaps.any():
                levels, codes = np.append(np.array([None]), levels), np.where(gaps, 0, codes + 1)
            small = np.min_scalar_type(-len(levels) - 1)
            self._categories[at] = Column(self.columns[at], codes.astype(small), levels)
        return self._categories[at]

    def _whole_levels(self, at: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None:
        kind, cell = self.fields[at].kind, f"c{at}"
        if kind in ("cell", "number"):
            # A column with gaps that went through pandas has whole numbers written as 3.0.
            is_whole = f"regexp_full_match({cell}::VARCHAR, '(0|-?[1-9]\\d{{0,17}})(\\.0)?')"
            if self.rows(
                f"SELECT 1 FROM cells WHERE NOT ({is_whole} OR {self.is_missing(at)}) LIMIT 1"
            ):
                return None
            cell = f"try_cast({cell} AS BIGINT)"
        elif kind != "whole":
            return None
        values = self.each(cell)
        gaps = np.ma.getmaskarray(values)
        ordered = np.sort(np.ma.compressed(values))  # many times faster than np.unique
        levels = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
        return levels, np.searchsorted(levels, np.ma.getdata(values)), gaps

    def _text_levels(self, at: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Rows are matched by their hashes, since as Python's strings they would take gigabytes."""
        texts = f"SELECT DISTINCT c{at}::VARCHAR AS text FROM cells WHERE c{at} IS NOT NULL"
        levels, hashes = self.arrays(f"SELECT text, hash(text) FROM ({texts}) ORDER BY 1")
        # The hash of NULL comes last, and so its code is the number of levels.
        hashes = np.append(hashes, self.arrays("SELECT hash(NULL::VARCHAR)")[0])
        order = np.argsort(hashes).astype(np.int32)
        codes = order[np.searchsorted(hashes[order], self.each(f"hash(c{at}::VARCHAR)"))]
        words = [text.lower() for text in levels[:3]]
        if self.fields[at].kind == "cell" and words in (["false", "true"], ["false"], ["true"]):
            levels = np.array(words) == "true"
        return levels, codes, codes == len(levels)

    def times(self, at: int) -> Column:
        """With NaT in a gap. Any other cell that is no time is refused."""
        name, zone = self.columns[at], self.fields[at].zone
        if self.fields[at].kind == "time":
            return Column(name, self._moments(f"c{at}"), is_feature=False, zone=zone)
        if any(re.search(r":\d\d.*([-+]\d\d(:?\d\d)?|[Zz]|UTC)$", t) for t in self.sample(at)[:1]):
            zone = self._offset(at) or "UTC"
        is_iso = f"regexp_matches(c{at}::VARCHAR, '^\\d{{4}}-')"
        iso = f"IF({is_iso}, try_cast(c{at}::VARCHAR AS TIMESTAMPTZ)::TIMESTAMP, NULL)"
        times = self._moments(iso)
        if np.isnat(times).any():
            times = self._spelt_times(at)
        return Column(name, times, is_feature=False, zone=zone)

    def _offset(self, at: int) -> str | None:
        """The offset from UTC that every time in a column of text ends in, if there is one."""
        ending = f"regexp_extract(c{at}::VARCHAR, '[-+]\\d\\d:\\d\\d$')"
        found = self.rows(f"SELECT DISTINCT {ending} FROM cells WHERE c{at} IS NOT NULL LIMIT 2")
        return found[0][0] if len(found) == 1 else None

    def _moments(self, value: str) -> NDArray[np.datetime64]:
        return np.ma.filled(self.each(value), np.datetime64("NaT")).astype("datetime64[us]")

    def _spelt_times(self, at: int) -> NDArray[np.datetime64]:
        column = self.categories(at)
        assert column.levels is not None
        texts = np.array([str(level or "?") for level in column.levels], object)
        is_filled = np.array([text.lower() not in MISSING for text in texts])
        orders = notation.day_order(texts.tolist())
        if self.form.dates != "auto" and orders != {False}:
            orders = {self.form.dates == "day-first"}
        if len(orders) != 1:
            raise InputError(
                f"{self.file}: in {column.name!r}, a date such as {texts[-1][:40]!r} could have "
                "its day or month first. Add ,dates=day-first or ,dates=month-first to the path."
            )
        times = np.full(len(texts), "NaT", "datetime64[us]")
        [day_first] = orders
        self.date_orders[at] = "day-first" if day_first else "month-first"
        times[is_filled] = notation.as_times(texts[is_filled], day_first)
        if (is_odd := is_filled & np.isnat(times)).any():
            row = self.row_numbers()[is_odd[column.values].argmax()]
            text = texts[column.values[is_odd[column.values].argmax()]]
            raise InputError(
                f"{self.file}, data row {row:,}: {text[:40]!r} in column {column.name!r} is not a "
                "date or a time. Correct it, or add ,time=none to the path."
            )
        return times[column.values]

    def _may_group_thousands(self, at: int) -> bool:
        """Whether every point could mark thousands, in a file that may be from such a country."""
        separator = self._source.arguments.get("separator")
        if self.form.decimal != "auto" or separator is None:
            return False

        def any_match(at: int, pattern: str) -> bool:
            pattern = f"regexp_full_match(c{at}, '{pattern}')"
            return bool(self.rows(f"SELECT 1 FROM cells WHERE {pattern} LIMIT 1"))

        if not self.count(f"contains(c{at}, '.')") or any_match(at, notation.UNGROUPED):
            return False
        if separator == ",":
            # No program writes 250 beside 15.000 for decimals.
            return any_match(at, r"[-+]?\d+") and any_match(at, r".*\.\d\d0")
        return not any(any_match(other, notation.SURE_POINT) for other in self._loaded)


@contextmanager
def open_table(table: Path | InMemory, form: TextOptions) -> Iterator[TableReader]:
    """Open a table, and turn whatever DuckDB finds wrong with it into one line."""
    # Each thread holds buffers, so many would exhaust the memory limit.
    with temporary_folder() as scratch, connect(memory_limit=MEMORY_LIMIT, threads=2) as database:
        try:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            source = (
                frame_source(database, table.frame)
                if isinstance(table, InMemory)
                else file_source(database, table, form, scratch)
            )
            yield TableReader(database, table.name, source, form)
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            raise InputError(explain(table.name, str(error))) from error
