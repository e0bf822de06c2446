"""Worker processes on this machine: how many, how each is set up, and what it does with a job."""

import glob
import io
import math
import os
import pickle
import re
import sysconfig
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import cloudpickle
import numpy as np
import psutil
from filelock import FileLock
from platformdirs import user_cache_dir

from mithridate.core.child import Child, ChildDiedError
from mithridate.core.errors import InputError
from mithridate.data.arrays import LARGE_BYTES, file_of, mapped
from mithridate.jobs.job import WORKER_BYTES, Arrays, Job, is_numerical_setup, numerical_setup

_CONTAINER = Path("/sys/fs/cgroup")
# For each version of cgroups: its folder, the files of the limit and of the use, and the line of
# memory.stat for cached files, which the system frees when memory is short.
_CGROUPS = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = re.compile(
    r"""(?<![\w.:/\\)\]])(?:[A-Za-z]:)?(?:[/\\][^/\\\n'":,]*[^/\\\s'":,])+[/\\](?=\S)"""
)

_POLL_SECONDS = 0.5
_IDLE_SECONDS = 120  # This frees a cluster whose command was killed.
_MAX_SPARE = 2  # idle processes kept for other code, as a new one imports and compiles again

_MAX_IN_FLIGHT = 2_048  # jobs, each of which takes a thread here


class Failed(NamedTuple):
    """A worker's answer for a job that failed.

    `cause` may be stored, as it holds no source, data or folder. The rest is only shown.
    """

    cause: str
    message: str = ""
    traceback: str = ""


class Call(NamedTuple):
    """A job as a worker gets it. Its pickle names each large array by its place in `files`."""

    pickled: bytes
    files: tuple[Path, ...]
    inputs: Sequence[Arrays]
    domain: str
    user_code: str
    setup: Mapping[str, str]

    @classmethod
    def of(cls, job: Job, inputs: Sequence[Arrays] = ()) -> "Call":
        """Pickle a job. `inputs` are the outputs of the jobs that it needs."""
        content = io.BytesIO()
        pickler = _Pickler(content)
        pickler.dump((job.function, job.arguments))
        files = tuple(pickler.files)
        return cls(content.getvalue(), files, inputs, job.domain, job.user_code, numerical_setup())


Answer = Arrays | Failed


class Workers(NamedTuple):
    """Where jobs are sent. `slots()` is how many may be in flight now, which can change."""

    submit: Callable[[Call], Future[Answer]]
    slots: Callable[[], int]


@contextmanager
def open_workers(
    count: int | None,
    cluster: str | None = None,
    timeout: float | None = None,
    job_bytes: float = WORKER_BYTES,
) -> Iterator[Workers]:
    """Start local workers, or connect to a cluster. A thread waits on each job in flight.

    Args:
        count: The most jobs to run at once, or None to choose.
        cluster: The address of a Dask scheduler.
        timeout: The seconds after which a job fails.
        job_bytes: The memory that the largest job needs.
    """
    if count is not None and count < 1:
        raise InputError(f"workers must be at least 1, not {count}")
    with ExitStack() as stack:
        threads: ThreadPoolExecutor = stack.enter_context(ThreadPoolExecutor(_MAX_IN_FLIGHT))
        if cluster is None:
            size, processes = local_workers(count, job_bytes), Processes()
            stack.callback(processes.close)
            yield Workers(lambda call: threads.submit(processes.run, call, timeout), lambda: size)
            return
        if find_spec("distributed") is None:
            raise InputError("--cluster needs Dask: install the extra 'cluster'")
        from mithridate.jobs.cluster import open_cluster

        remote = stack.enter_context(open_cluster(cluster, timeout))
        # Twice the threads keeps every worker busy while results travel.
        most = min(count or _MAX_IN_FLIGHT, _MAX_IN_FLIGHT)
        yield Workers(
            lambda call: threads.submit(remote.run, call), lambda: min(2 * remote.threads(), most)
        )


def local_workers(count: int | None, job_bytes: float) -> int:
    """Choose how many workers to start: `count`, or one a core as far as the memory goes."""
    total, free = memory()
    if job_bytes > total:
        raise InputError(
            f"one job needs about {job_bytes / 1e9:.1f} GB, and this machine has "
            f"{total / 1e9:.1f} GB; use fewer arms, features or rounds, or a --cluster"
        )
    return count or max(min(cores(), math.floor(free / job_bytes)), 1)


class _Process:
    """It serves the jobs of one piece of users' code, since that may change the process."""

    def __init__(self, call: Call) -> None:
        self.user_code, self.setup = call.user_code, call.setup
        self.child = new_process(call.setup)
        self._first_size = 0

    def has_grown(self) -> bool:
        """Compiled code is never freed."""
        with suppress(psutil.Error):
            size = psutil.Process(self.child.pid).memory_info().rss
            self._first_size = self._first_size or size
            return bool(size - self._first_size > (4 if _has_room() else 1) * WORKER_BYTES)
        return True

    def end(self) -> None:
        if self.user_code:
            self.child.close()
        else:
            self.child.kill()


