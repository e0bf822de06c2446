"""`--break-at`: the smallest budget, and the fewest accounts."""

import pytest

from mithridate.bandits.audit.breaking import breaking, next_amount
from mithridate.verdict.estimates import Estimate


@pytest.mark.parametrize("truth", [1, 7, 200, 201, 3_000, 9_999])
def test_the_search_finds_the_smallest_amount_to_a_tenth(truth):
    shares, amount = {}, 200
    while amount is not None:
        mean = 0.05 * amount / truth
        shares[amount] = Estimate(mean, (0.8 * mean, 1.2 * mean))
        amount = next_amount(shares, 0.05, 5_000)
    found = breaking(shares, {}, 0.05)
    assert len(shares) <= 10
    assert found.breaking_accounts is None
    if truth > 5_000:
        assert found.breaking_budget is None
        return
    assert truth <= found.breaking_budget <= truth / 0.9
    low, high = found.breaking_budget_ci
    assert low < truth / 1.2 and (high is None or high >= truth / 0.8)


def test_an_audit_gives_the_breaking_budget_and_keeps_its_probes_out_of_the_rows(audit):
    settings = {"learner": "linucb", "attack": "early-flip", "rounds": 500, "seeds": 3}
    result = audit("digits", budget=40, break_at="20%", **settings)
    [case] = result.summary["verdicts"][0]["ranking"]
    assert result.frame.budget.tolist() == [0, 40]
    found = case["breaking_budget"]
    below = max(tried["budget"] for tried in case["budgets_tried"] if tried["budget"] < found)
    lost = audit("digits", budget=[below, found], **settings).frame.reward_lost.tolist()
    assert lost[1] < 0.2 <= lost[2]
    assert f"takes 20% of the reward of linucb is {found}" in " ".join(str(result).split())


def test_a_seller_with_accounts_gets_every_harm_and_the_fewest_accounts_that_suffice(audit):
    played = {"learner": "thompson", "history": 1_000, "rounds": 600, "batch": 100}
    threat = {"attack": "bots", "budget": 60, "accounts": 3, "promote": "seller_id=seller3"}
    result = audit("market", defence="repeats,rows=3", break_at="5%", **played, **threat)
    summary = result.summary
    capped, bare = summary["verdicts"][0]["ranking"]
    assert (capped["defence"], list(bare["harms"])) == (
        "repeats,rows=3",
        ["reward", "value", "exposure"],
    )
    assert bare["breaking_accounts"] == 1 != capped["breaking_accounts"]
    clean, attacked = summary["results"][:2]
    assert attacked["value_lost"] == pytest.approx(1 - attacked["value"] / clean["value"])
    assert 1 <= attacked["accounts_used"] <= 3
    items = result.tables["exposure"].query("attack == 'bots' and defence == 'none'")
    sellers = items[items["item"].isin(summary["data"]["market"]["promoted"])]
    assert sellers["exposure"].sum() == pytest.approx(attacked["exposure"])
    assert 0 < summary["defences"][0]["rows_dropped"] < 0.5
