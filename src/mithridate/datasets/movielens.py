"""Fetch a MovieLens archive once, check it, and keep it in the user's cache."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch
from filelock import FileLock

from mithridate.core.errors import InputError

BASE_URL = "https://files.grouplens.org/datasets/movielens/"
CREDIT = (
    "MovieLens is by GroupLens (Harper and Konstan, 2015), for non-commercial use: see the README "
    "in its archive."
)


@dataclass(frozen=True)
class Archive:
    """A file that GroupLens publishes."""

    file: str
    md5: str


ARCHIVES = {
    "100k": Archive("ml-100k.zip", "0e33842e24a9c977be4e0107933c0723"),
    "1m": Archive("ml-1m.zip", "c4d9eecfca2ab87c1945afe126590906"),
    "25m": Archive("ml-25m.zip", "6b51fb2759a8657d3bfcbfc42b592ada"),
}


def data_folder() -> Path:
    """Where downloads are kept: `$MITHRIDATE_DATA`, or else the user's cache folder."""
    chosen = os.environ.get("MITHRIDATE_DATA")
    return Path(chosen).expanduser() if chosen else Path(pooch.os_cache("mithridate")) / "data"


def fetch_movielens(version: str) -> Path:
    """Return the path of a verified archive, which is downloaded if it is not in the cache."""
    archive = ARCHIVES[version]
    url, path = BASE_URL + archive.file, data_folder() / archive.file
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):  # a second process waits, then finds the file
                pooch.retrieve(url, f"md5:{archive.md5}", fname=path.name, path=path.parent)
        except OSError as error:
            raise InputError(
                f"could not download MovieLens ({type(error).__name__}). Fetch {url} on another "
                f"machine and save it, still zipped, as {path}"
            ) from error
        except ValueError as error:
            raise InputError(
                f"the download of {url} does not have the MD5 checksum {archive.md5}, so it was "
                f"discarded. Try again, or fetch it yourself and save it as {path}"
            ) from error
    # Checked here, since pooch would overwrite a file that the user may have put there.
    elif pooch.file_hash(str(path), "md5") != archive.md5:
        raise InputError(
            f"{path} does not have the MD5 checksum {archive.md5}. Delete it to download it again, "
            f"or replace it with {url}"
        )
    return path
