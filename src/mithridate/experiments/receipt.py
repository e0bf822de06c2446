"""Proof that a folder already holds just what a command would write, so that it need do nothing.

It names the command and every file that went into the result or came out. If anything differs,
the command takes the long way, on which each job is still reused or not by itself.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from mithridate.core import opened
from mithridate.core.child import GUARD
from mithridate.experiments.cache import cache_folder, digest, recall, remember
from mithridate.experiments.identity import installation, numerical_setup
from mithridate.experiments.store import JobStore
from mithridate.plugins.finding import session_is_x64

_MOST_FILES = 10_000


class Receipt:
    def __init__(self, command: str, given: Mapping[str, Any], folder: Path) -> None:
        self._folder = folder.resolve()
        self._name = f"result in {self._folder}"
        self._command = _digest_of(command, given)
        self.reading = opened.Reading([folder / "jobs", cache_folder(), GUARD[0]])

    def jobs_done(self) -> int:
        """How many jobs stand behind the folder's result, or 0 if it may be out of date."""
        record = self._command and recall(self._name)
        return int(record["jobs"]) if record and record["command"] == self._command else 0

    def issue(self, store: JobStore, written: Iterable[str]) -> None:
        results = [*map(store.path, store.files_read), *(self._folder / name for name in written)]
        files = {str(path.absolute()): opened.fingerprint(path) for path in results}
        for read in (self.reading.files, *store.files_read.values()):
            # A file that was read in two states matches neither.
            files |= {path: mark * (files.get(path, mark) == mark) for path, mark in read.items()}
        remember(self._name, files, command=self._command, jobs=len(store.files_read))


def _digest_of(command: str, given: Mapping[str, Any]) -> str | None:
    """None for what cannot be known to be the same again, such as a DataFrame."""
    named = list(islice(_files_named(given.get("data")), _MOST_FILES + 1))
    if len(named) > _MOST_FILES:
        return None
    variables = {name: text for name, text in os.environ.items() if name.startswith("MITHRIDATE_")}
    try:
        settings = _plain(given)
    except TypeError:
        return None
    files = {path: opened.fingerprint(Path(path)) for path in named}
    setup = [installation(), numerical_setup(), variables, session_is_x64()]
    return digest([command, settings, files, setup])


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [[_plain(key), _plain(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else os.fspath(value)


def _files_named(data: Any) -> Iterator[str]:
    """All that a SPEC of data could mean, since DuckDB opens its files unseen."""
    for spec in _as_texts(data):
        pieces = spec.split(",")
        sources = [",".join(pieces[:end]) for end in range(1, len(pieces) + 1)]
        values = [re.sub(r"^[^=]*=", "", piece) for piece in pieces[1:]]
        for name in filter(None, map(str.strip, [*sources, *values])):
            name = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises for an unknown ~user)
            for pattern in (glob.escape(name), name, f"{glob.escape(name)}/**"):
                yield from filter(os.path.isfile, glob.iglob(pattern, recursive=True))  # noqa: PTH207


def _as_texts(data: Any) -> list[str]:
    listed = data if isinstance(data, list | tuple) else [data]
    return [os.fspath(one) for one in listed if isinstance(one, str | os.PathLike)]
