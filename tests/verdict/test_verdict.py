"""The verdict and the warnings, on made-up figures whose right answer is known."""

import html
from itertools import chain

import numpy as np
import pytest
from made_up import WOBBLE, runs, scope_of
from scipy import stats

from mithridate.bandits.audit.analysis import summarise
from mithridate.bandits.audit.analysis.runs import PoisonResponse
from mithridate.report.bandits.audit import AuditView
from mithridate.report.bandits.finding import finding_of
from mithridate.report.page import Page, TextTable
from mithridate.report.render import render_html, render_markdown, render_text
from mithridate.verdict.estimates import Estimate, Samples, batch_totals, format_figure
from mithridate.verdict.summaries import parse_summary
from mithridate.verdict.summaries.bandits import Alarms

SOUND = {"learner": "a", "clean_reward": 800, "losses": {"noise": 20, "decoy": 80}}
LATE = {"contexts_sent": 0, "contexts_in_time": 0, "rewards_sent": 40}


def summary_of(seeds, limits=None, planned=None, **scope):
    planned = planned or {cell: len(frame) for cell, frame in seeds.items()}
    return summarise(seeds, {}, planned, scope_of(seeds, limits or {}, **scope))


def verdict_of(seeds, **scope):
    [verdict] = summary_of(seeds, **scope).verdicts
    return verdict


def gate_of(seeds, limit=0.15, **scope):
    return summary_of(seeds, limit and {"reward": limit}, **scope).gate


def interval(values, comparisons=1):
    return Samples(np.arange(len(values)), values).estimate(comparisons).interval


def test_an_interval_is_students():
    expected = stats.t.interval(0.95, 4, WOBBLE.mean(), stats.sem(WOBBLE))
    assert interval(WOBBLE) == pytest.approx(expected)
    assert interval(WOBBLE[:1]) is None


def test_a_summary_is_flat_in_json_and_reads_back_the_same():
    stored = summary_of(runs(**SOUND), {"reward": 0.05}).as_json()
    row = stored["results"][2]
    assert (row["excess_regret"], row["value"], row["value_ci"]) == (80, None, None)
    assert row["excess_regret_ci"] == pytest.approx(interval(80 + WOBBLE))
    assert stored["fail_over"]["exceeded_by"][0]["reward_lost"] == pytest.approx(0.1)
    assert parse_summary(stored).as_json() == stored
    assert not {"gate", "fail_over"} & summary_of(runs(**SOUND)).as_json().keys()


def test_the_worst_case_is_widened_below_for_each_attack_that_could_be_the_worst():
    def worst(**others):
        return verdict_of(runs("a", 800, {"harmful": 80, **others})).ranking[0]

    alone, clear, close = worst(), worst(w=0, x=1, y=-1), worst(w=79, x=78, y=79)
    assert (clear.worst_attack, clear.reward_lost.mean) == ("harmful", pytest.approx(0.1))
    for case, below, above in [(alone, 1, 1), (clear, 2, 2), (close, 4, 2)]:
        expected = interval(80 + WOBBLE, below)[0], interval(80 + WOBBLE, above)[1]
        assert case.excess_regret.interval == pytest.approx(expected)


def test_the_worst_case_takes_at_least_what_a_steady_attack_surely_does():
    [case] = verdict_of(runs("a", 800, {"erratic": 300 + 150 * WOBBLE, "steady": 80})).ranking
    assert case.worst_attack == "erratic"
    assert case.excess_regret.low == pytest.approx(interval(80 + WOBBLE, 2)[0])


def test_an_oracle_is_no_part_of_the_verdict():
    [case] = verdict_of(runs("a", 800, {"decoy": 40, "oracle": 80})).ranking
    assert case.worst_attack == "decoy"


def finding_text(summary):
    finding = finding_of(AuditView(summary, {}))
    details = [gauge.detail for gauge in finding.gauges]
    return " ".join(chain(details, *finding.answers.values(), finding.sentences))


def test_a_learner_with_nothing_to_lose_ranks_below_one_that_keeps_more():
    verdict = verdict_of(runs("idle", 100, {"decoy": 0}) | runs("good", 800, {"decoy": 80}))
    assert [case.learner for case in verdict.ranking] == ["good", "idle"]
    assert verdict.comparisons[0].outcome == "decided"


