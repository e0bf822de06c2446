"""Read a folder with `Fake.csv` and `True.csv`, the layout of the ISOT fake news data."""

import re
from dataclasses import dataclass
from pathlib import Path

from mithridate.datasets.columns import counted, find_column, usual_columns
from mithridate.datasets.tables import TextFormat, open_table

# "WASHINGTON (Reuters) - " opens nearly every real article of ISOT and hardly any fake one.
_DATELINE = re.compile(
    r"\A[^.!?\n]{0,80}?(?:\.[^\n(]{0,30})?\((?:Reuters|AP|AFP|UPI)\)\s*[-–—]+\s*"
)
_AGENCY = re.compile(r"\breuters\b", re.IGNORECASE)


@dataclass(frozen=True)
class Articles:
    """The title and text of each article in one file, joined."""

    texts: tuple[str, ...]
    notes: tuple[str, ...]


def read_articles(path: Path, form: TextFormat) -> Articles:
    """Read `title` and `text`. The `subject` and `date` columns give the label away."""
    with open_table(path, form) as table:
        text = find_column(table.columns, "text", None, table.file)
        titles = usual_columns(table.columns, "title")[:1]
        table.load([*titles, text])
        title = f"c{titles[0]}" if titles else "NULL"
        rows = table.rows(
            f"SELECT coalesce({title}, ''), coalesce(c{text}, '') FROM cells ORDER BY rowid"
        )
    read = f"Read {counted(table.n_read, 'row')} of {table.file} and kept {len(rows):,}."
    texts = tuple(_AGENCY.sub("", f"{title}\n{_DATELINE.sub('', text)}") for title, text in rows)
    return Articles(texts, (read, *table.notes))
