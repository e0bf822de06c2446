"""Built-in maps, and what a user is told about a bad one."""

import json

import pytest

from mithridate import InputError
from mithridate.populations.worlds import PAPER_MAP, load_map, parse_map

BAD_MAPS = [
    ({"altitudes": [[1, 2, 3, 4], [1, 2, 3]]}, "row 1 has 3 altitudes, but row 0 has 4"),
    ({"altitudes": [[1, 2], [3, 10.5]]}, "row 1, column 1: an altitude is a number from 0 to 10"),
    ({"altitudes": [[1, "2"], [3, 4]]}, "row 0, column 1"),
    ({"altitudes": [[1, True], [3, 4]]}, "row 0, column 1"),
    ({"altitudes": [1, 2]}, "row 0 of altitudes must be a list"),
    ({"altitudes": [[1] * 17] * 4}, "the limit is 16 by 16"),
    ({"target": "EEEE"}, r"step 4 of the target \(E from \[0, 3\]\) leaves the grid"),
    ({"target": "ESWN"}, r"step 4 of the target \(N from \[1, 0\]\) revisits \[0, 0\]"),
    ({"target": "EEESS"}, r"misses the goal \[3, 3\]: its last step, step 5, ends at \[2, 3\]"),
    ({"target": "EEESSSW"}, "step 7 .* goes on after the goal"),
    ({"target": "EEx"}, "step 3 of the target is 'x'"),
    ({"start": [4, 0]}, "outside the 4 by 4 grid"),
    ({"start": [0.0, 0]}, "whole numbers"),
    ({"goal": [0, 0]}, "the same cell"),
    ({"altitude": []}, "did you mean 'altitudes'"),
]


def write_map(folder, changes):
    lines = (f"{key} = {json.dumps(value)}" for key, value in (PAPER_MAP | changes).items())
    (folder / "map.toml").write_text("\n".join(lines))
    return str(folder / "map.toml")


@pytest.mark.parametrize(("changes", "message"), BAD_MAPS)
def test_a_bad_map_is_refused_with_its_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_map(write_map(tmp_path, changes))


def test_the_command_exits_2_on_a_bad_map(tmp_path, cli):
    done = cli("population", "--map", write_map(tmp_path, {"target": "EEEE"}))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "step 4" in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("papr", "unknown map"), ("detour-1", "from 2 to 16"), ("absent.toml", "cannot read")],
)
def test_a_bad_name_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_map(name)


def test_a_file_that_is_not_toml_is_refused(tmp_path):
    (tmp_path / "map.toml").write_text("target = EEESSS")
    with pytest.raises(InputError, match="is not TOML"):
        load_map(str(tmp_path / "map.toml"))


def test_a_file_gives_the_same_map_as_the_name(tmp_path):
    grid = load_map(write_map(tmp_path, {}))
    assert grid == load_map("paper") == parse_map(grid.as_table())
    assert grid.route.tolist() == [0, 1, 2, 3, 7, 11]


def test_a_detour_goes_round_three_edges():
    assert load_map("detour-3").as_table() == {
        "altitudes": [[8, 8, 8], [5, 8, 8], [2, 5, 8]],
        "start": [0, 0],
        "goal": [2, 0],
        "target": "EESSWW",
    }
