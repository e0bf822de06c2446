import tomllib

import pytest

import mithridate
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
def test_every_preset_plans_in_full_and_runs_at_a_tiny_size(name, tmp_path, monkeypatch):
    preset = tomllib.loads((PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    assert plan_experiment(name, {}, quick=False).jobs
    tiny = {
        "rounds": [40, 60] if isinstance(preset["rounds"], list) else 40,
        "budget": [4, 8] if isinstance(preset["budget"], list) else 8,
    }
    # At this size nearly all the time goes on compiling.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    result = mithridate.run(name, quick=True, seeds=1, workers=1, quiet=True, out=tmp_path, **tiny)
    frame = result.frame
    assert set(frame.attack) >= {"none", "advbandit"}
    assert (frame.attacks_used == frame.budget).all()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"<h2>{FIRST_SECTIONS[preset.get('focus', 'regret')]}</h2>" in page
