"""How a worker process is set up."""

import os
from collections.abc import Mapping

from mithridate.experiments.compile_cache import compiled_folder
from mithridate.experiments.identity import is_numerical_setup, numerical_setup


def worker_environment(setup: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's variables, with one thread unless they say otherwise, and a job's `setup`."""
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
