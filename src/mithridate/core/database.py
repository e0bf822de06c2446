"""Connections to DuckDB, which would otherwise download extensions and spill into `.tmp`."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from mithridate.core.temporary import temporary_folder


@contextmanager
def connect(**settings: str | int | bool) -> Iterator[duckdb.DuckDBPyConnection]:
    with temporary_folder() as folder:
        safe = {"autoinstall_known_extensions": False, "temp_directory": str(folder)}
        with duckdb.connect(config={**safe, **settings}) as connection:  # type: ignore[dict-item]
            try:
                yield connection
            except BaseException:
                connection.interrupt()  # After Ctrl-C, closing would wait for the query.
                raise
