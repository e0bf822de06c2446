"""The worker's side of a job."""

import os
import pickle
import signal
import threading
import time
import traceback
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_dir

from mithridate.core.errors import InputError
from mithridate.experiments.jobs import Arrays, code_version


def _compiler_flags() -> str:
    flags = "--xla_cpu_multi_thread_eigen=false --xla_cpu_parallel_codegen_split_count=1"
    # This halves the time to compile. Later releases dropped the flag, and abort on seeing it.
    if version("jaxlib").startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"
    return flags


def worker_environment() -> dict[str, str]:
    """One thread a worker, and compiled code kept between runs. The user's own settings win."""
    cache = Path(os.environ.get("MITHRIDATE_CACHE") or user_cache_dir("mithridate"))
    defaults = {
        "PJRT_NPROC": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "XLA_FLAGS": _compiler_flags(),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_COMPILATION_CACHE_DIR": str(cache / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
        # With a size limit JAX also locks the cache, which workers share.
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**30),
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def attach_to_parent(parent: int) -> None:
    """Leave Ctrl-C and stdout to the parent, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)

    def exit_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()


def execute(call: bytes, domain: str, expected_version: str | None) -> Arrays | str:
    """Run a pickled call, and return its output or the text of its failure.

    The call is unpickled here because that imports JAX, which must see the environment first.
    """
    os.environ.update(worker_environment())
    if expected_version not in (None, code_version(domain)):
        return "this worker has another version of Mithridate, JAX, NumPy or scikit-learn"
    try:
        function, arguments = pickle.loads(call)
        output: Arrays = function(*arguments)
    except InputError as error:
        return str(error)
    except (Exception, SystemExit):
        return traceback.format_exc().rstrip()
    return output
