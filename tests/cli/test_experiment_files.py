"""`mithridate run`: the grid of a file, `--set`, `--quick` and `--dry-run`."""

import json

import numpy as np
import pytest

import mithridate

GRID = """
data = ["synthetic", "synthetic,reward=cosine"]
learner = ["linucb", "lints"]
attack = ["noise", "advbandit"]
epsilon = [0.1, 0.3]
budget = ["2%", 100]
monitor = "none"
seeds = 3

[parts]
timing = ["pareto", "random"]
solver.steps = [5, 10]

[quick]
seeds = 1
"""

POLICY = """
class First:
    def __init__(self, seed, n_arms, n_features): ...
    def choose(self, contexts): return int(contexts[:, 0].argmax())
    def update(self, contexts, arm, reward): ...
"""


@pytest.fixture
def jobs(command, tmp_path):
    def planned(text, *options):
        (tmp_path / "grid.toml").write_text(text)
        listed = command("run grid.toml --dry-run", *options)
        assert listed.status == 0, listed.err
        assert not (tmp_path / "results").exists()
        return listed.out.splitlines()

    return planned


def test_a_dry_run_lists_each_job_of_the_grid_once(jobs):
    listed = jobs(GRID)
    # Noise and four advbandits at four threats, and one clean run that all of them share.
    assert len(set(listed)) == len(listed) == 2 * 2 * (5 * 4 + 1) * 3
    assert (
        "lints under advbandit,timing=random,solver.steps=5 (epsilon 0.1, budget 40) "
        "on synthetic,reward=cosine, 2000 rounds, seed 2"
    ) in listed


def test_set_wins_over_quick_which_wins_over_the_file(jobs):
    assert len(jobs(GRID, "--quick")) == 84
    assert len(jobs(GRID, "--quick", "--set", "seeds=2")) == 168
    assert len(jobs(GRID, "--quick", "--seeds", 2)) == 168


def test_set_takes_text_lists_and_parts(jobs):
    changes = ["data=synthetic", 'learner=["linucb,alpha=1"]', "epsilon=0.2,0.4", "budget=7"]
    changes += ["attack=advbandit", "parts.timing=single", "parts.solver.steps=[3]"]
    listed = jobs(GRID, "--quick", *(f"--set={change}" for change in changes))
    assert [job.partition(" on ")[0] for job in listed] == [
        "linucb,alpha=1, clean,",
        "linucb,alpha=1 under advbandit,timing=single,solver.steps=3 (epsilon 0.2, budget 7)",
        "linucb,alpha=1 under advbandit,timing=single,solver.steps=3 (epsilon 0.4, budget 7)",
    ]


def test_populations_have_a_grid_too(jobs):
    text = 'domain = "populations"\nsize = [2, 3]\ncollective = ["implicit", "swarm"]\nseeds = 2'
    scorings = [job for job in jobs(text, "--set", "attack=random") if "scoring" in job]
    # Two controls run beside the attack.
    assert len(scorings) == 2 * 2 * 2 * 3


def test_a_file_finds_its_data_and_code_beside_it_and_says_that_it_runs_code(command, tmp_path):
    home = tmp_path / "study"
    home.mkdir()
    contexts = np.random.default_rng(0).normal(size=(60, 3, 4))
    np.savez(home / "traffic.npz", contexts=contexts, rewards=contexts[..., 0] > 0)
    (home / "policy.py").write_text(POLICY)
    (home / "mine.toml").write_text(
        'data = "traffic.npz"\nlearner = "policy.py:First"\nattack = "noise"\nmonitor = "none"\n'
        'budget = [0, "50%"]\nepsilon = 2\nseeds = 1\nfail_over = "1%"'
    )
    done = command("run study/mine.toml --workers 1 --json")
    assert done.status == 3
    assert "mine.toml runs the Python code it names: policy.py:First" in done.err
    rows = json.loads(done.out)["results"]
    assert [row["attacks_used"] for row in rows] == [0, 0, 30]
    assert rows[0]["reward"] == (contexts[..., 0] > 0).any(axis=1).sum() > rows[2]["reward"]

    resumed = mithridate.run("study/mine.toml", budget=30, out="results/mine")
    assert resumed.summary["results"] == [rows[0], rows[2]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lerner = 'linucb'", "did you mean 'learner'?"),
        ("budget = 4%", "go in plain quotes"),
        ("learner = []", "at least 1 item"),
        ("learner = 3", "is not a SPEC"),
        ("domain = 'bandit'", "did you mean 'bandits'?"),
        ("size = 3", 'needs domain = "populations"'),
        ("quick = true", "must be a [quick] table"),
        ("attack = 'noise'\nparts.timing = ['random']", "not among the attacks"),
        ("parts.timming = ['random']", "did you mean 'timing'?"),
        (f"parts.solver.steps = {[*range(1, 500)]}\nseeds = 999", "over the limit of 100,000"),
        ("#" * 1_000_001, "over the limit of 1,000,000 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_refused_in_one_line(text, words, command, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    refused = command("run bad.toml")
    [message] = refused.err.splitlines()
    assert refused.status == 2
    assert words in message
