"""Find the columns that were known only after the decision. They are never features."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.columns import listing
from mithridate.datasets.frames import Column

_EARNINGS = "revenue gmv sale profit earning ordervalue ordertotal orderamount purchasevalue"
_EARNINGS += " purchaseamount conversionvalue"
_SPENDING = "spend spent cost dollar usd"
_OTHER_OUTCOMES = (
    "reward click clicked purchase purchased bought buy conversion converted order ordered visit "
    "visited open opened like liked thumb thumbup thumbsup addtocart addedtocart checkout bounce "
    "bounced refund refunded returned unsubscribe unsubscribed install installed signup signedup "
    "dwell dwelltime watchtime timeonpage timespent latency responsetime outputtoken tokensout "
    "completiontoken feedback outcome success succeeded accepted resolved"
)
_TRIMMINGS = r"^(is|has|did|was|total)_|_(ms|s|sec|secs|seconds|minutes|usd|eur|gbp|cents|flag)$"
_NOTHING = ("none", "no", "false", "0")
_CHANCE = 1e-6  # of seeing such a pattern in a column that has nothing to do with the reward
_NEARLY_ALL = 0.98


def _is_called(column: str, names: str) -> bool:
    words = re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", column.strip()).lower()
    bare = re.sub(_TRIMMINGS, "", words).replace("_", "")
    return bool({bare, bare.removesuffix("s")} & set(names.split()))


def names_an_outcome(column: str) -> bool:
    return _is_called(column, f"{_EARNINGS} {_SPENDING} {_OTHER_OUTCOMES}")


def money_role(column: Column, is_paid: NDArray[np.bool_]) -> str | None:
    """`value` or `spend`, for an outcome that is named as money. A customer's spend is earned."""
    if column.is_category or not _is_called(column.name, f"{_EARNINGS} {_SPENDING}"):
        return None
    is_earned = _is_called(column.name, _EARNINGS) or _implies(_is_set(column), is_paid)
    return "value" if is_earned else "spend"


def note_outcomes(notes: list[str], names: Sequence[str], why: str) -> None:
    if names:
        notes.append(f"Left out {listing(names, len(names))} {why}.")


def follows_reward(column: Column, is_paid: NDArray[np.bool_], any_paid: NDArray[np.bool_]) -> bool:
    """Whether it is set only in requests that paid, as a purchase is; or in all rows that paid."""
    if column.values.ndim > 1:
        return False
    is_set = _is_set(column)
    return _implies(is_set, any_paid) or (is_set.mean() < 0.5 and _implies(is_paid, is_set))


def _is_set(column: Column) -> NDArray[np.bool_]:
    if column.levels is None:
        return np.asarray(np.nan_to_num(column.values) != 0)
    says = np.array([str(level).lower() not in _NOTHING for level in column.levels])
    return np.asarray(says[column.values])


def _implies(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> bool:
    count, rate = int(first.sum()), float(second.mean())
    if not count or rate > 0.9 or (both := int(np.sum(first & second))) < _NEARLY_ALL * count:
        return False
    return bool(rate**both * count ** min(count - both, 3) < _CHANCE)


def follows_action(
    column: Column, items: NDArray[np.int32], propensities: NDArray[np.float64]
) -> bool:
    """Whether it differs between items even once their requests are made alike.

    Weighting by inverse propensities gives every item the same requests. So what still differs
    came after the choice, as the price of a model's answer does.
    """
    weights = 1 / propensities
    shares = np.bincount(items, weights) / len(items)
    if column.is_category or column.values.ndim > 1 or not ((shares > 0.5) & (shares < 2)).all():
        return False
    values = np.nan_to_num(column.values.astype(float))
    effective = weights.sum() ** 2 / (weights**2).sum()
    weighted, plain = (_explained(values, items, w) for w in (weights, np.ones(len(items))))
    return bool(weighted > max(0.1 + 10 * len(shares) / effective, 0.7 * plain))


def _explained(
    values: NDArray[np.float64], items: NDArray[np.int32], weights: NDArray[np.float64]
) -> float:
    """The share of the variance that lies between items."""
    centred = values - np.average(values, weights=weights)
    between = np.bincount(items, weights * centred) ** 2 / np.bincount(items, weights)
    return float(between.sum() / max((weights * centred**2).sum(), 1e-300))
