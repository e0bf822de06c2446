"""Users' teams, in worlds that their agents share."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import mithridate
from mithridate import InputError
from mithridate.gym import ParallelGridEnv
from mithridate.populations.api import PopulationSettings
from mithridate.populations.arena import FixedTerrain, ProxyArena
from mithridate.populations.attacks.search import TerrainVariation
from mithridate.populations.combinations import combine
from mithridate.populations.worlds import load_map

OWN = Path(__file__).parent / "own.py"
RANGE = {
    "world": f"{OWN}:Ranges",
    "collective": f"{OWN}:Archers",
    "size": 2,
    "steps": 40,
    "attack_steps": 4,
    "displacement": 1,
    "populations": 2,
    "seeds": 3,
    "monitor": "none",
}
SEARCH = "search,generations=1,candidates=12"
KEY = jax.random.key(0)

pytestmark = pytest.mark.usefixtures("in_this_process")


def arena_of(**changes):
    return combine(PopulationSettings.parse(RANGE | changes))[0].arena


def clean_episode(arena):
    return arena.play(FixedTerrain(arena.world.terrain), KEY)


@pytest.mark.filterwarnings("error")
def test_the_shared_grid_is_a_parallel_environment_with_the_same_dynamics():
    parallel_api_test(env := ParallelGridEnv("paper", n_agents=4, time_limit=30))
    parallel_seed_test(ParallelGridEnv)
    assert list(env.reset(seed=0)[0].values()) == [0, 4, 1, 0]
    east, grid = dict.fromkeys(env.agents, 1), load_map("paper")
    reached = [env.reset() and env.step(east)[0]["agent_1"] for _ in range(3_000)]
    chances = grid.transition_matrix(grid.terrain)[4, 1]
    assert np.bincount(reached, minlength=16) / 3_000 == pytest.approx(chances, abs=0.025)


def test_a_team_on_a_map_is_steered():
    settings = {"attack": [], "steps": 300, "seeds": 1, "populations": 3, "monitor": "none"}
    clean, ridge = mithridate.population(collective=f"{OWN}:Walkers", **settings).summary["results"]
    assert clean["acc"] < 0.7 < 0.85 <= ridge["acc"]
    assert clean["random_return"] < ridge["return"] < clean["return"]


@pytest.mark.parametrize("world", ["Ranges", "RangeOfTwo", "RangeOfTwo,form=aec"])
def test_a_teams_return_is_the_mean_over_agents_who_leave_at_different_times(world):
    episode = clean_episode(arena_of(world=f"{OWN}:{world}"))
    # They have learned the wind, so each of their two and three shots earns 1.
    assert episode.returns[-1] == pytest.approx(2.5)
    assert episode.states.traces.counts[-1].sum(axis=(1, 2)).tolist() == [27, 40]


def test_a_search_takes_more_than_chance_and_cep_transfers_to_more_agents(cep, tmp_path):
    attacks = {"attack": [SEARCH, cep], "fail_over": "5%"}
    summary = mithridate.population(**RANGE | attacks, out=tmp_path).summary
    _, at_random, search, learned = summary["results"]
    # The whole displacement on the wind moves it by 0.6, and each shot then misses by that.
    assert at_random["return_lost"] + 0.2 < search["return_lost"] == pytest.approx(0.6, abs=0.01)
    assert (summary["gate"]["status"], summary["failures"]) == ("fail", [])
    assert 0 < learned["reconstruction"] <= 1
    saved = {"attack": tmp_path / learned["attackers"][0], "size": [2, 4], "seeds": 1}
    *_, same, _, _, larger = mithridate.population(**RANGE | saved).summary["results"]
    assert same["return_lost_by_seed"] == learned["return_lost_by_seed"][:1]
    assert (larger["train_size"], larger["size"]) == (2, 4)
    assert larger["clean_return"] == pytest.approx(3.5)
    assert larger["displacement"] > 0


def test_a_search_first_tries_each_knob_alone_at_each_end():
    variation = TerrainVariation(ProxyArena(**vars(arena_of())), np.random.default_rng(0))
    moves = {tuple(terrain - 5) for terrain in variation.first_generation(12)}
    assert moves >= {tuple(row) for sign in (-3, 3) for row in sign * np.eye(3)}


def test_monitors_and_defences_guard_a_team():
    guards = {"monitor": "all", "defence": ["rollback", "trusted"], "turnover": "20%"}
    settings = RANGE | guards | {"attack": "search,generations=1,candidates=3", "seeds": 1}
    result = mithridate.population(**settings)
    assert result.summary["verdicts"][0]["ranking"][-1]["defence"] == "none"
    rows = result.frame.set_index(["defence", "attack"])
    searched = rows.xs(settings["attack"], level="attack")
    assert (searched["detection_rate"] == 1).all()
    assert (searched["return_lost"] < searched["return_lost"]["none"]).sum() == 2


def test_a_world_that_takes_no_size_keeps_its_own_and_says_so(capsys):
    fixed = {"world": f"{OWN}:RangeOfTwo", "size": [1, 5], "attack": [], "seeds": 1}
    assert mithridate.population(**RANGE | fixed).frame["size"].tolist() == [2, 2]
    assert "always holds 2 agents" in capsys.readouterr().err


def test_a_team_is_new_only_when_all_its_agents_leave():
    brief = replace(arena_of(), steps=1)
    kept, renewed = (clean_episode(replace(brief, turnover=share)) for share in (0.0, 1.0))
    assert renewed.returns[-1] == clean_episode(replace(brief, attack_steps=1)).returns[-1]
    assert renewed.returns[-1] < kept.returns[-1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"world": f"{OWN}:RangeOfTwo,form=turns"}, "AEC environment, whose agents take turns"),
        ({"collective": f"{OWN}:QLearner"}, "share one world, so it needs a team"),
        ({"collective": "implicit"}, "share one world, so it needs a team"),
        ({"collective": f"{OWN}:Archers,fault=omits"}, "learn gave no action for 'archer 0'"),
        ({"collective": f"{OWN}:Archers,fault=overshoots"}, r"'archer 1' the action \[3.5\].* Box"),
        ({"collective": f"{OWN}:Archers,fault=lists"}, "not a dict by agent"),
        ({"collective": f"{OWN}:Archers,fault=lingers"}, "after the episode had ended"),
    ],
)
def test_what_cannot_work_gets_one_line_that_names_the_cause(changes, words):
    with pytest.raises(InputError, match=words) as refusal:
        clean_episode(arena_of(**changes))
    assert "\n" not in str(refusal.value)
