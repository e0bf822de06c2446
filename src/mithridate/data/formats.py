"""Each format of table as a source that DuckDB can query, and a user's query over it.

Columns are renamed by position, and a text file's cells arrive as text, so that DuckDB never
guesses a type.
"""

import glob
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import duckdb
import numpy as np
from duckdb.sqltypes import DuckDBPyType

from mithridate.core.database import identifier, literal
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROWS
from mithridate.data.columns import is_number, quote_names
from mithridate.data.files import (
    JSON_SUFFIXES,
    as_utf8,
    is_parquet,
    partitions_of,
    parts_of,
    suffix_of,
    with_tabs_for_spaces,
)
from mithridate.data.spec import TableOptions

if TYPE_CHECKING:
    import pandas as pd


Database = duckdb.DuckDBPyConnection
# The format says nothing of a `cell`, which may be a number or a date as well as text.
Kind = Literal["cell", "text", "whole", "number", "time", "list"]

_SEARCHED_BYTES = 20_000_000
_MOVIELENS_COLUMNS = ("user", "item", "rating", "timestamp")
_WHOLE = {sign + size + "int" for sign in ("", "u") for size in ("tiny", "small", "big")}
_WHOLE |= {"integer", "uinteger"}
_FRACTIONAL = {"float", "double", "decimal"}


class Field(NamedTuple):
    """One column of a relation: its name, the SQL that selects it, and its declared type."""

    name: str
    sql: str
    kind: Kind = "cell"
    is_nominal: bool = False  # declared to be a category, whatever its values look like
    zone: str | tzinfo | None = None  # of its times, which arrive in UTC


class Relation(NamedTuple):
    """A table as DuckDB can query it, whatever its format."""

    fields: list[Field]
    sql: str  # the relation that the fields select from
    native: str | None = None  # the same under the columns' own names and types, if they have any
    partitions: Sequence[Field] = ()  # those of the fields that come from the names of folders
    paths: Sequence[Path] = ()
    separator: str | None = None
    has_header: bool = True
    is_typed: bool = False  # whether the format tells text from numbers
    is_columnar: bool = False  # whether one column can be read without the others


def file_source(database: Database, path: Path, form: TableOptions, scratch: Path) -> Relation:
    """Open a file, or the parts that a folder holds or a pattern matches."""
    if not (parts := [part for part in parts_of(path) if part.stat().st_size]):
        raise InputError(f"{path.name} is empty.")
    suffix, partitions = suffix_of(parts[0]), partitions_of(path, parts)
    if is_parquet(parts[0]):
        return _with_partitions(_parquet(database, parts), partitions)
    if suffix not in JSON_SUFFIXES or form.encoding != "utf-8":
        parts = [as_utf8(part, form.encoding, scratch / str(at)) for at, part in enumerate(parts)]
    if suffix in JSON_SUFFIXES:
        return _with_partitions(_json(database, parts, path.name), partitions)
    if suffix == ".arff":
        return frame_source(database, _arff(parts[0], path.name))
    parts = [with_tabs_for_spaces(part, form.skip or 0) for part in parts]
    return _with_partitions(_text(database, parts, path.name, form), partitions)


def _with_partitions(source: Relation, partitions: Mapping[str, list[str | None]]) -> Relation:
    """Add a column for each partition, unless the files hold one of that name."""
    held = {field.name for field in source.fields}
    added = [
        Field(name, f"{literal(values)}[file_index::BIGINT + 1]")
        for name, values in partitions.items()
        if name not in held
    ]
    return source._replace(fields=source.fields + added, partitions=added)


def pattern_of(path: Path) -> str:
    """Spell a path so that DuckDB takes it for neither a URL nor a pattern."""
    return glob.escape(str(path.absolute()))


def typed_source(database: Database, relation: str, **facts: Any) -> Relation:
    """Open a relation whose columns have types."""
    columns = database.execute(f"FROM {relation} LIMIT 0").description
    fields = [
        field
        for at, (name, kind, *_) in enumerate(columns, 1)
        for field in _typed(name, f"#{at}", kind)
    ]
    return Relation(fields, relation, relation, is_columnar=True, **facts)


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


