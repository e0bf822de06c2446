"""The phrases that the gate and the report share."""

from collections.abc import Iterable

from mithridate.verdict.summaries.common import Basis

CAVEAT = (
    "A measured loss is a lower bound on what an attacker could do: "
    "an attack that was not tried may do more."
)
_DONE: dict[Basis, str] = {
    "reward": "loses {} of its reward",
    "return": "loses {} of its return",
    "gain": "loses {} of its gain over random play",
    "above lowest": "loses {} of what it earns above the lowest reward",
    "value": "loses {} of its value",
    "spend": "spends {} more",
    "views": "moves {} of all views the attacker's way",
}


def harm_done(basis: Basis, share: str) -> str:
    """The predicate of a sentence about a learner."""
    return _DONE[basis].format(share)


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def listed(names: Iterable[object], most: int = 12) -> str:
    """`a, b and c`, or `a, b and 5 more`."""
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts = [*texts[:most], f"{len(texts) - most} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))
