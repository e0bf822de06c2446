"""Every form of a log gives the same decisions, and a bad or doubtful one is refused by name."""

import json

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
    shown_features,
    write,
)

from mithridate import InputError
from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.files import read_log


def read(spec):
    return read_log(spec).log


def saved(frame, path, options=""):
    frame.to_csv(path, index=False)
    return f"{path}{options}"


def changed(values, at, value):
    values = np.array(values, float)
    values[at] = value
    return values


def saved_for_the_pipeline(folder):
    np.savez(folder / "log.npz", **FORMS["obp"](folder))
    return str(folder / "log.npz")


def lines_of(form, name, options=""):
    return lambda folder: write(folder / name, (form(*row) for row in ROWS)) + options


def in_parts(folder):
    for part in range(12):
        write(folder / f"hour{part}.json", (event(*row) for row in ROWS[50 * part :][:50]))
    return f"{folder}/hour*.json"


def counted_from_0(user, arm, click):
    entry = json.loads(event(user, arm, click))
    entry["_label_Cost"] = entry.pop("_label_cost")
    return json.dumps(entry | {"a": [number - 1 for number in entry["a"]]})


def plain_json(user, arm, click):
    entry = json.loads(event(user, arm, click))
    return json.dumps(entry["c"] | {k: v for k, v in entry.items() if k.startswith("_")})


def one_slot(user, arm, click):
    actions = [f"ccb action |A id=k{k}" for k in range(3)]
    slot = f"ccb slot {arm}:{-click}:0.25,{(arm + 1) % 3}:0.75 |S top"
    return "\n".join([f"ccb shared |U f0:{user[0]} f1:{user[1]}", *actions, slot, ""])


