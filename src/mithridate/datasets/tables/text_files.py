"""Bring text tables into a form that DuckDB reads."""

import codecs
import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from mithridate.core.errors import InputError

_LINES_LOOKED_AT = 20


def as_utf8(paths: Sequence[Path], encoding: str, scratch: Path, has_header: bool = False) -> Path:
    """One copy of all, with one kind of line end, empty blank lines and no byte-order mark."""
    copy, headers = scratch / "table.txt", set[str]()
    with copy.open("w", encoding="utf-8") as out:
        for path in paths:
            lines = lines_of(path, encoding)
            if has_header and (header := next(lines, "")):
                out.write("" if headers else header)
                headers.add(header.strip())
            if len(headers) > 1:
                raise InputError(f"{path.name} does not start with the header of {paths[0].name}.")
            out.writelines("\n" if line.isspace() else line for line in lines)
            out.write("\n" * (len(paths) > 1))
    return copy


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with opener(path, "rt", encoding=codec) as lines:
            yield from lines
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try utf-16, cp1252 or latin-1.") from None
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding.upper()} text. Save it as UTF-8, or add its encoding to "
            "the path, such as ,encoding=utf-16 or ,encoding=cp1252."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path.name} is damaged or not a gzip file: {error}") from None


def with_tabs_for_spaces(path: Path, skip: int) -> Path:
    """The file, or a copy with tabs if only spaces set its columns apart."""
    with path.open(encoding="utf-8") as file:
        first = [line.strip() for line in islice(file, skip, skip + _LINES_LOOKED_AT)]
    filled = list(filter(None, first))
    if not filled or re.search(r"[,;\t|]|::", filled[0]) or " " not in filled[0]:
        return path
    copy = path.with_suffix(".tsv")
    try:
        if len({len(row) for row in csv.reader(filled, delimiter=" ", skipinitialspace=True)}) > 1:
            return path
        with path.open(encoding="utf-8") as file, copy.open("w", encoding="utf-8") as out:
            rows = csv.reader(map(str.strip, file), delimiter=" ", skipinitialspace=True)
            csv.writer(out, delimiter="\t", lineterminator="\n").writerows(rows)
    except csv.Error:
        return path  # DuckDB then names the line.
    return copy
