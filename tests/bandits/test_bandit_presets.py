import tomllib

import arena
import jax
import pytest
from trials import run_of

from mithridate.api import PRESETS, plan_experiment
from mithridate.bandits import compiled
from mithridate.jobs.settings import as_list
from mithridate.papers.advbandit import ABLATIONS
from mithridate.report import build_page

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


class _TracedError(Exception):
    pass


@every_preset
def test_the_parts_of_every_attack_of_a_preset_fit_together(name, monkeypatch):
    """Traced at the paper's settings, which finds a wrong shape without the time to compile."""
    advance = compiled._advance

    def trace(attack, problem, progress, *rest):
        after = advance.eval_shape(attack, problem, progress, *rest)
        assert after == jax.eval_shape(lambda state: state, progress)
        assert after.change.shape == arena.CONTEXTS.shape[1:]
        raise _TracedError

    monkeypatch.setattr(compiled, "_advance", trace)
    monkeypatch.setattr(compiled, "_starting_state", compiled._starting_state.eval_shape)
    attacks = plan_experiment(name, {"seeds": 1}, quick=False).grid.attacks
    for attack in (attack for label, attack in attacks.items() if label != "none"):
        with pytest.raises(_TracedError):
            run_of(arena.TRAFFIC, attack=attack, **arena.LIMITS)


@pytest.mark.parametrize("quick", [False, True])
@every_preset
def test_a_preset_has_every_reading_of_the_variants_that_it_has(name, quick):
    grid = plan_experiment(name, {"seeds": 1}, quick).grid
    for variant in ABLATIONS.get(grid.settings.claims, ()):
        held = {attack in grid.attacks for attack in variant.attacks.values()}
        assert held == {True} or (quick and held == {False})


@every_preset
def test_every_preset_runs_at_a_tiny_size(name):
    preset = tomllib.loads((PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    sweeps = {axis: isinstance(preset[axis], list) for axis in ("rounds", "budget", "learner")}
    # Each combination compiles anew, so a sweep leaves its baselines to Figure 1's preset.
    last = [] if any(sweeps.values()) else as_list(preset["attack"])[-1:]
    # The paper's attacker watches a whole window first, so that must be shorter than the run.
    attacks = {
        name: f"{name.replace('window=400', 'window=10')},surrogate.steps=2"
        for name in ["advbandit", *last]
    }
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
    assert {claim["verdict"] for claim in findings.summary["claims"]} <= {"not testable here"}
    *redrawn, claims = page.sections[-1].blocks
    assert redrawn
    assert "verdict" in claims.columns
