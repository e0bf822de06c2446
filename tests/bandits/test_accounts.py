"""The attacker's accounts, as rules and reports see them."""

import pandas as pd
import pytest
from trials import run_of

import mithridate

MARKET = {"data": "market,items=12,requests=500", "learner": "thompson", "batch": 50, "rounds": 100}
SEEN = []


class Clicks:
    """Each event clicks the first item on offer, from the next account."""

    def event(self, view):
        return view.ids[0], 1, 10 - view.budget_left


class Watches:
    def admit(self, rows):
        SEEN.append(rows)
        return [True] * len(rows)


class NeedsAnItem(Watches):
    def admit(self, rows):
        return super().admit(rows.assign(number=[int(item[4:]) for item in rows["item_id"]]))


@pytest.mark.parametrize(
    ("limit", "cause"),
    [({"accounts": 4}, "more accounts than --accounts"), ({"own": "item11"}, "items that --own")],
)
def test_a_refused_fake_is_reported_with_its_cause(in_this_process, limit, cause):
    settings = MARKET | limit | {"attack": Clicks, "budget": 10, "monitor": "none", "seeds": 2}
    warnings = " ".join(mithridate.audit(**settings, quiet=True).summary["warnings"])
    assert cause in warnings and "NaN" not in warnings


@pytest.mark.parametrize(("rule", "dropped"), [("repeats,rows=1", 0), ("min-activity,rows=1", 10)])
def test_an_accounts_age_counts_as_no_row_of_its_own(rule, dropped):
    run = run_of(**MARKET, attack=Clicks, budget=10, defence=rule)
    assert run.dropped[run.fake].sum() == dropped


@pytest.mark.parametrize(("age", "dropped"), [(30, 0), (1, 10)])
def test_a_rule_learns_an_accounts_age_without_a_column_of_ages(age, dropped, tmp_path):
    times = pd.date_range("2026-03-01", periods=600, freq="min")
    log = pd.DataFrame({"timestamp": times, "user_id": 1, "item_id": [1, 2] * 300, "click": 0})
    log.assign(click=log.index % 3 // 2).to_csv(path := tmp_path / "log.csv", index=False)
    settings = MARKET | {"data": str(path), "attack": Clicks, "budget": 10}
    run = run_of(**settings, defence="repeats,rows=1+min-age", account_age=age)
    assert run.dropped[run.fake].sum() == dropped


@pytest.mark.parametrize(("defence", "has_item"), [(Watches, False), (NeedsAnItem, True)])
def test_a_users_defence_is_told_an_age_by_a_row_with_no_item_if_it_can_be(defence, has_item):
    SEEN.clear()
    run_of(**MARKET, attack=Clicks, budget=10, defence=defence, account_age=900)
    rows = pd.concat(SEEN)
    openings = rows[rows["timestamp"] < rows["timestamp"].max() - pd.Timedelta(days=899)]
    assert openings["user_id"].nunique() == 10
    assert openings["item_id"].notna().tolist() == [has_item] * 10
