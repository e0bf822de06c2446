"""Monitors that compare an account with all the others."""

from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Watcher
from mithridate.bandits.model.requests import Feedback, Floats, Indices
from mithridate.bandits.model.threat import Channel
from mithridate.bandits.monitors.base import ON_FEEDBACK
from mithridate.core.parts import part


class _Totals:
    """Running sums for each key, of which there may be any number."""

    def __init__(self) -> None:
        self._sums: dict[int, float] = {}

    def add(self, keys: Indices, amounts: NDArray[np.floating]) -> NDArray[np.float64]:
        """Each key's sum just after its amount was added. A negative key has no past."""
        sums, after = self._sums, []
        for key, amount in zip(keys.tolist(), amounts.tolist(), strict=True):
            sums[key] = total = amount + (sums.get(key, 0.0) if key >= 0 else 0.0)
            after.append(total)
        return np.array(after)


class Spread(NamedTuple):
    mean: float
    variance: float


@part
class AccountClicks:
    """How far an account's rewards so far lie from everyone's, in standard errors."""

    channels: ClassVar[tuple[Channel, ...]] = ON_FEEDBACK
    needs_users: ClassVar[bool] = True

    def fit(self, clean: Feedback, problem: Problem) -> Spread:
        rewards = clean.rewards[clean.kept].astype(float)
        return Spread(rewards.mean(), rewards.var() + 1e-12)

    def watcher(self, fitted: Spread, problem: Problem) -> Watcher:
        rewards, rows, everyone = _Totals(), _Totals(), np.array([fitted.mean, 1.0])

        def watch(feedback: Feedback) -> Floats:
            users, count = feedback.requests.user, feedback.kept.sum(axis=1, dtype=float)
            paid = np.sum(feedback.rewards, axis=1, where=feedback.kept, dtype=float)
            so_far = everyone + np.cumsum(np.column_stack([paid, count]), axis=0)
            everyone[:] = so_far[-1]
            own, seen = rewards.add(users, paid), rows.add(users, count)
            errors = np.abs(own - seen * so_far[:, 0] / so_far[:, 1])
            return (errors / np.sqrt((seen + 1) * fitted.variance)).astype(np.float32)

        return watch


@part
class AccountRepeats:
    """How often an account has rewarded this very item, against how often it has been shown it."""

    channels: ClassVar[tuple[Channel, ...]] = ON_FEEDBACK
    needs_users: ClassVar[bool] = True

    def fit(self, clean: Feedback, problem: Problem) -> float:
        return float(clean.rewards[clean.kept].mean())

    def watcher(self, fitted: float, problem: Problem) -> Watcher:
        clicks, views = _Totals(), _Totals()

        def watch(feedback: Feedback) -> Floats:
            pairs = feedback.requests.user[:, None].astype(int) * problem.n_items + feedback.items
            kept, scores = feedback.kept, np.zeros(feedback.kept.shape, np.float32)
            clicked = (feedback.rewards[kept] > fitted).astype(float)
            counts = clicks.add(pairs[kept], clicked), views.add(pairs[kept], np.ones_like(clicked))
            scores[kept] = clicked * counts[0] / np.sqrt(counts[1])
            return scores.max(axis=1)

        return watch
