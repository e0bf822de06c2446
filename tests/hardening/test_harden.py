"""`harden` from end to end, on a small marketplace."""

import re
from pathlib import Path

import pandas as pd
import pytest

import mithridate
from mithridate import InputError
from mithridate.bandits.audit.api import plan_hardening
from mithridate.bandits.audit.hardening.audits import JobArena
from mithridate.bandits.audit.hardening.search import DefenceSearch
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.report import build_page

pytestmark = pytest.mark.usefixtures("in_this_process")

POLICIES = Path(__file__).with_name("policies.py")
AUDIT = {
    "data": "market,requests=1000,items=12,rate=0.1",
    "learner": f"{POLICIES}:Counting",
    "rounds": 500,
    "batch": 100,
    "budget": 150,
    "channel": "events",
    "attack": "adaptive,trials=3,harm=reward",
    "monitor": "none",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hardened")


@pytest.fixture(scope="module")
def hardened(in_this_process, folder):
    more = {"tune": "fails=false,true", "trials": 4, "max_cost": "3%", "accounts": 40}
    return mithridate.harden(**AUDIT, **more, out=folder, quiet=True)


def test_a_separate_audit_of_the_recommended_specs_gives_the_same_figures(hardened):
    fix = hardened.summary["recommendation"]
    assert fix["advice"] == "change" and fix["worst_loss"] < fix["worst_loss_before_ci"][0]
    specs = {"learner": fix["learner"], "defence": fix["defence"]}
    audit = mithridate.audit(**AUDIT | specs, accounts=40, quiet=True).frame
    rewards = audit.set_index(["defence", "attack"])["reward"]
    lost = 1 - rewards / rewards["none", "none"]
    assert fix["clean_cost"] == pytest.approx(lost[fix["defence"], "none"], abs=1e-5)
    assert fix["worst_loss"] == pytest.approx(lost[fix["defence"]].max(), abs=1e-5)
    assert fix["worst_loss_before"] == pytest.approx(lost["none"].max(), abs=1e-5)


def test_every_harm_is_shown_before_and_after_with_the_interval_of_its_rows(hardened):
    fix, text = hardened.summary["recommendation"], str(hardened)
    [start] = [
        one for one in hardened.summary["verdicts"][0]["ranking"] if one["defence"] == "none"
    ]
    assert list(fix["harms"]) == ["reward", "value"]
    for harm, change in fix["harms"].items():
        assert change["before"]["share_ci"] == pytest.approx(start["harms"][harm]["share_ci"])
        assert change["after"]["share"] < change["before"]["share"]
        assert len(re.findall(rf"^{harm} lost +(today|recommended)", text, re.MULTILINE)) == 2
    assert fix["worst_loss_before_ci"] == fix["harms"]["reward"]["before"]["share_ci"]
    assert fix["worst_segment"] in text


def test_the_lines_to_paste_are_printed_whole_in_a_narrow_terminal(hardened, folder, monkeypatch):
    code = hardened.summary["recommendation"]["code"]
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert max(map(len, code.splitlines())) > 40
    assert code in str(hardened)
    assert f"```python\n{code}\n```" in (folder / "summary.md").read_text("utf-8")


def test_the_report_leads_with_the_fix_and_its_lines_can_be_pasted(hardened, folder):
    fix, report = hardened.summary["recommendation"], (folder / "report.html").read_text()
    assert report.index("Ship ") < report.index("How to deploy it") < report.index("<svg")
    assert "accounts" in repr(mithridate.load(folder)).rpartition("Ship ")[2]
    names = {"rows": pd.DataFrame({"item_id": ["a"], "click": 1, "user_id": "u", "segment": "s"})}
    exec(fix["code"], names)
    assert len(names["rows"]) == 1
    assert hardened.plot().axes[0].get_xlabel() == "clean cost"


def test_a_candidate_that_fails_is_left_out_and_the_search_goes_on(hardened):
    failed = [one for one in hardened.summary["tried"] if one["worst_loss"] is None]
    assert failed and all(one["learner"].endswith("fails=true") for one in failed)
    assert not hardened.summary["failures"]
    assert any("left out" in warning for warning in hardened.summary["warnings"])


def test_the_search_rehearses_on_other_seeds_than_the_final_audit():
    study = plan_hardening(HardenSettings.parse(AUDIT))
    start = study.plan
    arena, [candidate, *_] = (
        JobArena(start, start.search_setup.attacker, {}, 1, {}),
        study.plan.search_setup.space.spread(1),
    )

    def seeds(jobs):
        return {next(a.seed for a in job.arguments if hasattr(a, "pacing")) for job in jobs}

    audited = next(start.of(candidate).play({}))
    assert min(seeds(next(arena.answer(candidate)))) > 1000 + max(seeds(audited))


@pytest.mark.parametrize(
    ("limit", "advice", "status"),
    [("1%", "nothing is enough", "fail"), ("40%", "change nothing", "pass")],
)
def test_a_winner_that_fresh_seeds_do_not_bear_out_is_not_recommended(
    monkeypatch, limit, advice, status
):
    def idle(search):
        yield []
        return next(one for one in search._space.spread(9) if one.kind == ("min-activity",))

    monkeypatch.setattr(DefenceSearch, "winner", idle)
    monkeypatch.setattr(DefenceSearch, "standings", lambda search: [])
    gate = {"fail_over": f"reward={limit}", "share_of": "reward", "budget": 20}
    summary = mithridate.harden(**AUDIT | gate, quiet=True).summary
    fix = summary["recommendation"]
    assert (fix["advice"], fix["defence"], summary["gate"]["status"]) == (advice, "none", status)
    assert fix["worst_loss"] == fix["worst_loss_before"]
    assert summary["rejected"]["defence"].startswith("min-activity")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tune": "prio=1:5"}, "has no option 'prio' to tune; did you mean 'prior'"),
        ({"tune": "prior=a,b"}, "prior should be a valid number"),
        ({"tune": "prior=5:1"}, "range 5:1 of 'prior' is empty"),
        ({"tune": ["prior=1:5", "prior=2,3"]}, "'prior' twice"),
        ({"learner": "linucb", "tune": "alfa=0:1"}, "has no option 'alfa'"),
        ({"learner": "linucb", "tune": "forget=0.5:1"}, "forget should be greater than"),
        ({"budget": "10,20"}, "one value of budget"),
        ({"learner": f"{POLICIES}:Deaf"}, "the starting audit is void. .* does not learn"),
    ],
)
def test_what_cannot_be_searched_is_refused_in_one_line_first(monkeypatch, changes, cause):
    monkeypatch.delattr(DefenceSearch, "winner")
    with pytest.raises(InputError, match=cause) as refusal:
        mithridate.harden(**AUDIT | changes, quiet=True)
    assert "\n" not in str(refusal.value)


