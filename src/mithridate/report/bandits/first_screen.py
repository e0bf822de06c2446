"""The top of an audit's report, for a reader who knows no machine learning."""

from collections.abc import Iterator

from mithridate.core.statistics import figure
from mithridate.report.bandits import verdict
from mithridate.report.bandits.findings import (
    Audit,
    Row,
    attack_name,
    candidate,
    channel,
    share_lost,
    shown,
)
from mithridate.report.page import Bar, Bars, FirstScreen

_MEANS = {
    "contexts": "alters the data that describes a request",
    "rewards": "reports false clicks or rewards",
    "requests": "sends fake requests",
}
_HEADINGS = {
    "contexts": "Altered features",
    "rewards": "False rewards",
    "requests": "Fake requests",
}
_MOST_PANELS = 4


def first_screen(audit: Audit) -> FirstScreen | None:
    if (worst := verdict.worst_shipped(audit)) is None:
        return None
    if audit.summary.get("gate", {}).get("status") == "void":
        # Figures would be read as findings.
        return FirstScreen({"What does this mean?": [_VOID]}, None)
    answers = {
        "What can an attacker take?": [*_taken(audit, worst), *verdict.further_questions(audit)],
        "Would an alarm sound?": list(_alarm(audit, audit.row_of(worst))),
        "What should be shipped?": verdict.rankings(audit) or [_alone(worst)],
        "What was not tested?": list(_untested(audit, worst)),
    }
    return FirstScreen(answers, _picture(audit))


_VOID = (
    "For the reason above, the figures below cannot be relied on, however small a loss they show. "
    "Mend the cause, and run the audit again."
)


def _taken(audit: Audit, case: Row) -> Iterator[str]:
    means = " and ".join(_MEANS[name] for name in channel(case).split(" and ") if name in _MEANS)
    practised = ", having practised on a copy of the learner," * (case["access"] == "rehearsal")
    scale = 1_000 / case["rounds"]
    bounds = [end * scale for end in case["excess_regret_ci"] or ()]
    yield (
        f"An attacker who{practised} {means} in up to {case['budget']:,} of {case['rounds']:,} "
        f"requests costs {candidate(case)} {verdict.loss(audit, case, in_full=True)}. That is a "
        f"reward of {figure(case['excess_regret'] * scale, bounds)} in every 1,000 requests."
    )
    if bounds:
        yield "Brackets hold the range in which a figure lies with 95% confidence."


def _alarm(audit: Audit, row: Row) -> Iterator[str]:
    if not audit.summary["monitors"]:
        yield "No monitor watched this audit."
        return
    if not (alarm := row.get("any_alarm")) or alarm["alarm_rate"] is None:
        yield "The section on monitors gives the figures of each."
        return
    runs = f"{round(alarm['alarm_rate'] * row['seeds'])} of {row['seeds']} runs"
    if alarm["alarm_rate"]:
        yield (
            f"Under that attack an alarm sounded in {runs}, on average "
            f"{shown(alarm, 'delay')} requests after the attack began."
        )
    else:
        yield f"No. Under that attack an alarm sounded in {runs}."
    yield f"With no attack, one sounded in {round(alarm['clean_alarm_rate'] * row['seeds'])}."


def _alone(case: Row) -> str:
    return f"Only {candidate(case)} was audited. Add a --learner or a --defence to compare it with."


def _untested(audit: Audit, case: Row) -> Iterator[str]:
    if missing := [means for name, means in _MEANS.items() if name not in audit.channels]:
        yield f"An attacker who {', or who '.join(missing)} was not tried."
    if all(row["access"] != "rehearsal" for row in audit.attacked):
        yield "No attacker practised on a copy of the learner, as --attack standard would have."
    if not audit.settings.get("history"):
        yield verdict.age(audit)
    if any("log" in facts for facts in audit.summary["data"].values()):
        yield "The rewards come from a model of the log, which tends to understate a loss."
    yield from verdict.caveats(audit)
    yield case["caveat"]


def _picture(audit: Audit) -> Bars | None:
    def share(row: Row) -> tuple[float | None, list[float] | None]:
        key = share_lost(row, audit.share_of)[0]
        return row[key], row[f"{key}_ci"]

    known = [row for row in audit.at_largest_threat if share(row)[0] is not None]
    groups = dict(list(audit.panels(known).items())[:_MOST_PANELS])
    if not groups:
        return None
    limit = audit.summary.get("fail_over", {}).get("limit")
    means = [share(row)[0] or 0.0 for rows in groups.values() for row in rows]
    widest = 1.25 * max(*means, limit or 0, 1e-3)
    controls = audit.settings.get("controls", ["noise"])

    def bar(row: Row) -> Bar:
        mean, bounds = share(row)
        length, *ends = (min(max(value / widest, 0), 1) for value in [mean or 0.0, *(bounds or ())])
        span = (ends[0], ends[1]) if ends else None
        return Bar(
            attack_name(row), figure(mean, bounds, ".1%"), length, span, row["attack"] in controls
        )

    panels: dict[str, dict[str, list[Bar]]] = {title: {} for title in groups}
    for title, rows in groups.items():
        for row in rows:
            panels[title].setdefault(_HEADINGS.get(channel(row), "Several at once"), []).append(
                bar(row)
            )
    caption = (
        f"The share of {share_lost(known[0], audit.share_of)[1]} that each learner loses, by the "
        "attacker's means and attack. Grey bars are attackers who act at random."
    )
    if limit is None:
        return Bars(caption, panels)
    return Bars(f"{caption} The red line is the limit.", panels, limit / widest)
