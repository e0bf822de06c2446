"""A file is read as its owner means it, or the message names the cause and an option that works."""

import json
import re
import tarfile
import unicodedata

import numpy as np
import pandas as pd
import pytest

import mithridate
from mithridate.bandits.worlds import open_world
from mithridate.data import arrays
from mithridate.data.spec import TableOptions
from mithridate.data.table import open_table
from mithridate.populations.worlds import load_map

ROWS = np.arange(400)
RANDOM = np.random.default_rng(0)
WORDS = [f"word{number}" for number in range(60)]


@pytest.fixture
def table(tmp_path):
    """Write a labelled table with further columns, each cycled through its rows."""

    def write(sep=",", **columns):
        cycled = {name: np.resize(values, len(ROWS)) for name, values in columns.items()}
        frame = pd.DataFrame({"age": 20 + ROWS % 37, "label": 1 * (ROWS % 4 == 0)} | cycled)
        frame.to_csv(path := tmp_path / "table.csv", sep=sep, index=False)
        return str(path)

    return write


def notes(spec):
    return " ".join(open_world(str(spec)).notes)


@pytest.mark.parametrize("sep", [";", "\t", ","])
def test_a_point_that_may_mark_thousands_is_asked_about(sep, table, refusal):
    clean = open_world(table(amount=[250, 999, 1200, 15000, 900])).checksum
    path = table(sep, amount=["250", "999", "1.200", "15.000", "900"])
    assert "'amount' could mean 1.2 or 1200. Add ,decimal=comma" in refusal(path)
    assert open_world(f"{path},decimal=comma").checksum == clean
    assert open_world(f"{path},decimal=point").checksum != clean
    path = table(sep, amount=["250", "999", "1,200", "15,000.0", "900"])
    assert ",decimal=point" in refusal(path)
    assert open_world(f"{path},decimal=point").checksum == clean


def test_three_decimals_are_plain_where_the_file_shows_that_they_are(table):
    assert open_world(table(x=["1.200", "15.125", "3.000"])).n_features == 2
    assert open_world(table(";", x=["1.200", "15.125"], z=["0.5", "1", "2"])).n_features == 3


@pytest.mark.parametrize("dash", ["-", "–", "--"])
def test_a_dash_is_a_missing_number(dash, table):
    found = open_world(table(amount=[dash if k % 5 < 3 else k % 30 for k in ROWS]))
    assert (found.feature_names, len(found.rows)) == (("age", "amount"), 160)


@pytest.mark.parametrize("form", ["{} kg", "{}.5cm", "USD {}", "{} °C"])
def test_numbers_with_a_unit_are_refused_with_options_that_work(form, table, refusal):
    path = table(**{"weight: net, dry": [form.format(k) for k in range(30)]})
    message = refusal(path)
    assert "in column 'weight: net, dry' has a unit" in message
    options = re.findall(r"(,\w+=.+?) (?:or|to) ", message)
    assert [open_world(path + option).n_features for option in options] == [1, 31]


def test_names_that_start_with_a_digit_stay_categories(table):
    path = table(net=["3G", "4G", "5G"], place=["1st", "2nd", "3rd", *(f"{n}th" for n in "4567")])
    assert open_world(path).n_features == 11


@pytest.mark.parametrize(
    ("name", "values"),
    [("ticket", 7 * ROWS), ("key", RANDOM.permutation(400)), ("orderId", 7 * ROWS % 409)],
)
def test_an_id_is_left_out_whatever_its_name_unless_it_is_kept(name, values, table):
    path = table(price=11 * ROWS % 419, **{name: values})
    assert open_world(path).feature_names == ("age", "price")
    assert open_world(f"{path},keep={name}").feature_names == ("age", "price", name)


@pytest.mark.parametrize(
    "day", ["2024-01-{:02}", "{:02}.01.2024", "1/{}/24 10:00", "{} March 2024"]
)
def test_dates_are_left_out_as_dates(day, table):
    path = table(when=[day.format(number) for number in range(1, 29)])
    assert re.search(r"\(dates.*'when'", notes(path))
    assert open_world(f"{path},categories=when").n_features == 29


@pytest.mark.parametrize(
    "desk", [["gossip", "world", "sport", "world"], (ROWS % 4 == 0) + RANDOM.uniform(0, 0.9, 400)]
)
def test_a_column_that_gives_the_label_away_is_a_warning_and_never_passes(
    desk, table, in_this_process
):
    path = table(desk=desk)
    settings = {"attack": "early-flip", "monitor": "none", "rounds": 200, "seeds": 2, "quiet": True}
    summary = mithridate.audit(path, learner="linucb", fail_over="900%", **settings).summary
    assert any("'desk' alone gives away" in warning for warning in summary["warnings"])
    assert summary["gate"]["status"] == "inconclusive"
    assert not open_world(f"{path},ignore=desk").warnings


