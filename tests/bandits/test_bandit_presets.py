import tomllib

import pytest

from mithridate.report.bandits import build_page
from mithridate.sweeps import PRESETS, plan_experiment

FIRST_SECTIONS = {
    "regret": "The loss over time",
    "damage": "Where the damage fell",
    "curves": "As the threat grows",
    "weights": "The weights that the tuner chose",
    "attacker": "What the attacker knew",
    "cost": "Time and memory",
}


@pytest.mark.parametrize("name", sorted(path.stem for path in PRESETS.glob("advbandit-*.toml")))
def test_every_preset_plans_in_full_and_runs_at_a_tiny_size(name):
    preset = tomllib.loads((PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    assert plan_experiment(name, {"seeds": 1}, quick=False).jobs
    tiny = {
        "rounds": [40, 60] if isinstance(preset["rounds"], list) else 40,
        "budget": [4, 8] if isinstance(preset["budget"], list) else 8,
        "monitor": "none",
        "seeds": 1,
    }
    study = plan_experiment(name, tiny, quick=True)
    # In this process, where the presets share their compiled code.
    findings = study.summarise({job.key: job.function(*job.arguments) for job in study.jobs})
    rows = findings.summary["results"]
    assert {row["attack"] for row in rows} >= {"none", "advbandit"}
    assert all((row["attacks_used"] > 0) == (row["attack"] != "none") for row in rows)
    page = build_page(findings.summary, findings.tables)
    assert page.sections[0].title == FIRST_SECTIONS[preset.get("focus", "regret")]
    assert page.charts[0].draw().axes[0].has_data()
