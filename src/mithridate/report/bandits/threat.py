"""The threat model, and what was really spent."""

from collections.abc import Iterable, Iterator

from mithridate.report.bandits.findings import Audit, Row, shown
from mithridate.report.page import Block

_MOST_NAMES = 12


def _listed(numbers: Iterable[float], style: str) -> str:
    return " or ".join(format(number, style) for number in numbers)


def _names(names: list[object]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(str, names[:_MOST_NAMES])) + more


def _data(audit: Audit, name: str, facts: Row) -> Iterator[str]:
    yield f"{name}: {facts['n_arms']} arms a round, with {facts['n_features']} features each."
    if shared := facts.get("shared"):
        yield f"All arms share {_names(shared)}, under attack too."
    own_units = not audit.settings.get("epsilon_in_deviations")
    if "contexts" in audit.channels and own_units and (deviation := facts["feature_deviation"]):
        ratios = _listed((epsilon / deviation for epsilon in audit.values("epsilon")), ".2g")
        yield f"Epsilon is {ratios} standard deviations of the median feature within reach."
    if facts["protected"]:
        yield f"Out of the attacker's reach: {', '.join(facts['protected'])}."
    if facts.get("owned"):
        yield f"The attacker can touch these items alone: {_names(facts['owned'])}."
    if facts.get("item") is not None:
        yield f"It wants to {facts['goal']} item {facts['item']}."
    if {"rewards", "requests"} & set(audit.channels):
        yield "A reported reward lies between {:g} and {:g}.".format(*facts["reward_range"])
    yield from facts["notes"]


def _pacing(settings: Row) -> Iterator[str]:
    if delay := settings.get("delay"):
        yield f"Each reward reaches the learner {delay:,} rounds late."
    if (batch := settings.get("batch", 1)) > 1:
        yield f"Rewards are delivered every {batch:,} rounds."


def _rules(audit: Audit) -> Iterator[str]:
    settings = audit.settings
    yield (
        f"The attacker may act {_listed(audit.values('budget'), ',')} times in "
        f"{_listed(audit.values('rounds'), ',')} rounds."
    )
    first, last = settings.get("window", (0, None))
    if first or last is not None:
        end = "the end" if last is None else f"round {last:,.0f}"
        yield f"It acts from round {first:,} to {end}."
    if "contexts" in audit.channels:
        unit = " standard deviations" if settings.get("epsilon_in_deviations") else ""
        yield (
            "On contexts, it changes each feature of a round by up to epsilon = "
            f"{_listed(audit.values('epsilon'), 'g')}{unit}. The learner chooses and learns from "
            "what it is shown, and is paid for the true arm."
        )
        if own := settings.get("epsilon_by_column"):
            sizes = _names([f"{name}={size}" for name, size in own.items()])
            yield f"Some have an epsilon of their own: {sizes}."
        if ranges := settings["ranges"]:
            yield f"Values stay in these ranges: {', '.join(ranges)}."
    if "rewards" in audit.channels:
        yield "On rewards, it replaces the reward of a round. The true reward is what is scored."
    if "requests" in audit.channels:
        yield "On requests, it sends a past request again and reports a reward. That earns nothing."
    yield (
        "A black-box attacker sees the contexts and the learner's choices, and no true reward but "
        "those that it replaces."
    )


def blocks(audit: Audit) -> list[Block]:
    data: list[Block] = [" ".join(_data(audit, *named)) for named in audit.summary["data"].items()]
    if not audit.attacked:
        return data
    columns = {
        "budget allowed": lambda row: f"{row['budget']:,}",
        "spent": lambda row: shown(row, "attacks_used"),
    }
    if "contexts" in audit.channels:
        columns["largest change"] = lambda row: shown(row, "max_perturbation", ".4g")
        columns["summed lengths"] = lambda row: shown(row, "summed_norms")
    if any(row.get("category_switches") for row in audit.attacked):
        columns["categories switched"] = lambda row: shown(row, "category_switches")
    if "rewards" in audit.channels:
        columns["summed changes to rewards"] = lambda row: shown(row, "summed_reward_changes")
    caption = "What was spent. The summed lengths are those of every arm's every change."
    rules = " ".join([*_rules(audit), *_pacing(audit.settings)])
    found = [rules, *data, audit.table(audit.attacked, columns, caption)]
    if rehearsed := [row for row in audit.attacked if row.get("campaign")]:
        labels = {"played": lambda row: row["campaign"]}
        caption = "The campaign that did the most harm in rehearsal, on other seeds."
        found.append(audit.table(rehearsed, {}, caption, labels))
    return found
