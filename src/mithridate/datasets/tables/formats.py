"""Each format of table as a source that DuckDB can query.

Paths and column names never enter the text of a query: they are bound as parameters, and columns
are renamed by position. A text file's cells arrive as text, so that DuckDB never guesses a type.
"""

import glob
import json
import re
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import duckdb
import numpy as np
from duckdb.sqltypes import DuckDBPyType

from mithridate.core.errors import InputError
from mithridate.datasets.columns import listing
from mithridate.datasets.locating import JSON_SUFFIXES, PARQUET_SUFFIXES, parts_of, suffix_of
from mithridate.datasets.options import TextOptions
from mithridate.datasets.tables import notation
from mithridate.datasets.tables.text_files import as_utf8, with_tabs_for_spaces

if TYPE_CHECKING:
    import pandas as pd

Database = duckdb.DuckDBPyConnection
# The format says nothing of a `cell`, which may be a number or a date as well as text.
Kind = Literal["cell", "text", "whole", "number", "time", "list"]

_MOVIELENS_COLUMNS = ("user", "item", "rating", "timestamp")
_WHOLE = {sign + size + "int" for sign in ("", "u") for size in ("tiny", "small", "big")}
_WHOLE |= {"integer", "uinteger"}
_FRACTIONAL = {"float", "double", "decimal"}


class Field(NamedTuple):
    name: str
    sql: str
    kind: Kind = "cell"
    is_nominal: bool = False  # declared to be a category, whatever its values look like
    zone: str | tzinfo | None = None  # of its times, which arrive in UTC


class Source(NamedTuple):
    fields: list[Field]
    sql: str
    arguments: dict[str, Any]
    has_header: bool = True
    is_columnar: bool = False  # whether one column can be read without the others


def file_source(database: Database, path: Path, form: TextOptions, scratch: Path) -> Source:
    """A file, or the parts that a folder holds or a pattern matches."""
    parts = parts_of(path)
    if not any(part.stat().st_size for part in parts):
        raise InputError(f"{path.name} is empty.")
    if (suffix := suffix_of(parts[0])) in PARQUET_SUFFIXES:
        return _parquet(database, parts, is_partitioned=parts != [path])
    if suffix in JSON_SUFFIXES:
        is_utf8 = form.encoding == "utf-8"
        return _json(database, parts if is_utf8 else [as_utf8(parts, form.encoding, scratch)])
    copy = as_utf8(parts, form.encoding, scratch, has_header=len(parts) > 1)
    if suffix == ".arff":
        return frame_source(database, _arff(copy, path.name))
    return _delimited(database, with_tabs_for_spaces(copy, form.skip or 0), path.name, form.skip)


def _literal(path: Path) -> str:
    """Absolute, so that DuckDB never takes it for a URL; escaped, so never for a pattern."""
    return glob.escape(str(path.absolute()))


def _typed(name: str, sql: str, kind: DuckDBPyType) -> Iterator[Field]:
    """A struct gives a column for each of its members."""
    if kind.id == "struct":
        for at, (member, inner) in enumerate(kind.children, 1):
            yield from _typed(f"{name}.{member}", f"struct_extract_at({sql}, {at})", inner)  # type: ignore[arg-type]
    elif kind.id in ("list", "array") and kind.children[0][1].id in _WHOLE | _FRACTIONAL:  # type: ignore[union-attr]
        yield Field(name, f"{sql}::DOUBLE[]", "list")
    elif kind.id in _WHOLE:
        yield Field(name, sql, "whole")
    elif kind.id == "hugeint" or re.fullmatch(r"DECIMAL\(\d+,0\)", str(kind)):
        yield Field(name, sql)  # as a double, a long id would lose digits
    elif kind.id in _FRACTIONAL:
        yield Field(name, f"nullif({sql}::DOUBLE, 'NaN')", "number")
    elif kind.id == "date" or kind.id.startswith("timestamp"):
        has_zone = "TIME ZONE" in str(kind) or "TZ" in str(kind)
        yield Field(name, f"{sql}::TIMESTAMP", "time", zone="UTC" if has_zone else None)
    else:
        yield Field(name, sql, "cell" if kind.id == "boolean" else "text")


