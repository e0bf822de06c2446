"""A real Dask scheduler and worker processes, on loopback."""

import json
import os
import signal

import pytest

LOOPBACK = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"


@pytest.fixture
def cluster(sweep):
    """A scheduler, and a run on it that has read its files and is waiting for workers."""
    announcement = sweep.folder / "scheduler.json"
    scheduler = sweep.spawn(f"dask scheduler {LOOPBACK} --port 0 --scheduler-file", announcement)
    sweep.wait_for(lambda: announcement.exists() and announcement.read_text().endswith("}"))
    address = json.loads(announcement.read_text())["address"]
    run = sweep.start("--cluster", address)
    sweep.wait_for(lambda: "no workers" in run.errors() or run.poll() is not None)
    return scheduler, address, run


def test_a_cluster_gives_the_local_numbers_though_a_worker_is_killed(
    sweep, cluster, unbroken, tmp_path_factory
):
    _, address, run = cluster
    # Workers need no shared disk.
    (sweep.folder / "policy.py").unlink()
    (sweep.folder / "traffic.npz").unlink()
    (sweep.folder / "hold").touch()
    command = f"dask worker {address} {LOOPBACK} --nthreads 1 --no-nanny"
    workers = {sweep.spawn(command, cwd=tmp_path_factory.mktemp("worker")).pid for _ in range(2)}

    victim = sweep.held_worker()
    assert victim in workers
    os.kill(victim, signal.SIGKILL)
    (sweep.folder / "hold").unlink()

    assert sweep.finish(run) == unbroken
    assert {process for _, process in sweep.started()} == workers
    assert len(sweep.started()) > 6


def test_a_lost_scheduler_ends_the_run_with_a_reason(sweep, cluster):
    scheduler, _, run = cluster
    scheduler.kill()
    [failure] = sweep.finish(run, status=1)["failures"]
    assert "stopped answering" in failure["error"]
