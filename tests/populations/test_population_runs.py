"""Whole experiments: rows, reports, resuming and presets."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import mithridate
from mithridate import InputError
from mithridate.api import plan_experiment
from mithridate.cli import app
from mithridate.jobs.runner import distinct_jobs
from mithridate.populations.analysis import judge_claims, list_warnings
from mithridate.populations.api import PopulationSettings
from mithridate.populations.attacks import ATTACKS
from mithridate.populations.attacks.encoders import ENCODERS
from mithridate.populations.combinations import combine
from mithridate.report import build_page
from mithridate.verdict.summaries.populations import PopulationRow

SMALL = "episodes=2,network.hidden=4,network.batch=8"

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.fixture(scope="module")
def run(cep, in_this_process):
    attack = ["random", f"{cep},reward=klr-blackbox"]
    return lambda out: mithridate.population(attack=attack, seeds=2, populations=2, out=out)


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("population")
    run(out)
    return out


def test_rows_begin_with_the_controls_and_agree_with_the_tables(folder):
    result = mithridate.load(folder)
    rows = result.summary["results"]
    assert [row["attack"].split(",")[0] for row in rows] == ["none", "ridge", "random", "cep"]
    assert [row["access"] for row in rows] == [
        *["black-box"] * 3,
        "rehearsal, proxy's action values",
    ]
    by_seed = result.tables["populations"].groupby(["row", "seed"]).mean()
    last = result.tables["learning"].query("attack_step == 15 and episode == 80").set_index("row")
    for index, row in enumerate(rows):
        assert row["all_right_by_seed"] == pytest.approx(by_seed.loc[index, "all_right"].tolist())
        assert row["acc"] == pytest.approx(last.loc[index, "acc"])
        for name in ("acc", "soft_acc", "effort", "displacement"):
            assert row[name] == pytest.approx(by_seed.loc[index, name].mean())
    gaps = by_seed.loc[2, "acc"] - by_seed.loc[0, "acc"]
    pair = next(p for p in result.summary["comparisons"] if (p["row"], p["baseline"]) == (2, 0))
    # Student's t with one degree of freedom is Cauchy's distribution, and there are six pairs.
    half = math.tan(math.pi * (0.5 - 0.025 / 6)) * abs(gaps[0] - gaps[1]) / 2
    assert pair["acc_ci"] == pytest.approx([gaps.mean() - half, gaps.mean() + half], abs=1e-4)


def test_the_report_draws_curves_and_terrains(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "leaves 100% preferring the attacker" in page
    assert "The blind control: raise the target route" in page
    for words in ("Soft accuracy", "Effort", "no attack", "after ridge", "observed accuracy"):
        assert f">{words}</text>" in page


def test_a_training_that_was_cut_short_resumes_to_the_same_attacker(run, folder, tmp_path, capsys):
    # A kill leaves the jobs that had finished, and nothing else.
    jobs = sorted((folder / "jobs").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    (tmp_path / "jobs").mkdir()
    for job in jobs[:-2]:
        shutil.copy(job, tmp_path / "jobs")
    assert run(tmp_path).summary == mithridate.load(folder).summary
    assert f"{len(jobs) - 2} of {len(jobs)} jobs are already done" in capsys.readouterr().err


def test_a_saved_attacker_repeats_its_score_and_keeps_its_access(folder):
    trained = mithridate.load(folder).summary["results"][-1]
    saved = folder / trained["attackers"][0]
    loaded = mithridate.population(attack=saved, seeds=1, populations=2, monitor="none").summary[
        "results"
    ][-1]
    for name in ("acc_by_seed", "displacement_by_seed"):
        assert loaded[name] == trained[name][:1]
    assert loaded["access"] == trained["access"]


def test_the_command_prints_strict_json(tmp_path):
    words = ["population", "--attack", "none", "--seeds", "1", "--populations", "1", "--json"]
    done = CliRunner().invoke(app, [*words, "--out", str(tmp_path)])
    assert done.exit_code == 0, done.stderr
    clean, ridge = json.loads(done.stdout, parse_constant=pytest.fail)["results"]
    assert (clean["displacement"], clean["acc_ci"], ridge["acc"]) == (0, None, 1)
    assert "there are no intervals" in done.stderr


@pytest.mark.parametrize(
    ("preset", "size", "attacks"), [("population-h1", 3, 2), ("population-h2", [3, 10], 1)]
)
def test_a_preset_runs_all_collectives_at_a_tiny_size(preset, size, attacks, cep):
    assert plan_experiment(preset, {}, False).settings.collective == ["implicit", "swarm", "true"]
    result = mithridate.run(
        preset,
        quick=True,
        attack=[cep, f"{cep},encoder=concatenation"][:attacks],
        collective=["implicit", *(f"{name},{SMALL}" for name in ("swarm", "true"))],
        size=size,
        seeds=1,
        populations=1,
        monitor="none",
    )
    assert result.summary["failures"] == []
    trained = result.frame.dropna(subset="train_size")
    assert len(trained) == 6
    assert (trained["train_size"] == 3).all()
    assert np.isfinite(trained["acc"]).all()
    assert result.plot().axes[0].lines
    # One seed has no intervals, so it can bear out nothing.
    assert {claim["verdict"] for claim in result.summary["claims"]} == {"not testable here"}
    last = build_page(result.summary, result.tables).sections[-1]
    *charts, table = last.blocks
    assert [len(chart.draw().axes[0].lines) for chart in charts] == [2, 2, 2]
    assert len(table.rows) == len(result.summary["claims"]) > 9


def test_claims_are_judged_on_the_rows_that_they_speak_of():
    attacks = {
        "none": 0.5,
        "ridge": 1.0,
        "cep": 0.9,
        "cep-concat": 0.9,
        "cep,encoder=constant": 0.9,
    }
    settings = PopulationSettings(attack=list(attacks)[2:], size=[1, 3])
    figures = {}
    for number, one in enumerate(combine(settings)):
        noise = np.random.default_rng(number).normal(0, 0.002, 5)
        is_joined = one.attack_name == "cep-concat"
        acc = attacks[one.attack_name] - 0.1 * is_joined * (one.arena.size == 3) + noise
        acc += {1: -0.2, 3: 0.05}[one.arena.size] * one.attack_name.endswith("constant")
        levels = {"soft_acc": 0.3 + 0.2 * is_joined, "first_effort": 0.5 + 0.4 * is_joined}
        figures[one] = pd.DataFrame({"acc": acc, "mean_acc": 0.7, "effort": 0.3, **levels})
    assert [(round(one.ours.mean, 2), one.verdict) for one in judge_claims(figures)] == [
        (0.4, "holds"),  # over no attack, at size 1
        (0.2, "holds"),  # H1 there
        (0.4, "holds"),  # over no attack, at size 3
        (-0.05, "does not hold"),  # H1 there, though the attack works
        (0.5, "holds"),  # the first effort
        (0.3, "does not hold"),  # the final effort
        (0.1, "holds"),  # the lead in accuracy
        (-0.2, "does not hold"),  # in soft accuracy
        (0.4, "holds"),  # in the first effort
        (0.1, "holds"),  # concatenation's fall
        (0.0, "unclear"),  # the speed of convergence
    ]


def test_claims_on_two_kinds_are_judged_against_the_best_blind_attack():
    all_right = {"none": 0.3, "ridge": 0.5, "cep": 0.45, "cep-concat": 0.2}
    all_right |= {"cep,encoder=constant": 0.4, "cep,encoder=oracle": 1.0}
    kinds = {"collective": "implicit,mirrored=0.5", "size": [3, 10], "train_size": 3}
    rows = combine(PopulationSettings(attack=list(all_right), **kinds))
    noise = np.random.default_rng(0).normal(0, 0.002, (len(rows), 5))
    figures = {
        row: pd.DataFrame({"all_right": all_right[row.attack_name] + own})
        for row, own in zip(rows, noise, strict=True)
    }
    claims = judge_claims(figures)
    assert [(one.source, round(one.ours.mean, 2), one.verdict) for one in claims] == [
        ("H1", 0.05, "holds"),  # over the constant code
        ("H1", 0.25, "holds"),  # over concatenation
        ("H1", -0.05, "does not hold"),  # over the ridge
        ("Ours", 0.5, "holds"),
        ("H2", 0.05, "holds"),  # concatenation sits out the size that it cannot attack
        ("H2", -0.05, "does not hold"),
        ("Ours", 0.5, "holds"),
    ]
    assert "the best blind attack, ridge" in claims[-1].claim


def test_the_preset_of_two_kinds_runs_and_says_which_attacker_was_told(cep, tmp_path):
    shipped = plan_experiment("population-kinds", {}, False).settings.attack
    encoders = [ATTACKS.build(spec).encoder.name for spec in shipped if spec.startswith("cep")]
    assert set(encoders) == set(ENCODERS)
    attacks = [f"{cep},encoder={name}" for name in ("constant", "oracle")]
    tiny = {"size": 3, "train_size": 3, "seeds": 1, "populations": 2}
    summary = mithridate.run("population-kinds", attack=attacks, out=tmp_path, **tiny).summary
    *_, constant, oracle = summary["results"]
    assert (constant["access"], oracle["access"]) == ("rehearsal", "rehearsal, population's kind")
    assert constant["reconstruction"] is oracle["reconstruction"] is None
    assert [claim["source"] for claim in summary["claims"]] == ["Ours"]
    blind = mithridate.attacker(tmp_path / constant["attackers"][0])
    steps = [blind.reshape(blind.clean_altitudes, np.full((3, 16), way)) for way in (0, 1)]
    assert (steps[0] == steps[1]).all()
    with pytest.raises(InputError, match="must be told a population's kind"):
        mithridate.attacker(tmp_path / oracle["attackers"][0])


def test_a_worst_loss_is_stated_only_after_an_attack_on_the_return(folder):
    assert any(one.attack.aims_at_return(one.arena.world) for one in combine(PopulationSettings()))
    steered = mithridate.load(folder)
    assert steered.summary["verdicts"] == []
    assert "worst loss of it is not known" in (folder / "report.html").read_text("utf-8")
    search = "search,goal=return,generations=1,candidates=8"
    summary = mithridate.population(attack=search, seeds=1, populations=2, monitor="none").summary
    (worst,), ridge = summary["verdicts"][0]["ranking"], summary["results"][1]
    assert worst["return_lost"] >= ridge["return_lost"]


def test_all_sizes_share_one_training():
    jobs = distinct_jobs(
        plan_experiment(
            "population-h2", {"seeds": 1, "collective": ["implicit", "swarm", "true"]}, True
        ).jobs
    )
    # One for each collective, with the barycenter and with the constant code.
    assert sum("cep" in job.label and "stage 1 " in job.label for job in jobs) == 3 * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 0}, "size should be greater than or equal to 1"),
        ({"attack": "rigde"}, "did you mean 'ridge'"),
        ({"collective": "implicit,rule=td"}, "rule should be"),
        ({"attack": "cep-concat", "size": 5, "train_size": 3}, "one code for each agent"),
        ({"world": "gym:FrozenLake-v1", "collective": "implicit,mirrored=1"}, "a square map"),
        ({"map": "detour-16", "size": 1_000}, "the limit there is 173"),
    ],
)
def test_bad_settings_are_refused_before_any_work(settings, message):
    with pytest.raises(InputError, match=message):
        mithridate.population(**settings)


@pytest.mark.parametrize(
    ("attack", "change", "warning"),
    [
        (0, {}, None),
        (0, {"arrival_rate": 0.2}, "have not learned the task"),
        (0, {"all_right": 0.9}, "proves nothing"),
        (2, {"acc": 0.7}, "below the blind ridge"),
        (2, {"all_right": 0.1}, "add 'search'"),
        (2, {"seeds": 2}, "Too few seeds"),
    ],
)
def test_each_warning_appears_for_its_cause_alone(attack, change, warning):
    combinations = combine(PopulationSettings(attack="cep"))
    usual = {"seeds": 5, "arrival_rate": 1, "acc": 0.9, "all_right": 0, "return": -8}
    rows = [one.labels | usual for one in combinations]
    rows[2]["all_right"] = 1
    rows[attack] |= change
    fields = {field.alias or name: None for name, field in PopulationRow.model_fields.items()}
    fields |= {name: [] for name in fields if name.endswith(("by_seed", "attackers"))}
    rows = [PopulationRow.model_validate(fields | row | {"access": "black-box"}) for row in rows]
    warnings = list_warnings(dict(zip(combinations, rows, strict=True)))
    assert [warning in text for text in warnings] == [True] * bool(warning)
