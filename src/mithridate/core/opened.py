"""Which files some code reads, so that its result is reused only while they are unchanged.

Python's audit hooks report each file that Python opens. A library in C opens files unseen, so
whoever hands it a path says so with `note`.
"""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

# A larger file counts by its size and times, of which that of its last change cannot be set back.
_MOST_HASHED_BYTES = 64 * 2**20
_SYSTEM = ("/dev", "/proc", "/sys", "/lib", "/usr/lib", "/usr/share/zoneinfo", "/etc/localtime")
_EVENTS = {
    *("open", "import", "os.listdir", "os.scandir", "sqlite3.connect"),
    *("ctypes.dlopen", "subprocess.Popen", "tempfile.mkdtemp"),
}
_IMPORTERS = ("importlib", "_frozen_importlib", "pkg_resources")

_WATCHING: list["Reading"] = []
_IS_UNWATCHED = ContextVar("is_unwatched", default=False)


class Reading:
    """The files read while it watches, but for libraries, `ignored` and what the code wrote."""

    def __init__(self, ignored: Iterable[Path | str] = ()) -> None:
        self._ignored = {_whole(path) for path in ignored}
        self._read: dict[Path, str] = {}
        self._times: dict[Path, int | None] = {}
        self._mentioned: set[Path] = set()
        self._written: set[Path] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        _WATCHING.append(self)
        try:
            yield
        finally:
            _WATCHING.remove(self)

    @property
    def files(self) -> dict[str, str]:
        """Each one's fingerprint when it was first read, by its absolute path."""
        logs = self._mentioned & self._written
        return {str(path): mark for path, mark in self._read.items() if path not in logs}

    def _add(self, path: Path, is_certain: bool) -> None:
        if is_certain:
            self._mentioned.discard(path)
        if path in self._read:
            if self._times[path] != _last_change(path):
                self._read[path] = "read in two states"
        elif not self._is_ignored(path):
            self._times[path], self._read[path] = _last_change(path), fingerprint(path)
            if not is_certain:
                self._mentioned.add(path)

    def _is_ignored(self, path: Path) -> bool:
        return is_library(str(path)) or not self._ignored.isdisjoint([path, *path.parents])


def is_library(path: str) -> bool:
    """Whether a file is of the system, of Python, of Mithridate or of an installed package."""
    if path.startswith("<") or not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts):
        return True
    return any(f"{path}{os.sep}".startswith(f"{root}{os.sep}") for root in _library_roots())


@cache
def _library_roots() -> list[Path | str]:
    return [*_SYSTEM, sysconfig.get_path("stdlib"), sys.executable, Path(__file__).parents[1]]


def note(path: Path | str) -> None:
    """This file or this folder's listing is about to be read, or it matters that there is none."""
    for reading in _WATCHING:
        reading._add(_whole(path), is_certain=True)


def ignore(paths: Iterable[Path]) -> None:
    """These are accounted for in another way."""
    for reading in _WATCHING:
        reading._ignored.update(paths)


def mention(texts: Iterable[Any], *folders: Path) -> None:
    """Those of the texts that are paths of files with content may be read by a library in C."""
    names = [os.fspath(text) for text in texts if isinstance(text, str | Path)]
    for reading in _WATCHING:
        for path in (folder / name for name in names for folder in (Path(), *folders)):
            with suppress(OSError, ValueError, RuntimeError):  # it could be any text
                if (file := path.expanduser()).is_file() and file.stat().st_size:
                    reading._add(_whole(file), is_certain=False)


@contextmanager
def unwatched() -> Iterator[None]:
    """For reading that decides no result."""
    before = _IS_UNWATCHED.set(True)
    try:
        yield
    finally:
        _IS_UNWATCHED.reset(before)


@unwatched()
def fingerprint(path: Path) -> str:
    return hashlib.sha256(_content(path)).hexdigest()[:32]


def _content(path: Path) -> bytes:
    try:
        if path.is_dir():
            return repr(sorted({entry.name for entry in path.iterdir()} - {"__pycache__"})).encode()
        if not path.is_file():
            return b"no file"
        if (facts := path.stat()).st_size > _MOST_HASHED_BYTES:
            return repr((facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)).encode()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except (OSError, ValueError):
        return b"unreadable"


def _last_change(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return path.stat().st_ctime_ns
    return None


def _whole(path: Any) -> Path:
    name = os.fsdecode(path)
    # Past a link, `..` leads elsewhere than its spelling says.
    return Path(name).resolve() if os.pardir in name else Path(name).absolute()


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _WATCHING and not _IS_UNWATCHED.get():
            # What is no path, such as a descriptor, is the caller's affair.
            with suppress(OSError, TypeError, ValueError):
                _on(event, arguments, sys._getframe(1).f_globals.get("__name__", ""))

    sys.addaudithook(hook)


def _on(event: str, arguments: tuple[Any, ...], caller: str) -> None:
    if event == "subprocess.Popen":
        return mention(arguments[1])
    if event == "import":
        return note(arguments[1])  # a module in C; any other comes with no path, and is opened
    is_listing = event in ("os.listdir", "os.scandir")
    if is_listing and caller.startswith(_IMPORTERS):
        return None
    path = _whole("." if is_listing and arguments[0] is None else arguments[0])
    flags = arguments[2] if event == "open" else 0
    for reading in _WATCHING:
        if event == "tempfile.mkdtemp" or flags & (os.O_TRUNC | os.O_EXCL):
            reading._ignored.add(path)
        if flags & os.O_WRONLY:
            reading._written.add(path)
    if not flags & os.O_WRONLY:
        note(source_from_cache(path) if path.suffix == ".pyc" else path)
    return None
