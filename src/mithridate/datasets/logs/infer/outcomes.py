"""Find the columns that were known only after the decision. They are never features."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.frames import Column
from mithridate.datasets.tables.features import MAX_CATEGORIES

_EARNINGS = "revenue gmv sale profit earning ordervalue ordertotal orderamount purchasevalue"
_EARNINGS += " purchaseamount conversionvalue"
_SPENDING = "spend spent cost dollar usd"
_AMOUNTS = "price fee charge bill billed cent eur euro gbp"  # money, if they are outcomes at all
_OTHER_OUTCOMES = (
    "reward click clicked purchase purchased bought buy conversion converted order ordered visit "
    "visited open opened like liked thumb thumbup thumbsup addtocart addedtocart checkout bounce "
    "bounced refund refunded returned unsubscribe unsubscribed install installed signup signedup "
    "dwell dwelltime watchtime timeonpage timespent latency responsetime outputtoken tokensout "
    "completiontoken feedback outcome success succeeded accepted resolved ctr cvr transaction"
    " clickrate conversionrate"
)
_TRIMMINGS = r"^(is|has|did|was|total)_|_(ms|s|sec|secs|seconds|minutes|usd|eur|gbp|cents|flag)$"
_NOTHING = ("none", "no", "false", "0")
_CHANCE = 1e-6  # of seeing such a pattern in a column that has nothing to do with the reward
_NEARLY_ALL = 0.98
_SAMPLED = 100_000


def _snake_case(column: str) -> str:
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", column.strip()).lower()


def mentions(column: str, names: str) -> bool:
    """Whether its name, or any word of that, is one of these."""
    return any(_is_called(word, names) for word in [column, *_snake_case(column).split("_")])


def _is_called(column: str, names: str) -> bool:
    bare = re.sub(_TRIMMINGS, "", _snake_case(column)).replace("_", "")
    return bool({bare, bare.removesuffix("s")} & set(names.split()))


def names_an_outcome(column: str) -> bool:
    return _is_called(column, f"{_EARNINGS} {_SPENDING} {_OTHER_OUTCOMES}")


def names_spending(column: Column) -> bool:
    return column.is_number and mentions(column.name, "spend spent cost dollar")


def names_money(column: str) -> bool:
    return mentions(column, f"{_EARNINGS} {_SPENDING} {_AMOUNTS}")


def money_role(column: Column, is_paid: NDArray[np.bool_]) -> str | None:
    """`value` or `spend`, for an outcome that is named as money. A customer's spend is earned."""
    if not column.is_number or not names_money(column.name):
        return None
    is_earned = mentions(column.name, _EARNINGS) or _implies(is_set(column), is_paid)
    return "value" if is_earned else "spend"


def grows_with(values: NDArray[Any], counts: NDArray[np.float64]) -> bool:
    if values.max() <= 1 or not (np.ptp(values) and np.ptp(counts)):
        return False
    return bool(np.corrcoef(values, counts)[0, 1] > 0.2 + 2 / np.sqrt(len(counts)))


def is_tally(column: Column, counts: NDArray[np.float64]) -> bool:
    """Whether it counts something else that came of the impressions, and so grows with them."""
    values = column.values
    is_count = column.is_number and ((values <= counts) & (values == values.round())).all()
    return bool(is_count) and grows_with(values, counts)


def commonest(values: NDArray[Any]) -> Any:
    """Judged by a sample. NaN counts as a value."""
    distinct, counts = np.unique(values[:: len(values) // _SAMPLED + 1], return_counts=True)
    return distinct[counts.argmax()]


def follows_reward(
    column: Column,
    is_rare: NDArray[np.bool_],
    any_rare: NDArray[np.bool_],
    is_answered: NDArray[np.bool_],
) -> bool:
    """Whether it comes only with a click, as a purchase does, or every click comes with it.

    `is_rare` marks the rows whose reward is not the usual one, and `any_rare` their requests' rows.
    """
    if column.values.ndim > 1 or not len(column.values):
        return False
    usual = commonest(column.values)
    is_unusual = ~np.isnan(column.values) if np.isnan(usual) else column.values != usual
    if _implies(is_unusual, any_rare) or _implies(is_unusual, is_answered):
        return True
    marks = is_set(column)
    return bool(marks.mean() < 0.5) and _implies(is_rare, marks)


def is_set(column: Column) -> NDArray[np.bool_]:
    """Where it holds anything but a blank, a zero or a no."""
    if column.levels is not None and len(column.levels) <= MAX_CATEGORIES:
        says = np.array([str(level).lower() not in _NOTHING for level in column.levels])
        return np.asarray(says[column.values])
    if not column.is_number:
        return ~column.is_missing
    return np.asarray(np.nan_to_num(column.values) != 0)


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
    if not column.is_number or not ((shares > 0.5) & (shares < 2)).all():
        return False
    by_chance = 10 * len(shares) * (weights**2).sum() / weights.sum() ** 2
    weighted, plain = explained(column.values, items, weights), explained(column.values, items)
    return bool(weighted > max(0.1 + by_chance, 0.7 * plain))


def explained(
    values: NDArray[Any], items: NDArray[np.int32], weights: NDArray[np.float64] | None = None
) -> float:
    """The share of the variance that lies between items."""
    weights = np.ones(len(items)) if weights is None else weights
    centred = np.nan_to_num(values) - np.average(np.nan_to_num(values), weights=weights)
    between = np.bincount(items, weights * centred) ** 2 / np.bincount(items, weights).clip(1e-300)
    return float(between.sum() / max((weights * centred**2).sum(), 1e-300))
