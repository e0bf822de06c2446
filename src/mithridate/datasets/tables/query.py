"""Run a user's query over a table, with no access to any other file or to a network."""

import re

import duckdb

from mithridate.core.database import literal
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROWS
from mithridate.datasets.tables.formats import Database, Source, pattern_of, typed_source


def run_query(database: Database, file: Source, query: str, name: str) -> Source:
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


def _confine(database: Database, file: Source) -> None:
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
