"""Read news: one table with a label, or `Fake.csv` and `True.csv` as in the ISOT data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.columns import counted, find_column, plain, spelling, usual_columns
from mithridate.datasets.labelled import label_column, positive_rows
from mithridate.datasets.options import TableOptions
from mithridate.datasets.tables.features import is_nameless
from mithridate.datasets.tables.table import Table, open_table

# "WASHINGTON (Reuters) - " opens nearly every real article of ISOT and hardly any fake one.
_DATELINE = re.compile(
    r"\A[^.!?\n]{0,80}?(?:\.[^\n(]{0,30})?\((?:Reuters|AP|AFP|UPI)\)\s*[-–—]+\s*"
)
_AGENCY = re.compile(r"\breuters\b", re.IGNORECASE)


# What a table of articles holds besides its text and its label.
_ABOUT_ARTICLES = "subject date author authors source url link topic category published site"


@dataclass(frozen=True)
class Articles:
    """Each article's title and text, joined."""

    texts: tuple[str, ...]
    pays: NDArray[np.bool_]
    notes: tuple[str, ...]


def looks_like_news(columns: Sequence[str]) -> bool:
    """A text and a label, with a title or with nothing else that could be a feature."""
    text, label, title = (usual_columns(columns, role) for role in ("text", "label", "title"))
    others = [name for at, name in enumerate(columns) if at not in (*text, *label)]
    is_bare = all(is_nameless(name) or plain(name) in _ABOUT_ARTICLES.split() for name in others)
    return bool(text and label and (title or is_bare))


def read_news_files(files: Sequence[Path], form: TableOptions, text: str | None) -> Articles:
    """The fake articles' file, and then the real ones'."""
    halves, notes = [], []
    for path in files:
        with open_table(path, form) as table:
            halves.append(_texts(table, *_load(table, text)))
        notes += _notes(table, len(halves[-1]))
    fake, real = halves
    pays = np.arange(len(fake) + len(real)) < len(fake)
    return _articles(fake + real, pays, [*notes, "Finding a fake article pays 1."])


def read_news_table(
    table: Table, text: str | None, label: str | None, positive: str | None
) -> Articles:
    target = label_column(table, label)
    columns = _load(table, text, target)
    table.drop(table.is_missing(target), "no label")
    pays, class_note = positive_rows(table.file, table.categories(target), positive)
    return _articles(_texts(table, *columns), pays, [*_notes(table, len(pays)), class_note])


def _load(table: Table, text: str | None, *more: int) -> tuple[str, str]:
    """SQL for the title and the text. Columns such as `subject` and `date` give the label away."""
    body = find_column(table.columns, "text", text, table.file)
    titles = [at for at in usual_columns(table.columns, "title")[:1] if at != body]
    table.load([*titles, body, *more], as_text=True)
    return f"c{titles[0]}" if titles else "NULL", f"c{body}"


def _texts(table: Table, title: str, body: str) -> tuple[str, ...]:
    if blank := table.count(f"{body} IS NULL OR regexp_full_match({body}, '[\\s\\pZ]*')"):
        table.notes.append(f"Found {counted(blank, 'article')} with a blank text.")
    query = f"SELECT coalesce({title}, ''), coalesce({body}, '') FROM cells ORDER BY rowid"
    return tuple(_AGENCY.sub("", f"{top}\n{_DATELINE.sub('', t)}") for top, t in table.rows(query))


def _notes(table: Table, kept: int) -> list[str]:
    read = f"Read {counted(table.n_read, 'row')} of {table.file} and kept {kept:,}."
    return [read, *table.notes]


def _articles(texts: tuple[str, ...], pays: NDArray[np.bool_], notes: list[str]) -> Articles:
    keys = list(map(spelling, texts))
    if repeated := len(keys) - len(set(keys)):
        torn = len(set(zip(keys, pays.tolist(), strict=True))) - len(set(keys))
        notes.append(
            f"Kept {counted(repeated, 'repeated article')}, which a learner may learn by heart; "
            f"{counted(torn, 'article')} stood in both classes."
        )
    return Articles(texts, pays, tuple(notes))
