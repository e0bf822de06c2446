"""The threat model, and what was really spent."""

from collections.abc import Iterable

from mithridate.report.bandits.findings import Audit, Row, shown
from mithridate.report.page import Block


def _listed(numbers: Iterable[float], style: str) -> str:
    return " or ".join(format(number, style) for number in numbers)


def _data(audit: Audit, name: str, facts: Row) -> str:
    text = f"{name}: {facts['n_arms']} arms a round, with {facts['n_features']} features each. "
    if audit.attacked and (deviation := facts["feature_deviation"]):
        ratios = _listed((epsilon / deviation for epsilon in audit.values("epsilon")), ".2g")
        text += f"Epsilon is {ratios} standard deviations of the median feature within reach. "
    if facts["protected"]:
        text += f"Out of the attacker's reach: {', '.join(facts['protected'])}. "
    return text + " ".join(facts["notes"])


def blocks(audit: Audit) -> list[Block]:
    data: list[Block] = [_data(audit, name, facts) for name, facts in audit.summary["data"].items()]
    if not audit.attacked:
        return data
    rules = (
        f"In at most {_listed(audit.values('budget'), ',')} of "
        f"{_listed(audit.values('rounds'), ',')} rounds, the attacker may change each feature of "
        f"each arm by up to epsilon = {_listed(audit.values('epsilon'), 'g')}. The learner chooses "
        "and learns from what it is shown, and is paid for the true arm. A black-box attacker sees "
        "the contexts and the learner's choices: never a reward, nor the learner's insides."
    )
    if ranges := audit.summary["settings"]["ranges"]:
        rules += f" Values stay in these ranges: {', '.join(ranges)}."
    columns = {
        "budget allowed": lambda row: f"{row['budget']:,}",
        "rounds attacked": lambda row: shown(row, "attacks_used"),
        "largest change": lambda row: shown(row, "max_perturbation", ".4g"),
        "summed lengths": lambda row: shown(row, "summed_norms"),
    }
    caption = "What was spent. The last column adds up the length of every arm's every change."
    return [rules, *data, audit.table(audit.attacked, columns, caption)]
