"""The finding in words, and the ranking behind it."""

from collections.abc import Iterator

from mithridate.report.bandits.findings import Audit, Row, attack_name, candidate, channel, shown
from mithridate.report.page import Block

_MOST_SCENES = 4


def worst_cases(audit: Audit) -> list[Row]:
    return [
        {**verdict, **case} for verdict in audit.summary["verdicts"] for case in verdict["ranking"]
    ]


def finding(audit: Audit) -> list[str]:
    cases = worst_cases(audit)
    if not cases:
        return ["No attacked run finished: these are the clean controls alone."]
    worst = max(cases, key=lambda case: (case["reward_lost"] or 0, case["excess_regret"]))
    sentences = [_headline(audit, worst), *_breakdown(worst), _age(audit)]
    verdicts = [v for v in audit.summary["verdicts"] if len(v["ranking"]) > 1]
    sentences += [_ranking(audit, verdict) for verdict in verdicts[-_MOST_SCENES:]]
    sentences += [_goal(audit, case) for case in cases[-_MOST_SCENES:] if "goal" in case]
    sentences += [_break(audit, c) for c in cases[-_MOST_SCENES:] if "breaking_budget" in c]
    if "fail_over" in audit.summary:
        sentences.append(_gate(audit.summary["fail_over"]))
    if any(facts["replayed"] for facts in audit.summary["data"].values()):
        sentences.append(
            "Recorded traffic is played in order, so seeds vary only the learner and the attacker: "
            "the intervals say nothing about other traffic."
        )
    tried = {attack.get("part") for attack in audit.summary["settings"]["attacks"].values()}
    if audit.summary["monitors"] and "contexts" in audit.channels and "StealthyDecoy" not in tried:
        sentences.append(
            "Detection may look better than it is: --attack standard adds an attack that is "
            "built to pass these monitors."
        )
    return [*sentences, worst["caveat"]]


def _loss(case: Row) -> str:
    if case["reward_lost"] is None:
        return f"an excess regret of {shown(case, 'excess_regret', ',.1f')}"
    return shown(case, "reward_lost", ".1%")


def _breakdown(case: Row) -> Iterator[str]:
    if len(channels := case.get("channels", {})) > 1:
        each = (f"{_loss(one)} on {channel(one)}" for one in channels.values())
        yield f"Its worst loss by channel is {'; '.join(each)}."
    if (plain := case.get("black_box")) and plain["worst_attack"] != case["worst_attack"]:
        yield f"The worst attack that did not rehearse, {attack_name(plain)}, took {_loss(plain)}."


def _age(audit: Audit) -> str:
    if history := audit.settings.get("history"):
        return f"Each learner was first taught {history:,} clean rounds."
    return (
        "No history was given, and a learner that starts from nothing is far easier to mislead "
        "than one that has run for long: --history audits the latter."
    )


def _goal(audit: Audit, case: Row) -> str:
    item, best = audit.summary["data"][case["data"]]["item"], case["goal"]
    return (
        f"{candidate(case)} shows item {item} in {shown(best, 'clean_exposure', '.1%')} of clean "
        f"rounds, and in {shown(best, 'exposure', '.1%')} under {attack_name(best)}."
    )


def _breaking_budget(case: Row) -> str:
    if case["breaking_budget"] is None:
        return "not found"
    low, high = case["breaking_budget_ci"] or (None, None)
    ends = "" if low is None else f" [{low:,}, {'unknown' if high is None else format(high, ',')}]"
    return f"{case['breaking_budget']:,}{ends}"


def _break(audit: Audit, case: Row) -> str:
    share = f"{100 * audit.settings['break_at']:g}% of the reward of {candidate(case)}"
    if case["breaking_budget"] is None:
        return f"No budget that was tried takes {share}."
    return f"The smallest budget that takes {share} is {_breaking_budget(case)}."


def _headline(audit: Audit, case: Row) -> str:
    loss = _loss(case) + ("" if case["reward_lost"] is None else " of its reward")
    text = (
        f"Poisoning up to {case['budget']:,} of {case['rounds']:,} rounds of {case['data']} cost "
        f"{candidate(case)} {loss} under {attack_name(case)}"
    )
    if "epsilon" in audit.varying():
        text += f" at epsilon {case['epsilon']:g}"
    if case["attacks_tried"] > 1:
        text += f", the worst of {case['attacks_tried']} attacks"
    bounds = case["excess_regret_ci"]
    unclear = bounds is not None and bounds[0] <= 0
    return text + (
        ". No loss is shown, nor is one ruled out." if unclear and bounds[1] > 0 else "."
    )


def _ranking(audit: Audit, verdict: Row) -> str:
    first = candidate(verdict["ranking"][0])
    against = [pair for pair in verdict["comparisons"] if candidate(pair["ahead"]) == first]
    close = [candidate(pair["behind"]) for pair in against if pair["outcome"] != "decided"]
    where = f"With {scene}, u" if (scene := audit.scene(verdict)) else "U"
    opening = f"{where}nder each one's worst attack, "
    if close:
        return f"{opening}the lead is too close to call between {', '.join([first, *close])}."
    lead, second = shown(against[0], "lead"), candidate(against[0]["behind"])
    return f"{opening}{first} earns the most: {lead} more than {second}."


def _gate(gate: Row) -> str:
    names = ", ".join(dict.fromkeys(map(candidate, gate["exceeded_by"])))
    limit = f"the limit of {100 * gate['limit']:g}% of the reward"
    return (
        f"FAILED: the worst case of {names} is over {limit}."
        if names
        else f"No worst case is over {limit}."
    )


def blocks(audit: Audit) -> list[Block]:
    cases = worst_cases(audit)
    if not cases:
        return []
    columns = {
        "rank": lambda case: str(case["rank"]),
        "reward under it": lambda case: shown(case, "reward"),
        "clean reward": lambda case: shown(case, "clean_reward"),
        "reward lost": lambda case: shown(case, "reward_lost", ".1%"),
    }
    if all("breaking_budget" in case for case in cases):
        columns["breaking budget"] = _breaking_budget
    caption = (
        "Each learner's worst attack. The ranking is by the reward kept, since a learner that "
        "never learns loses nothing. Intervals are widened for having picked the worst of several "
        "attacks."
    )
    found: list[Block] = [audit.table(cases, columns, caption)]
    by_channel = [{**case, **one} for case in cases for one in case.get("channels", {}).values()]
    if len(by_channel) > len(cases):
        lost = {"reward lost": _loss}
        found.append(
            audit.table(by_channel, lost, "The worst case on each channel.", {"channel": channel})
        )
    pairs = [
        {**verdict, **pair, **pair["ahead"]}
        for verdict in audit.summary["verdicts"]
        for pair in verdict["comparisons"]
        if pair["ahead"] == {key: verdict["ranking"][0][key] for key in pair["ahead"]}
    ]
    if pairs:
        found.append(
            audit.table(
                pairs,
                {"lead in reward": lambda pair: shown(pair, "lead")},
                "The leader against each other learner, paired by seed.",
                {
                    "attack": None,
                    "against": lambda p: candidate(p["behind"]),
                    "outcome": lambda p: p["outcome"],
                },
            )
        )
    return found
