"""Draw a reward that has a given mean from those that the log holds for its item."""

from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.model.requests import Floats, Indices
from mithridate.bandits.worlds.logs.regression.terms import Reals
from mithridate.bandits.worlds.logs.rewards import RewardModel
from mithridate.bandits.worlds.logs.samples import is_rare

_QUANTILES, _ROWS_A_TABLE, _MAX_TABLES = 50, 200, 10
# With this many rare rewards, an item is taken to have shown all that it can pay.
_ENOUGH_EVENTS = 20


class Payouts(NamedTuple):
    """A quantile table holds the rewards logged for some item at about one predicted chance.

    Its strata are the item's least reward, those below and above the table's mean, and its
    greatest. A draw comes from one of two neighbouring strata, so that its mean is the chance's.
    """

    owners: Indices  # by item: whose tables it uses. Those of 0 hold all the items' rewards
    starts: Reals  # by table, rising: twice its owner, plus the least chance that it serves
    strata: Floats  # (tables, 4, quantiles)

    @classmethod
    def of(cls, model: RewardModel) -> Self:
        """An item has tables of its own if its rewards are many, or span all its predictions."""
        log, rewards, chances = model.log, model.paid, model.held_out
        items, weights = model.observed.cells.item * log.names_items, model.observed.weights
        owners = np.zeros(len(log.items), int)
        if len(ends := np.unique(rewards)) <= 2:
            return cls(
                owners, np.zeros(1), ends[[0, 0, -1, -1]].reshape(1, 4, 1).astype(np.float32)
            )
        order, rare = np.lexsort([chances, items]), is_rare(rewards, weights)
        groups, reach = [np.argsort(chances, kind="stable")], _reach(model)
        for rows in np.split(order, np.flatnonzero(np.diff(items[order])) + 1):
            item, paid = items[rows[0]], rewards[rows]
            covers = paid.min() <= reach[0, item] and reach[1, item] <= paid.max()
            if covers or rare[rows].sum() >= _ENOUGH_EVENTS:
                owners[item] = len(groups)
                groups.append(rows)
        starts, strata = [], []
        for owner, rows in enumerate(groups):
            count = np.clip(rare[rows].sum() // _ROWS_A_TABLE, 1, _MAX_TABLES)
            edges = np.unique(
                [0, *np.quantile(chances[rows], np.arange(1, count) / count, method="lower")]
            )
            table = np.searchsorted(edges, chances[rows], side="right") - 1
            for at, number in enumerate(np.unique(table)):
                some = rows[table == number]
                starts.append(2 * owner + edges[number] * (at > 0))
                strata.append(_strata(rewards[some], weights[some], rewards[rows]))
        return cls(owners, np.array(starts), np.array(strata, np.float32))

    def draw(
        self, stream: np.random.Generator, chances: Floats, items: Indices
    ) -> tuple[Floats, Floats]:
        """Rewards and their means. A chance of 0 is the log's least reward, and 1 its greatest."""
        low, high = self.strata[0, [0, -1], 0]
        means, uniforms = low + (high - low) * chances, stream.random(chances.shape, np.float32)
        if self.strata.shape[-1] == 1:
            return np.where(uniforms < chances, high, low), means
        tables = np.searchsorted(self.starts, 2 * self.owners[items] + chances, side="right") - 1
        centres = self.strata.mean(axis=-1)[tables]
        means = np.clip(means, centres[..., 0], centres[..., -1])
        shares = (means[..., None] - centres[..., :-1]) / np.maximum(np.diff(centres), 1e-30)
        stratum = np.sum(uniforms[..., None] < np.minimum(shares, 1), axis=-1)
        return self.strata[tables, stratum, stream.integers(_QUANTILES, size=means.shape)], means


def _reach(model: RewardModel) -> Reals:
    """The least and the greatest mean that is predicted for each item."""
    items = np.broadcast_to(model.pool.item * model.log.names_items, model.pool.shape).ravel()
    means = model.as_rewards(model.held_out_pool).ravel()
    reach = np.outer([np.inf, -np.inf], np.ones(len(model.log.items)))
    np.minimum.at(reach[0], items, means)
    np.maximum.at(reach[1], items, means)
    return reach


def _strata(rewards: Reals, weights: Reals, all_rewards: Reals) -> list[Reals]:
    levels, mean = (np.arange(_QUANTILES) + 0.5) / _QUANTILES, np.average(rewards, weights=weights)
    mean = np.clip(mean, rewards.min(), rewards.max())
    halves = (
        np.quantile(rewards[half], levels, weights=weights[half], method="inverted_cdf")
        for half in (rewards <= mean, rewards >= mean)
    )
    return [np.full(_QUANTILES, all_rewards.min()), *halves, np.full(_QUANTILES, all_rewards.max())]