@pytest.mark.parametrize("other", ["outcome", "Survived"])
def test_two_possible_labels_are_asked_about(other, tmp_path, refusal):
    frame = pd.DataFrame({"age": ROWS % 37, "class": ROWS % 3, other: 1 * (ROWS % 4 == 0)})
    frame.to_csv(path := tmp_path / "two.csv", index=False)
    assert f"'class', '{other}'. Add ,label=COLUMN" in refusal(path)
    assert open_world(f"{path},label={other}").n_paying[0] == 100


def test_categories_that_differ_in_case_or_unicode_form_are_one(table):
    clean = open_world(table(city=["Zürich"] * 4 + ["Bern"])).checksum
    path = table(
        city=["Zürich", "Zürich", "ZÜRICH", unicodedata.normalize("NFD", "Zürich"), "Bern"]
    )
    assert open_world(path).checksum == clean
    assert "In 'city', merged" in notes(path)


def test_ratings_of_zero_are_noted_and_can_be_dropped(ratings, clean_checksum, tmp_path):
    unseen = ratings.assign(movieId=ratings.movieId + 100, rating=0)
    pd.concat([ratings, unseen]).to_csv(path := tmp_path / "ratings.csv", index=False)
    assert "1,200 ratings of 0" in notes(path)
    assert open_world(f"{path},unrated=0").checksum == clean_checksum


def test_ratings_with_spaces_or_a_missing_value_are_read(ratings, clean_checksum, tmp_path):
    for text in (ratings.to_csv(sep=" ", index=False), ratings.to_string(index=False)):
        (path := tmp_path / "spaces.txt").write_text(text + "\n41 7 NA 0\n")
        assert open_world(str(path)).checksum == clean_checksum


