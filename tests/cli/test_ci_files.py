"""summary.md and junit.xml."""

import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt

import mithridate

pytestmark = pytest.mark.usefixtures("in_this_process")

NAME = "<b>|\"*x*\" & 'y'"
POLICY = """
class Counts:
    def __init__(self, n_arms, fails=False):
        self.weight, self.fails = 1.0, fails
    def choose(self, contexts):
        return int((self.weight * contexts[:, 0]).argmax())
    def update(self, contexts, arm, reward):
        self.weight += 0.1 * (reward - 0.5) * (1 / (not self.fails))
"""
AUDIT = "audit --data traffic.npz --attack early-flip --monitor none --budget 5%"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setattr("mithridate.result.render_html", lambda page: "")
    (tmp_path / "own.py").write_text(POLICY)
    contexts = np.random.default_rng(0).uniform(size=(200, 3, 1))
    np.savez(tmp_path / "traffic.npz", contexts=contexts, probabilities=contexts[..., 0])


@pytest.mark.parametrize(
    ("options", "status", "outcome"),
    [
        ("--fail-over 25% --seeds 5", 0, []),
        ("--fail-over 25% --reward-range -99:99 --seeds 5", 3, ["failure"]),
        ("--fail-over 25% --seeds 2 --delay 200", 4, ["error"]),
        ("--fail-over 25% --seeds 1", 4, ["error"]),
        ("--fail-over 25% --seeds 1 --no-strict", 0, ["skipped"]),
        ("--seeds 2", 0, ["skipped"]),
    ],
)
def test_both_files_agree_with_the_exit_status_and_keep_a_name_as_text(
    options, status, outcome, command
):
    done = command(f"{AUDIT} {options} --out out --learner", f"{NAME}=own.py:Counts")
    assert done.status == status, done.out
    [suite] = ElementTree.parse("out/junit.xml").getroot()
    [case] = suite.iter("testcase")
    assert (case.get("classname"), case.get("name")) == (NAME, "reward")
    assert [child.tag for child in case] == outcome
    counts = [int(suite.get(key)) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == [1, *map(outcome.count, ("failure", "error", "skipped"))]

    tokens = MarkdownIt().enable("table").parse(Path("out/summary.md").read_text("utf-8"))
    pieces = [child for token in tokens for child in token.children or []]
    assert {piece.type for piece in pieces} <= {"text", "strong_open", "strong_close"}
    assert any(NAME in piece.content for piece in pieces)
    gate = mithridate.load("out").summary.get("gate")
    assert pieces[0].content == (f"Mithridate: {gate['status']}" if gate else "Mithridate")


def test_a_failed_job_is_an_error(command):
    assert command(f"{AUDIT} --seeds 1 --learner own.py:Counts,fails=true --out out").status == 1
    cases = {case.get("name"): case for case in ElementTree.parse("out/junit.xml").iter("testcase")}
    assert all(case[0].tag == "error" for case in cases.values())
    assert "own.py, line 8" in cases["jobs"][0].get("message")


@pytest.mark.parametrize("summary", ["PASS", None])
def test_the_documented_workflow_shows_a_summary_with_or_without_a_result(summary, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "guide.md").read_text(encoding="utf-8")
    workflow = yaml.safe_load(page.partition("```yaml")[2].partition("```")[0])
    steps = {step.get("name"): step for step in workflow["jobs"]["audit"]["steps"]}
    if summary:
        (tmp_path / "audit").mkdir()
        (tmp_path / "audit" / "summary.md").write_text(summary)
    shown = tmp_path / "shown"
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(shown)}
    script = steps["Show the summary"]["run"]
    subprocess.run(["bash", "-e", "-c", script], env=os.environ | variables, check=True)
    assert (summary or "without a result") in shown.read_text()
