"""Connections to DuckDB, which would otherwise download extensions and spill into `.tmp`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb

from mithridate.core.files import temporary_folder


@contextmanager
def connect(**settings: str | int | bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a database in memory, with these of DuckDB's settings."""
    with temporary_folder() as folder:
        safe = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "temp_directory": str(folder),
        }
        with duckdb.connect(config={**safe, **settings}) as connection:  # type: ignore[dict-item]
            try:
                yield connection
            except BaseException:
                connection.interrupt()  # After Ctrl-C, closing would wait for the query.
                raise


def identifier(name: str) -> str:
    """Quote a column's name, so that SQL takes all of it for a name."""
    return '"' + name.replace('"', '""') + '"'


def literal(value: str | Iterable[str | None] | None) -> str:
    """Quote a text, or a list of them, so that SQL takes all of it for a value."""
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"[{', '.join(map(literal, value))}]"
