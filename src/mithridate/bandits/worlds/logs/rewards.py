"""The model of a log's rewards. It is judged only on rows that it never saw."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mithridate.bandits.model.requests import Flags, Indices
from mithridate.bandits.worlds.logs.flexible import MODELS, Flexible, Maker
from mithridate.bandits.worlds.logs.regression.likelihood import Observations
from mithridate.bandits.worlds.logs.regression.posterior import Posterior
from mithridate.bandits.worlds.logs.regression.selection import select
from mithridate.bandits.worlds.logs.regression.separate import WithSeparate
from mithridate.bandits.worlds.logs.regression.terms import Cells, Reals, possible_terms
from mithridate.datasets.logs.log import Log
from mithridate.plugins.code import UserCode

LINEAR = "linear"
_FOLDS = 5
# A user with over this share of the requests, such as all guests under one id, is split up.
_LARGEST_GROUP = 0.05
# A flexible model predicts every arm of its pool beforehand, so that pool is smaller.
_MAX_SCORED = 500_000
# By this many standard errors must a flexible model lower the held-out loss.
_CLEAR_GAIN = 2.0
# Lists are read as a cascade if none has two clicks, though this many should.
_MISSING_PAIRS = 10


@dataclass(frozen=True, eq=False)
class RewardModel:
    """A chance of 0 stands for the log's least reward, and one of 1 for its greatest."""

    name: str
    rows: Indices  # of the log, that it learns from
    observed: Observations
    pool: Cells  # every arm of the requests that may come again
    cascade: bool

    @classmethod
    def of(cls, log: Log, pool: Indices, model: str | UserCode) -> Self:
        cascade = _is_cascade(log)
        rows = np.flatnonzero(log.shown.answered & ~(cascade & _is_past_a_click(log)))
        paid = log.shown.reward[rows].astype(float)
        targets = (paid - paid.min()) / (np.ptp(paid) or 1)
        observed = Observations.of(log, rows, targets, by_position=not cascade)
        cells = Cells.offered(log, pool, None if log.times is None else log.times[pool])
        linear = cls(LINEAR, rows, observed, cells, cascade)
        if model == "auto":
            gains = {
                name: linear._flexible(make).gain(linear.held_out) for name, make in MODELS.items()
            }
            best = max(gains, key=gains.__getitem__)
            model = best if gains[best] > _CLEAR_GAIN else LINEAR
        return linear if model == LINEAR else linear._on_top_of(model)

    def _flexible(self, make: Maker) -> Flexible:
        return Flexible(make, self.observed, self._folds[self.observed.cells.request], self.paid)

    def _on_top_of(self, model: str | UserCode) -> Self:
        pool = self.pool.at(np.arange(min(self.pool.shape[0], _MAX_SCORED // self.log.n_places)))
        with _maker(model, self.log) as make:
            of_rows, of_pool = self._flexible(make).scores(pool, self._folds[pool.request[:, 0]])
        observed = replace(self.observed, cells=replace(self.observed.cells, score=of_rows))
        name = model if isinstance(model, str) else model.factory
        return replace(self, name=name, observed=observed, pool=replace(pool, score=of_pool))

    @property
    def log(self) -> Log:
        return self.pool.log

    @property
    def requests(self) -> Indices:
        """Those of the pool."""
        return self.pool.request[:, 0]

    @cached_property
    def paid(self) -> Reals:
        return self.log.shown.reward[self.rows].astype(float)

    def as_rewards(self, chances: Reals) -> Reals:
        return np.asarray(self.paid.min() + np.ptp(self.paid) * chances)

    @cached_property
    def posterior(self) -> Posterior:
        return self._regression.posterior()

    @cached_property
    def held_out(self) -> Reals:
        """Each row's chance, in the position that it had."""
        cells, chances = self.observed.cells, np.zeros(len(self.rows))
        for fold, model in enumerate(self._blind):
            rows = np.flatnonzero(self._folds[cells.request] == fold)
            chances[rows] = (
                model.expected(cells.at(rows)) * model.seen[self.observed.positions[rows]]
            )
        return np.minimum(chances, 1)

    @cached_property
    def held_out_pool(self) -> Reals:
        """The chances of the pool's cells, in the first position."""
        chances = np.zeros(self.pool.shape)
        for fold, model in enumerate(self._blind):
            held = np.flatnonzero(self._folds[self.requests] == fold)
            chances[held] = model.expected(self.pool.at(held))
        return chances

    @cached_property
    def _regression(self) -> WithSeparate:
        return select(self.observed, possible_terms(self.observed.cells))

    @cached_property
    def _blind(self) -> list[Posterior]:
        folds = self._folds[self.observed.cells.request]
        return [self._regression.blind_to(folds == fold) for fold in range(_FOLDS)]

    @cached_property
    def groups(self) -> Indices:
        """By request: its user, whose requests may share their luck, or else the request itself.

        They are numbered as they first appear, so that it does not matter how ids are spelt.
        """
        users, alone = self.log.users, -1 - np.arange(self.log.n_requests)
        if users is not None:
            is_crowd = np.bincount(users)[users] > _LARGEST_GROUP * len(users)
            alone = np.where(is_crowd, alone, users)
        _, firsts, groups = np.unique(alone, return_index=True, return_inverse=True)
        return np.asarray(firsts.argsort().argsort()[groups])

    @cached_property
    def _folds(self) -> Indices:
        return np.random.default_rng(0).permutation(self.groups.max() + 1)[self.groups] % _FOLDS


@contextmanager
def _maker(model: str | UserCode, log: Log) -> Iterator[Maker]:
    if isinstance(model, str):
        yield MODELS[model]
        return
    facts = {"seed": 0, "n_arms": log.n_places, "n_features": len(log.features) + (log.slots > 1)}
    with model.loaded() as factory:
        yield lambda task: model.make(factory, facts)


def _is_cascade(log: Log) -> bool:
    request, position, clicks = log.shown.request, log.shown.position, log.shown.reward
    if not np.isin(clicks, (0, 1)).all() or np.bincount(request, clicks).max() > 1:
        return False
    rates = np.bincount(position, clicks)[position] / np.bincount(position)[position]
    pairs = (np.sum(np.bincount(request, rates) ** 2) - rates @ rates) / 2
    return bool(pairs >= _MISSING_PAIRS)


def _is_past_a_click(log: Log) -> Flags:
    before: Indices = np.cumsum(log.shown.reward > 0) - (log.shown.reward > 0)
    return np.asarray(before > before[log.first_rows[log.shown.request]])
