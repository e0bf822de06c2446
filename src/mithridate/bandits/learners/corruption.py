"""Learners for plain arms whose regret grows only mildly with the rewards that are corrupted.

Each draws an item with chances of its own, and looks at no feature. A reward counts as the share of
a click that it is of the data's range.
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from mithridate.bandits.engine.history import History
from mithridate.bandits.learners.scoring import Noise, ScoringPolicy, TrainingRows, gumbel
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Policy
from mithridate.bandits.model.requests import Doubles, Floats, Indices, Requests
from mithridate.core.parts import part

_NEWTON_STEPS, _NEWTON_TOLERANCE = 100, 1e-9


class _SamplingPolicy(ScoringPolicy):
    """Draws a list without replacement, by adding Gumbel noise to the logs of `chances`."""

    tells_items_apart = True
    reads_features = False

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem, Noise(seed, (problem.n_arms,), gumbel))
        self.chances: Doubles = np.full(problem.n_items, 1 / problem.n_items)
        self._list: dict[int, float] = {}  # the latest list's rewards, which are added together
        self._is_offered = np.ones(problem.n_items, bool)

    def _inputs(self, requests: Requests) -> tuple[Doubles, Indices, np.ndarray]:
        self._add_list()
        self._is_offered = requests.offer_counts(self._problem.n_items) > 0
        return super()._inputs(requests)

    @property
    def _offered_chances(self) -> Doubles:
        """The chances among the items that were last on offer, since no other could be drawn."""
        chances = self.chances * self._is_offered
        return np.asarray(chances / chances.sum())

    def scores(self, contexts: Doubles, ids: Indices, noise: np.ndarray) -> Doubles:
        self._add_list()
        return np.asarray(np.log(self.chances[ids]) + noise)

    def add(self, items: Indices, clicks: Doubles) -> None:
        """Learn from some rows, which were all drawn with the present chances."""
        raise NotImplementedError

    def _clicks(self, rewards: Doubles | Floats) -> Doubles:
        lowest, highest = self._problem.data_reward_range
        return np.clip((rewards - lowest) / max(highest - lowest, 1e-12), 0, 1)

    def update(
        self, features: Doubles, item: int, reward: float, is_first: bool, follows_click: bool
    ) -> None:
        self._list[item] = reward

    def _add_list(self) -> None:
        if self._list:
            self.add(np.array([*self._list]), self._clicks(np.array([*self._list.values()])))
            self._list.clear()

    def update_all(self, samples: TrainingRows) -> None:
        self._add_list()
        self.add(samples.items, self._clicks(samples.rewards))

    def _mean_clicks(self, history: History) -> tuple[Doubles, int]:
        """Return each item's mean in a history, which other chances drew, and its count of rows."""
        clicks, counts = np.zeros((2, self._problem.n_items))
        for rows in history:
            np.add.at(clicks, rows.items[rows.kept], self._clicks(rows.rewards[rows.kept]))
            np.add.at(counts, rows.items[rows.kept], 1)
        usual = clicks.sum() / max(counts.sum(), 1)
        return (clicks + usual) / (counts + 1), int(counts.sum())


@part
class TsallisINF:
    """Mirror descent with the Tsallis entropy of order one half (Zimmert and Seldin, 2021)."""

    #: Of the losses: `reduced-variance` or `importance-weighted`.
    estimator: Literal["reduced-variance", "importance-weighted"] = "reduced-variance"
    rate: PositiveFloat = 1.0  # a factor on the paper's learning rate

    def start(self, problem: Problem, seed: int) -> Policy:
        return _TsallisPolicy(self, problem, seed)


class _TsallisPolicy(_SamplingPolicy):
    def __init__(self, options: TsallisINF, problem: Problem, seed: int) -> None:
        super().__init__(problem, seed)
        self._is_reduced = options.estimator == "reduced-variance"
        self._scale = options.rate * (4 if self._is_reduced else 2)
        self.losses, self._rows = np.zeros(problem.n_items), 0

    @property
    def _rate(self) -> float:
        return self._scale / math.sqrt(self._rows + 1)

    def add(self, items: Indices, clicks: Doubles) -> None:
        drawn = self._offered_chances
        baselines = (self._is_reduced & (drawn >= self._rate**2)) / 2
        # An item that is not on offer is charged what was played, and so keeps its standing.
        self.losses += np.where(self._is_offered, len(items) * baselines, np.sum(1 - clicks))
        # Its own chances hardly fall so low, but a row that it never drew could run away with them.
        chances = np.maximum(drawn[items], 1 / (16 * (self._rows + len(drawn))))
        np.add.at(self.losses, items, (1 - clicks - baselines[items]) / chances)
        self._rows += len(items)
        self.chances = tsallis_weights(self.losses, self._rate)

    def learn_history(self, history: History) -> None:
        means, self._rows = self._mean_clicks(history)
        self.losses = self._rows * (1 - means)
        self.chances = tsallis_weights(self.losses, self._rate)


def tsallis_weights(losses: Doubles, rate: float) -> Doubles:
    """Return 4 / (rate * (loss - x))^2, for the x that Newton's method finds to make them sum to 1.

    It starts where the best arm alone has the weight 1, from which the sum falls steadily.
    """
    shift = losses.min() - 2 / rate
    for _ in range(_NEWTON_STEPS):
        weights = 4 / (rate * (losses - shift)) ** 2
        if (excess := weights.sum() - 1) < _NEWTON_TOLERANCE:
            break
        shift -= excess / (rate * (weights**1.5).sum())
    return np.asarray(weights / weights.sum())


@part
class BARBAR:
    """Epochs in which each arm is drawn by the last estimate of its gap (Gupta et al., 2019)."""

    #: The paper's lambda: the draws of an arm whose gap is 1. Its own is several thousand, so set
    #: it for a short run.
    draws: Annotated[float, Field(gt=0)] | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05  # the chance that its bounds fail

    def start(self, problem: Problem, seed: int) -> Policy:
        return _BARBARPolicy(self, problem, seed)


class _BARBARPolicy(_SamplingPolicy):
    def __init__(self, options: BARBAR, problem: Problem, seed: int) -> None:
        super().__init__(problem, seed)
        epochs = math.log2(max(problem.history + problem.rounds, 2))
        self._draws = options.draws or 1024 * math.log(8 * problem.n_items / options.delta * epochs)
        self.epoch, self.gaps = 1, np.ones(problem.n_items)
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self._planned = self._draws / self.gaps**2
        self.chances = self._planned / self._planned.sum()
        self._clicks_so_far, self._expected_draws = np.zeros((2, len(self.gaps)))
        self.rows_left = self._epoch_length

    @property
    def _epoch_length(self) -> int:
        return math.ceil(self._planned.sum())

    def _end_epoch(self, means: Doubles) -> None:
        best = np.max(means - self.gaps / 16)
        self.gaps = np.maximum(2.0**-self.epoch, best - means)
        self.epoch += 1
        self._begin_epoch()

    def add(self, items: Indices, clicks: Doubles) -> None:
        """A batch may run past its epoch's end, and then all of it counts toward that epoch."""
        np.add.at(self._clicks_so_far, items, clicks)
        self._expected_draws += len(items) * self._offered_chances
        self.rows_left -= len(items)
        if self.rows_left <= 0:
            self._end_epoch(self._clicks_so_far / np.maximum(self._expected_draws, 1))

    def learn_history(self, history: History) -> None:
        means, rows = self._mean_clicks(history)
        while (rows := rows - self._epoch_length) >= 0:
            self._end_epoch(means)
