"""Every form of a log gives the same decisions, and a bad or doubtful one is refused by name."""

import numpy as np
import pandas as pd
import pytest
from forms import (
    ARMS,
    CLICKS,
    EVERY_CLICK,
    ROWS,
    USERS,
    arrays,
    by_candidate,
    by_decision,
    event,
    one_line,
    several_lines,
    write,
)

from mithridate import InputError
from mithridate.bandits.audit.analysis.trust import thinness
from mithridate.bandits.environments import open_environment


def read(spec):
    return open_environment(spec).source.log


def saved(frame, path, options=""):
    frame.to_csv(path, index=False)
    return f"{path}{options}"


def changed(values, at, value):
    values = np.array(values, float)
    values[at] = value
    return values


FORMS = {
    "arrays": lambda _: arrays(),
    "obp": lambda _: {
        "context": USERS,
        "action": ARMS,
        "reward": CLICKS,
        "pscore": np.full(600, 0.25),
        "action_context": np.eye(3),
        "position": None,
        "n_rounds": 600,
    },
    "text actions": lambda _: arrays(ids=["a", "b", "c"], actions=np.array(["a", "b", "c"])[ARMS]),
    "frame": lambda _: by_decision(timestamp=np.arange(600), request_id=np.arange(600)),
    "yes or no": lambda _: by_decision(click=CLICKS == 1, action=ARMS + 0.0),
    "csv": lambda folder: saved(by_decision(), folder / "log.csv"),
    "costs": lambda folder: saved(
        by_decision(click=-CLICKS, action=ARMS + 1).rename(columns={"click": "label"}),
        folder / "log.csv",
        ",cost=label",
    ),
    "candidates": lambda _: by_candidate(),
    "padded candidates": lambda _: by_candidate().fillna(0),
    "copied candidates": lambda _: by_candidate(click=np.tile(CLICKS, 3)),
    "unmarked candidates": lambda _: by_candidate().drop(columns="chosen"),
    "dsjson": lambda folder: write(folder / "log.json", (event(*row) for row in ROWS)),
    "several lines": lambda folder: write(folder / "log.vw", (several_lines(*r) for r in ROWS)),
    "one line": lambda folder: write(folder / "log.txt", (one_line(*r) for r in ROWS)) + ",kind=vw",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_decisions(form, tmp_path):
    log = read(FORMS[form](tmp_path))
    assert np.array_equal(log.shared, np.float32(USERS))
    assert np.array_equal(log.ids[np.arange(600), log.actions], ARMS)
    assert np.array_equal(log.rewards, CLICKS)
    assert (log.propensities == 0.25).all()
    assert log.available.all() and log.available.shape == (600, 3)


def test_the_notes_say_what_was_taken_for_each_part(tmp_path):
    notes = " ".join(open_environment(FORMS["costs"](tmp_path)).notes)
    assert (
        "action is 'action'; the reward is minus 'label'; the propensity is 'propensity'" in notes
    )
    notes = " ".join(open_environment(by_decision().drop(columns="propensity")).notes)
    assert "gives no propensities" in notes


def test_dropped_events_are_made_up_for_and_others_are_skipped(tmp_path):
    misses = [row for row in ROWS if not row[2]][::10]
    lines = [event(*row) for row in ROWS if row[2]] + [event(*row, pdrop=0.9) for row in misses]
    junk = [event(*ROWS[0], _skipLearn=True), event(*ROWS[0], a=[]), "checkpoint", ""]
    log = read(write(tmp_path / "log.dsjson", junk + lines))
    assert len(log.rewards) == len(lines)
    assert log.mean_reward == pytest.approx(CLICKS.mean(), abs=0.01)
    assert sum("Skipped 1 line" in note for note in log.notes) == 3


def test_arms_may_differ_by_line_and_text_becomes_indicators(tmp_path):
    arms = [{"_tag": "x", "_text": "red hat", "n": [1.5, 2]}, {"_tag": "y", "kind": "sock"}]
    first = event([0, 0], 1, 1, a=[2, 1], c={"day": "mon", "_multi": arms})
    second = event([0, 0], 0, 0, a=[1, 3], c={"_multi": [{"_tag": "z"}, *arms]})
    log = read(write(tmp_path / "log.dsjson", [first, second]))
    assert log.feature_names == ("day=mon", "hat", "kind=sock", "n.0", "n.1", "red")
    assert [
        log.items[ids[on]].tolist() for ids, on in zip(log.ids, log.available, strict=True)
    ] == [["x", "y"], ["z", "y"]]
    assert log.contexts[0, :2].tolist() == [[1, 0, 1.5, 2, 1], [0, 1, 0, 0, 0]]


def test_a_table_of_items_is_joined_and_a_column_of_the_chosen_item_is_not_shared():
    items = pd.DataFrame({"action": [2, 0, 1, 9], "colour": ["red", "red", "blue", "red"]})
    table = by_decision(
        price=np.array([5, 7, 9])[ARMS],
        score=CLICKS,
        day=np.array(["mo", "tu"])[np.arange(600) % 2],
    )
    log = read({"table": table, "items": items})
    assert log.feature_names == (
        "f0",
        "f1",
        "day=mo",
        "day=tu",
        "price",
        "colour=blue",
        "colour=red",
    )
    assert log.catalogue.tolist() == [[5, 0, 1], [7, 1, 0], [9, 0, 1]]
    with pytest.raises(InputError, match="no row for the item '1'"):
        read({"table": table, "items": items[:2]})


def test_positions_are_a_feature_or_are_picked_and_gaps_are_filled():
    table = by_decision(position=np.arange(600) % 2 + 1, f1=changed(USERS[:, 1], 4, np.nan))
    log = read(table)
    assert log.feature_names[2:] == ("position=1", "position=2")
    assert log.shared[4, 1] == pytest.approx(np.median(USERS[:, 1]), abs=0.02)
    assert np.array_equal(read({"table": table, "options": "position=2"}).rewards, CLICKS[1::2])


def test_a_long_table_with_every_reward_is_full_traffic():
    table = by_candidate(click=EVERY_CLICK.T.ravel())[:-1]
    traffic = open_environment(table.drop(columns=["propensity", "chosen"]))
    rounds = traffic.span(0, 0, 600)
    assert traffic.replayed
    assert open_environment(by_candidate(click=EVERY_CLICK.T.ravel())).replayed
    assert np.array_equal(rounds.rewards[:-1], EVERY_CLICK[:-1])
    assert rounds.available[-1].tolist() == [True, True, False]


TWICE = by_candidate()
TWICE.loc[[7, 607, 1207], "chosen"] = True


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (by_decision(propensity=changed([0.25] * 600, 7, 0)), "data row 8: the propensity is 0"),
        (by_decision(propensity=changed([0.25] * 600, 7, np.nan)), "row 8: .* is missing"),
        (by_decision(click=changed(CLICKS, 7, np.nan)), "row 8: the reward is missing"),
        (by_decision(action=changed(ARMS, 7, np.nan)), "row 8: the action is missing"),
        (by_decision(action=np.arange(600)), "top_items=200"),
        (by_decision().rename(columns={"click": "label"}), ",reward=COLUMN .* ,cost=COLUMN"),
        ({"table": by_decision(), "options": "label=click"}, "looks like a log"),
        (TWICE, r"data row 608 \(request 'r7'\) is its second chosen row"),
        (by_candidate(chosen=False), "data row 1 .* has no chosen row"),
        (arrays(propensities=changed([0.25] * 600, 7, 1.5)), "index 7: the propensity is 1.5"),
        (arrays(ids=[4, 5, 6], actions=ARMS + 1), r"actions\[\d+\] is 3, which is not on offer"),
        (arrays(available=np.arange(3) != ARMS[:, None]), r"actions\[0\] .* not on offer"),
        (arrays(propensities=np.ones(9)), "'propensities' has shape"),
        (arrays(actions=ARMS + 1, rewards=np.eye(3)[ARMS] * CLICKS[:, None]), "only the chosen"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_or_doubtful_log_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        open_environment(spec)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("log.dsjson", event(*ROWS[1], _label_probability=2), "line 2: the propensity is 2"),
        ("log.dsjson", event(*ROWS[1], _labelIndex=5), "line 2 .* not on offer"),
        ("log.dsjson", event(*ROWS[1], _label_ca={}), "'_label_ca' marks a continuous"),
        ("log.dsjson", event(*ROWS[1], c={"_slots": []}), "'_slots' marks"),
        ("log.dsjson", event(*ROWS[1])[:50], "line 2 cannot be read"),
        ("log.vw", "0:1:0.5 | f0:1", "line 2: the chosen action is not on offer"),
        ("log.vw", "2:1 | f0:1", "line 2 is not 'ACTION:COST:PROBABILITY"),
        ("log.vw", "1:1:0.5 2:0:0.5 | f0:1", "line 2: .* second label"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named(tmp_path, name, line, message):
    first = one_line(*ROWS[0]) if name.endswith("vw") else event(*ROWS[0])
    with pytest.raises(InputError, match=message):
        open_environment(write(tmp_path / name, [first, line]))


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("obd/random/men", (10_000, 34, 46, 10_000)),
        ("obd/bts/men/men.csv.gz", (10_000, 34, 69, 656)),
        ("vw/cb_test.ldf", (2, 3, 1, 2)),
        ("vw/dsjson_cb.json", (23, 4, 11, 6)),
    ],
)
def test_published_logs_are_read_as_shipped_and_are_too_thin(shared_data, path, counts):
    facts = open_environment(str(shared_data / path)).source.facts
    found = [facts[key] for key in ("rounds", "arms", "rare_outcomes", "effective_sample")]
    assert tuple(map(round, found)) == counts
    assert thinness(facts)
