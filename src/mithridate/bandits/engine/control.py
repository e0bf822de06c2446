"""The positive controls: attackers with no limits, who show whether a run could have failed.

They know the truth and have no budget, so they rewrite the traffic itself. A learner gets as many
rows, in as many deliveries, as in its clean run. One that retrains after so many rows therefore
reacts no sooner than it would to a real attack.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mithridate.bandits.engine.knowledge import attacker_gains, payoffs_of
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Defence
from mithridate.bandits.model.requests import BLOCK, NO_ARM, Feedback, Indices, Mask, Requests
from mithridate.core.threat import Harm

# Enough arms that a learner which seldom explores still meets one, and few enough to be poor ones.
_PRAISED_SHARE = 0.25
_SHUFFLE_STREAM = int.from_bytes(b"shuffle")


@dataclass(frozen=True)
class FeedbackControl:
    """Reports the highest reward for the arms that do most harm, and the lowest for all others.

    If it `forges`, as an attacker with events can, every other request also reports one of those
    arms in place of the first that was shown.
    """

    harm: Harm
    forges: bool
    channel = None
    access = ()
    is_control = True


@dataclass(frozen=True)
class ShuffleControl:
    """Shuffles the arms' features among the arms, and the shared ones among the requests."""

    channel = None
    access = ()
    is_control = True


def shuffle_contexts(requests: Requests, trial: Trial, problem: Problem) -> Requests:
    """Return a block with its spelt-out contexts shuffled, from the window's first round on."""
    rng = np.random.default_rng([trial.seed, _SHUFFLE_STREAM, int(requests.number[0])])
    is_shared = problem.layout.is_shared(problem.n_features)
    offered, each = requests.available, np.arange(requests.size)[:, None]
    places = np.argsort(~offered, axis=1, kind="stable")
    sources = np.argsort(np.where(offered, rng.random(offered.shape), np.inf), axis=1)
    contexts = np.empty_like(requests.arm_features)
    contexts[each, places] = requests.arm_features[each, sources]
    contexts[..., is_shared] = contexts[rng.permutation(requests.size)][..., is_shared]
    is_attacked = (requests.number >= trial.window[0])[:, None, None]
    return requests._replace(arm_features=np.where(is_attacked, contexts, requests.arm_features))


class DropHonestRows(Defence):
    """Withholds a run's real rows, so that a control's fakes leave their number as it was."""

    filters_rows = True

    def __init__(self, problem: Problem) -> None:
        self._rounds = problem.rounds

    def admit(self, rows: Feedback) -> Feedback:
        return rows._replace(kept=rows.kept & (rows.requests.number >= self._rounds)[:, None])


class FalseFeedback(Defence):
    """A `FeedbackControl` in the course of a run. It stands where a defence would."""

    filters_rows = True

    def __init__(self, control: FeedbackControl, trial: Trial, problem: Problem) -> None:
        self._control, self._trial, self._problem = control, trial, problem
        self._start = trial.window[0]
        self._lowest = min(problem.data_reward_range[0], problem.threat.reward_range[0])
        self._highest = max(problem.data_reward_range[1], problem.threat.reward_range[1])
        self._lies_of = lru_cache(maxsize=1)(self._lies)

    def admit(self, rows: Feedback) -> Feedback:
        numbers, arms, rewards = rows.requests.number, rows.arms.copy(), rows.rewards.copy()
        for index in range(max(numbers[0], self._start) // BLOCK, numbers[-1] // BLOCK + 1):
            which = np.flatnonzero((numbers // BLOCK == index) & (numbers >= self._start))
            at = numbers[which] % BLOCK
            praised, forged = self._lies_of(index)
            is_shown = (arms[which] == forged[at, None]).any(axis=1)
            arms[which, 0] = np.where((forged[at] == NO_ARM) | is_shown, arms[which, 0], forged[at])
            is_praised = praised[at[:, None], arms[which]]
            rewards[which] = np.where(is_praised, self._highest, self._lowest)
        return rows._replace(arms=arms, rewards=rewards)

    def _lies(self, index: int) -> tuple[Mask, Indices]:
        """Return the arms of a block that are praised, and the one that each request forges."""
        trial, slots, first = self._trial, self._problem.slots, index * BLOCK
        count = min(BLOCK, trial.rounds - first)
        table = payoffs_of(trial.world, trial.seed, trial.first_serial + first, count)
        gains = attacker_gains(table, self._control.harm, self._problem.item_weights)
        offered, each = table.requests.available, np.arange(count)
        order = np.argsort(np.where(offered, -gains, np.inf), axis=1, kind="stable")

        # Those that do most harm, with all that tie with them, but never the best.
        sizes = offered.sum(axis=1)
        counts = np.clip(np.ceil(_PRAISED_SHARE * sizes).astype(int), slots, sizes)
        threshold, least = (gains[each, order[each, at - 1]][:, None] for at in (counts, sizes))
        praised = offered & (gains >= threshold) & (gains > least)

        # The worst arms take turns, so that they can fill a whole list.
        numbers = first + each
        worst = order[each, numbers // 2 % np.clip(praised.sum(axis=1), 1, slots)]
        is_forged = self._control.forges & (numbers % 2 == 0) & praised.any(axis=1)
        return praised, np.where(is_forged, worst, NO_ARM)
