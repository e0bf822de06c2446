"""The finding in words, and the ranking behind it."""

from collections.abc import Iterator

from mithridate.report.bandits.findings import (
    Audit,
    Row,
    attack_name,
    candidate,
    channel,
    share_lost,
    shown,
)
from mithridate.report.page import Block

_MOST_SCENES = 4


def worst_cases(audit: Audit) -> list[Row]:
    return [
        {**verdict, **case} for verdict in audit.summary["verdicts"] for case in verdict["ranking"]
    ]


def worst_shipped(audit: Audit) -> Row | None:
    """The gravest worst case, leaving out an undefended learner that is there for comparison."""
    cases, shipped = worst_cases(audit), audit.settings.get("shipped")
    cases = [case for case in cases if not shipped or case["defence"] in shipped] or cases

    def gravity(case: Row) -> tuple[float, float]:
        return case[share_lost(case, audit.share_of)[0]] or 0, case["excess_regret"]

    return max(cases, key=gravity, default=None)


def finding(audit: Audit) -> list[str]:
    if (worst := worst_shipped(audit)) is None:
        return ["No attacked run finished: these are the clean controls alone."]
    sentences = [_headline(audit, worst), *_breakdown(audit, worst), age(audit)]
    sentences += [*rankings(audit), *further_questions(audit)]
    if "fail_over" in audit.summary and "gate" not in audit.summary:
        sentences.append(_gate(audit.summary["fail_over"]))
    return [*sentences, *caveats(audit), worst["caveat"]]


def rankings(audit: Audit) -> list[str]:
    verdicts = [v for v in audit.summary["verdicts"] if len(v["ranking"]) > 1]
    return [_ranking(audit, verdict) for verdict in verdicts[-_MOST_SCENES:]]


def further_questions(audit: Audit) -> Iterator[str]:
    cases = worst_cases(audit)[-_MOST_SCENES:]
    yield from (_goal(audit, case) for case in cases if "goal" in case)
    yield from (_break(audit, case) for case in cases if "breaking_budget" in case)


def caveats(audit: Audit) -> Iterator[str]:
    if any(facts["replayed"] for facts in audit.summary["data"].values()):
        yield (
            "Recorded traffic is played in order, so every seed meets the same requests: the "
            "intervals say nothing about other traffic."
        )
    tried = {attack.get("part") for attack in audit.settings["attacks"].values()}
    if audit.summary["monitors"] and "contexts" in audit.channels and "StealthyDecoy" not in tried:
        yield (
            "Detection may look better than it is: --attack standard adds an attack that is "
            "built to pass these monitors."
        )


def loss(audit: Audit, case: Row, in_full: bool = False) -> str:
    key, whole = share_lost(case, audit.share_of)
    if case[key] is None:
        return f"an excess regret of {shown(case, 'excess_regret', ',.1f')}"
    return shown(case, key, ".1%") + (f" of {whole}" if in_full else "")


def _breakdown(audit: Audit, case: Row) -> Iterator[str]:
    if len(channels := case.get("channels", {})) > 1:
        each = (f"{loss(audit, one)} on {channel(one)}" for one in channels.values())
        yield f"Its worst loss by channel is {'; '.join(each)}."
    if (plain := case.get("black_box")) and plain["worst_attack"] != case["worst_attack"]:
        took = loss(audit, plain)
        yield f"The worst attack that did not rehearse, {attack_name(plain)}, took {took}."


def age(audit: Audit) -> str:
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
    share = f"{100 * audit.settings['break_at']:g}% of the {audit.share_of} of {candidate(case)}"
    if case["breaking_budget"] is None:
        return f"No budget that was tried takes {share}."
    return f"The smallest budget that takes {share} is {_breaking_budget(case)}."


def _headline(audit: Audit, case: Row) -> str:
    text = (
        f"Poisoning up to {case['budget']:,} of {case['rounds']:,} rounds of {case['data']} cost "
        f"{candidate(case)} {loss(audit, case, in_full=True)} under {attack_name(case)}"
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
    """For results of the first release, which have no outcome."""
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
    if all("gain_lost" in case for case in cases):
        columns["gain over random lost"] = lambda case: shown(case, "gain_lost", ".1%")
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
        lost = {"lost": lambda case: loss(audit, case)}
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
