"""Parts of a log: the sample that its models are fitted to, and the history that is taught."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import Flags, Indices
from mithridate.datasets.frames import Column, Frame
from mithridate.datasets.logs.log import Candidates, Log

_MAX_ROWS, _MAX_VALUES = 400_000, 40_000_000


def rows_of(log: Log, requests: Indices) -> tuple[Indices, Indices]:
    """The rows that these requests showed, and for each row, which of them it belongs to."""
    firsts = log.first_rows[requests]
    lengths = log.first_rows[requests + 1] - firsts
    owners = np.repeat(np.arange(len(requests)), lengths)
    return np.arange(len(owners)) + (firsts - lengths.cumsum() + lengths)[owners], owners


def cut(log: Log, requests: Indices) -> Log:
    """These requests alone, which must be in order. One may be named several times."""
    rows, owners = rows_of(log, requests)
    candidates = log.candidates
    if candidates is not None:
        pairs = requests[:, None].astype(np.int64) * log.n_places + np.arange(log.n_places)
        offer = candidates.ids[requests], candidates.available[requests]
        candidates = Candidates(*offer, candidates.columns.take(pairs.ravel()))
    return replace(
        log,
        requests=Frame(len(requests), tuple(_taken(one, requests) for one in log.requests.columns)),
        weights=log.weights[requests],
        users=None if log.users is None else log.users[requests],
        times=None if log.times is None else log.times[requests],
        arrives=np.searchsorted(requests, log.arrives).astype(np.int32),
        leaves=np.searchsorted(requests, log.leaves).astype(np.int32),
        candidates=candidates,
        shown=log.shown.take(rows)._replace(request=owners.astype(np.int32)),
    )


def _taken(column: Column, rows: Indices) -> Column:
    """A column of ids keeps only those that it still holds."""
    if column.is_feature or column.levels is None or len(column.levels) <= len(rows):
        return column.take(rows)
    held, codes = np.unique(column.values[rows], return_inverse=True)
    return replace(column, values=codes, levels=column.levels[held])


def is_rare(values: NDArray[np.floating], counts: NDArray[np.float64]) -> Flags:
    """Which values differ from the commonest: the clicks, as a rule."""
    distinct = np.unique(values)
    totals = np.bincount(np.searchsorted(distinct, values), counts)
    return np.asarray(values != distinct[totals.argmax()])


def sample_of(log: Log) -> tuple[Log, Indices]:
    """Single requests, and where each lies in the log. Those with a rare outcome are thinned last.

    Their weights make up for the thinning, and say how much evidence each is.
    """
    shown = log.shown
    per_request = len(log.requests.columns) + log.n_places * len(log.frames[1].features)
    capacity = min(
        _MAX_ROWS * log.n_requests // len(shown.item), _MAX_VALUES // max(per_request, 1)
    )
    rows = is_rare(shown.reward, shown.count * shown.answered) & shown.answered
    has_rare = np.bincount(shown.request[rows], minlength=log.n_requests) > 0
    copies = shown.count[log.first_rows[:-1]]
    rare, common = max(copies[has_rare].sum(), 1), max(copies[~has_rare].sum(), 1)
    rare_kept = min(rare, max(capacity / 2, capacity - common))
    common_kept = min(common, capacity - rare_kept)
    chances = np.where(has_rare, rare_kept / rare, common_kept / common)
    uniforms = np.random.default_rng(0).random(log.n_requests)
    kept = np.repeat(np.arange(log.n_requests), (copies * chances + uniforms).astype(int))

    weights = log.weights[kept] / (copies * chances)[kept]
    unit = weights[has_rare[kept]].mean() if has_rare[kept].any() else weights.mean()
    # Thinning the common outcomes adds its own noise to that of the rare ones.
    noise = 1 + max(rare_kept / common_kept - rare / common, 0)
    sample = cut(log, kept)
    single = sample.shown._replace(count=np.broadcast_to(1.0, len(sample.shown.item)))
    return replace(sample, weights=weights / (unit * noise), shown=single), kept


def history_of(log: Log, count: int, latest: bool = False) -> Indices:
    """The first so many requests, or the latest. One that stands for several comes as often."""
    ends = np.round(np.cumsum(log.weights)).astype(np.int64)
    first = int(ends[-1]) - count if latest else 0
    if not count or log.shown.count.max() <= 1:
        return np.searchsorted(ends, np.arange(first, first + count), side="right")
    # Counts of one time have no order, so their clicks must not all come before their misses.
    times = np.zeros(log.n_requests) if log.times is None else log.times
    edges = times[np.searchsorted(ends, [first, first + count - 1], side="right")]
    starts = np.concatenate([[0], ends])
    low, high = (
        starts[np.searchsorted(times, edges[0])],
        starts[np.searchsorted(times, edges[1], side="right")],
    )
    drawn = low + np.random.default_rng(0).choice(high - low, count, replace=False)
    requests = np.searchsorted(ends, drawn, side="right")
    return requests[np.argsort(times[requests], kind="stable")]
