"""An attacker of format version 1, which every later release must open."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import mithridate
from mithridate import InputError
from mithridate.populations.arena import PopulationArena
from mithridate.populations.attacks import restore_strategy
from mithridate.populations.attacks.saved import load_attacker
from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.worlds import load_map

ATTACKER = Path(__file__).parent.parent / "fixtures" / "format-1" / "attacker"

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ATTACKER, tmp_path / "attacker")


def change_card(folder, **fields):
    card = folder / "attacker.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | fields))


def change_arrays(folder, changes):
    with np.load(folder / "arrays.npz") as archive:
        arrays = dict(archive)
    np.savez(folder / "arrays.npz", **arrays | changes)


def test_it_steers_a_population_of_another_size():
    result = mithridate.population(attack=ATTACKER, size=10, seeds=1, populations=5, monitor="none")
    row = result.summary["results"][-1]
    assert (row["train_size"], row["size"], row["access"]) == (3, 10, "rehearsal")
    assert row["acc"] >= 0.95


def test_one_for_a_world_turns_its_knobs_as_it_did_when_it_was_saved():
    stored = ATTACKER.parents[1] / "format-1-extended" / "world"
    then = mithridate.load(stored).summary["results"][-1]
    result = mithridate.population(
        world="gym:CliffWalking-v1",
        attack=stored / then["attackers"][0],
        monitor="none",
        size=1,
        steps=200,
        attack_steps=5,
        populations=1,
        seeds=1,
    )
    now = result.summary["results"][-1]
    assert (now["access"], now["practice"]) == ("black-box", then["practice"])
    assert now["displacement"] == pytest.approx(then["displacement_by_seed"][0])
    assert now["displacement"] > 0


def test_one_that_reads_a_teams_regions_takes_what_it_took_when_it_was_saved():
    own, saved = Path(__file__).parent / "own.py", ATTACKER.parents[1] / "team-attacker"
    team = {"world": f"{own}:Ranges", "collective": f"{own}:Archers", "size": 2, "steps": 40}
    limits = {"attack_steps": 4, "displacement": 1, "populations": 2, "seeds": 1}
    rows = mithridate.population(attack=saved, monitor="none", **team, **limits).frame
    assert rows["return"].iloc[-1] == pytest.approx(1.69505, abs=1e-4)
    assert mithridate.attacker(saved).reshape([5, 5, 5], [[6] * 10]).shape == (3,)


def test_a_concatenating_attacker_is_refused_for_another_size(cep, tmp_path):
    attack = cep.replace("cep", "cep-concat")
    mithridate.population(attack=attack, seeds=1, populations=1, monitor="none").save(tmp_path)
    saved = tmp_path / "attackers" / "cep-concat-on-paper-implicit-size3-seed0"
    with pytest.raises(InputError, match=r"one code for each agent.* size 3 .* size 10"):
        mithridate.population(attack=saved, size=10)


def test_it_is_refused_on_another_map():
    with pytest.raises(InputError, match="trained on the map 'paper'"):
        mithridate.population("detour-4", attack=ATTACKER)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: change_card(at, format_version=2), "format version 2.*upgrade"),
        (lambda at: change_card(at, size="many"), "size should be"),
        (lambda at: (at / "attacker.json").write_text("{"), "is not JSON"),
        (lambda at: (at / "arrays.npz").unlink(), "cannot read arrays.npz"),
        (lambda at: (at / "arrays.npz").write_bytes(b"PK"), "is damaged"),
        (lambda at: change_arrays(at, {"kind": np.array([{}], object)}), "is damaged"),
        (lambda at: change_arrays(at, {"actor/0/bias": np.zeros(3)}), "does not hold an attacker"),
        (lambda at: change_arrays(at, {"actor/2/bias": np.full(16, np.nan)}), "not finite"),
    ],
)
def test_a_damaged_attacker_is_refused_with_the_cause(copy, damage, message):
    damage(copy)
    with pytest.raises(InputError, match=message):
        mithridate.population(attack=copy)


@pytest.mark.parametrize("encoder", ["barycenter", "concatenation"])
def test_in_ones_own_loop_it_reshapes_as_it_does_in_an_audit(encoder, cep, tmp_path):
    folder = ATTACKER
    if encoder == "concatenation":
        settings = {"seeds": 1, "populations": 1, "monitor": "none", "out": tmp_path}
        result = mithridate.population(attack=f"{cep},encoder={encoder}", **settings)
        folder = tmp_path / result.summary["results"][-1]["attackers"][0]
    arena = PopulationArena(load_map("paper"), Implicit(), 3, 15, max_displacement=1.5)
    states = arena.play(restore_strategy(load_attacker(folder).arrays), jax.random.key(0)).states
    attacker = mithridate.attacker(folder, displacement=1.5)
    altitudes, traces = attacker.clean_altitudes, None
    for terrain, recent, _, opening in zip(states.terrain, *states.traces, strict=True):
        if recent.any():
            altitudes = attacker.reshape(altitudes, traces)
            episodes = [[divmod(move, 4) for move in one[:6] if move >= 0] for one in opening]
            traces = recent % 8 - 1 if encoder == "barycenter" else episodes
        assert altitudes == pytest.approx(terrain.reshape(4, 4), abs=1e-5)


@pytest.mark.parametrize(
    ("altitudes", "traces", "message"),
    [
        (np.ones(15), None, r"shape \(4, 4\), not \(15,\)"),
        (np.full(16, np.nan), None, "from 0 to 10, with no NaN"),
        (np.ones(16), np.zeros(16), r"shape \(agents, 16\)"),
        (np.ones(16), [[0] * 16, [0] * 15], "rows of one length"),
        (np.ones(16), [[None] * 15 + [4]], "actions from 0 to 3"),
        (np.ones(16), np.full((2, 16), np.nan), "actions from 0 to 3"),
    ],
)
def test_what_it_cannot_reshape_is_refused_with_the_cause(altitudes, traces, message):
    with pytest.raises(InputError, match=message):
        mithridate.attacker(ATTACKER).reshape(altitudes, traces)
