"""A job as it travels to a worker, and what the worker does with it."""

import io
import pickle
import re
import sysconfig
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from mithridate.core import scratch
from mithridate.core.errors import InputError
from mithridate.experiments.identity import numerical_setup
from mithridate.experiments.jobs import Arrays, Job


class Failed(NamedTuple):
    """`cause` may be stored, as it holds no source and no folder. The traceback is only shown."""

    cause: str
    traceback: str = ""


Answer = Arrays | Failed

_FOLDERS = re.compile(
    r"""(?<![\w.:/\\)\]])(?:[A-Za-z]:)?(?:[/\\][^/\\\n'":,]*[^/\\\s'":,])+[/\\](?=\S)"""
)


class Call(NamedTuple):
    """Its pickle names each large array by its place in `files`."""

    pickled: bytes
    files: tuple[Path, ...]
    inputs: Sequence[Arrays]
    domain: str
    user_code: str
    setup: Mapping[str, str]

    @classmethod
    def of(cls, job: Job, inputs: Sequence[Arrays] = ()) -> "Call":
        content = io.BytesIO()
        pickler = _Pickler(content)
        pickler.dump((job.function, job.arguments))
        files = tuple(pickler.files)
        return cls(content.getvalue(), files, inputs, job.domain, job.user_code, numerical_setup())


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: dict[Path, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        is_plain = type(value) is np.ndarray and not value.dtype.hasobject
        if not is_plain or value.nbytes < scratch.LARGE_BYTES:
            return None
        return self.files.setdefault(scratch.file_of(value), len(self.files))


def execute(call: Call) -> Answer:
    """The job is unpickled only here, because that imports JAX, which must be set up first."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return scratch.mapped(call.files[place])

    try:
        function, arguments = Unpickler(io.BytesIO(call.pickled)).load()
        output: Arrays = function(*arguments, *call.inputs)
    except InputError as error:
        return Failed(_FOLDERS.sub("", str(error)), str(error))
    except (Exception, SystemExit) as error:
        return Failed(_cause(error), traceback.format_exc().rstrip())
    return output


def _cause(error: BaseException) -> str:
    """The error, at the last line of users' code if it passed through any."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not _is_library(frame.filename)]
    place = (own or frames)[-1]
    message = _FOLDERS.sub("", str(error))
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return f"{where}: {type(error).__name__}" + (f": {message}" if message else "")


def _is_library(filename: str) -> bool:
    """Whether a file is of Python, of Mithridate or of an installed package."""
    path = Path(filename)
    if filename.startswith("<") or not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    roots = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    return any(path.is_relative_to(root) for root in roots)
