"""The result folder: summary.json, Parquet tables and attached files."""

import glob
import json
import math
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from mithridate.core.errors import InputError
from mithridate.experiments.jobs import Findings
from mithridate.experiments.store import write_atomically

FORMAT_VERSION = 1


def strict(value: Any) -> Any:
    """Plain JSON data, with null for every number that JSON cannot hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def seal(findings: Findings, **more: Any) -> Findings:
    """Give the summary its format version and the list of what belongs to it."""
    tables = {name: table for name, table in findings.tables.items() if len(table.columns)}
    contents = {"tables": sorted(tables), "files": sorted(findings.files)}
    summary = {"format_version": FORMAT_VERSION, **findings.summary, **more, **contents}
    return Findings(strict(summary), tables, findings.files)


def write_folder(findings: Findings, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in _stored_tables(folder) - findings.tables.keys():
        (folder / f"{name}.parquet").unlink(missing_ok=True)
    with duckdb.connect() as database:
        for name, table in findings.tables.items():
            partial = folder.resolve() / f"{name}.partial"
            database.from_df(table).write_parquet(str(partial), compression="zstd")
            partial.replace(folder / f"{name}.parquet")
    for name, content in findings.files.items():
        write_atomically(folder / name, content)
    text = json.dumps(findings.summary, indent=1, allow_nan=False)
    write_atomically(folder / "summary.json", text.encode())


def _stored_tables(folder: Path) -> set[str]:
    """The tables of the folder's last result, which must not pass for the next one's."""
    try:
        names = json.loads((folder / "summary.json").read_bytes())["tables"]
        return {path.stem for path in folder.glob("*.parquet") if path.stem in names}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def read_folder(folder: Path) -> Findings:
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        if summary["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {summary['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}: upgrade Mithridate"
            )
        with duckdb.connect() as database:
            tables = {
                name: database.read_parquet(_literal(_inside(folder, f"{name}.parquet"))).df()
                for name in summary["tables"]
            }
        files = {name: _inside(folder, name).read_bytes() for name in summary["files"]}
    except OSError as error:
        raise InputError(f"{folder} is not a whole result folder: {error}") from None
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, duckdb.Error) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder} holds damaged results: {cause}") from None
    return Findings(summary, tables, files)


def _inside(folder: Path, name: str) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"the summary in {folder} names {name!r}, which lies outside it")
    return path


def _literal(path: Path) -> str:
    """DuckDB reads a path as a pattern."""
    return glob.escape(str(path))