def _renamed(sql: str, count: int) -> str:
    return f"{sql} AS source({', '.join(f's{at}' for at in range(count))})"


def _parquet(database: Database, parts: Sequence[Path], is_partitioned: bool) -> Source:
    database.execute("SET VARIABLE paths = ?", [list(map(_literal, parts))])
    how = f"hive_partitioning = {is_partitioned}, union_by_name = true"
    sql = f"read_parquet(getvariable('paths'), {how})"
    columns = database.execute(f"FROM {sql} LIMIT 0").description
    # Parquet has no type for a category of numbers and no zone, so pandas notes those.
    query = "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = 'pandas'::BLOB"
    noted = {
        column.get("name"): column
        for (text,) in database.execute(query, [_literal(parts[0])]).fetchall()
        for column in json.loads(text).get("columns", ())
    }
    fields = [
        _as_noted(field, noted.get(name, {}))
        for at, (name, kind, *_) in enumerate(columns)
        for field in _typed(name, f"s{at}", kind)
    ]
    return Source(fields, _renamed(sql, len(columns)), {}, is_columnar=True)


def _as_noted(field: Field, note: dict[str, Any]) -> Field:
    """Apply what pandas wrote about a column."""
    if field.zone:
        return field._replace(zone=(note.get("metadata") or {}).get("timezone") or field.zone)
    return field._replace(is_nominal=note.get("pandas_type") == "categorical")


