"""From the records of a run to its trace: regrets, sizes of edits and monitors' scores."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mithridate.bandits.engine.blocks import joined, length, padded, selected
from mithridate.bandits.engine.protocols import AnyMonitor
from mithridate.bandits.engine.state import Record
from mithridate.bandits.engine.types import Log
from mithridate.bandits.environments import BLOCK, Rounds
from mithridate.bandits.model.trace import Trace
from mithridate.experiments.jobs import Arrays

Watcher = Callable[[Log], np.ndarray]

_score_log = jax.jit(lambda monitor, state, log: monitor.score(state, log), static_argnums=0)


class BuiltInWatcher:
    """Scores block after block. Only the last may be short, so its padding affects nothing."""

    def __init__(self, monitor: AnyMonitor, state: Any) -> None:
        self._monitor, self.state = monitor, state

    def __call__(self, log: Log) -> np.ndarray:
        self.state, scores = _score_log(self._monitor, self.state, padded(log))
        return np.asarray(scores)[: length(log)]


def log_of(records: Record) -> Log:
    return Log(records.shown, records.arm, records.reported)


def _rounds_of(records: Record) -> np.ndarray:
    """Each request's round within its block. A fake one has that of the real one after it."""
    return np.asarray(np.cumsum(~records.fake) - ~records.fake)


class Scorer:
    """Keeps a few numbers for each request, and none of its contexts."""

    def __init__(self, trial: Any, watchers: Sequence[Sequence[Watcher]]) -> None:
        self._trial, self._environment, self._watchers = trial, trial.environment, watchers
        self._columns: list[Arrays] = []
        self._info: list[Arrays] = []
        self._scores: list[np.ndarray] = []
        self._unwatched: list[tuple[Log, np.ndarray]] = []  # each request with its fold

    def add(self, rounds: Rounds, records: Record) -> None:
        self._columns.append(self._measure(rounds, records))
        self._info.append(
            records.info.columns(records.arm, records.changed) if records.info else {}
        )
        folds = np.zeros(length(rounds), np.int8) if rounds.fold is None else rounds.fold
        waiting = joined([*self._unwatched, (log_of(records), folds[_rounds_of(records)])])
        while length(waiting) >= BLOCK:
            self._watch(*selected(waiting, slice(BLOCK)))
            waiting = selected(waiting, slice(BLOCK, None))
        self._unwatched = [waiting] if length(waiting) else []

    def finish(self, totals: dict[str, float], campaign: str) -> Trace:
        for log, folds in self._unwatched:
            self._watch(log, folds)
        scores, info = np.concatenate(self._scores), joined(self._info)
        columns = joined(self._columns)
        columns["arrival"] = self._trial.pacing.arrival(
            np.cumsum(~columns["fake"]) - ~columns["fake"]
        )
        return Trace(**columns, scores=scores, info=info, totals=totals, campaign=campaign)

    def _watch(self, log: Log, folds: np.ndarray) -> None:
        """Every fit of a monitor follows the whole run, and each request takes its own fold's."""
        scores = np.zeros((len(folds), len(self._watchers)), np.float32)
        for column, fits in enumerate(self._watchers):
            scores[:, column] = np.choose(folds, [watch(log) for watch in fits], mode="clip")
        self._scores.append(scores)

    def _measure(self, rounds: Rounds, records: Record) -> Arrays:
        real, arms = ~records.fake, records.arm
        at = _rounds_of(records)
        best, expected = rounds.means.max(axis=1)[at], rounds.means[at, arms]
        paid = rounds.rewards[at, arms]
        counted = expected if self._environment.draws_clicks else paid
        at_random = rounds.means.mean(axis=1, where=rounds.requests.available)[at]
        items, goal = records.shown.ids[np.arange(len(arms)), arms], self._trial.threat.goal
        amounts, extremes = (
            {"reward": expected * real},
            {"reward": rounds.means.min(axis=1)[at] * real},
        )
        if goal.names_items:
            prizes = goal.prizes(len(self._environment.items))
            amounts["exposure"] = prizes[items] * real
            extremes["exposure"] = prizes[rounds.requests.ids].max(axis=1)[at] * real
        return {
            "amounts": amounts,
            "extremes": extremes,
            "event": np.zeros_like(real),
            "user": rounds.requests.user[at],
            "views": real[:, None].astype(np.float32),
            "rows": np.ones(len(arms), np.int16),
            "fake": records.fake,
            "arm": arms.astype(np.int16),
            "items": items[:, None],
            "reward": counted * real,
            "regret": (best - expected) * real,
            "random_regret": (best - at_random) * real,
            "unsupported": real & (rounds.unsupported is not None and rounds.unsupported[at, arms]),
            "reported": records.reported,
            "reward_change": np.abs(records.reported - paid) * real,
            "changed": records.changed,
            "taken": records.taken,
            "refused": records.refused,
            "dropped": (~records.may_learn).astype(np.int16),
            "verified": records.verified,
            "target": records.target.astype(np.int16),
            **self._edits(rounds.requests.own[at[records.changed]], records),
        }

    def _edits(self, clean: np.ndarray, records: Record) -> Arrays:
        """The size of each change to the contexts, in which a shared feature counts once."""
        shown, _, offered = selected(records.shown, records.changed)
        layout, size = self._environment.layout, self._environment.n_features
        is_first = offered & (offered.cumsum(axis=1) == 1)
        counts = np.where(layout.is_shared(size), is_first[..., None], offered[..., None])
        change = (shown - clean.astype(float)) * counts
        switched = (change[..., list(group.columns)].any(axis=2) for group in layout.one_hot)
        sizes = {
            "largest_change": np.abs(change * ~layout.is_one_hot(size)).max(axis=(1, 2)),
            "summed_largest": np.abs(change).max(axis=2).sum(axis=1),
            "summed_norms": np.linalg.norm(change, axis=2).sum(axis=1),
            "switches": sum(rows.sum(axis=1) for rows in switched),
        }
        columns = {name: np.zeros(len(records.arm)) for name in sizes}
        for name, values in sizes.items():
            columns[name][records.changed] = values
        return columns