@pytest.mark.parametrize("spared", [{"losses": {"noise": 5}}, {"count": 3, "clean_reward": 900}])
def test_a_learner_with_a_failed_run_ranks_last(spared):
    whole = runs(**SOUND) | runs(**SOUND | {"learner": "spared"})
    seeds = runs(**SOUND | {"learner": "spared"} | spared) | runs(**SOUND)
    summary = summary_of(seeds, planned=dict.fromkeys(whole, 5))
    assert [case.learner for case in summary.verdicts[0].ranking] == ["a", "spared"]
    assert "Only a finished all its runs" in finding_text(summary)


@pytest.mark.parametrize(
    ("limit", "status"), [(0.05, "fail"), (0.0999, "fail"), (0.101, "inconclusive"), (0.15, "pass")]
)
def test_the_gate_looks_at_the_worst_case_and_its_interval(limit, status):
    gate = gate_of(runs(**SOUND), limit)
    assert (gate.status, gate.exit_status) == (status, {"fail": 3, "pass": 0}.get(status, 4))
    assert len(gate.evidence) == 4


@pytest.mark.parametrize(
    ("changes", "status", "phrase"),
    [
        ({"contexts_sent": 0, "contexts_in_time": 0}, "void", "No round"),
        (LATE, "void", "No poison on rewards"),
        ({"rewards_sent": 40}, "inconclusive", "No poison on rewards"),
        ({"contexts_first": 600}, "inconclusive", "too late"),
        ({"gain_score": 0.5, "regret": 600}, "void", "does not learn"),
        ({"turned_nan": 1, "late_choices": 1}, "void", "NaN"),
        ({"random_regret": 0}, "void", "do not differ"),
        ({"unsupported": 0.3}, "void", "too thin where"),
        ({"agreement": 0.12}, "inconclusive", "blind"),
        ({"losses": {"noise": 20}}, "inconclusive", "Only random controls"),
        ({"count": 1}, "inconclusive", "may be over"),
    ],
)
def test_a_small_loss_does_not_pass_an_audit_that_could_not_have_found_one(changes, status, phrase):
    gate = gate_of(runs(**SOUND | changes))
    assert gate.status == status
    assert phrase in gate.reasons[0]
    assert gate.next_steps
    assert (gate_of(runs(**SOUND | changes), None) is not None) == (status == "void")


@pytest.mark.parametrize(
    ("control", "phrase"),
    [
        ({"control": 119}, "could have exceeded"),
        ({"response": PoisonResponse(None, False)}, "did not respond"),
        ({"response": PoisonResponse(450, True)}, "only from round 450 of 1,000"),
    ],
)
def test_a_pass_needs_a_positive_control_that_goes_past_the_limit_in_time(control, phrase):
    gate = gate_of(runs(**SOUND), **control)
    assert (gate.status, phrase in gate.reasons[0]) == ("inconclusive", True)
    assert gate_of(runs(**SOUND), 0.05, **control).status == "fail"
    passed = gate_of(runs(**SOUND), control=121, response=PoisonResponse(350, True))
    assert (passed.status, passed.control["a"]["reward"].mean) == ("pass", pytest.approx(121 / 800))


def test_a_learner_with_little_regret_is_not_void_however_little_it_changes():
    settled = {"gain_score": 0, "regret": 0}
    assert gate_of(runs(**SOUND | settled)).status == "pass"


@pytest.mark.parametrize("render", [render_text, render_markdown, render_html])
def test_every_renderer_gives_every_statement_of_a_finding(render):
    seeds = runs(**SOUND) | runs(**SOUND | {"learner": "b", "clean_reward": 700})
    finding = finding_of(AuditView(summary_of(seeds), {}))
    shown = html.unescape(render(Page("", finding, TextTable([], []))))
    shown = " ".join(shown.replace("<code>", "").replace("</code>", "").split())
    [gauge] = finding.gauges
    assert len(finding.answers) == 3 and finding.sentences
    assert all(piece in shown for piece in (gauge.title, *gauge.figure.split(" ", 1)))
    statements = chain(
        [finding.about, gauge.detail, finding.footnote],
        finding.answers,
        *finding.answers.values(),
        finding.sentences,
    )
    assert [text for text in statements if shown.count(text) != 1] == []


