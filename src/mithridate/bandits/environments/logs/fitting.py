"""Fit and check a log's models, as one job."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.environments.logs import checks
from mithridate.bandits.environments.logs.amounts import Amount
from mithridate.bandits.environments.logs.continuation import offered_in
from mithridate.bandits.environments.logs.effects import Posterior
from mithridate.bandits.environments.logs.flexible import MODELS, Flexible, Maker
from mithridate.bandits.environments.logs.payouts import Payouts
from mithridate.bandits.environments.logs.regression import Observations
from mithridate.bandits.environments.logs.selection import Selected, select
from mithridate.bandits.environments.logs.support import LEAST_SUPPORT, preference
from mithridate.bandits.environments.logs.terms import Cells, Reals, name_of, possible_terms
from mithridate.bandits.environments.logs.visitors import Activity, Visitors
from mithridate.bandits.model.request import Flags, Floats, Indices
from mithridate.datasets.logs.log import Log
from mithridate.experiments.jobs import Arrays
from mithridate.plugins.code import UserCode

LINEAR = "linear"
_FOLDS = 5
# A flexible model predicts every arm of its pool beforehand, so that pool is smaller.
_MOST_SCORED = 500_000
# By this many standard errors must a flexible model lower the held-out loss.
_CLEAR_GAIN = 2.0
# Lists are read as a cascade if none has two clicks, though this many should.
_MISSING_PAIRS = 10


class Evidence(NamedTuple):
    """All that the job needs."""

    log: Log  # a sample
    pool: Indices  # those of its requests that may come again, in a random order
    activity: Activity | None
    model: str | UserCode


@dataclass(frozen=True, eq=False)
class Fit:
    """All that a run needs. Its tables have a row for each of the first requests of the pool."""

    reward: Posterior
    cascade: bool
    amounts: dict[str, Amount]
    payouts: Payouts
    visitors: Visitors
    unsupported: Indices  # packed bits
    scores: Floats | None

    def as_arrays(self) -> Arrays:
        arrays = self.reward.as_arrays("reward")
        for name, amount in self.amounts.items():
            arrays |= amount.as_arrays(name)
        plain = {"cascade": self.cascade, "unsupported": self.unsupported, "scores": self.scores}
        plain |= self.payouts._asdict() | self.visitors._asdict()
        return arrays | {name: np.asarray(one) for name, one in plain.items() if one is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            Posterior.from_arrays(arrays, "reward"),
            bool(arrays["cascade"]),
            {
                name: Amount.from_arrays(arrays, name)
                for name in ("value", "spend")
                if name in arrays
            },
            Payouts._make(arrays[name] for name in Payouts._fields),
            Visitors(arrays["odds"], int(arrays["n_strangers"])),
            arrays["unsupported"],
            arrays.get("scores"),
        )


class _Rewards(NamedTuple):
    """A regression of the rewards, and for each fold one that never saw it."""

    seen: Observations
    selected: Selected
    blind: list[Posterior]
    held_out: Reals  # each row's chance, in the position that it had

    @classmethod
    def fitted(cls, seen: Observations, folds: Indices) -> Self:
        selected, blind = select(seen, possible_terms(seen.cells)), []
        held_out = np.zeros(len(folds))
        for fold in range(_FOLDS):
            rows = np.flatnonzero(folds == fold)
            blind.append(selected.blind_to(rows))
            held_out[rows] = (
                blind[-1].expected(seen.cells.at(rows)) * blind[-1].seen[seen.positions[rows]]
            )
        return cls(seen, selected, blind, np.minimum(held_out, 1))

    def table(self, pool: Cells, folds: Indices) -> Reals:
        """The held-out chances of the pool's cells."""
        chances = np.zeros(pool.shape)
        for fold, model in enumerate(self.blind):
            chances[folds == fold] = model.expected(pool.at(np.flatnonzero(folds == fold)))
        return chances


