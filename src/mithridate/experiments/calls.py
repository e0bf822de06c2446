"""A job as it travels to a worker, and what the worker does with it."""

import io
import pickle
import re
import traceback
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from mithridate.core import opened, scratch
from mithridate.core.errors import InputError
from mithridate.experiments.cache import COMPILED, cache_folder
from mithridate.experiments.identity import numerical_setup
from mithridate.experiments.jobs import Arrays, Job


class Done(NamedTuple):
    output: Arrays
    files_read: Mapping[str, str]


class Failed(NamedTuple):
    """`cause` may be stored, as it holds no source and no folder. The traceback is only shown."""

    cause: str
    traceback: str = ""


Answer = Done | Failed

# What a job read stays with its process, in modules and caches, and so counts for later jobs too.
_READINGS: dict[str, opened.Reading] = {}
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

    reading = _READINGS.get(call.user_code) or opened.Reading()
    _READINGS[call.user_code] = reading
    try:
        function, arguments = Unpickler(io.BytesIO(call.pickled)).load()
        with reading.watching() if call.user_code else nullcontext():
            opened.ignore([*call.files, cache_folder() / COMPILED])
            output: Arrays = function(*arguments, *call.inputs)
    except InputError as error:
        return Failed(_FOLDERS.sub("", str(error)), str(error))
    except (Exception, SystemExit) as error:
        return Failed(_cause(error), traceback.format_exc().rstrip())
    return Done(output, reading.files)


def _cause(error: BaseException) -> str:
    """The error, at the last line of users' code if it passed through any."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not opened.is_library(frame.filename)]
    place = (own or frames)[-1]
    message = _FOLDERS.sub("", str(error))
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return f"{where}: {type(error).__name__}" + (f": {message}" if message else "")
