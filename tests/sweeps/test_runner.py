"""The runner, the store and the result folder, on toy jobs that need no JAX."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mithridate import InputError
from mithridate.experiments.executors import Workers, open_workers
from mithridate.experiments.folder import read_folder, seal, write_folder
from mithridate.experiments.jobs import Findings, Job
from mithridate.experiments.progress import Mark, seconds_left
from mithridate.experiments.runner import run_jobs
from mithridate.experiments.store import JobStore
from mithridate.experiments.worker import execute


def toy_job(number, needs=(), fault=None):
    def add(*outputs):
        if fault == "raise":
            raise ZeroDivisionError("on purpose")
        if fault == "crash":
            os._exit(3)
        return {"total": np.array(number + sum(output["total"] for output in outputs))}

    return Job(f"job {number}", "bandits", {"number": number}, add, needs=tuple(needs))


def run_in_threads(jobs, store, slots=2):
    with ThreadPoolExecutor(slots) as threads:
        return run_jobs(jobs, store, Workers(threads, lambda: slots, remote=False), quiet=True)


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


def test_a_crash_costs_only_its_own_job(tmp_path):
    jobs = [toy_job(0, fault="crash"), toy_job(1)]
    with open_workers(1, None) as workers:
        [failure] = run_jobs(jobs, JobStore(tmp_path), workers, quiet=True)
    assert failure.job == "job 0"
    assert "its worker died" in failure.error
    assert list(JobStore(tmp_path)) == [jobs[1].key]


def test_a_stored_job_cut_short_or_altered_is_never_misread(tmp_path):
    store = JobStore(tmp_path)
    store.put("key", {"total": np.arange(20)})
    whole = (tmp_path / "key.npz").read_bytes()
    for at in range(len(whole)):
        (tmp_path / "key.npz").write_bytes(whole[:at])
        assert "key" not in store
        (tmp_path / "key.npz").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        if "key" in store:
            np.testing.assert_equal(store["key"], {"total": np.arange(20)})


def test_a_slow_start_does_not_inflate_the_time_left():
    marks = [Mark(0, 0), Mark(30, 1), Mark(30.1, 2), Mark(32.1, 3), Mark(34.1, 4)]
    assert seconds_left(marks[:3], cost=10) is None
    assert seconds_left(marks, cost=10) == pytest.approx(12)


def test_a_worker_with_other_code_refuses_the_job():
    assert "another version" in execute(b"", "bandits", expected_version="other")


def test_a_result_folder_reads_back_as_written(tmp_path):
    table = pd.DataFrame({"learner": ["=1+1", "<b>"], "regret": [1.5, np.nan]})
    summary = {"domain": "bandits", "interval": np.array([np.nan, 2.0])}
    folder = tmp_path / "it's [odd]*"
    write_folder(seal(Findings(summary, {"runs": table}, {"maps/a.toml": b"x"})), folder)
    found = read_folder(folder)
    assert found.summary["interval"] == [None, 2.0]
    assert found.files == {"maps/a.toml": b"x"}
    pd.testing.assert_frame_equal(found.tables["runs"], table)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format_version": 99}, "upgrade Mithridate"),
        ({"files": ["../elsewhere"]}, "lies outside it"),
        ({"tables": ["missing"]}, "damaged results"),
    ],
)
def test_a_bad_result_folder_is_refused(changes, words, tmp_path):
    summary = {"format_version": 1, "tables": [], "files": []} | changes
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match=words):
        read_folder(tmp_path)