def fit_job(evidence: Evidence) -> Arrays:
    """The arrays of a `Fit`, and under `facts` the results of its checks, as JSON."""
    log, pool, activity, model = evidence
    shown, folds, cascade = log.shown, _folds(log), _is_cascade(log)
    rows = np.flatnonzero(shown.answered & ~(cascade & _is_past_a_click(log)))
    paid, row_folds = shown.reward[rows].astype(float), folds[shown.request[rows]]
    low, span = paid.min(), np.ptp(paid) or 1.0
    seen = Observations.of(log, rows, (paid - low) / span)
    seen = seen if cascade else seen._replace(positions=shown.position[rows].astype(int))
    rewards, terms = _Rewards.fitted(seen, row_folds), possible_terms(seen.cells)

    if model == "auto":
        gains = {
            name: Flexible(make, seen, row_folds, paid).gain(rewards.held_out)
            for name, make in MODELS.items()
        }
        model = max(gains, key=gains.__getitem__) if max(gains.values()) > _CLEAR_GAIN else LINEAR
    pool = pool if model == LINEAR else pool[: _MOST_SCORED // log.n_places]
    cells = Cells.offered(log, pool, None if log.times is None else log.times[pool])
    if model != LINEAR:
        with _maker(model, log) as make:
            of_rows, of_pool = Flexible(make, seen, row_folds, paid).scores(cells, folds[pool])
        cells = replace(cells, score=of_pool)
        rewards = _Rewards.fitted(
            seen._replace(cells=replace(seen.cells, score=of_rows)), row_folds
        )

    posterior, liking = rewards.selected.posterior(), preference(cells, terms)
    table = checks.Table(
        pool, low + span * rewards.table(cells, folds[pool]), offered_in(log, pool), liking
    )
    items = shown.item[rows] * log.names_items
    fit = Fit(
        posterior,
        cascade,
        {
            name: Amount.fitted(log, amounts, terms, needs_view=name == "value")
            for name, amounts in (("value", shown.value), ("spend", shown.spend))
            if amounts is not None
        },
        Payouts.of(paid, seen.weights, items, rewards.held_out, _reach(cells, table)),
        Visitors.of(log.weights[pool], None if log.users is None else log.users[pool], activity),
        np.packbits(liking < LEAST_SUPPORT, axis=1),
        cells.score,
    )
    views, few = posterior.seen[seen.positions], np.arange(min(len(pool), 500))
    facts = checks.of_model(
        log, checks.Rows(rows, low + span * rewards.held_out, views, low), table
    )
    chosen = [*posterior.joint[1:], *posterior.separate]
    facts |= {
        "model": model if isinstance(model, str) else model.factory,
        "terms": list(dict.fromkeys(name_of(term, log) for term in chosen)),
        "seen": (posterior.seen / posterior.seen.max()).tolist(),
        "cascade": cascade,
        "gap_uncertainty": checks.gap_uncertainty(posterior, cells.at(few), table.offered[few]),
    }
    return fit.as_arrays() | {"facts": np.array(json.dumps(facts))}


@contextmanager
def _maker(model: str | UserCode, log: Log) -> Iterator[Maker]:
    if isinstance(model, str):
        yield MODELS[model]
        return
    facts = {"seed": 0, "n_arms": log.n_places, "n_features": len(log.features) + (log.slots > 1)}
    with model.loaded() as factory:
        yield lambda task: model.make(factory, facts)


def _folds(log: Log) -> Indices:
    """By request. All of a user's share one, since they may share that user's luck."""
    groups = np.arange(log.n_requests) if log.users is None else log.users
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    # By first appearance, so that it does not matter how the users' ids are spelt.
    return np.asarray(
        np.random.default_rng(0).permutation(len(firsts))[firsts.argsort().argsort()][groups]
        % _FOLDS
    )


def _is_cascade(log: Log) -> bool:
    shown = log.shown
    if (
        not np.isin(shown.reward, (0, 1)).all()
        or np.bincount(shown.request, shown.reward).max() > 1
    ):
        return False
    rates = (np.bincount(shown.position, shown.reward) / np.bincount(shown.position).clip(1))[
        shown.position
    ]
    pairs = (np.sum(np.bincount(shown.request, rates) ** 2) - rates @ rates) / 2
    return bool(pairs >= _MISSING_PAIRS)


def _is_past_a_click(log: Log) -> Flags:
    before = np.cumsum(log.shown.reward > 0) - (log.shown.reward > 0)
    return np.asarray(before > before[log.first_rows[log.shown.request]])


def _reach(cells: Cells, table: checks.Table) -> Reals:
    """The least and the greatest mean that is predicted for each item."""
    items = np.broadcast_to(cells.item * cells.log.names_items, cells.shape)[table.offered]
    reach = np.outer([np.inf, -np.inf], np.ones(len(cells.log.items)))
    np.minimum.at(reach[0], items, table.means[table.offered])
    np.maximum.at(reach[1], items, table.means[table.offered])
    return reach
