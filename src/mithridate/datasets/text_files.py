"""Bring text tables into a form that DuckDB reads."""

import codecs
import csv
import gzip
import re
import zlib
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from mithridate.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_LINES_LOOKED_AT = 20


def as_utf8(path: Path, encoding: str, scratch: Path) -> Path:
    """A copy with one kind of line end, empty blank lines and no byte-order mark."""
    copy = scratch / "table.txt"
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with opener(path, "rt", encoding=codec) as lines, copy.open("w", encoding="utf-8") as out:
            out.writelines("\n" if line.isspace() else line for line in lines)
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try utf-16, cp1252 or latin-1.") from None
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding.upper()} text. Save it as UTF-8, or add its encoding to "
            "the path, such as ,encoding=utf-16 or ,encoding=cp1252."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path.name} is damaged or not a gzip file: {error}") from None
    return copy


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


def read_arff(path: Path, label: str) -> tuple["pd.DataFrame", set[int]]:
    """The table, and the places of its nominal columns."""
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
    nominal = {at for at, kind in enumerate(header.types()) if kind == "nominal"}
    for name in frame.columns[sorted(nominal)]:
        frame[name] = frame[name].str.decode("ascii")
    return frame, nominal
