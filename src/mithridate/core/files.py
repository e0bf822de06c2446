"""Writing results without losing what was there."""

from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from mithridate.core.errors import InputError


class DefaultFolder(str):
    """A result folder that the user did not name, whose earlier result is kept beside it."""


def write_atomically(path: Path, content: bytes) -> None:
    """Through a new file, so that no link in the folder is followed."""
    partial = path.with_name(f".mithridate-{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            file.write(content)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