def frame_source(database: Database, frame: Any) -> Source:
    """A DataFrame, or any other table in memory that DuckDB can scan."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        frame = database.register("frame", frame).table("frame").df()
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    plain = {f"s{at}": _plain(column) for at, (_, column) in enumerate(frame.items())}
    if not plain:
        raise InputError("the table has no columns.")
    # By default a column of objects takes the type of a sample, and other values are cut to fit.
    database.execute(f"SET pandas_analyze_sample = {len(frame) + 1:d}")
    kinds = database.register("frame", pd.DataFrame(plain, copy=False)).table("frame").types
    fields = [
        field._replace(
            is_nominal=isinstance(dtype, pd.CategoricalDtype),
            zone=dtype.tz if isinstance(dtype, pd.DatetimeTZDtype) else field.zone,
            kind="cell" if _is_mixed(column) else field.kind,
        )
        for (name, column), dtype, sql, kind in zip(
            frame.items(), frame.dtypes, plain, kinds, strict=True
        )
        for field in _typed(str(name), sql, kind)
    ]
    return Source(fields, "frame", {})


def _is_mixed(column: "pd.Series") -> bool:
    """Whether it holds objects that keep their values only as text, such as very long ids."""
    from pandas.api.types import infer_dtype

    return column.dtype == object and infer_dtype(column) in ("integer", "decimal", "mixed-integer")


def _plain(column: "pd.Series") -> "pd.Series":
    import pandas as pd

    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.CategoricalDtype):
        is_whole = column.dtype.categories.dtype.kind == "i"
        return column.astype("Int64") if is_whole else column.astype("string")
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert("UTC")  # DuckDB knows a zone only by its name
    is_foreign = isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype)
    if is_foreign or _is_mixed(column):
        return column.astype("string")
    return column.astype(np.float32) if column.dtype == np.float16 else column


def _arff(path: Path, label: str) -> "pd.DataFrame":
    import pandas as pd
    from scipy.io import arff

    try:
        rows, header = arff.loadarff(path)
    except (arff.ArffError, ValueError, IndexError, NotImplementedError, StopIteration) as error:
        raise InputError(
            f"{label} cannot be read as ARFF: {str(error) or 'it has no @data'}. String "
            "attributes, sparse rows and categories outside ASCII need a CSV file."
        ) from None
    frame = pd.DataFrame(rows).rename(columns=lambda name: name.strip("\"'"))
    for name, kind in zip(frame.columns, header.types(), strict=True):
        if kind == "nominal":
            frame[name] = frame[name].str.decode("ascii")
    return frame


def _json(database: Database, parts: Sequence[Path]) -> Source:
    """Every key of every row is a column, however many or rare they are, and whatever its case."""
    rows = "read_json_objects($paths, hive_partitioning = false)"
    arguments = {"paths": list(map(_literal, parts))}
    shapes = database.execute(
        "SELECT shape FROM (SELECT json_structure(json) AS shape, row_number() OVER () AS number "
        f"FROM {rows}) GROUP BY 1 ORDER BY min(number)",
        arguments,
    )
    are_lists: dict[tuple[str, ...], set[bool]] = {}
    for (shape,) in shapes.fetchall():
        for keys, leaf in _leaves(json.loads(shape)):
            is_list = leaf in (["DOUBLE"], ["BIGINT"], ["UBIGINT"])
            are_lists.setdefault(keys, set()).update(
                [] if leaf in ("NULL", ["NULL"]) else [is_list]
            )
    parents = {keys[:end] for keys in are_lists for end in range(len(keys))} | {()}
    paths = [keys for keys in are_lists if keys not in parents]
    if not paths:
        raise InputError(f"{parts[0].name} cannot be read as a table: it holds no JSON objects.")
    fields = [
        Field(".".join(keys), f"cells[{at}]::JSON::DOUBLE[]", "list")
        if are_lists[keys] == {True}
        else Field(".".join(keys), f"cells[{at}]")
        for at, keys in enumerate(paths, 1)
    ]
    arguments["keys"] = [
        "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) for keys in paths
    ]
    sql = f"(SELECT json_extract_string(json, $keys) AS cells FROM {rows})"
    return Source(fields, sql, arguments)


def _leaves(shape: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not isinstance(shape, dict):
        yield keys, shape
        return
    for key, inner in shape.items():
        yield from _leaves(inner, (*keys, key))


def _delimited(database: Database, copy: Path, name: str, skip: int | None) -> Source:
    """Sniff the separator and header leniently, then read strictly.

    Left to itself, DuckDB gets round a ragged row by skipping all that comes before it, and
    takes rows that start with # for comments. This way such a row is an error with a line.
    """
    bare = name.lower().removesuffix(".gz")
    fixed = """quote = '"', escape = '"', comment = ''"""
    known = ", delim = '::'" if bare == "ratings.dat" else ""
    known += "" if skip is None else f", skip = {skip:d}"
    [(separator, skip, has_header, width)] = database.execute(
        "SELECT Delimiter, SkipRows, HasHeader, len(Columns) FROM sniff_csv(?, "
        f"ignore_errors = true, auto_type_candidates = ['DOUBLE'], {fixed}{known})",
        [_literal(copy)],
    ).fetchall()
    columns = {f"s{at}": "VARCHAR" for at in range(width)}
    arguments = {"path": _literal(copy), "separator": separator, "skip": skip, "columns": columns}
    sql = (
        f"read_csv($path, {fixed}, auto_detect = false, hive_partitioning = false, "
        "delim = $separator, skip = $skip, header = $header, columns = $columns"
    )
    # Read as data, the header keeps its blanks and repeats, which DuckDB would rename.
    query = f"FROM {sql}, ignore_errors = true) LIMIT 1"
    if not (first := database.execute(query, arguments | {"header": False}).fetchall()):
        raise InputError(f"{name} is empty.")
    names: Sequence[str] = [(cell or "").strip() for cell in first[0]]
    filled = np.flatnonzero(np.array(names, bool))
    if len(filled) < 2 or 2 * len(filled) <= filled[-1]:  # or a title over each group of columns
        raise InputError(
            f"{name} starts with {listing([' '.join(filter(None, names))])}, which is not a header "
            "of columns split by commas, semicolons, tabs, bars or spaces. If a title stands above "
            "the header, delete it or add ,skip=LINES to the path."
        )
    has_header = has_header or not any(map(notation.is_number, names))
    is_movielens = re.fullmatch(r"ratings\.dat|u\.data|u\w\.(base|test)", bare) and width == 4
    if not has_header:
        names = _MOVIELENS_COLUMNS if is_movielens else [str(at + 1) for at in range(width)]
    fields = list(map(Field, names, columns))
    return Source(fields, f"{sql})", arguments | {"header": has_header}, has_header)


def explain(file: str, message: str) -> str:
    """One line in place of DuckDB's message."""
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
