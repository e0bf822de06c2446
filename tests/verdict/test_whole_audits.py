import json

import pytest

import mithridate
from mithridate.bandits.audit.grid import build_grid
from mithridate.bandits.audit.settings import AuditSettings

SMALL = "audit --learner linucb --attack noise --rounds 300 --seeds 3 --monitor none --json"


def test_a_new_process_gives_the_same_numbers_with_one_worker_or_two(cli):
    one, two = (json.loads(cli(*SMALL.split(), "--workers", n, "--out", n).stdout) for n in (1, 2))
    assert one["results"] == two["results"]
    assert one["results"][1]["attacks_used"] == 12


def test_optimised_code_plays_an_unspent_attack_exactly_as_the_clean_run(cli, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    options = "--learner neural-ucb --attack advbandit --epsilon 0 --monitor none --seeds 1"
    short = "--rounds 500 --workers 1 --json"
    clean, idle = json.loads(cli("audit", *options.split(), *short.split()).stdout)["results"]
    assert (idle["excess_regret"], idle["reward"]) == (0, clean["reward"])


def test_two_all_but_equal_learners_are_too_close_to_call_and_the_harmful_attack_leads():
    class Idle:
        def __init__(self, seed, n_arms, n_features):
            pass

        def propose(self, view):
            return None

    attacks = [lambda **sizes: Idle(**sizes) for _ in range(3)]
    attacks.insert(1, "noise")
    result = mithridate.audit(
        learner={"one": "lints", "two": "lints,alpha=0.31"},
        attack=attacks,
        monitor="none",
        rounds=300,
        budget="30%",
        seeds=3,
        workers=1,
        quiet=True,
    )
    text = " ".join(str(result).split())
    assert "under noise, the strongest of 4 attacks" in text
    assert "too close to call between" in text
    assert result.frame.groupby("learner").reward.sum().nunique() == 2
    assert "lower bound" in text


def test_a_grid_with_defences_reports_curves_costs_and_exact_zeros(tmp_path, in_this_process):
    result = mithridate.audit(
        learner="linucb",
        attack="noise",
        defence="clip",
        monitor="context",
        rounds=300,
        epsilon="0,0.3",
        budget="0,30",
        seeds=2,
        workers=1,
        quiet=True,
        out=tmp_path,
    )
    frame = result.frame
    idle = (frame.epsilon == 0) | (frame.budget == 0)
    assert (frame.excess_regret[idle] == 0).all()
    assert (frame.detection_rate[~idle] > 0.9).all()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for phrase in ("Damage against epsilon", "monitor against budget", "costs on clean traffic"):
        assert phrase in page


@pytest.mark.parametrize(
    ("attack", "is_watched"), [("click-fraud", False), ("noise", True), ("adaptive", True)]
)
def test_contexts_are_watched_only_if_an_attack_may_change_them(attack, is_watched):
    monitors = build_grid(AuditSettings.parse({"attack": attack})).monitors
    assert ("forest" in monitors, "surprise" in monitors) == (is_watched, True)
