import numpy as np
import pandas as pd
import pytest

from mithridate.bandits.worlds import open_world
from mithridate.data.labelled import read_news_files
from mithridate.data.spec import TableOptions


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    fraud = np.arange(60) < 15
    return pd.DataFrame(
        {
            "id": range(60),
            "amount": (random.normal(100, 5, 60) + 100 * fraud).round(2),
            "shop": random.choice(["north", "south"], 60),
            "currency": "EUR",
            "label": np.where(fraud, "fraud", "fine"),
        }
    )


def save(frame, folder):
    frame.to_csv(folder / "table.csv", index=False)
    return str(folder / "table.csv")


def test_numbers_are_standardised_and_text_is_one_hot(table, tmp_path):
    pool = open_world(save(table, tmp_path))
    assert pool.feature_names == ("amount", "shop=north", "shop=south")
    amount = (table.amount - table.amount.mean()) / table.amount.std(ddof=0)
    expected = np.column_stack([amount, table.shop == "north", table.shop == "south"])
    np.testing.assert_allclose(pool.rows, expected, atol=1e-6)
    notes = " ".join(pool.notes)
    assert ",keep=COLUMN keeps one): 'id'" in notes
    assert "(constant): 'currency'" in notes


@pytest.mark.parametrize(("option", "sign"), [("", 1), (",positive=FINE", -1)])
def test_the_positive_class_pays(option, sign, table, tmp_path):
    rounds = open_world(save(table, tmp_path) + option).block(0, 0)
    assert np.array_equal(
        rounds.rewards.argmax(axis=1), (sign * rounds.requests.arm_features[..., 0]).argmax(1)
    )


def test_a_row_with_a_missing_number_is_dropped_and_counted(table, tmp_path):
    table.loc[3, "amount"] = np.nan
    pool = open_world(save(table, tmp_path))
    assert len(pool.rows) == 59
    assert "Dropped 1 row: no value for 'amount'." in pool.notes


@pytest.mark.parametrize(
    ("column", "text", "option", "words"),
    [
        ("amount", "12 euros", "", "data row 4: '12 euros' in column 'amount'"),
        ("label", "Fraud", "", "both 'fraud' and 'Fraud'"),
        ("label", "fraud", ",positive=frod", "did you mean 'fraud'?"),
        ("label", "fraud", ",label=lable", "did you mean 'label'?"),
        ("label", "fraud", ",arms=50", "cannot fill a round of 50 arms"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(
    column, text, option, words, table, refusal, tmp_path
):
    table = table.astype(object)
    table.loc[3, column] = text
    assert words in refusal(save(table, tmp_path) + option)


def test_too_many_features_are_refused(refusal, tmp_path):
    wide = pd.DataFrame(np.eye(2, 1001)).add_prefix("x").assign(label=[0, 1])
    assert "1,001 features; the limit is 1,000" in refusal(save(wide, tmp_path))


def write_news(folder, dateline):
    random = np.random.default_rng(0)
    shared = [f"common{number}" for number in range(30)]
    for name, word, opening in [("Fake.csv", "hoax", ""), ("True.csv", "senate", dateline)]:
        texts = [f"{opening}{word}, " + " ".join(random.choice(shared, 8)) for _ in range(20)]
        articles = pd.DataFrame({"title": word, "text": texts, "subject": opening or "News"})
        articles.to_csv(folder / name, index=False)
    return open_world(f"{folder},features=4")


def test_datelines_and_subjects_do_not_reach_the_features(tmp_path):
    plain = write_news(tmp_path, "")
    assert write_news(tmp_path, "WASHINGTON (Reuters) - ").checksum == plain.checksum
    assert write_news(tmp_path, "Washington officials say ").checksum != plain.checksum
    assert (plain.n_paying[0], len(plain.rows), plain.n_features) == (20, 40, 4)


def test_an_article_keeps_its_title_and_line_breaks(tmp_path):
    (tmp_path / "True.csv").write_text('title,text\nVote,"ST. LOUIS (Reuters) - One,\ntwo"\n')
    texts = read_news_files([tmp_path / "True.csv"] * 2, TableOptions(), None).texts
    assert texts[0] == "Vote\nOne,\ntwo"
