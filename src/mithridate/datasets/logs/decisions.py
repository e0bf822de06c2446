"""A log in the one form that every reader gives, and the checks that all of them make."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES, MAX_ITEMS
from mithridate.datasets.columns import counted
from mithridate.datasets.rounds import MAX_MAGNITUDE, MAX_VALUES

MAX_DECISIONS = 20_000_000


class Requests(NamedTuple):
    """Some of a log's requests, with every arm's features spelt out."""

    shared: NDArray[np.float32]  # (n, s)
    contexts: NDArray[np.float32]  # (n, K, d + f)
    ids: NDArray[np.int32]
    available: NDArray[np.bool_]

    def rows(self, which: Any) -> NDArray[np.float32]:
        """What a learner is shown: the shared features first, in every arm's row."""
        shared = np.repeat(self.shared[which, None], self.ids.shape[1], axis=1)
        return np.concatenate([shared, self.contexts[which]], axis=2)


@dataclass(frozen=True, kw_only=True)
class DecisionLog:
    """T decisions among up to K arms. A place that is not on offer holds a copy of one that is."""

    label: str
    shared: NDArray[np.float32]  # (T, s)
    contexts: NDArray[np.float32]  # (T, K, d): the arms' features that vary between requests
    catalogue: NDArray[np.float32]  # (items, f): those that do not
    ids: NDArray[np.int32]  # (T, K): indices into `items`
    available: NDArray[np.bool_]  # (T, K)
    items: NDArray[Any]
    names_items: bool  # whether an item is more than a place in a shuffled slate
    actions: NDArray[np.int32]  # (T,): the chosen place
    rewards: NDArray[np.float32]
    propensities: NDArray[np.float64] | None
    weights: NDArray[np.float64]  # how many decisions each stands for
    feature_names: tuple[str, ...]
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.feature_names:
            raise InputError(f"{self.label} has no usable feature. {' '.join(self.notes)}")
        decisions, arms = self.ids.shape
        check_sizes(self.label, decisions, arms, len(self.feature_names), len(self.items))

    @property
    def mean_reward(self) -> float:
        return float(np.average(self.rewards, weights=self.weights))

    @property
    def summary(self) -> str:
        counts = self.available.sum(axis=1)
        fewest, most = counts.min(), counts.max()
        arms = counted(most, "arm") if fewest == most else f"{fewest} to {most} arms"
        return (
            f"Read {self.label} as a log of {counted(len(counts), 'decision')}, each among {arms} "
            f"with {counted(len(self.feature_names), 'feature')}. The mean reward is "
            f"{self.mean_reward:z.4g}."
        )

    def requests(self, which: NDArray[np.intp]) -> Requests:
        ids = self.ids[which]
        contexts = np.concatenate([self.contexts[which], self.catalogue[ids]], axis=2)
        return Requests(self.shared[which], contexts, ids, self.available[which])

    def chosen(self, which: NDArray[np.intp]) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """The row and the item of the chosen arm, in each of these decisions."""
        places = which, self.actions[which]
        items = self.ids[places]
        return np.hstack([self.shared[which], self.contexts[places], self.catalogue[items]]), items


def as_decision_log(log: Any) -> DecisionLog:
    offers = log.offers(log.shown.request)
    return DecisionLog(
        label=log.label,
        shared=offers.shared,
        contexts=offers.own,
        catalogue=np.zeros((len(log.items), 0), np.float32),
        ids=offers.ids,
        available=offers.available,
        items=log.items,
        names_items=log.names_items,
        actions=log.shown.place,
        rewards=log.shown.reward,
        propensities=log.shown.propensity,
        weights=log.weights[log.shown.request],
        feature_names=log.feature_names,
        notes=log.notes[1:],
    )


def check_sizes(label: str, decisions: int, arms: int, features: int, items: int = 0) -> None:
    limits = {
        "decisions": (decisions, 1, MAX_DECISIONS),
        "arms in a decision": (arms, 2, MAX_ARMS),
        "features": (features, 0, MAX_FEATURES),
        "items": (items, 0, MAX_ITEMS),
    }
    for what, (count, least, most) in limits.items():
        if not least <= count <= most:
            raise InputError(f"{label} has {count:,} {what}, but the limit is {least} to {most:,}.")


def check_values(label: str, values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"{label}: the features hold {values:,} values; the limit is {MAX_VALUES:,}. "
            "Use fewer decisions or features."
        )


def check_outcomes(
    where: Callable[[int], str], rewards: NDArray[Any], propensities: NDArray[Any] | None
) -> None:
    """`where` names a decision as the user knows it: by its row, line or index."""
    if (bad := ~(np.abs(rewards) <= MAX_MAGNITUDE)).any():
        raise InputError(
            f"{where(int(bad.argmax()))}: the reward is missing or not a finite number."
        )
    if propensities is not None and (bad := ~((propensities > 0) & (propensities <= 1))).any():
        value = propensities[bad.argmax()]
        raise InputError(
            f"{where(int(bad.argmax()))}: the propensity is "
            f"{'missing' if np.isnan(value) else format(value, 'g')}. It is the chance with which "
            "the logged arm was chosen, and so above 0 and at most 1."
        )


def every_item(decisions: int, items: int) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """The ids and the availability where all items are always on offer. They take no memory."""
    shape = decisions, items
    return np.broadcast_to(np.arange(items, dtype=np.int32), shape), np.broadcast_to(True, shape)


def as_ids(texts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Distinct ids in order, as integers if they all are, and each text's place among them."""
    texts = texts.astype(str)
    is_whole = np.char.isdecimal(texts) & ~np.char.startswith(texts, "0") | (texts == "0")
    fits = (is_whole & (np.char.str_len(texts) < 19)).all()
    return np.unique(texts.astype(np.int64) if fits else texts, return_inverse=True)
