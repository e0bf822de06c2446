"""The result folder: summary.json, Parquet tables, the report and attached files.

A new result is written whole to a hidden folder, which one rename then makes the current one. Its
files move to their places from there, and until they all have, a reader looks there first.
"""

import glob
import json
import math
import os
import posixpath
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np

from mithridate.core.database import connect
from mithridate.core.errors import InputError
from mithridate.core.masking import Secrets
from mithridate.jobs.job import Contents, Findings

FORMAT_VERSION = 1
SUMMARY, REPORT = "summary.json", "report.html"
EXPERIMENT, MARKDOWN, JUNIT = "experiment.toml", "summary.md", "junit.xml"
# A result of an earlier release lacks these, so each shows by its last line that it is ours.
_SIGNATURES = {
    EXPERIMENT: "# Written by Mithridate\n",
    MARKDOWN: "<!-- Written by Mithridate -->\n",
    JUNIT: "<!-- Written by Mithridate -->\n",
}
_UNFINISHED, _ARRIVING = ".mithridate-unfinished", ".mithridate-arriving"


def write_folder(findings: Findings, documents: Mapping[str, str], folder: Path) -> None:
    """Write a result. If this is cut short, the folder opens as the old one or the new one.

    `documents` holds the texts of the report and the other fixed files, by name.
    """
    check_ours(folder, contents_of(findings))
    texts = {**documents, SUMMARY: json.dumps(findings.summary, indent=1, allow_nan=False)}
    files = findings.files | {
        name: (text + _SIGNATURES.get(name, "")).encode() for name, text in texts.items()
    }
    unfinished = folder.resolve() / _UNFINISHED
    try:
        _move_in(folder)
        _check_links(folder, files)
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        with connect() as database:
            for name, table in findings.tables.items():
                path = unfinished / f"{name}.parquet"
                database.from_df(table).write_parquet(str(path), compression="zstd")
        for name, content in files.items():
            (unfinished / name).parent.mkdir(parents=True, exist_ok=True)
            (unfinished / name).write_bytes(content)
        for path in filter(Path.is_file, unfinished.rglob("*")):
            with path.open("ab") as file:
                os.fsync(file)
        for name in set(list_signed(folder)) - files.keys():
            (folder / name).unlink()  # It would pass for the new result's.
        unfinished.rename(folder / _ARRIVING)
        _move_in(folder)
    except (OSError, duckdb.IOException) as error:
        shutil.rmtree(unfinished, ignore_errors=True)
        cause = getattr(error, "strerror", None) or str(error).rpartition(": ")[2]
        raise InputError(f"cannot write results to {folder}: {cause}") from None


def read_folder(folder: Path) -> Findings:
    """Read a result folder, and refuse one that is damaged or names files outside itself."""
    try:
        summary = json.loads(_path_inside(folder, SUMMARY).read_bytes())
        if summary["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {summary['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}: upgrade Mithridate"
            )
        with connect() as database:
            tables = {
                name: database.read_parquet(
                    _escape_pattern(_path_inside(folder, f"{name}.parquet"))
                ).df()
                for name in summary["tables"]
            }
        # A scan's list of accounts may have been taken out before the folder was sent on.
        held = [
            one for one in summary["files"] if "/" in one or _current_path(folder, one).exists()
        ]
        files = {name: _path_inside(folder, name).read_bytes() for name in held}
    except OSError as error:
        raise InputError(f"{folder} is not a whole result folder: {error}") from None
    except (
        json.JSONDecodeError,
        UnicodeError,
        RecursionError,
        KeyError,
        TypeError,
        duckdb.Error,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder} holds damaged results: {cause}") from None
    return Findings(summary, tables, files)


def seal(findings: Findings, **more: Any) -> Findings:
    """Give the summary its format version and the list of what belongs to it."""
    tables = {name: table for name, table in findings.tables.items() if len(table.columns)}
    contents = {"tables": sorted(tables), "files": sorted(findings.files)}
    summary = {"format_version": FORMAT_VERSION, **findings.summary, **more, **contents}
    return Findings(_to_strict_json(summary), tables, findings.files)


def mask_findings(findings: Findings, secrets: Secrets) -> Findings:
    """Mask the secrets in a result's summary, tables and text files."""
    if not secrets:
        return findings
    tables = {name: table.copy() for name, table in findings.tables.items()}
    for table in tables.values():
        for column in table.select_dtypes(["object", "string", "category"]):
            table[column] = table[column].map(secrets.mask)
    files = dict(findings.files)
    for name, content in files.items():
        with suppress(UnicodeDecodeError):
            files[name] = secrets.mask(content.decode()).encode()
    return Findings(secrets.mask(_to_strict_json(findings.summary)), tables, files)


def contents_of(findings: Findings) -> Contents:
    """Return what a finished result writes to its folder."""
    beside_report = [name for name in findings.files if "/" not in name]
    return Contents(findings.summary["domain"], findings.tables, beside_report)


def check_ours(folder: Path, contents: Contents) -> None:
    """Refuse a folder where a result would replace a user's file, or another kind of result."""
    summary, ours = _own_summary(folder), []
    if summary:
        if summary["format_version"] > FORMAT_VERSION or summary["domain"] != contents.domain:
            raise InputError(
                f"{folder} holds a result of {summary['domain']} in format version "
                f"{summary['format_version']}, which this one would replace; choose another folder"
            )
        ours = [SUMMARY, REPORT, *_table_files(summary["tables"]), *summary["files"]]
    # Until it is deleted, a table of the result before an arriving one is ours too.
    ours += [*_outgoing_tables(folder), *list_signed(folder)]
    for name in (SUMMARY, REPORT, *_SIGNATURES, *_table_files(contents.tables), *contents.files):
        if name not in ours and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not part of a result of Mithridate, and would be replaced; "
                "move it, or choose another folder"
            )