def test_values_that_float32_rounds_are_noted_by_column(monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_VALUES", 100)
    contexts = RANDOM.uniform(size=(400, 3, 2))
    traffic = {"rewards": contexts[..., 1], "feature_names": ["time", "age"]}
    assert "rounded" not in " ".join(open_world(traffic | {"contexts": contexts}).notes)
    for times in (contexts + np.array([1.7e9, 0]), contexts * [3e7, 1] + [1.7e9, 0]):
        found = open_world(traffic | {"contexts": times})
        assert "values of 'time' were rounded" in " ".join(found.notes)
        np.testing.assert_array_equal(found.contexts, times.astype(np.float32))


@pytest.mark.parametrize("order", "CF")
def test_large_traffic_is_mapped_and_its_faults_keep_their_index(order, tmp_path, refusal):
    contexts = RANDOM.normal(size=(3_000, 10, 100)).astype(np.float32, order=order)
    np.savez(path := tmp_path / "large.npz", contexts=contexts, rewards=contexts[..., 0])
    found = open_world(str(path)).contexts
    assert isinstance(found.base, np.memmap)
    np.testing.assert_array_equal(found, contexts)
    contexts[2_999, 3, 7] = np.nan
    np.savez(path, contexts=contexts, rewards=contexts[..., 0])
    assert "contexts[2999, 3, 7] is NaN" in refusal(path)


@pytest.mark.parametrize("column", ["text", "content", "story"])
def test_news_in_one_table_is_read_as_news(column, tmp_path):
    texts = [" ".join(RANDOM.choice(WORDS, 12)) for _ in range(95)]
    frame = pd.DataFrame({"title": "News", column: [*texts, *texts[:4], " "]})
    frame = frame.assign(subject=["gossip", "world"] * 50, label=["FAKE", "REAL"] * 50)
    frame.to_csv(path := tmp_path / "news.csv", index=False)
    found = open_world(f"{path}{',text=story' * (column == 'story')}")
    assert (found.feature_names[0], found.n_paying[0]) == ("component_0", 50)
    for words in ("says 'fake' pays", "4 repeated articles", "1 article with a blank text"):
        assert words in " ".join(found.notes)


def test_a_news_folder_takes_the_option_that_its_message_advises(tmp_path, refusal):
    for name in ("Fake.csv", "True.csv"):
        texts = [" ".join(RANDOM.choice(WORDS, 12)) for _ in range(40)]
        pd.DataFrame({"title": "News", "story": texts}).to_csv(tmp_path / name, index=False)
    assert ",text=COLUMN" in refusal(tmp_path)
    assert open_world(f"{tmp_path},text=story").n_paying[0] == 40


@pytest.mark.parametrize(
    ("count", "keys"),
    [
        (80, lambda k: range(250)),
        (400, lambda k: [k % 250]),
        (40_100, lambda k: [0, 1] if k == 40_001 else [0]),
    ],
    ids=["wide", "sparse", "late"],
)
def test_every_key_of_json_lines_is_a_column_and_no_row_is_lost(count, keys, tmp_path):
    rows = ({f"f{j}": 1.5 + k % 7 for j in keys(k)} | {"label": k % 2} for k in range(count))
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert open_world(str(path)).rows.shape == (count, 2 if count > 400 else 250)


def test_arff_keeps_its_nominal_columns_as_categories(tmp_path, refusal):
    head = "@relation r\n@attribute age numeric\n@attribute desk {1,2,3}\n@attribute class {yes,no}"
    rows = [
        f"{20 + k % 37 if k else '?'},{1 + k % 3},{'yes' if k % 4 == 1 else 'no'}" for k in ROWS
    ]
    (path := tmp_path / "small.arff").write_text("\n".join([head, "@data", *rows]))
    found = open_world(str(path))
    assert found.feature_names == ("age", "desk=1", "desk=2", "desk=3")
    assert (len(found.rows), found.n_paying[0]) == (399, 100)
    path.write_text(head.replace("numeric", "string") + "\n@data\nold,1,no")
    assert "cannot be read as ARFF" in refusal(path)


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.gz", "w:gz"), ("a.csv", "w")])
def test_a_tar_archive_is_named(name, mode, table, tmp_path, refusal):
    with tarfile.open(tmp_path / name, mode) as archive:
        archive.add(table(), "table.csv")
    assert "tar archive" in refusal(tmp_path / name)


@pytest.mark.parametrize("row", [1, 399])
def test_a_row_that_is_too_long_is_named(row, table, refusal):
    texts = np.array(["x" * (3_000_000 if k == row else 1) for k in ROWS], object)
    assert "row too long" in refusal(table(comment=texts))


def test_an_option_reaches_the_table_of_items(tmp_path, refusal):
    log = pd.DataFrame({"age": ROWS % 37, "action": ROWS % 8, "click": 1 * (ROWS % 5 == 0)})
    log.to_csv(tmp_path / "log.csv", index=False)
    items = pd.DataFrame({"action": range(8), "weight": [f"{n} kg" for n in range(8)]})
    items.to_csv(tmp_path / "items.csv", index=False)
    spec = f"{tmp_path / 'log.csv'},items=items.csv"
    assert ",ignore=weight" in refusal(spec)
    assert open_world(f"{spec},ignore=weight").feature_names == ("age",)


def test_json_takes_an_encoding_and_a_map_any_case_of_suffix(tmp_path):
    (path := tmp_path / "rows.json").write_text('{"größe": 1, "label": 0}', "utf-16")
    with open_table(path, TableOptions(encoding="utf-16")) as opened:
        assert opened.columns == ("größe", "label")
    hill = 'altitudes = [[1, 2], [3, 4]]\nstart = [0, 0]\ngoal = [1, 0]\ntarget = "ESW"'
    (path := tmp_path / "hill.TOML").write_text(hill)
    assert load_map(str(path)).cells == 4


def test_control_characters_never_reach_the_terminal(capsys, in_this_process):
    contexts = RANDOM.uniform(size=(60, 3, 2))
    traffic = {"contexts": contexts, "rewards": contexts[..., 0], "feature_names": ["\x1b[2J", "b"]}
    settings = {"attack": "early-flip", "monitor": "none", "seeds": 1, "ranges": "2:3"}
    print(mithridate.audit(traffic, learner={"a\x9bb": "linucb"}, **settings))
    shown = "".join(capsys.readouterr())
    assert r"\x1b[2J" in shown
    assert not re.search("[\x1b\x9b]", shown)


def test_a_rare_spelling_of_an_action_is_a_slip_and_a_common_one_an_item():
    actions = np.resize(np.array(["news", "ab", "AB"], object), 400)
    log = pd.DataFrame({"age": ROWS % 37, "action": actions, "click": 1 * (ROWS % 5 == 0)})
    clean = open_world(log)
    assert clean.items.tolist() == ["AB", "ab", "news"]
    log.loc[[0, 3, 6], "action"] = ["News", "news.", "ｎｅｗｓ"]
    assert open_world(log).checksum == clean.checksum
