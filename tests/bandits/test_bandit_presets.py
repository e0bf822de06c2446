import tomllib

import jax
import pytest

from mithridate.bandits.engine import lineup
from mithridate.bandits.engine.drivers.compiled import play_block
from mithridate.bandits.learners import LEARNERS
from mithridate.experiments.settings import as_list
from mithridate.report import build_page
from mithridate.sweeps import PRESETS, plan_experiment

FIRST_SECTIONS = {
    "regret": "The loss over time",
    "damage": "Where the damage fell",
    "curves": "As the threat grows",
    "weights": "The weights that the tuner chose",
    "attacker": "What the attacker knew",
    "cost": "Time and memory",
}

every_preset = pytest.mark.parametrize(
    "name", sorted(path.stem for path in PRESETS.glob("advbandit-*.toml"))
)


@every_preset
def test_the_parts_of_every_attack_of_a_preset_fit_together(name, arena, monkeypatch):
    """Traced at the paper's settings, which finds a wrong shape without the time to compile."""
    study = plan_experiment(name, {"seeds": 1}, quick=False)
    monkeypatch.setattr(lineup, "starting_state", lineup.starting_state.eval_shape)
    monkeypatch.setattr(jax, "device_put", lambda run: run)
    for attack in study.grid.attacks.values():
        players = arena.lineup(LEARNERS["linucb"], attack)
        before = jax.eval_shape(lambda run: run, players.driver.run)
        after, records, _ = play_block.eval_shape(players.game(), before, arena.draws, 0, 120)
        assert after == before
        assert records.shown.contexts.shape[1:] == arena.contexts.shape[1:]


@every_preset
def test_every_preset_runs_at_a_tiny_size(name):
    preset = tomllib.loads((PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    sweeps = {axis: isinstance(preset[axis], list) for axis in ("rounds", "budget", "learner")}
    # Each combination compiles anew, so a sweep leaves its baselines to Figure 1's preset.
    last = [] if any(sweeps.values()) else as_list(preset["attack"])[-1:]
    attacks = [f"{attack},surrogate.steps=2" for attack in dict.fromkeys(["advbandit", *last])]
    tiny = {
        "attack": attacks,
        "rounds": [40, 60] if sweeps["rounds"] else 40,
        "budget": [4, 8] if sweeps["budget"] else 8,
        "learner": preset["learner"][-3:] if sweeps["learner"] else "linucb",
        "monitor": "none",
        "seeds": 1,
    }
    study = plan_experiment(name, tiny, quick=True)
    # In this process, where the presets share their compiled code.
    findings = study.summarise({job.key: job.function(*job.arguments) for job in study.jobs})
    rows = findings.summary["results"]
    assert {row["attack"] for row in rows} == {"none", *attacks}
    assert all((row["attacks_used"] > 0) == (row["attack"] != "none") for row in rows)
    page = build_page(findings.summary, findings.tables)
    assert page.sections[0].title == FIRST_SECTIONS[preset.get("focus", "regret")]
    assert page.charts[0].draw().axes[0].has_data()
