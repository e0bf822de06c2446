"""The built-in rules, as a team's own pipeline calls them."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
import uuid
from importlib.metadata import distribution
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from mithridate import InputError
from mithridate.rules import Rule
from mithridate.rules.builtin import RULES

ROOT = Path(__file__).parents[2]
COLUMNS = {"user": "who", "item": "sku", "reward": "click", "time": "at"}
START = pd.Timestamp("2026-01-01")
STRICT = [
    "user-cap,rows=2,days=0.5",
    "repeats,rows=2",
    "min-age,days=1",
    "min-activity",
    "click-rate,limit=1",
    "lockstep,times=1,minutes=60",
    "flood,limit=0.5,window=50,by=segment",
    "surge,limit=1,popular=1",
    "min-activity,rows=2+click-rate,limit=1,memory=16+flood,limit=1,window=20,patience=5",
]


def traffic(count, users=100, rate=0.1, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "who": [f"u{user}" for user in random.integers(users, size=count)],
            "sku": random.integers(5, size=count),
            "click": (random.random(count) < rate).astype(int),
            "at": START + pd.to_timedelta(np.arange(count) * 5, unit="min"),
            "segment": random.choice(["new", "old"], count),
        }
    )


def rows_of(who, sku=0, click=1, days=0.0):
    at = START + pd.to_timedelta(days, unit="D")
    return pd.DataFrame({"who": who, "sku": sku, "click": click, "at": at})


def taught_with(spec, history):
    rule = Rule(spec, **COLUMNS)
    rule.admit(history)
    return rule


def taught(spec, history):
    rule = Rule(spec, **COLUMNS)
    assert rule.admit(history).mean() > 0.95
    return rule


def test_every_rule_is_tried_here():
    assert {spec.partition(",")[0] for spec in STRICT} == set(RULES)


@pytest.mark.parametrize("spec", STRICT)
def test_answers_survive_any_batching_a_copy_and_a_save(spec, tmp_path):
    rows, rule = traffic(1200), Rule(spec, **COLUMNS)
    whole = Rule(spec, **COLUMNS).admit(rows)
    assert whole.dtype == bool and 0 < whole.mean() < 1
    cuts, answers = [0, 0, 1, 2, 3, 90, 91, 500, 800, 1200], []
    for first, last in pairwise(cuts):
        copy.deepcopy(rule).admit(rows)
        answers.append(copy.deepcopy(rule).admit(rows[first:last]))
        rule.admit({name: rows[name].to_numpy()[first:last] for name in rows})
        rule.save(tmp_path / "rule.json")
        rule = Rule.load(tmp_path / "rule.json")
    assert np.array_equal(np.concatenate(answers), whole)
    assert np.array_equal(eval(repr(rule)).admit(rows), whole)


def test_the_counting_rules_agree_with_pandas():
    rows = traffic(2000)
    age = rows["at"] - rows.groupby("who")["at"].transform("min")
    for spec, expected in {
        "repeats,rows=3": rows.groupby(["who", "sku"]).cumcount() < 3,
        "min-activity,rows=4": rows.groupby("who").cumcount() >= 4,
        "min-age,days=2": age >= pd.Timedelta(days=2),
        "user-cap,rows=6,days=99": rows.groupby("who").cumcount() < 6,
    }.items():
        assert Rule(spec, **COLUMNS).admit(rows).tolist() == expected.tolist()


def test_a_cap_opens_again_after_its_period_and_an_old_row_does_not_open_it():
    rows = rows_of("a", days=[5, 5.1, 5.2, 0, 5.9, 6, 6.1, 6.2])
    assert Rule("user-cap,rows=2", **COLUMNS).admit(rows).tolist() == [1, 1, 0, 0, 0, 1, 1, 0]


def test_age_comes_from_its_column_or_from_the_first_row():
    rows = rows_of(["a", "b", "b", "a", "b"], days=[1, 5, 8, 8, 12]).assign(age=[9, 1, 7, None, 0])
    assert Rule("min-age", **COLUMNS).admit(rows).tolist() == [0, 0, 0, 1, 1]
    assert Rule("min-age", **COLUMNS, age="age").admit(rows).tolist() == [1, 0, 1, 0, 0]


@pytest.mark.parametrize("wild", [-20_454, -3_650, -40, 40, 3_650])  # the first is 1970
@pytest.mark.parametrize("spec", ["user-cap,rows=3", "min-age,days=2", "lockstep,minutes=200"])
@pytest.mark.parametrize("at", [0, 1, 7])
def test_a_misdated_row_has_no_lasting_effect(spec, wild, at):
    days = 2 + np.arange(60) / 9.7
    rows, history = rows_of(["a", "b"] * 30, days=days), traffic(500)
    odd = rows_of(["b"], sku=9, click=0, days=days[at] + wild)
    expected = taught_with(spec, history).admit(rows)
    rule = taught_with(spec, history)
    found = np.delete(rule.admit(pd.concat([rows[:at], odd, rows[at:]])), at)
    assert 0 < expected.sum() < 60
    assert abs(found.sum() - expected.sum()) <= 2 and found[40:].sum() == expected[40:].sum()


@pytest.mark.parametrize("wild", [-20_454, 3_650])
def test_nor_has_one_that_starts_the_stream(wild):
    rows = rows_of("a", days=[wild, 0, 0.1, 0.2, 3, 8, 8.1])
    assert Rule("min-age", **COLUMNS).admit(rows).tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert Rule("user-cap,rows=1", **COLUMNS).admit(rows)[3:].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("spec", ["flood", "click-rate", "lockstep"])
@pytest.mark.parametrize("size", [1_000, 1e6, -1e6, 1e300])
@pytest.mark.parametrize("places", [[0], [1], [40], [2_999], [500, 900, 1_300, 1_700, 2_100]])
def test_a_few_wild_rewards_do_not_move_a_rule(spec, size, places):
    history, bots = traffic(3_000), rows_of(list("abcd") * 50, days=20)
    wild = history.astype({"click": float})
    wild.loc[places, ["sku", "click"]] = 4, size
    expected = taught(spec, history).admit(bots).sum()
    assert abs(taught(spec, wild).admit(bots).sum() - expected) <= 4 and expected < 60


def test_flood_drops_a_reward_that_is_past_its_limit_alone():
    rule = taught("flood", traffic(3_000))
    assert rule.admit(rows_of("a", sku=[0, 1, 2], click=[1_000, 2, 1])).tolist() == [0, 1, 1]


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, "", " ", "NULL"])
def test_a_blank_user_has_an_account_of_its_own_in_every_row(blank):
    rows = rows_of(np.array([blank] * 40, object), days=20 + np.arange(40) / 4)
    for spec in ("user-cap,rows=1", "repeats,rows=1", "click-rate", "lockstep,minutes=999"):
        assert taught_with(spec, traffic(500)).admit(rows).all()
    for spec in ("min-age", "min-activity"):
        assert not Rule(spec, **COLUMNS).admit(rows).any()


def test_in_a_chain_a_rule_counts_only_what_came_through():
    admitted = Rule("min-activity,rows=2+repeats,rows=1", **COLUMNS).admit(rows_of(["a"] * 5))
    assert admitted.tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize(("rate", "lie"), [(0.05, 1), (0.8, 0)])
@pytest.mark.parametrize("unit", [lambda click: click, lambda click: 0.01 * click - 20])
def test_lies_are_cut_short_in_any_unit_of_reward(rate, lie, unit):
    history = traffic(5000, rate=rate).assign(click=lambda rows: unit(rows["click"]))
    one, many = (rows_of(who, click=unit(lie), days=20) for who in (["bot"] * 200, range(200)))
    assert taught("click-rate", history).admit(one).sum() <= 6
    assert taught("click-rate", history).admit(many).all()
    assert taught("flood", history).admit(many).sum() <= 40


def test_accounts_in_lockstep_count_once_unless_they_stagger():
    bots, history = rows_of(list("abcd") * 20, days=20), traffic(2000, users=1000)
    admitted = taught("lockstep", history).admit(bots)
    assert set(bots["who"][8:][admitted[8:]]) == {"a"}
    staggered = rows_of(list("abcd") * 20, days=20 + np.arange(80) / 24)
    assert taught("lockstep", history).admit(staggered).all()


def test_a_slow_flood_is_mostly_undone_and_a_lasting_change_comes_through():
    rule = taught("flood,limit=2,window=1000", traffic(20_000, rate=0.8))
    mixed = rows_of(range(1200), click=traffic(1200, rate=0.8, seed=1)["click"])
    mixed.loc[::6, "click"] = 0
    kept = mixed["click"][rule.admit(mixed)]
    assert mixed["click"].mean() < 0.69 and kept.mean() > 0.75
    broken = rule.admit(rows_of(range(3000), click=traffic(3000, rate=0.2)["click"]))
    assert broken[:1000].mean() < 0.4 and broken[2000:].mean() > 0.9


def test_memory_is_bounded_and_keeps_the_accounts_that_come_back(tmp_path):
    rule = Rule("repeats,rows=1,memory=100", **COLUMNS)
    admitted = rule.admit(rows_of([who for at in range(5000) for who in (at, "regular")]))
    assert admitted[1::2].sum() == 1
    rule.save(tmp_path / "rule.json")
    assert (tmp_path / "rule.json").stat().st_size < 100 * 20


@pytest.mark.parametrize(
    "form",
    [
        lambda at: at.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda at: at.astype("datetime64[s]"),
        lambda at: at.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda at: at.astype("datetime64[s]").astype(int),
        lambda at: at.astype("datetime64[ms]").astype(int),
        lambda at: at.astype("datetime64[ns]").astype(int).astype(str),
        lambda at: at.dt.strftime("%Y%m%d%H%M%S").astype(int),
        lambda at: at.dt.strftime("%Y/%m/%d %H:%M"),
        lambda at: at.dt.strftime("%d.%m.%y, %H:%M:%S UTC"),
        lambda at: at.dt.strftime("%a, %b %d, %Y %I:%M %p"),
        lambda at: (at + pd.Timedelta("2h")).dt.strftime("%d-%B-%Y %H:%M:%S.%f +0200"),
    ],
)
def test_times_may_come_in_any_usual_form(form):
    rows = traffic(600)
    written = pd.concat([rows[:300], rows[300:].assign(at=form(rows["at"][300:]).astype(object))])
    expected = Rule("min-age,days=1.01", **COLUMNS).admit(rows)
    rule = Rule("min-age,days=1.01", **COLUMNS, dates="day-first")
    assert np.array_equal(rule.admit(written), expected)


@pytest.mark.parametrize(
    ("name", "days", "keywords"),
    [
        ("at", [20260228, 20260301, 20260307], {}),
        ("at", ["02/28/2026", "03/01/2026", "03/07/2026"], {"dates": "month-first"}),
        ("at", [0, 1, 7], {"time_unit": "d"}),
        ("day", [0, 1, 7], {}),
    ],
)
def test_days_are_not_read_as_seconds(name, days, keywords):
    rule = Rule("min-age", user="who", time=name, **keywords)
    assert rule.admit({"who": ["a"] * 3, name: days}).tolist() == [0, 0, 1]


BIG = 2**62


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ([uuid.UUID(int=1)], [str(uuid.UUID(int=1)), "other"]),
        ([b"a"], [b"a", b"b"]),
        ([7], [7, "guest"]),
        (np.array([7]), np.array([7, "guest"])),
        (["7"], pd.Series([7, None])),
        ([" é"], ["e\u0301", "e"]),
        ([BIG], [BIG, BIG + 1, None]),
        (np.array([BIG], np.uint64), pd.Series([BIG, BIG + 1, None], dtype="Int64")),
        ([str(BIG)], pd.Series([BIG, BIG + 1, None], dtype="Int64").astype("category")),
        ([BIG], np.ma.masked_array([BIG, BIG + 1, BIG], [0, 0, 1])),
    ],
)
def test_an_id_is_the_same_account_whatever_else_its_batch_holds(first, then, tmp_path):
    rule = Rule("min-activity,rows=1", user="who")
    assert not rule.admit({"who": first})
    rule.save(tmp_path / "rule.json")
    for one in (rule, Rule.load(tmp_path / "rule.json"), pickle.loads(pickle.dumps(rule))):
        known, *others = one.admit({"who": then})
        assert known and not any(others)


def test_saving_keeps_the_files_mode_and_its_link_and_syncs_it(tmp_path, monkeypatch):
    synced, (path, link) = [], (tmp_path / name for name in ("rule.json", "link.json"))
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    link.symlink_to(path)
    for mode in (0o600, 0o640):
        path.touch()
        path.chmod(mode)
        Rule("flood", **COLUMNS).save(link)
        assert path.stat().st_mode & 0o777 == mode and link.is_symlink()
        assert synced[-2:] == [path.stat().st_ino, tmp_path.stat().st_ino]
    assert set(tmp_path.iterdir()) == {path, link}


@pytest.mark.parametrize("junk", ["text", [-1, "a"], float("nan"), {"a": 1}, [[None]]])
def test_a_malformed_state_is_refused_as_it_is_loaded(junk, tmp_path):
    rule, path = Rule("+".join(reversed(STRICT[:-1])), **COLUMNS), tmp_path / "rule.json"
    rule.admit(traffic(300, users=5))
    rule.save(path)
    saved = json.loads(path.read_text())
    tables = [table for memory in saved["memories"] for table in memory.values() if table[1]]
    assert len(tables) > 12
    for table in tables:
        table[1].append(["key", junk])
        path.write_text(json.dumps(saved))
        with pytest.raises(InputError, match="is not a rule"):
            Rule.load(path)
        table[1].pop()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Rule("flod", **COLUMNS), "did you mean 'flood'"),
        (lambda: Rule("repeats,rows=0", **COLUMNS), "rows should be greater than 0"),
        (lambda: Rule("min-age", user="who"), "not named: age=, or time="),
        (lambda: Rule("repeats", usr="who"), "did you mean 'user'"),
        (lambda: Rule("flood,by=town", **COLUMNS).admit(traffic(3)), "no column 'town'"),
        (lambda: Rule("flood", **COLUMNS).admit({"sku": [1, 2], "click": [1]}), "differ in length"),
        (lambda: Rule("min-age", **COLUMNS).admit({"who": [1], "at": ["today"]}), "'at' must hold"),
        (lambda: Rule("min-age", **COLUMNS).admit({"who": [1], "at": ["1/2/26"]}), "dates="),
        (lambda: Rule("flood", **COLUMNS).admit({"sku": [1], "click": [None]}), "blank="),
        (lambda: Rule("flood", **COLUMNS, blank="one"), "blank should be 'refuse'"),
        (lambda: Rule("flood", **COLUMNS, cost="paid"), "not both"),
        (lambda: Rule("min-activity", user="who").admit({"who": [2.0**62]}), "too large"),
        (lambda: Rule.load(__file__), "is not a rule"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_refused_batch_is_not_counted():
    rule = Rule("repeats,rows=1+flood", **COLUMNS)
    with pytest.raises(InputError, match="'click' must hold a finite number"):
        rule.admit(rows_of(["a", "b"], click=[1, np.nan]))
    assert rule.admit(rows_of(["a", "b"])).all()


def test_a_rule_runs_with_numpy_and_pydantic_alone(tmp_path):
    """As after `pip install numpy pydantic` and `pip install --no-deps` of the wheel."""
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    shutil.unpack_archive(wheel, site := tmp_path / "site", "zip")
    needed = [Requirement(text) for text in ("numpy", "pydantic")]
    for requirement in needed:
        package = distribution(requirement.name)
        needed += [one for one in map(Requirement, package.requires or ()) if not one.marker]
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    code = f"""
import sys; sys.path.insert(0, "site")
from mithridate.rules import Rule
rule = Rule({"+".join(RULES)!r}, user="u", item="i", reward="r", time="t", dates="day-first")
rule.admit({{"u": [7, None], "i": ["a", "b"], "r": ["yes", "no"], "t": ["01/03/2026", 1.8e9]}})
rule.save("rule.json")
print(Rule.load("rule.json"))
"""
    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", code], cwd=tmp_path)
    assert printed.startswith(b"Rule('user-cap")
