"""The command, killed, interrupted and given a policy with a bug."""

import os
import signal
from contextlib import suppress

import psutil


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def test_a_killed_sweep_resumes_and_redoes_only_what_it_lacks(sweep, unbroken):
    (sweep.folder / "hold").touch()
    killed = sweep.start()
    sweep.held_worker()
    workers = psutil.Process(killed.pid).children(recursive=True)
    killed.kill()
    sweep.wait_for(lambda: not alive(workers))
    (sweep.folder / "hold").unlink()

    truncated, *whole = sweep.stored()
    truncated.write_bytes(truncated.read_bytes()[:300])
    written = [path.stat().st_mtime_ns for path in whole]
    begun = len(sweep.started())
    assert 0 < len(whole) < 5

    resumed = sweep.start()
    assert sweep.finish(resumed) == unbroken
    assert len(sweep.started()) - begun == 6 - len(whole)
    assert [path.stat().st_mtime_ns for path in whole] == written
    assert f"{len(whole)} of 6 jobs are already done" in resumed.errors()


def test_a_second_run_is_refused_and_ctrl_c_leaves_no_workers(sweep):
    (sweep.folder / "hold").touch()
    first = sweep.start()
    worker = psutil.Process(sweep.held_worker())
    helpers = psutil.Process(first.pid).children(recursive=True)

    second = sweep.start()
    assert second.wait(timeout=300) == 2
    assert "another run is using" in second.errors()

    os.killpg(first.pid, signal.SIGINT)
    assert first.wait(timeout=300) == 130
    assert not alive([worker])
    sweep.wait_for(lambda: not alive(helpers))
    assert "Traceback" not in first.errors()
    assert sweep.stored()


def test_two_failures_keep_the_other_four_jobs(sweep):
    (sweep.folder / "raise").touch()
    run = sweep.start()
    summary = sweep.finish(run, status=1)
    assert len(sweep.stored()) == 4
    assert len(summary["failures"]) == 2
    assert [row["seeds"] for row in summary["results"]] == [2, 2]
    assert run.errors().count('policy.py", line') == 2
    assert run.errors().count("""raise KeyError("the policy's own bug")""") == 2
