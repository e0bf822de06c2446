"""`compare` passes only where a loss over its limit is ruled out."""

from pathlib import Path

import pytest

import mithridate
from mithridate import InputError
from mithridate.verdict.summaries.studies import Changes

FIXTURES = Path(__file__).parent.parent / "fixtures"


def status_of(*audits, **options):
    found = mithridate.compare(*audits, **options)
    return found["status"], Changes.model_validate(found).exit_status


def test_a_large_fall_that_three_seeds_cannot_confirm_does_not_pass(audit, own):
    settings = {"attack": "early-flip", "rounds": 300, "seeds": 3}
    old, new = (audit("shop", learner="linucb", **settings) for _ in range(2))
    assert status_of(old, new) == ("pass", 0)
    runs = new.tables["runs"]
    runs.loc[runs["seed"] > 0, "reward"] *= 0.05
    assert not mithridate.compare(old, new)["worse"]
    assert status_of(old, new) == ("inconclusive", 4)
    runs.loc[:, "reward"] = old.tables["runs"]["reward"] * (1 - 0.02 * (runs["seed"] == 0))
    assert status_of(old, new, fail_over="20%") == ("pass", 0)
    assert status_of(old, new, fail_over="reward=0.1%") == ("inconclusive", 4)
    with pytest.raises(InputError, match="did not both measure"):
        mithridate.compare(old, new, fail_over="spend=5%")


def test_audits_that_could_not_have_found_a_loss_do_not_pass(audit, own, traffic):
    settings = {"learner": own("Expert"), "rounds": 200}
    void = audit(traffic(), attack="early-flip", delay=200, **settings)
    assert status_of(void, void) == ("void", 4)
    control = audit(traffic(), attack="random-clicks", **settings)
    assert status_of(control, control) == ("inconclusive", 4)


def test_a_policy_that_an_attacker_can_steer_further_is_worse(audit, own, traffic):
    settings = {"attack": [own("Topple"), "click-fraud"], "promote": 1, "budget": "50%"}
    old, new = (audit(traffic(), learner=own(n), **settings) for n in ("Expert", "Tally"))
    [row] = mithridate.compare(old, new, fail_over="exposure=5%")["comparisons"]
    moved = [one.summary["verdicts"][0]["ranking"][0]["exposure_moved"] for one in (old, new)]
    assert (row["harm"], row["change"]) == ("exposure", pytest.approx(moved[1] - moved[0]))
    assert moved[1] > moved[0] + 0.05
    assert not row["ruled_out"]


@pytest.mark.parametrize("folder", ["format-1/audit", "format-1-extended/log-audit"])
def test_audits_of_an_earlier_release_compare_with_each_other(folder):
    found = mithridate.compare(FIXTURES / folder, FIXTURES / folder)
    assert (found["status"], {row["change"] for row in found["comparisons"]}) == ("pass", {0})


def test_against_a_new_audit_an_earlier_releases_must_be_run_again(audit):
    settings = {"learner": "linucb", "attack": "noise", "rounds": 100, "budget": 10}
    new = audit("synthetic,arms=4,features=3", **settings)
    with pytest.raises(InputError, match=r"different releases.* run the old audit again"):
        mithridate.compare(FIXTURES / "format-1/audit", new)
