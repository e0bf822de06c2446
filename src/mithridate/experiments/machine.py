"""How many workers this machine, or the container on it, has room for."""

import math
from pathlib import Path
from typing import NamedTuple

import psutil

from mithridate.core.errors import InputError

_CONTAINER = Path("/sys/fs/cgroup")
# For each version of cgroups: its folder, the files of the limit and of the use, and the line of
# memory.stat for cached files, which the system frees when memory is short.
_CGROUPS = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


class Memory(NamedTuple):
    """The bytes that this process may use, and those of them that are free now."""

    total: float
    free: float


def memory() -> Memory:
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
    from joblib import cpu_count  # It heeds a container's quota.

    return int(cpu_count())


def local_workers(count: int | None, job_bytes: float) -> int:
    """As many as were asked for; else one for each core, as far as the free memory goes."""
    total, free = memory()
    if job_bytes > total:
        raise InputError(
            f"one job needs about {job_bytes / 1e9:.1f} GB, and this machine has "
            f"{total / 1e9:.1f} GB; use fewer arms, features or rounds, or a --cluster"
        )
    return count or max(min(cores(), math.floor(free / job_bytes)), 1)