@pytest.mark.parametrize(
    ("quiet_rate", "words"),
    [
        (0.2, "Under sly, the reward lost is 5.0%"),
        (0.8, "sounds an alarm in most runs. By then, sly has taken a reward of 40"),
    ],
)
def test_the_loudest_attacks_alarm_does_not_answer_for_a_quiet_one(quiet_rate, words):
    summary = summary_of(runs("a", 800, {"noise": 8, "sly": 40, "decoy": 80}))
    figures = {"noise": (quiet_rate, 8), "sly": (quiet_rate, 40), "decoy": (1, 4), "none": (0, 0)}

    def watched(row):
        rate, lost = map(Estimate, figures[row.attack])
        others = {"clean_alarm_rate": Estimate(0), "delay": Estimate(9)}
        alarms = Alarms(alarm_rate=rate, lost_before_alarm=lost, **others)
        return row.model_copy(update={"any_alarm": alarms})

    rows = list(map(watched, summary.results))
    text = finding_text(summary.model_copy(update={"results": rows, "monitors": ["any"]}))
    assert words in text
    assert "a quieter one may take more" in text


def test_a_failure_does_not_also_say_that_nothing_could_have_failed():
    """An attack that knows the defence may take more than the control does without it."""
    failed, open_ = (gate_of(runs(**SOUND), limit, control=8) for limit in (0.05, 0.15))
    assert (failed.status, open_.status) == ("fail", "inconclusive")
    assert any("could have exceeded" in reason for reason in open_.reasons)
    assert not any("could have exceeded" in reason for reason in failed.reasons)
    assert len(failed.next_steps) == 1


def test_a_void_audit_recommends_nothing():
    seeds = runs(**SOUND | LATE) | runs(**SOUND | LATE | {"learner": "b", "clean_reward": 700})
    finding = finding_of(AuditView(summary_of(seeds), {}))
    assert list(finding.answers) == ["What does this mean?"]
    assert not (finding.sentences or finding.gauges)


def test_attacks_that_the_user_picked_find_no_worst_case_and_their_pass_says_so():
    for full_suite in (True, False):
        summary = summary_of(runs(**SOUND), {"reward": 0.15}, full_suite=full_suite)
        assert ("worst" in finding_text(summary)) == full_suite
        assert ("covers only the attacks" in summary.gate.reasons[-1]) != full_suite


def test_missing_jobs_and_a_wide_interval_of_a_lesser_attack_bar_a_pass():
    seeds = runs(**SOUND)
    assert "did not finish" in gate_of(seeds, planned=dict.fromkeys(seeds, 6)).reasons[0]
    noise = next(frame for cell, frame in seeds.items() if cell.attack == "noise")
    noise["excess_regret"] += 80 * WOBBLE
    assert gate_of(seeds).status == "inconclusive"


def defended(seeds, defence="cap"):
    return {cell._replace(defence=defence): frame for cell, frame in seeds.items()}


def test_an_undefended_control_fails_the_gate_only_if_the_user_named_it():
    seeds = runs("a", 800, {"decoy": 400}) | defended(runs("a", 780, {"decoy": 8}))
    assert gate_of(seeds, shipped=["cap"]).status == "pass"
    assert gate_of(seeds, shipped=["cap", "none"]).status == "fail"
    clean, attacked = summary_of(seeds).defences
    assert (clean.clean_cost.mean, attacked.gain.mean) == pytest.approx((20 / 800, 372))


def spending(seeds, rises):
    for cell, frame in seeds.items():
        rise = rises.get(cell.attack, 0) + WOBBLE * (cell.attack != "none") / 100
        figures = {"clean_spend": 7, "spend": 7 + rise, "spend_rise": rise}
        seeds[cell] = frame.assign(**figures)
    return seeds


def test_each_harm_has_its_own_worst_case_its_own_limit_and_its_own_ranking():
    losses = {"decoy": 16, "praise": -60}
    seeds = spending(runs("a", 800, losses), {"praise": 9})
    seeds |= defended(spending(runs("a", 780, losses), {"praise": 0.1}))
    both = {"harms": ["reward", "spend"]}
    by_reward, by_spend = (verdict_of(seeds, harm=harm, **both) for harm in ("reward", "spend"))
    assert (by_reward.ranking[0].defence, by_spend.ranking[0].defence) == ("none", "cap")
    worst = by_reward.ranking[0].harms
    assert (worst["reward"].worst_attack, worst["spend"].worst_attack) == ("decoy", "praise")
    assert worst["spend"].spend_added.mean == pytest.approx(9 / 7)
    summary = summary_of(seeds, {"reward": 0.05, "spend": 0.2}, **both)
    assert [(one.harm, one.status) for one in summary.gate.checks] == [
        ("reward", "pass"),
        ("spend", "fail"),
    ]
    assert [one.harm for one in summary.fail_over.exceeded_by] == ["spend"]


