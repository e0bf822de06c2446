"""A sequential likelihood-ratio test of the transitions, against those of the clean world.

Each transition becomes a situation and an outcome. With numbered states those are the state with
its action, and the next state. Otherwise they are an axis with the action, and the bin into which
the error of a linear model of the clean world falls on that axis.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import xlogy

from mithridate.core.parts import part
from mithridate.jobs.job import Arrays
from mithridate.populations.engine.types import Transitions, WatchedStep

_BIN_EDGES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_MOST_INPUTS, _MOST_FITTED_ROWS = 512, 50_000
# A key holds a situation above an outcome, and a situation a state above an action.
_BITS = 20

Counts = tuple[np.ndarray, np.ndarray]  # ascending keys, and how often each occurred


@part
class TransitionTest:
    """How unlikely the transitions so far are, if the world still works as the clean one did."""

    def fit(self, clean: Sequence[Sequence[WatchedStep]]) -> Arrays:
        moves = Transitions.joined([step.transitions for run in clean for step in run])
        model = {} if moves.observations.dtype.kind == "i" else _linear_model(moves)
        keys, counts = _summed(*_coded(moves, model))
        return {"keys": keys, "counts": counts, **model}

    def start(self, fitted: Arrays) -> Callable[[WatchedStep], float]:
        seen: Counts = np.zeros(0, np.int64), np.zeros(0)

        def level(step: WatchedStep) -> float:
            nonlocal seen
            keys, counts = _coded(step.transitions, fitted)
            seen = _summed(np.append(seen[0], keys), np.append(seen[1], counts))
            return standardised_g(seen, (fitted["keys"], fitted["counts"]))

        return level


def standardised_g(ours: Counts, theirs: Counts) -> float:
    """The G statistic for both samples having the same chances in each situation, as a z score."""
    keys = np.union1d(ours[0], theirs[0])
    table = np.zeros((2, len(keys)))
    for row, (own, counts) in zip(table, (ours, theirs), strict=True):
        row[np.searchsorted(keys, own)] = counts
    situation = np.unique(keys >> _BITS, return_inverse=True)[1]
    totals = np.array([np.bincount(situation, row) for row in table])
    in_both = totals.min(axis=0) > 0
    expected = table.sum(axis=0) * (totals / totals.sum(axis=0))[:, situation]
    kept = in_both[situation]
    g = 2 * xlogy(table[:, kept], table[:, kept] / expected[:, kept]).sum()
    freedom = kept.sum() - in_both.sum()
    return float((g - freedom) / np.sqrt(2 * max(freedom, 1)))


def _summed(keys: np.ndarray, counts: np.ndarray) -> Counts:
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(which, counts, len(distinct))


def _coded(moves: Transitions, model: Arrays) -> Counts:
    if "weights" not in model:
        state, action, following = (rows[:, 0].astype(np.int64) % 2**_BITS for rows in moves[:3])
        return (state << _BITS | action) << _BITS | following, moves.counts
    errors = moves.following - _inputs(moves) @ model["weights"]
    bins = (errors[..., None] > model["edges"]).sum(axis=-1)
    situations = np.arange(bins.shape[1]) << _BITS | moves.actions.argmax(axis=1)[:, None]
    return (situations << _BITS | bins).ravel(), np.repeat(moves.counts, bins.shape[1])


def _inputs(moves: Transitions) -> np.ndarray:
    state, action = (np.pad(rows, [(0, 0), (1, 0)], constant_values=1) for rows in moves[:2])
    if (width := state.shape[1] * action.shape[1]) > _MOST_INPUTS:
        return np.hstack([state, moves.actions])
    return np.asarray((state[:, :, None] * action[:, None]).reshape(len(state), width))


def _linear_model(moves: Transitions) -> Arrays:
    few = Transitions(*(rows[:: 1 + len(rows) // _MOST_FITTED_ROWS] for rows in moves))
    inputs = _inputs(few)
    weights = np.linalg.lstsq(inputs, few.following, rcond=None)[0]
    edges = np.quantile(few.following - inputs @ weights, _BIN_EDGES, axis=0).T
    return {"weights": weights, "edges": edges}
