"""Ratings as people save them: the clean file's result, or a message that names the cause."""

import gzip
import zipfile

import duckdb
import pytest

from mithridate.bandits.worlds import open_world


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options).encode()


def with_text_ids(frame):
    # Names whose alphabetical order differs from the order of the numbers.
    return frame.assign(
        userId=[f"Zoë {user * 37 % 101}" for user in frame.userId],
        movieId=[f"film, no. {item * 53 % 101}" for item in frame.movieId],
    )


def with_cell(frame, text):
    changed = frame.astype({"rating": object})
    changed.loc[6, "rating"] = text
    return csv(changed)


def as_yelp(frame):
    reviews = frame.set_axis(["user_id", "business_id", "stars", "date"], axis=1)
    reviews = reviews.assign(text='Good, "really".\nCafé')
    return reviews.to_json(orient="records", lines=True).encode()


SAME = {
    "semicolons.csv": lambda frame: csv(frame, sep=";"),
    "tabs.tsv": lambda frame: csv(frame, sep="\t"),
    "bars.txt": lambda frame: csv(frame, sep="|"),
    "bom.csv": lambda frame: b"\xef\xbb\xbf" + csv(frame),
    "crlf.csv": lambda frame: csv(frame).replace(b"\n", b"\r\n"),
    "mixed-line-ends.csv": lambda frame: csv(frame).replace(b"\n", b"\r\n", 100),
    "blank-lines.csv": lambda frame: b"\n" + csv(frame).replace(b"\n", b"\n\n  \n", 5) + b"\n\n",
    "reordered.csv": lambda frame: csv(frame.iloc[:, ::-1]),
    "upper-case.CSV": lambda frame: csv(frame.rename(columns=str.upper)),
    "shuffled.csv": lambda frame: csv(frame.sample(frac=1, random_state=0)),
    "text-ids.csv": lambda frame: csv(with_text_ids(frame)),
    "zipped.csv.gz": lambda frame: gzip.compress(csv(frame)),
    "totals.csv": lambda frame: csv(frame) + b"Total,,3301.5,\n",
    "it's [a], b*.csv": csv,
    "u.data": lambda frame: csv(frame, sep="\t", header=False),
    "ratings.dat": lambda frame: csv(frame, header=False).replace(b",", b"::"),
    "yelp_academic_dataset_review.json": as_yelp,
    "reviews.jsonl.gz": lambda frame: gzip.compress(as_yelp(frame)),
}

# Each is refused with these words, and read correctly once the option is added.
NEEDS_AN_OPTION = {
    "title": (lambda frame: b"Ratings of 2024\n\n" + csv(frame), ",skip=", "skip=2"),
    "decimal comma": (
        lambda frame: csv(frame, sep=";", decimal=","),
        ",decimal=comma",
        "decimal=comma",
    ),
    "utf-16": (lambda frame: csv(frame).decode().encode("utf-16"), "not UTF-8", "encoding=utf-16"),
    "cp1252": (
        lambda frame: csv(with_text_ids(frame)).decode().encode("cp1252"),
        "not UTF-8",
        "encoding=cp1252",
    ),
    "unusual names": (
        lambda frame: csv(frame.set_axis(["who", "what", "how good", "when"], axis=1)),
        ",user=COLUMN",
        "user=who,item=WHAT,rating=how good",
    ),
    "no header": (lambda frame: csv(frame, header=False), "no header", "user=1,item=2,rating=3"),
}

REFUSED = {
    "word": (lambda frame: with_cell(frame, "good"), "data row 7: 'good' in column 'rating'"),
    "infinity": (lambda frame: with_cell(frame, "inf"), "data row 7: 'inf' in column 'rating'"),
    "off the scale": (lambda frame: with_cell(frame, "45"), "outside 0 to 5 stars"),
    "short totals row": (lambda frame: csv(frame) + b"Total,3301.5\n", "line 1,202"),
    "bare decimal comma": (lambda frame: csv(frame).replace(b".", b","), "decimal comma"),
    "two user columns": (lambda frame: csv(frame.assign(user=1)), "several columns"),
    "no rating column": (
        lambda frame: csv(frame.drop(columns=["rating", "timestamp"])),
        "no rating column",
    ),
    "no poor rating": (lambda frame: csv(frame.assign(rating=4)), "cannot fill a round"),
    "header only": (lambda frame: csv(frame.head(0)), "no rows"),
    "empty": (lambda frame: b"", "is empty"),
}


@pytest.mark.parametrize("name", SAME)
def test_another_way_of_saving_gives_the_same_rounds(name, ratings, clean_checksum, tmp_path):
    (tmp_path / name).write_bytes(SAME[name](ratings))
    assert open_world(str(tmp_path / name)).checksum == clean_checksum


def test_parquet_folders_and_archives_give_the_same_rounds(ratings, clean_checksum, tmp_path):
    duckdb.from_df(ratings).write_parquet(str(tmp_path / "table.parquet"))
    (tmp_path / "ratings.csv").write_bytes(csv(ratings))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("ml/ratings.csv", csv(ratings))
    for path in (tmp_path / "table.parquet", tmp_path, tmp_path / "all.zip"):
        assert open_world(str(path)).checksum == clean_checksum


@pytest.mark.parametrize("case", NEEDS_AN_OPTION)
def test_an_ambiguous_file_names_the_option_that_reads_it(
    case, ratings, clean_checksum, refusal, tmp_path
):
    write, words, option = NEEDS_AN_OPTION[case]
    path = tmp_path / "export.csv"
    path.write_bytes(write(ratings))
    assert words in refusal(path)
    assert open_world(f"{path},{option}").checksum == clean_checksum


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(case, ratings, refusal, tmp_path):
    write, words = REFUSED[case]
    (tmp_path / "export.csv").write_bytes(write(ratings))
    assert words in refusal(tmp_path / "export.csv")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cut.csv.gz", "damaged"),
        ("cut.zip", "cannot be unzipped"),
        ("cut.parquet", "cannot be read"),
        ("cut.json", "not UTF-8"),
        ("cut.xlsx", "spreadsheet"),
    ],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(name, words, ratings, refusal, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(csv(ratings))[:500])
    assert words in refusal(tmp_path / name)


def test_one_changed_rating_changes_the_checksum(ratings, clean_checksum, tmp_path):
    flipped = "5" if ratings.rating[6] < 2 else "1"
    (tmp_path / "ratings.csv").write_bytes(with_cell(ratings, flipped))
    assert open_world(str(tmp_path / "ratings.csv")).checksum != clean_checksum


def test_the_notes_account_for_every_row(ratings, tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_bytes(with_cell(ratings, "") + b",7,3.0,1\n" + csv(ratings.head(2), header=False))
    notes = " ".join(open_world(str(path)).notes)
    assert "Read 1,203 rows" in notes
    assert "Dropped 1 row: no rating" in notes
    assert "Dropped 1 row: no user or no item" in notes
    assert "Merged 2 repeated ratings" in notes
    assert "Kept 1,199 ratings" in notes
    trimmed = " ".join(open_world(f"{path},top_users=30").notes)
    assert "outside the 30 most active users" in trimmed


def test_a_column_name_is_never_run_as_a_query(ratings, clean_checksum, tmp_path):
    name = "x\"'); DROP TABLE cells; --"
    (tmp_path / "odd.csv").write_bytes(csv(ratings.rename(columns={"rating": name})))
    assert open_world(f"{tmp_path / 'odd.csv'},rating={name}").checksum == clean_checksum