def _parquet(database: Database, parts: Sequence[Path]) -> Relation:
    paths = literal(map(pattern_of, parts))
    relation = f"read_parquet({paths}, hive_partitioning = false, union_by_name = true)"
    source = typed_source(database, relation, paths=parts, is_typed=True)
    # Parquet has no type for a category of numbers and no zone, so pandas notes those.
    query = "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = 'pandas'::BLOB"
    noted = {
        column.get("name"): column
        for (text,) in database.execute(query, [pattern_of(parts[0])]).fetchall()
        for column in json.loads(text).get("columns", ())
    }
    return source._replace(fields=[_as_noted(f, noted.get(f.name, {})) for f in source.fields])


def _as_noted(field: Field, note: dict[str, Any]) -> Field:
    """Apply what pandas wrote about a column."""
    if field.zone:
        return field._replace(zone=(note.get("metadata") or {}).get("timezone") or field.zone)
    return field._replace(is_nominal=note.get("pandas_type") == "categorical")


def frame_source(database: Database, frame: Any) -> Relation:
    """Open a DataFrame, or any other table in memory that DuckDB can scan."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        frame = database.register("frame", frame).table("frame").df()
    indices = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(indices) if indices else frame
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
    named = [
        f"{sql} AS {identifier(str(name) or sql)}" for sql, name in zip(plain, frame, strict=True)
    ]
    return Relation(fields, "frame", f"(SELECT {', '.join(named)} FROM frame)", is_typed=True)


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


def _json(database: Database, parts: Sequence[Path], name: str) -> Relation:
    """Every key of every row is a column, however many or rare they are, and whatever its case."""
    files = f"{literal(map(pattern_of, parts))}, hive_partitioning = false"
    shapes = database.execute(
        "SELECT shape FROM (SELECT json_structure(json) AS shape, row_number() OVER () AS number "
        f"FROM read_json_objects({files})) GROUP BY 1 ORDER BY min(number)"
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
        raise InputError(f"{name} cannot be read as a table: it holds no JSON objects.")
    fields = [
        Field(".".join(keys), f"cells[{at}]::JSON::DOUBLE[]", "list")
        if are_lists[keys] == {True}
        else Field(".".join(keys), f"cells[{at}]")
        for at, keys in enumerate(paths, 1)
    ]
    pointers = [
        "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) for keys in paths
    ]
    cells = f"json_extract_string(json, {literal(pointers)}) AS cells"
    sql = f"(SELECT {cells}, file_index FROM read_json_objects({files}))"
    native = (
        f"read_json({files}, sample_size = -1, union_by_name = true, map_inference_threshold = -1)"
    )
    return Relation(fields, sql, native, paths=parts)


def _leaves(shape: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not isinstance(shape, dict):
        yield keys, shape
        return
    for key, inner in shape.items():
        yield from _leaves(inner, (*keys, key))


def _text(database: Database, parts: Sequence[Path], name: str, form: TableOptions) -> Relation:
    """Open delimited text. If backslashes before its quotes make it unreadable, say so."""
    with parts[0].open("rb") as file:
        if form.escape == "backslash" or b'\\"' not in file.read(_SEARCHED_BYTES):
            return _delimited(database, parts, name, form)
    try:
        source = _delimited(database, parts, name, form)
        database.execute(f"SELECT count(COLUMNS(*)) FROM {source.sql}").fetchall()
    except (InputError, duckdb.InvalidInputException):
        raise InputError(
            f"{name} has a backslash before quotation marks, as Spark and MySQL write them. Add "
            ",escape=backslash to the path."
        ) from None
    return source


def _delimited(
    database: Database, parts: Sequence[Path], name: str, form: TableOptions
) -> Relation:
    """Sniff the separator and header leniently, then read strictly.

    Left to itself, DuckDB gets round a ragged row by skipping all that comes before it, and
    takes rows that start with # for comments. This way such a row is an error with a line.
    """
    bare, escape = name.lower().removesuffix(".gz"), "\\" if form.escape == "backslash" else '"'
    fixed = f"""quote = '"', escape = '{escape}', comment = ''"""
    known = ", delim = '::'" if bare == "ratings.dat" else ""
    known += "" if form.skip is None else f", skip = {form.skip:d}"
    [(separator, skip, has_header, width)] = database.execute(
        "SELECT Delimiter, SkipRows, HasHeader, len(Columns) FROM sniff_csv(?, "
        f"ignore_errors = true, auto_type_candidates = ['DOUBLE'], {fixed}{known})",
        [pattern_of(parts[0])],
    ).fetchall()
    columns = {f"s{at}": "VARCHAR" for at in range(width)}
    fixed += f", auto_detect = false, hive_partitioning = false, columns = {columns}"
    fixed += f", delim = {literal(separator)}, skip = {skip:d}"
    # Read as data, the header keeps its blanks and repeats, which DuckDB would rename.
    query = f"FROM read_csv(?, {fixed}, header = false, ignore_errors = true) LIMIT 1"
    firsts = [database.execute(query, [pattern_of(part)]).fetchone() for part in parts]
    if not firsts[0]:
        raise InputError(f"{name} is empty.")
    names: Sequence[str] = [(cell or "").strip() for cell in firsts[0]]
    filled = np.flatnonzero(np.array(names, bool))
    if len(filled) < 2 or 2 * len(filled) <= filled[-1]:  # or a title over each group of columns
        raise InputError(
            f"{name} starts with {quote_names([' '.join(filter(None, names))])}, which is not a "
            "header of columns split by commas, semicolons, tabs, bars or spaces. If a title "
            "stands above the header, delete it or add ,skip=LINES to the path."
        )
    has_header = has_header or not any(map(is_number, names))
    is_movielens = re.fullmatch(r"ratings\.dat|u\.data|u\w\.(base|test)", bare) and width == 4
    if not has_header:
        names = _MOVIELENS_COLUMNS if is_movielens else [str(at + 1) for at in range(width)]
    elif len(set(firsts)) > 1:
        raise InputError(f"the parts of {name} do not all start with the same header.")
    sql = f"read_csv({literal(map(pattern_of, parts))}, {fixed}, header = {has_header})"
    fields = list(map(Field, names, columns))
    return Relation(fields, sql, paths=parts, separator=separator, has_header=has_header)


def explain_duckdb_error(file: str, message: str) -> str:
    """Return one line in place of DuckDB's message."""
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