def test_the_space_holds_what_the_data_and_the_threat_allow_and_what_the_user_names():
    def space(**changes):
        return plan_hardening(HardenSettings.parse(AUDIT | changes)).plan.search_setup.space

    names = {family.start.name for family in space().defences}
    assert {"flood", "flood,by=segment", "click-rate", "lockstep"} <= names
    assert not {"verify", "min-age", "clip"} & names
    wider = space(defence="verify", account_age=3, channel=None, tune="prior=1:4")
    assert {"verify", "min-age", "clip"} <= {family.start.name for family in wider.defences}
    assert float(wider.learner.ranges["prior"].at(0.5)) == 2.5
    assert "click-rate" not in {family.start.name for family in space(data="synthetic").defences}


@pytest.mark.parametrize(("tolerated", "is_named"), [(1.0, True), (-1.0, False)])
def test_an_unconfirmed_winner_is_named_only_if_it_stayed_within_the_limit(tolerated, is_named):
    stored = mithridate.load(Path(__file__).parents[1] / "fixtures/format-1-studies/hardening")
    fix = stored.summary["recommendation"]
    harms = {harm: one | {"tolerated": tolerated} for harm, one in fix["harms"].items()}
    after = {harm: one["after"] for harm, one in harms.items()}
    summary = stored.summary | {
        "recommendation": fix | {"advice": "nothing is enough", "improves": False, "harms": harms},
        "rejected": fix | {"flaw": "not clearly better", "harms": after},
    }
    headline = build_page(summary, stored.tables).outcome.headline
    assert (fix["defence"] in headline) == is_named
