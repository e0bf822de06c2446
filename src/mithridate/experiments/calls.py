"""A job as it travels to a worker, and what the worker does with it."""

import io
import pickle
import re
import sysconfig
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import cloudpickle
import numpy as np

from mithridate.core import scratch
from mithridate.core.errors import InputError
from mithridate.experiments.identity import numerical_setup
from mithridate.experiments.jobs import Arrays, Job


class Failed(NamedTuple):
    """`cause` may be stored, as it holds no source, data or folder. The rest is only shown."""

    cause: str
    message: str = ""
    traceback: str = ""


Answer = Arrays | Failed

_PACKAGE = Path(__file__).parents[1]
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
    except (Exception, SystemExit) as error:
        return _failed(error)
    return output


def _failed(error: BaseException) -> Failed:
    """Any message but our own may quote the data, so the cause is only a place and a type."""
    origin = error
    while _is_our_refusal(origin) and isinstance(origin.__context__, InputError):
        origin = origin.__context__  # It was raised again, to say in which round.
    if _is_our_refusal(origin):
        cause = str(error)
        if origin.private:
            cause = "...".join(cause.rsplit(origin.private, 1))
        return Failed(_FOLDERS.sub("", cause), str(error))
    frames = traceback.extract_tb(origin.__traceback__)
    own = [frame for frame in frames if not _is_library(frame.filename)]
    place = (own or frames)[-1]
    cause = f"{Path(place.filename).name}, line {place.lineno}: {type(error).__name__}"
    said = str(error).strip().partition("\n")[0]
    message = f"{cause}: {said}" if said else cause
    return Failed(cause, message, "".join(traceback.format_exception(error)).rstrip())


def _is_our_refusal(error: BaseException) -> TypeGuard[InputError]:
    """Users' code may raise an `InputError` too."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    return isinstance(error, InputError) and raised_in.is_relative_to(_PACKAGE)


def _is_library(filename: str) -> bool:
    """Whether a file is of Python, of Mithridate or of an installed package."""
    path = Path(filename)
    if filename.startswith("<") or not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    roots = Path(sysconfig.get_path("stdlib")), _PACKAGE
    return any(path.is_relative_to(root) for root in roots)
