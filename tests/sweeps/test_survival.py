"""The command, killed, interrupted and given a policy with a bug."""

import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest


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

    resumed = sweep.start("--workers", 1, "--resume")
    assert sweep.finish(resumed) == unbroken
    assert len(sweep.started()) - begun == len(sweep.stored()) - len(whole)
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
    assert "run the same command with --resume" in first.errors()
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


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_that_holds_the_gil_does_not_outlive_the_command(sweep, ending):
    if ending == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux ends a process with its parent")
    (sweep.folder / "seize").touch()
    run = sweep.start()
    worker = psutil.Process(sweep.held_worker())
    run.send_signal(ending)
    sweep.wait_for(lambda: not alive([worker]))


UNRULY = """
import atexit, os, threading, time
import jax, jax.numpy as jnp

os.write(1, b"on import")
atexit.register(lambda: (print("at exit"), os.write(1, b"at exit")))
os.environ["JAX_THREEFRY_PARTITIONABLE"] = "0"
jax.config.update("jax_enable_x64", True)

class Precise:
    def __init__(self, seed, n_arms, n_features):
        threading.Thread(target=time.sleep, args=(1000,)).start()
    def choose(self, contexts):
        assert jnp.asarray(contexts).dtype == "float64"
        return 0
    def update(self, contexts, arm, reward):
        pass
"""


def test_a_learner_that_changes_its_process_harms_neither_the_json_nor_other_jobs(sweep):
    (sweep.folder / "unruly.py").write_text(UNRULY)
    audit = (
        "mithridate audit --data traffic.npz --attack early-flip --monitor none --seeds 1 --json"
    )
    alone = sweep.finish(sweep.spawn(audit, "--learner", "lints", "--out", "alone"))
    learners = "--learner unruly.py:Precise --learner lints --workers 1"
    beside = sweep.finish(sweep.spawn(f"{audit} {learners}"))
    assert beside["results"][2:] == alone["results"]
