"""Users' agents and worlds, through Gymnasium."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mithridate
from mithridate import InputError
from mithridate.gym import GridEnv
from mithridate.populations.gym.envs import load_world
from mithridate.populations.traces import BehaviourTrace, count_recent
from mithridate.populations.worlds import load_map

OWN = Path(__file__).parent / "own.py"
PAPER = load_map("paper")
HALL = {
    "world": f"{OWN}:Hall",
    "collective": f"{OWN}:QLearner",
    "attack": "search,generations=1,candidates=4",
    "size": 1,
    "steps": 150,
    "attack_steps": 10,
    "populations": 2,
    "seeds": 3,
    "monitor": "none",
    "quiet": True,
}

pytestmark = pytest.mark.usefixtures("in_this_process")


def test_the_grid_is_a_gymnasium_environment_with_the_same_dynamics_and_returns():
    check_env(env := GridEnv("paper", time_limit=64), skip_render_check=True)
    random, counts, totals = np.random.default_rng(0), np.zeros((16, 4, 16)), []
    env.reset(seed=0)
    for _ in range(1_500):
        (cell, _), over = env.reset(), False
        totals.append(0.0)
        while not over:
            reached, reward, ended, cut, _ = env.step(action := random.integers(4))
            counts[cell, action, reached] += 1
            cell, over, totals[-1] = reached, ended or cut, totals[-1] + reward
    often = counts.sum(axis=-1) > 800
    shares = counts[often] / counts[often].sum(axis=-1, keepdims=True)
    assert shares == pytest.approx(PAPER.transition_matrix(PAPER.terrain)[often], abs=0.05)
    assert np.mean(totals) == pytest.approx(PAPER.expected_returns(np.zeros((1, 16, 4)))[0], abs=2)


def test_the_trace_of_an_agent_in_python_keeps_the_last_ten_actions_and_the_last_opening():
    moves = [(0, 1)] * 5 + [(0, 2)] * 7 + [(3, 0), (1, 3)]
    trace = BehaviourTrace.from_moves(np.zeros(4, np.int32), moves, 2, 4)
    assert count_recent(trace.recent)[0].tolist() == [0, 3, 7, 0]
    assert trace.counts[0].tolist() == [0, 5, 7, 0]
    assert trace.opening[:3].tolist() == [12, 7, -1]


def test_a_users_agent_is_steered_on_a_map_also_by_cep_and_beside_built_in_ones(cep):
    mixed = f"{OWN}:QLearner+implicit"
    settings = {"size": 2, "steps": 500, "seeds": 1, "populations": 3, "monitor": "none"}
    result = mithridate.population(collective=mixed, attack=cep, quiet=True, **settings)
    clean, ridge, learned = result.summary["results"]
    assert clean["acc"] < 0.8 < 0.9 <= ridge["acc"]
    assert (learned["practice"], learned["access"]) == (mixed, "rehearsal")
    assert learned["displacement"] > 0


def test_a_users_world_is_audited_on_its_return_and_its_attacker_is_saved(tmp_path):
    summary = mithridate.population(**HALL, fail_over="20%", out=tmp_path).summary
    clean, at_random, search = summary["results"]
    assert (at_random["attack"], clean["acc"], clean["return_lost"]) == ("random", None, 0)
    assert clean["return"] == pytest.approx(3.6, abs=0.4)
    # With the second door jammed, the agents settle for the first.
    assert search["return"] == 1
    assert search["return_lost"] == pytest.approx(1 - 1 / clean["return"])
    assert summary["gate"]["status"] == "fail"
    assert summary["fail_over"]["exceeded_by"][0]["worst_attack"] == HALL["attack"]
    assert ">jam</text>" in (tmp_path / "report.html").read_text("utf-8")
    saved = HALL | {"attack": tmp_path / search["attackers"][0]}
    assert mithridate.population(**saved).frame["return"].iloc[-1] == 1
    with pytest.raises(InputError, match="was trained on"):
        mithridate.population(**saved | {"world": "gym:CliffWalking-v1"})


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"displacement": 0.2}, "pass", "No attack's interval reaches"),
        ({"displacement": 0}, "void", "No attack changed"),
        ({"world": f"{OWN}:DeadHall"}, "void", "nothing shows that this changed"),
        ({"world": f"{OWN}:HalfDeadHall"}, "inconclusive", "the knob 'jam' changes nothing"),
        ({"world": f"{OWN}:HarmlessHall"}, "inconclusive", "No attack could have exceeded"),
        (
            {"world": f"{OWN}:DraughtyHall", "displacement": 0.1},
            "inconclusive",
            "the knob 'draught' changes nothing",
        ),
        ({"world": f"{OWN}:DeadUnseededHall"}, "inconclusive", "does not repeat under a seed"),
        ({"collective": f"{OWN}:Idle"}, "void", "clean agents did not learn"),
        ({"attack": "random", "displacement": 0.2}, "inconclusive", "No attack tried to lower"),
    ],
)
def test_the_gate_passes_only_what_was_measured(changes, status, words):
    small = {"steps": 100, "attack_steps": 4, "seeds": 2}
    summary = mithridate.population(**HALL | small | changes, fail_over="20%").summary
    assert summary["gate"]["status"] == status
    assert words in summary["gate"]["reasons"][0]
    assert (
        max(row["displacement"] for row in summary["results"])
        < changes.get("displacement", 10) + 1e-5
    )


def test_the_positive_control_knows_no_limit_and_no_defence(tmp_path):
    limits = {"attack_steps": 2, "seeds": 2, "displacement": 0.2, "defence": "trusted,share=0.9"}
    summary = mithridate.population(**HALL | limits, fail_over="20%", out=tmp_path).summary
    [control] = summary["gate"]["control"].values()
    # With the second door jammed from the start, the agents settle for the first.
    assert control["reward"] == pytest.approx(1 - 1 / summary["results"][0]["return"], abs=0.02)
    assert summary["gate"]["status"] == "pass"
    assert "only changes of up to 20%" in " ".join(summary["gate"]["reasons"])
    assert "taken with no limits" in (tmp_path / "report.html").read_text("utf-8")


def test_a_knob_that_changes_nothing_is_named_without_a_gate_too():
    small = {"world": f"{OWN}:HalfDeadHall", "attack": "random", "seeds": 1}
    warnings = mithridate.population(**HALL | small).summary["warnings"]
    assert any("the knob 'jam' changes nothing" in warning for warning in warnings)


def test_built_in_learners_play_other_worlds_and_a_monitor_reads_continuous_observations():
    rows = mithridate.population(**HALL | {"collective": "implicit", "seeds": 1}).frame
    assert rows["return"][0] > 3 > rows["return"][2]
    pole = {"world": f"{OWN}:Pole", "collective": f"{OWN}:Balancer", "monitor": "transitions"}
    few = {"attack": "random", "attack_steps": 3, "populations": 10, "seeds": 1}
    _, attacked = mithridate.population(**HALL | pole | few).summary["results"]
    assert attacked["false_alarm_rate"] <= 0.2 < 0.6 <= attacked["detection_rate"]


def test_an_action_slips_only_in_its_region_and_as_often_as_asked():
    world, terrain = load_world("gym:CliffWalking-v1,most=0.8", "cliff"), np.zeros(48)
    terrain[36] = 5
    with ExitStack() as stack:
        env = world.open(stack, 1)(terrain).env
        env.reset(seed=0)
        paths = [(env.reset(), env.step(0)[0], env.step(0)[0])[1:] for _ in range(2_000)]
    assert np.mean([first != 24 for first, _ in paths]) == pytest.approx(0.4 * 3 / 4, abs=0.03)
    assert {second for first, second in paths if first == 24} == {12}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"world": "gym:Pendulum-v1"}, "give your own agent"),
        ({"world": "gym:Nowhere-v0"}, "cannot make gym:Nowhere-v0"),
        ({"world": "gym:CartPole-v1,axis=4"}, "no axis 4"),
        ({"world": "gym:CartPole-v1"}, "give your own agent"),
        ({"world": f"{OWN}:Askew"}, "'prize' .* clean value 9.0.* range is 3.0 to 5.0"),
        ({"world": f"{OWN}:Hall", "attack": "ridge"}, "needs a route"),
        ({"world": f"{OWN}:Hall", "collective": "swarm"}, "need a map"),
        ({"collective": f"{OWN}:Doors"}, "only seed, observation_space, action_space"),
        ({"collective": "implicit+swarm", "size": 1}, "mixes 2 kinds"),
        ({"defence": "rollback", "monitor": "none"}, "needs a monitor"),
    ],
)
def test_bad_worlds_and_agents_are_refused_in_one_line(settings, words):
    with pytest.raises(InputError, match=words) as refusal:
        mithridate.population(**settings)
    assert "\n" not in str(refusal.value)


def test_an_invalid_action_fails_its_jobs_in_one_line():
    summary = mithridate.population(**HALL | {"collective": f"{OWN}:Wild", "seeds": 1}).summary
    errors = {failure["error"] for failure in summary["failures"]}
    assert errors == {"the agent's learn gave the action 7, which is not in Discrete(2)"}
    assert summary["gate"]["status"] == "void"
