"""The built-in rules, as a team's own pipeline calls them."""

import copy
import subprocess
import sys
import uuid
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from mithridate import InputError
from mithridate.rules import Rule
from mithridate.rules.rule import RULES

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


def test_age_comes_from_its_column_or_from_the_earliest_row_in_any_order():
    rows = rows_of(["a", "b", "b", "a", "b"], days=[50, 50, 1, 51, 51]).assign(age=[9, 1, 7, 0, 0])
    assert Rule("min-age", **COLUMNS).admit(rows).tolist() == [0, 0, 0, 0, 1]
    assert Rule("min-age", **COLUMNS, age="age").admit(rows).tolist() == [1, 0, 1, 0, 0]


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
    ],
)
def test_times_may_come_in_any_usual_form(form):
    rows = traffic(600)
    expected = Rule("min-age,days=0.51", **COLUMNS).admit(rows)
    found = Rule("min-age,days=0.51", **COLUMNS).admit(rows.assign(at=form(rows["at"])))
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    "who",
    [[uuid.UUID(int=1)] * 2, [None, np.nan], [pd.NA, None], [7, 7.0], [np.int64(7), 7], [b"a"] * 2],
)
def test_an_id_of_any_type_or_a_gap_is_one_account_across_a_save(who, tmp_path):
    rule, rows = Rule("min-activity,rows=1", user="who"), {"who": np.array(who, object)}
    assert not rule.admit({"who": rows["who"][:1]})
    rule.save(tmp_path / "rule.json")
    assert Rule.load(tmp_path / "rule.json").admit({"who": rows["who"][1:]})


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


def test_a_rule_loads_no_heavy_library():
    code = "import sys, mithridate.rules; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "pandas", "scipy", "sklearn", "duckdb"} & set(loaded)
