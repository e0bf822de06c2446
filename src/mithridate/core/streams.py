"""Standard streams that outlast their reader, as in `mithridate audit 2>&1 | head`."""

import io
import os
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())
            return len(content)


def outlet(descriptor: int) -> TextIO:
    """Once nobody reads it, what is written is dropped."""
    raw = io.BufferedWriter(_Outlet(descriptor, "w", closefd=False))
    encoding = sys.stdout.encoding
    return io.TextIOWrapper(raw, encoding, errors="backslashreplace", line_buffering=True)