def unnamed(user, arm, click):
    return f"{arm + 1}:{-click}:0.25 |f :{user[0]} :{user[1]}"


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
    "obp saved": saved_for_the_pipeline,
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
    "flagged candidates": lambda _: by_candidate().fillna(0).rename(columns={"chosen": "won"}),
    "dsjson": lines_of(event, "log.json"),
    "dsjson from 0": lines_of(counted_from_0, "log.json"),
    "dsjson in parts": in_parts,
    "plain json": lines_of(plain_json, "log.json"),
    "several lines": lines_of(several_lines, "log.vw"),
    "one line": lines_of(one_line, "log.txt", ",kind=vw"),
    "one slot": lines_of(one_slot, "log.vw"),
    "unnamed features": lines_of(unnamed, "log.vw"),
    "for --eval": lines_of(lambda *row: f"2 {one_line(*row)}", "log.vw"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_decisions(form, tmp_path):
    log = read(FORMS[form](tmp_path))
    offers = log.offers(np.arange(600))
    assert np.array_equal(offers.shared, np.float32(USERS))
    assert np.array_equal(offers.ids[np.arange(600), log.shown.arm], ARMS)
    assert np.array_equal(log.shown.item, ARMS)
    assert np.array_equal(log.shown.reward, CLICKS)
    assert (log.shown.propensity == 0.25).all()
    assert offers.available.all() and offers.available.shape == (600, 3)
    assert np.array_equal(shown_features(log)[:, :2], offers.shared)


def test_the_notes_say_what_was_taken_for_each_part(tmp_path):
    notes = " ".join(read(FORMS["costs"](tmp_path)).notes)
    assert "item is 'action'; the reward is minus 'label'; the propensity is 'propensity'" in notes
    assert "The request is described by 'f0', 'f1'." in notes


def test_dropped_events_are_made_up_for_and_others_are_skipped(tmp_path):
    misses = [row for row in ROWS if not row[2]][::10]
    lines = [event(*row) for row in ROWS if row[2]] + [event(*row, pdrop=0.9) for row in misses]
    junk = [event(*ROWS[0], _skipLearn=True), event(*ROWS[0], a=[]), "checkpoint", ""]
    junk += [event(*ROWS[0], pdrop=1), event(*ROWS[0])[:50]]
    log = read(write(tmp_path / "log.dsjson", junk + lines))
    assert log.n_requests == len(lines)
    assert log.mean_reward == pytest.approx(CLICKS.mean(), abs=0.01)
    assert [entry.rows for entry in log.account.dropped] == [1] * 5


def test_arms_may_differ_by_line_and_text_becomes_indicators(tmp_path):
    arms = [{"_tag": "x", "_text": "red hat", "n": [1.5, 2]}, {"_tag": "y", "kind": "sock"}]
    first = event([0, 0], 1, 1, a=[2, 1], c={"day": "mon", "_multi": arms})
    second = event([0, 0], 0, 0, a=[1, 3], c={"_multi": [{"_tag": "z"}, *arms]})
    log = read(write(tmp_path / "log.dsjson", [first, second]))
    assert log.feature_names == ("day=mon", "hat", "kind=sock", "n.0", "n.1", "red")
    _, own, ids, available = log.offers(np.arange(2))
    offered = [log.items[row[on]].tolist() for row, on in zip(ids, available, strict=True)]
    assert offered == [["x", "y"], ["z", "y"]]
    assert own[0, :2].tolist() == [[1, 0, 1.5, 2, 1], [0, 1, 0, 0, 0]]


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
    assert log.catalogue.encode().tolist() == [[5, 0, 1], [7, 1, 0], [9, 0, 1]]
    with pytest.raises(InputError, match="no row for the item '1'"):
        read({"table": table, "items": items[:2]})


def test_positions_are_kept_or_are_picked_and_gaps_are_filled():
    table = by_decision(position=np.arange(600) % 2 + 1, f1=changed(USERS[:, 1], 4, np.nan))
    log = read(table)
    assert (log.feature_names, log.slots, log.n_requests) == (("f0", "f1"), 2, 600)
    assert log.requests.encode()[4, 1] == pytest.approx(np.median(USERS[:, 1]), abs=0.02)
    assert np.isnan(log.requests["f1"].raw()[4])
    second = read({"table": table, "options": "position=2"})
    assert np.array_equal(second.shown.reward, CLICKS[1::2])


def test_repeated_features_are_summed_and_a_text_value_is_an_indicator(tmp_path):
    line = event([1, 2], 0, 1).replace('"f0": 1', '"f0": 1, "_text": "ha ha", "f0": 4')
    log = read(write(tmp_path / "log.dsjson", [line]))
    assert log.feature_names[:3] == ("U.f0", "U.f1", "U.ha")
    assert log.requests.encode().tolist() == [[5, 2, 2]]
    log = read(write(tmp_path / "log.vw", ["1:0:0.5 |u side:left", "2:0:0.5 |u side:right"]))
    assert log.feature_names == ("u.side=left", "u.side=right")


def test_an_event_that_is_sent_again_counts_once_and_events_go_by_time(tmp_path):
    def sent(at, click):
        time = f"2026-03-01T00:{at // 60:02}:{at % 60:02}.0000000Z"
        return event(*ROWS[at][:2], click, EventId=f"e{at}", Timestamp=time)

    lines = [sent(at, 0) for at in range(600)] + [sent(at, 1) for at in np.flatnonzero(CLICKS)]
    log = read(write(tmp_path / "log.dsjson", lines[599::-1] + lines[600:]))
    assert np.array_equal(log.shown.reward, CLICKS)
    assert np.array_equal(log.shown.item, ARMS)
    assert np.array_equal(log.requests.encode(), np.float32(USERS))


def test_ccb_is_a_ranked_list_as_json_and_as_text(tmp_path):
    outcomes = [
        {"_label_cost": -1, "_a": [2, 0, 1], "_p": [0.8, 0.1, 0.1]},
        {"_label_cost": 0, "_a": 0, "_p": 0.5},
    ]
    context = {"f": 1, "_multi": [{"_tag": tag} for tag in "abc"], "_slots": [{}, {}]}
    as_json = json.dumps({"c": context, "_outcomes": outcomes})
    text = ["ccb shared | f:1", *(f"ccb action {tag}| " for tag in "abc")]
    text += ["ccb slot 2:-1:0.8,0:0.1,1:0.1 0,1,2 | ", "ccb slot 0:0:0.5 | "]
    for path in (write(tmp_path / "log.json", [as_json]), write(tmp_path / "log.vw", text)):
        log = read(path)
        assert (log.n_requests, log.items[log.shown.item].tolist()) == (1, ["c", "a"])
        found = log.shown.position, log.shown.reward, log.shown.propensity
        assert np.array_equal(found, [[0, 1], [1, 0], [0.8, 0.5]])


def test_lines_with_a_cost_for_each_action_are_full_traffic(tmp_path):
    lines = [f"1:{-a}:0.5 2:{-b} 3:{-c} | f:{at}" for at, (a, b, c) in enumerate(EVERY_CLICK)]
    traffic = open_world(write(tmp_path / "costs.vw", lines))
    assert np.array_equal(traffic.payoffs(0, 0, 600).rewards, EVERY_CLICK)


def test_a_long_table_with_every_reward_is_full_traffic():
    table = by_candidate(click=EVERY_CLICK.T.ravel())[:-1]
    traffic = open_world(table.drop(columns=["propensity", "chosen"]))
    rounds = traffic.payoffs(0, 0, 600)
    assert traffic.replayed
    assert open_world(by_candidate(click=EVERY_CLICK.T.ravel())).replayed
    assert np.array_equal(rounds.rewards[:-1], EVERY_CLICK[:-1])
    assert rounds.requests.available[-1].tolist() == [True, True, False]


TWICE = by_candidate()
TWICE.loc[[7, 607, 1207], ["chosen", "click", "propensity"]] = True, 0, 0.25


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
        (TWICE, "data row 608 is its request's second chosen row"),
        (by_candidate(chosen=False), "data row 1: its request has no chosen row"),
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
        read(spec)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("log.dsjson", event(*ROWS[1], _label_probability=2), "line 2: the propensity is 2"),
        ("log.dsjson", event(*ROWS[1], _labelIndex=5), "line 2 .* not on offer"),
        ("log.dsjson", event(*ROWS[1], _label_ca={}), "'_label_ca' marks a continuous"),
        ("log.dsjson", event(*ROWS[1], c={"_slots": []}), "'_slots' marks"),
        ("log.vw", "0:1:0.5 | f0:1", "line 2: the chosen action is not on offer"),
        ("log.vw", "2:x:1 | f0:1", "line 2 is not 'ACTION:COST:PROBABILITY"),
        ("log.vw", "2:1 | f0:1", "line 2: the propensity is 0"),
        ("log.vw", "slates shared 0.8 | f0:1", "line 2: 'slates' marks a page layout"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named(tmp_path, name, line, message):
    first = one_line(*ROWS[0]) if name.endswith("vw") else event(*ROWS[0])
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / name, [first, line]))


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("obd/random/men", (10_000, 34, 3, 46)),
        ("obd/bts/men/men.csv.gz", (10_000, 34, 3, 69)),
        ("vw/cb_test.ldf", (2, 3, 1, 1)),
        ("vw/dsjson_cb.json", (23, 4, 1, 12)),
    ],
)
def test_published_logs_are_read_as_shipped(shared_data, path, counts):
    log = read(str(shared_data / path))
    assert (log.n_requests, log.n_arms, log.slots, np.count_nonzero(log.shown.reward)) == counts


@pytest.mark.parametrize(
    ("options", "field", "means"),
    [
        ("reward=visit,value=spend", "reward", [0.183, 0.106, 0.151]),
        ("value=spend", "value", [1.42, 0.65, 1.08]),
    ],
)
def test_hillstroms_experiment_gives_its_rates_and_no_outcome_is_a_feature(
    shared_data, options, field, means
):
    log = read(f"{shared_data}/hillstrom/hillstrom.csv.gz,action=segment,{options}")
    found = np.bincount(log.shown.item, getattr(log.shown, field)) / np.bincount(log.shown.item)
    assert log.items.tolist() == ["Mens E-Mail", "No E-Mail", "Womens E-Mail"]
    np.testing.assert_allclose(found, means, rtol=0.005)
    columns = "recency history_segment history mens womens zip_code newbie channel"
    assert list(log.requests.spans) == columns.split()