def list_signed(folder: Path) -> list[str]:
    """List those of the experiment file and the files for CI that we wrote to a folder."""
    paths = {name: folder / name for name in _SIGNATURES}
    return [
        name
        for name, path in paths.items()
        if path.is_file()
        and path.read_bytes().rstrip().endswith(_SIGNATURES[name].strip().encode())
    ]


def place_attachments(findings: Findings, folder: Path) -> Findings:
    """Give attached files a numbered subfolder where an earlier result's hold their own."""
    groups: dict[str, dict[str, bytes]] = {}
    for path, content in findings.files.items():
        group, name = posixpath.split(path)
        groups.setdefault(group, {})[name] = content
    names: dict[str, str] = {}
    for group, files in groups.items():
        others = {*groups, *names.values()} - {group}
        choices = chain([group], (f"{group}-{number}" for number in count(2)))
        free = (one for one in choices if one not in others and _is_free(folder, one, files))
        names[group] = group and next(free)
    paths = {
        posixpath.join(group, name): posixpath.join(names[group], name)
        for group, files in groups.items()
        for name in files
    }
    attached = {paths[path]: content for path, content in findings.files.items()}
    return Findings(_rename_paths(findings.summary, names | paths), findings.tables, attached)


def set_aside(folder: Path, new: Findings) -> Path | None:
    """Copy the folder's result to a numbered folder beside it, unless the new one is the same."""
    if (old := _own_summary(folder)) is None or old == new.summary:
        return None
    names = [SUMMARY, REPORT, *list_signed(folder), *_table_files(old["tables"]), *old["files"]]
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in count(1))
    place = next(path for path in numbered if not os.path.lexists(path))
    try:
        with TemporaryDirectory(prefix=".mithridate-", dir=folder.parent) as holder:
            for name in (name for name in names if _current_path(folder, name).exists()):
                source, copy = _path_inside(folder, name), Path(holder, place.name, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, copy)
            Path(holder, place.name).rename(place)
    except OSError as error:
        raise InputError(f"cannot keep the earlier result in {place}: {error.strerror}") from None
    return place


def _to_strict_json(value: Any) -> Any:
    """Return plain JSON data, with null for every number that JSON cannot hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _own_summary(folder: Path) -> dict[str, Any] | None:
    try:
        summary = json.loads(_path_inside(folder, SUMMARY).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    kinds = {"format_version": int, "domain": str, "tables": list, "files": list}
    is_ours = isinstance(summary, dict) and all(
        isinstance(summary.get(key), kind) for key, kind in kinds.items()
    )
    return summary if is_ours else None


def _is_free(folder: Path, group: str, files: Mapping[str, bytes]) -> bool:
    held = {_current_path(folder, posixpath.join(group, name)): files[name] for name in files}
    return all(
        not os.path.lexists(path) or (path.is_file() and path.read_bytes() == new)
        for path, new in held.items()
    )


def _rename_paths(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _rename_paths(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_rename_paths(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value


def _check_links(folder: Path, names: Iterable[str | Path]) -> None:
    """A folder from someone else may hold links that lead to files of ours."""
    for place in {folder / parent for name in names for parent in Path(name).parents[:-1]}:
        if place.is_symlink():
            raise InputError(f"{place} is a link, and results are never written through one")


def _move_in(folder: Path) -> None:
    """The summary moves last, because the old one names the tables to delete."""
    arriving = folder / _ARRIVING
    _check_links(folder, [f"{_ARRIVING}/{SUMMARY}"])
    if (arriving / SUMMARY).exists():
        files = list(filter(Path.is_file, arriving.rglob("*")))
        _check_links(folder, [path.relative_to(at) for path in files for at in (folder, arriving)])
        for name in _outgoing_tables(folder):
            (folder / name).unlink(missing_ok=True)
        for path in sorted(files, key=lambda path: path == arriving / SUMMARY):
            place = folder / path.relative_to(arriving)
            place.parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)
    shutil.rmtree(arriving, ignore_errors=True)


def _outgoing_tables(folder: Path) -> list[str]:
    """Those of the last result that an arriving one lacks, which must not pass for its own."""
    try:
        new, old = (
            json.loads(_require_file(folder / at / SUMMARY).read_bytes()) for at in (_ARRIVING, "")
        )
        gone = set(_table_files(old["tables"])) - set(_table_files(new["tables"]))
    except (OSError, ValueError, KeyError, TypeError):
        return []
    return [path.name for path in folder.glob("*.parquet") if path.name in gone]


def _table_files(tables: Iterable[str]) -> list[str]:
    return [f"{name}.parquet" for name in tables]


def _current_path(folder: Path, name: str) -> Path:
    arriving = folder / _ARRIVING / name
    return arriving if arriving.exists() else folder / name


def _path_inside(folder: Path, name: str) -> Path:
    path = Path(os.path.realpath(_current_path(folder, name)))
    is_plain = not Path(name).is_absolute() and not any(p[0] == "." for p in Path(name).parts)
    if not (is_plain and path.is_relative_to(folder.resolve())):
        raise InputError(f"the result in {folder} names {name!r}, which lies outside it")
    return _require_file(path)


def _require_file(path: Path) -> Path:
    """Reading a pipe or a device might never end."""
    if not path.is_file():
        raise FileNotFoundError(f"it has no file {path.name}")
    return path


def _escape_pattern(path: Path) -> str:
    """DuckDB reads a path as a pattern."""
    return glob.escape(str(path))
