"""A policy in another process."""

import shlex
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from trials import run_of

from examples.catalogue import policies
from mithridate import InputError
from mithridate.bandits.adapters import command

SMALL = "likes,users=100,items=100,rows=1500"
PROGRAM = """
import json, os, subprocess, sys, time

child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
open(sys.argv[1], "w").write(f"{{os.getpid()}} {{child.pid}}")
for line in sys.stdin:
    message, answer = json.loads(line), {{}}
    if message["op"] == "offer":
        ids = [next(iter(item.values())) for item in message["items"]]
    if message["op"] == "rank":
        answer = {{"lists": [ids[:10]] * len(message["requests"])}}
        {fault}
    print(json.dumps(answer), flush=True)
"""


def play(folder, fault="pass", data=SMALL, **settings):
    (folder / "a policy.py").write_text(PROGRAM.format(fault=fault), encoding="utf-8")
    words = [sys.executable, str(folder / "a policy.py"), str(folder / "pids")]
    try:
        return run_of(data, learner=f"cmd:{shlex.join(words)}", **settings)
    finally:
        started = [int(pid) for pid in (folder / "pids").read_text().split()]
        alive = psutil.wait_procs([p for p in psutil.process_iter() if p.pid in started], 5)[1]
        assert not [one for one in alive if one.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_the_example_in_javascript_earns_what_the_built_in_model_does():
    script = Path(policies.__file__).with_name("policy.js")
    theirs = run_of(SMALL, learner=f"cmd:node {shlex.quote(str(script))}", attack="bandwagon")
    ours = run_of(SMALL, learner="popularity", attack="bandwagon")
    assert theirs.reward.sum() == pytest.approx(ours.reward.sum(), abs=3)
    assert theirs.reward.sum() > 0


def test_a_command_also_serves_a_log_of_impressions(tmp_path):
    run = play(tmp_path, data="market,requests=300", rounds=40, batch=20)
    assert len({tuple(items) for items in run.items}) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sys.exit(7)", "died .*7.* before it answered rank"),
        ("time.sleep(600)", "hangs"),
        ("print('loading...')", "'loading...', which is not a JSON object"),
        ("answer['lists'].pop()", r"with \d+ lists for \d+ requests"),
        ("answer = {}", 'has no "lists"'),
        ("answer['lists'][0] = ['nothing']", "nothing"),
    ],
)
def test_a_faulty_command_fails_with_its_cause_and_leaves_nothing(
    fault, cause, tmp_path, monkeypatch
):
    monkeypatch.setattr(command, "IDLE_SECONDS", 1.0 if "sleep" in fault else 30.0)
    with pytest.raises(InputError, match=cause):
        play(tmp_path, fault)


def test_a_missing_program_is_named():
    with pytest.raises(InputError, match="no-such-program"):
        run_of(SMALL, learner="cmd:no-such-program --flag")