class Processes:
    """A pool of worker processes, which grows on demand. Several threads may call `run`."""

    def __init__(self) -> None:
        self._idle: dict[_Process, threading.Timer] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def run(
        self, call: Call, timeout: float | None, is_wanted: Callable[[], bool] = lambda: True
    ) -> Answer:
        """Run a job, and end its process past `timeout` seconds or once it is not wanted."""
        process, start = self._take(call), time.monotonic()
        future = process.child.submit(execute, call)
        while not wait([future], _POLL_SECONDS).done:
            if timeout is not None and time.monotonic() - start > timeout:
                process.child.kill()
                return Failed(f"it ran past --job-timeout {timeout:g}")
            if self._is_closed or not is_wanted():
                process.child.kill()
                return Failed("it was stopped")
        if error := future.exception():
            process.child.kill()
            if not isinstance(error, ChildDiedError):
                return Failed("it could not be run", traceback=str(error))
            return KILLED if str(error) == "of SIGKILL" else Failed(f"its worker died {error}")
        with self._lock:
            if is_kept := not (self._is_closed or process.has_grown()):
                timer = threading.Timer(_IDLE_SECONDS, self._expire, [process])
                self._idle[process] = timer
                timer.daemon = True
                timer.start()
        if not is_kept:
            process.end()
        return future.result()

    def _take(self, call: Call) -> _Process:
        with self._lock:
            # One that has run nobody's code yet can serve anybody's.
            for user_code in (call.user_code, ""):
                for process in self._idle:
                    if (process.user_code, process.setup) == (user_code, call.setup):
                        self._idle.pop(process).cancel()
                        process.user_code = call.user_code
                        return process
            most = _MAX_SPARE if _has_room() else 0
            surplus = list(self._idle)[:1] if len(self._idle) > most else []
        for process in surplus:
            self._expire(process)
        return _Process(call)

    def _expire(self, process: _Process) -> None:
        with self._lock:
            timer = self._idle.pop(process, None)
        if timer:
            timer.cancel()
            process.end()

    def close(self) -> None:
        """Idle processes end now, and busy ones at their next look."""
        with self._lock:
            idle, self._is_closed = list(self._idle), True
        with ThreadPoolExecutor() as threads:
            list(threads.map(self._expire, idle))


def new_process(setup: Mapping[str, str] | None = None) -> Child:
    """Start a worker process with these environment variables of `numerical_setup`."""
    child = Child(worker_environment(setup))
    child.submit(repair_compile_cache)
    return child


def execute(call: Call) -> Answer:
    """Run a job in a worker. It is unpickled only here, as that may import JAX."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return mapped(call.files[place])

    try:
        function, arguments = Unpickler(io.BytesIO(call.pickled)).load()
        output: Arrays = function(*arguments, *call.inputs)
    except (Exception, SystemExit) as error:
        return _describe_failure(error)
    return output


class Memory(NamedTuple):
    """The bytes that this process may use, and those of them that are free now."""

    total: float
    free: float


def memory() -> Memory:
    """Measure this machine's memory, or its container's if that has less."""
    system = psutil.virtual_memory()
    total, free = system.total, system.available
    for place, limit_file, use_file, cached in _CGROUPS:
        folder = _CONTAINER / place
        try:
            limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
            lines = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        except (OSError, ValueError):  # no container, or no limit
            continue
        total, free = min(total, limit), min(free, limit - used + int(lines.get(cached, 0)))
    return Memory(total, free)


def cores() -> int:
    """Count the cores that this process may use."""
    from joblib import cpu_count  # It heeds a container's quota.

    return int(cpu_count())


def worker_environment(setup: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return a worker's variables: this process's, one thread by default, and a job's `setup`."""
    defaults = {
        "PJRT_NPROC": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
        # With a size limit JAX also locks the cache, which workers share.
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**30),
    }
    inherited = {name: text for name, text in os.environ.items() if not is_numerical_setup(name)}
    # Never a cache of the user's own, since entries are deleted from this one.
    cache = {"JAX_COMPILATION_CACHE_DIR": str(compiled_folder())}
    return {**defaults, **inherited, **cache, **(setup or numerical_setup())}


def compiled_folder() -> Path:
    """Return where compiled code is cached: never in a result folder, which may be sent on."""
    cache = os.environ.get("MITHRIDATE_CACHE") or user_cache_dir("mithridate")
    return Path(cache, "compiled").absolute()


def repair_compile_cache() -> None:
    """Remove half-written entries now, and any that JAX later finds that it cannot read.

    JAX itself never gets over an entry that was cut short.
    """
    folder = compiled_folder()
    # JAX writes an entry's time after the entry, and fails on every later write if that is missing.
    with suppress(OSError), FileLock(folder / ".lockfile", timeout=10):
        names = {path.name for path in folder.iterdir()}
        for name in names:
            if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
                (folder / name).unlink()
    show = warnings.showwarning

    def show_or_mend(message: Warning | str, *place: Any) -> None:
        if not (found := _UNREADABLE.match(str(message))):
            return show(message, *place)
        with suppress(OSError):
            for entry in folder.glob(f"{glob.escape(found[1])}-*-cache"):
                entry.unlink()
        return None

    warnings.showwarning = show_or_mend  # type: ignore[assignment]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: dict[Path, int] = {}

    def persistent_id(self, value: object) -> int | None:
        if type(value) is not np.ndarray or value.dtype.hasobject or value.nbytes < LARGE_BYTES:
            return None
        return self.files.setdefault(file_of(value), len(self.files))


def _describe_failure(error: BaseException) -> Failed:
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


KILLED = Failed("its worker was killed by SIGKILL, perhaps for lack of memory")


def _has_room() -> bool:
    return memory().free > 4 * WORKER_BYTES
