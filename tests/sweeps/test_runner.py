"""The runner, the store and the result folder, on toy jobs that need no JAX."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mithridate import InputError
from mithridate.jobs import runner as progress
from mithridate.jobs import workers as machine
from mithridate.jobs.job import Job
from mithridate.jobs.runner import JobStore, ProgressPoint, run_jobs, seconds_left
from mithridate.jobs.workers import Workers, execute, open_workers


def toy_job(number, needs=(), fault=None):
    def add(*outputs):
        if fault == "raise":
            raise ZeroDivisionError("on purpose")
        if fault == "crash":
            os._exit(3)
        if fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "hang":
            time.sleep(1_000)
        return {"total": np.array(number + sum(output["total"] for output in outputs))}

    return Job(f"job {number}", "bandits", {"number": number}, add, needs=tuple(needs))


def run_in_threads(jobs, store, slots=2):
    with ThreadPoolExecutor(slots) as threads:
        return run_jobs(jobs, store, Workers(partial(threads.submit, execute), lambda: slots), True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sets(st.integers(0, 7)), st.booleans()), max_size=8), st.integers(1, 3)
)
def test_a_failure_stops_exactly_the_jobs_that_need_it(tmp_path_factory, graph, slots):
    jobs, totals, failed = [], {}, []
    for number, (earlier, fails) in enumerate(graph):
        needs = [jobs[at] for at in sorted(earlier) if at < number]
        jobs.append(toy_job(number, needs, "raise" if fails else None))
        if all(need.key in totals for need in needs):
            if fails:
                failed.append(jobs[-1].label)
            else:
                totals[jobs[-1].key] = number + sum(totals[need.key] for need in needs)
    store = JobStore(tmp_path_factory.mktemp("jobs"))
    assert [failure.job for failure in run_in_threads(jobs, store, slots)] == failed
    assert {key: output["total"] for key, output in store.items()} == totals


def test_a_crash_or_a_hang_costs_only_its_own_job_and_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SLOW_SECONDS", 2)
    jobs = [toy_job(n, fault=fault) for n, fault in enumerate(["crash", "segfault", "hang", None])]
    with open_workers(2, timeout=8) as workers:
        failures = run_jobs(jobs, JobStore(tmp_path), workers, quiet=False)
    assert [failure[:2] for failure in failures] == [
        ("job 0", "its worker died with exit status 3"),
        ("job 1", "its worker died of SIGSEGV"),
        ("job 2", "it ran past --job-timeout 8"),
    ]
    assert list(JobStore(tmp_path)) == [jobs[3].key]
    lines = capsys.readouterr().err.splitlines()
    assert any(line.startswith("Running for") and line.endswith("job 2") for line in lines)


def test_only_jobs_of_the_same_users_code_share_a_process_and_large_arrays_are_mapped(tmp_path):
    def look(values):
        owner = values.base
        return {"pid": np.array(os.getpid()), "path": np.array(str(owner.filename))}

    large = np.arange(300_000.0)
    jobs = [
        Job(str(n), "bandits", {"n": n}, look, (large,), user_code=user_code)
        for n, user_code in enumerate(["mine", "theirs", "mine", "theirs", ""])
    ]
    store = JobStore(tmp_path)
    with open_workers(1) as workers:
        assert not run_jobs(jobs, store, workers, quiet=True)
    a, b, c, d, e = (int(store[job.key]["pid"]) for job in jobs)
    assert a == c != b == d
    assert e not in (a, b)
    [file] = {str(store[job.key]["path"]) for job in jobs}
    np.testing.assert_array_equal(np.load(file), large)


def test_memory_bounds_the_default_workers_and_refuses_what_cannot_fit(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: (8e9, 7e9))
    monkeypatch.setattr(machine, "cores", lambda: 16)
    assert [machine.local_workers(None, size) for size in (1e8, 3e9, 7.5e9)] == [16, 2, 1]
    assert machine.local_workers(5, 3e9) == 5
    with pytest.raises(InputError, match=r"needs about 9\.0 GB, and this machine has 8\.0"):
        machine.local_workers(None, 9e9)


def test_a_stored_job_cut_short_or_altered_is_never_misread(tmp_path):
    store = JobStore(tmp_path)
    store.put("key", {"total": np.arange(20)})
    whole = (tmp_path / "key.npz").read_bytes()
    for at in range(len(whole)):
        (tmp_path / "key.npz").write_bytes(whole[:at])
        assert "key" not in JobStore(tmp_path)
        (tmp_path / "key.npz").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        if "key" in (store := JobStore(tmp_path)):
            np.testing.assert_equal(store["key"], {"total": np.arange(20)})


def test_a_slow_start_does_not_inflate_the_time_left():
    marks = [
        ProgressPoint(0, 0),
        ProgressPoint(30, 1),
        ProgressPoint(30.1, 2),
        ProgressPoint(32.1, 3),
        ProgressPoint(34.1, 4),
    ]
    assert seconds_left(marks[:3], cost=10) is None
    assert seconds_left(marks, cost=10) == pytest.approx(12)


def test_what_a_container_already_uses_is_not_free(tmp_path, monkeypatch):
    files = {"max": "9000", "current": "7000", "stat": "anon 6000\ninactive_file 500"}
    for name, text in files.items():
        (tmp_path / f"memory.{name}").write_text(text)
    monkeypatch.setattr(machine, "_CONTAINER", tmp_path)
    assert machine.memory() == (9000, 2500)


@pytest.mark.parametrize("leaves_the_group", [False, True])
def test_a_job_whose_worker_dies_fails_at_once_and_its_helper_ends(leaves_the_group, tmp_path):
    def fork_and_die():
        if (helper := os.fork()) == 0:
            if leaves_the_group:
                os.setsid()
            time.sleep(1_000)
        (tmp_path / "helper").write_text(str(helper))
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)

    with open_workers(1, timeout=60) as workers:
        jobs = [Job("forks", "bandits", {}, fork_and_die)]
        [failure] = run_jobs(jobs, JobStore(tmp_path), workers, quiet=True)
    assert "killed by SIGKILL" in failure.error
    with suppress(psutil.NoSuchProcess):
        helper = psutil.Process(int((tmp_path / "helper").read_text()))
        if leaves_the_group:
            helper.kill()
        deadline = time.monotonic() + 30
        while helper.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
