"""A real Dask scheduler and worker processes, on loopback."""

import json
import os
import signal
import sys
import time

import numpy as np
import psutil
import pytest

import mithridate
from mithridate.jobs import cluster as on_dask
from mithridate.jobs.job import Job
from mithridate.jobs.runner import JobStore, run_jobs
from mithridate.jobs.workers import Call, open_workers

LOOPBACK = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"

ONE_ARM = """
class One:
    def __init__(self, seed, n_arms, n_features):
        pass
    def choose(self, contexts):
        return ARM
    def update(self, contexts, arm, reward):
        pass
"""


@pytest.fixture
def scheduled(sweep, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "8s")
    announcement = sweep.folder / "scheduler.json"
    scheduler = sweep.spawn(f"dask scheduler {LOOPBACK} --port 0 --scheduler-file", announcement)
    sweep.wait_for(lambda: announcement.exists() and announcement.read_text().endswith("}"))
    return scheduler, json.loads(announcement.read_text())["address"]


@pytest.fixture
def cluster(sweep, scheduled):
    """A scheduler, and a run on it that has read its files and is waiting for workers."""
    scheduler, address = scheduled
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
    host = psutil.Process(victim).ppid()
    assert host in workers
    os.kill(host, signal.SIGKILL)
    (sweep.folder / "hold").unlink()

    assert sweep.finish(run) == unbroken
    assert len({process for _, process in sweep.started()}) == 2
    assert len(sweep.started()) > 6


def test_a_lost_scheduler_ends_the_run_with_a_reason(sweep, cluster):
    scheduler, _, run = cluster
    scheduler.kill()
    [failure] = sweep.finish(run, status=1)["failures"]
    assert "stopped answering" in failure["error"]


def test_a_hung_job_never_blocks_the_cluster(sweep, scheduled):
    _, address = scheduled
    sweep.spawn(f"dask worker {address} {LOOPBACK} --nthreads 1")
    (sweep.folder / "seize").touch()
    abandoned = sweep.start("--cluster", address)
    sweep.held_worker()
    abandoned.kill()
    (sweep.folder / "seize").unlink()

    def hang():
        time.sleep(1_000)

    jobs = [Job("hangs", "bandits", {"n": 0}, hang), Job("ends", "bandits", {"n": 1}, dict)]
    with open_workers(None, address, timeout=8) as workers:
        failures = run_jobs(jobs, JobStore(sweep.folder / "jobs"), workers, quiet=True)
    assert [failure[:2] for failure in failures] == [("hangs", "it ran past --job-timeout 8")]


def test_a_worker_is_sent_large_data_once_and_runs_an_edited_module_anew(
    sweep, scheduled, monkeypatch
):
    _, address = scheduled
    worker = sweep.spawn(f"dask worker {address} {LOOPBACK} --nthreads 1 --no-nanny")
    monkeypatch.syspath_prepend(sweep.folder)
    monkeypatch.setattr(on_dask, "_PIECE_BYTES", 500_000)
    calls, run = [], on_dask.Client.run
    monkeypatch.setattr(on_dask.Client, "run", lambda *a, **k: calls.append(a[1]) or run(*a, **k))
    contexts = np.random.default_rng(0).normal(size=(100, 3, 1_000))
    traffic = {"contexts": contexts, "rewards": np.tile([1, 2, 3], (100, 1))}
    settings = {"attack": "early-flip", "monitor": "none", "seeds": 2, "quiet": True}
    for arm in (0, 1):
        (sweep.folder / "one_arm.py").write_text(ONE_ARM.replace("ARM", str(arm)))
        found = mithridate.audit(traffic, learner="one_arm:One", cluster=address, **settings)
        assert found.frame["reward"][0] == 100 * (arm + 1)
        assert calls.count(on_dask._write) == 3 * (arm + 1)
        assert not psutil.Process(worker.pid).children()
    assert "one_arm" not in sys.modules


def test_a_worker_with_other_code_refuses_the_job():
    call = Call.of(Job("any", "bandits", {}, dict))
    assert "another version" in on_dask._run_on_worker(call, "other", "shelf", None).cause


def test_another_worker_takes_the_job_of_one_that_leaves_as_it_is_sent_data(
    sweep, scheduled, monkeypatch
):
    _, address = scheduled
    command = f"dask worker {address} {LOOPBACK} --nthreads 1 --no-nanny"
    leaving, run = sweep.spawn(command), on_dask.Client.run

    def leave_first(client, function, *arguments, **more):
        if function is on_dask._write and leaving.poll() is None:
            leaving.kill()
            leaving.wait()
            sweep.spawn(command)
        return run(client, function, *arguments, **more)

    monkeypatch.setattr(on_dask.Client, "run", leave_first)
    job = Job("sums", "bandits", {}, lambda values: {"sum": values.sum()}, (np.ones(300_000),))
    with open_workers(None, address) as workers:
        assert not run_jobs([job], store := JobStore(sweep.folder / "jobs"), workers, quiet=True)
    assert (leaving.returncode, store[job.key]["sum"]) == (-signal.SIGKILL, 300_000)
