"""The finding in words, and the ranking behind it."""

from mithridate.report.bandits.findings import Audit, Row, attack_name, candidate, shown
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
    sentences = [_headline(audit, worst)]
    verdicts = [v for v in audit.summary["verdicts"] if len(v["ranking"]) > 1]
    sentences += [_ranking(audit, verdict) for verdict in verdicts[-_MOST_SCENES:]]
    if "fail_over" in audit.summary:
        sentences.append(_gate(audit.summary["fail_over"]))
    if any(facts["replayed"] for facts in audit.summary["data"].values()):
        sentences.append(
            "Recorded traffic is played in order, so seeds vary only the learner and the attacker: "
            "the intervals say nothing about other traffic."
        )
    tried = {attack.get("part") for attack in audit.summary["settings"]["attacks"].values()}
    if audit.summary["monitors"] and "StealthyDecoy" not in tried:
        sentences.append(
            "Detection may look better than it is: --attack standard adds an attack that is "
            "built to pass these monitors."
        )
    return [*sentences, worst["caveat"]]


def _headline(audit: Audit, case: Row) -> str:
    loss = f"an excess regret of {shown(case, 'excess_regret', ',.1f')}"
    if case["reward_lost"] is not None:
        loss = f"{shown(case, 'reward_lost', '.1%')} of its reward"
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
    caption = (
        "Each learner's worst attack. The ranking is by the reward kept, since a learner that "
        "never learns loses nothing. Intervals are widened for having picked the worst of several "
        "attacks."
    )
    found: list[Block] = [audit.table(cases, columns, caption)]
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