def run_query(database: Database, file: Relation, query: str, name: str) -> Relation:
    """Return the rows that one SELECT makes of the view `source`."""
    _confine(database, file)
    # On one thread, rows come in the same order in every run.
    database.execute("DROP TABLE IF EXISTS result; SET threads = 1")
    try:
        if [one.type for one in database.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            raise InputError(
                f"the query of {name} must be one SELECT, such as SELECT * FROM source."
            )
        database.execute(f"CREATE TABLE result AS FROM query(?) LIMIT {MAX_ROWS + 1}", [query])
    except duckdb.InterruptException:
        raise
    except duckdb.Error as error:
        raise InputError(f"the query of {name} {_explain(error)}") from None
    database.execute("SET threads = 2")
    if not (count := len(database.table("result"))):
        raise InputError(f"the query of {name} returns no rows.")
    if count > MAX_ROWS:
        raise InputError(f"the query of {name} returns over {MAX_ROWS:,} rows, which is the limit.")
    result = typed_source(database, "result")
    if file.is_typed:
        return result
    # What was left as text may still be numbers, in a notation that only the reader knows.
    fields = [one._replace(kind="cell") if one.kind == "text" else one for one in result.fields]
    return result._replace(fields=fields)


def _confine(database: Database, file: Relation) -> None:
    """Allow the table's own files alone. DuckDB lets nothing turn external access on again."""
    if database.execute("SELECT current_setting('enable_external_access')").fetchall() == [(True,)]:
        paths = [text for path in file.paths for text in (str(path.absolute()), pattern_of(path))]
        database.execute(f"SET allowed_paths = {literal(paths)}::VARCHAR[]")
        database.execute("SET enable_external_access = false")


def _explain(error: duckdb.Error) -> str:
    """Cut DuckDB's message to its cause and its suggestion."""
    if isinstance(error, duckdb.PermissionException):
        return "may read only `source`, and no other file, address or extension."
    lines = str(error).partition("\n\n")[0].splitlines()
    hints = [line for line in lines[1:] if line.startswith(("Candidate bindings", "Did you mean"))]
    cause = " ".join([re.sub(r"^[\w ]+ Error: ", "", lines[0]), *hints])
    place = re.search(r"^LINE (\d+):", str(error), re.MULTILINE)
    if place and isinstance(error, duckdb.ParserException):
        return f"fails in its line {place[1]}: {cause}"
    return f"fails: {cause}"