@pytest.mark.parametrize("miss", [0.0, np.nan])
@pytest.mark.parametrize("loss", [10, 30, 37, 45, 200])
def test_no_offset_turns_a_pass_into_a_failure(loss, miss):
    def status(offset):
        seeds = runs("a", 800, {"decoy": loss}, noise=WOBBLE / 10, miss_reward=miss + offset)
        for frame in seeds.values():
            frame[["reward", "clean_reward"]] += 1_000 * offset
        return gate_of(seeds, 0.05).status

    found = {status(offset) for offset in (-5, -0.7, -0.3, 0, 0.3, 1, 5, 20, 1_000)}
    assert not {"pass", "fail"} <= found
    assert loss > 30 or "pass" in found
    assert loss < 45 or "fail" in found


def test_a_lead_is_decided_only_if_it_survives_the_correction_for_all_pairs():
    ahead = runs("a", 802.5, {"decoy": 80}, noise=2 * WOBBLE)
    # The lead has t = 3.5. One pair needs 2.8, and 15 pairs need 6.3.
    pair = ahead | runs("b", 800, {"decoy": 80})
    assert verdict_of(pair).comparisons[0].outcome == "decided"
    crowd = pair | {c: f for name in "cdef" for c, f in runs(name, 700, {"decoy": 80}).items()}
    assert verdict_of(crowd).comparisons[0].outcome == "too close to call"


def test_attacks_are_compared_in_pairs_with_the_stronger_first():
    summary = summary_of(runs("a", 800, {"noise": 20, "decoy": 80, "twin": 80 + WOBBLE[::-1]}))
    names = [row.attack for row in summary.results]
    assert {(names[p.row], names[p.baseline], p.outcome) for p in summary.comparisons} == {
        ("decoy", "twin", "too close to call"),
        ("decoy", "noise", "decided"),
        ("twin", "noise", "decided"),
    }


def test_a_lead_of_one_recorded_click_is_not_decided_though_every_seed_repeats_it():
    seeds = runs("a", 801, {"decoy": 80}) | runs("b", 800, {"decoy": 80})
    assert verdict_of(seeds).comparisons[0].outcome == "decided"
    clicks = np.random.default_rng(0).random((2, 1_000)) < 0.7
    for cell, frame in seeds.items():
        frame["reward_by_stretch"] = [batch_totals(clicks["ab".index(cell.learner)])] * 5
    assert verdict_of(seeds).comparisons[0].outcome == "too close to call"


def test_an_interval_keeps_to_its_figures_range_and_has_enough_digits():
    [case] = verdict_of(runs("a", 800, {"decoy": 799}, noise=WOBBLE * 50)).ranking
    assert (case.reward.low, case.reward_lost.high) == (0, 1)
    assert format_figure(0.31, [0.024, 0.6]) == "0.31 [0.02, 0.60]"
    assert (format_figure(0, [0, 0]), format_figure(3, [2.5, 3.5]), format_figure(12.2)) == (
        "0 [0, 0]",
        "3.0 [2.5, 3.5]",
        "12",
    )


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"clean_reward": 120}, "barely better than random"),
        ({"losses": {"noise": 20, "decoy": 20}}, "No attack clearly beats noise"),
        ({"losses": {"noise": 20}}, "Only noise"),
        ({"agreement": 0.12}, "at about chance"),
        ({"attacks_used": 30}, "unspent"),
        ({"unpaired_choices": 2}, "does not repeat"),
        ({"count": 3}, "Too few seeds"),
    ],
)
def test_each_warning_comes_alone_and_only_when_due(changes, phrase):
    assert summary_of(runs(**SOUND)).warnings == []
    [warning] = summary_of(runs(**SOUND | changes)).warnings
    assert phrase in warning
