"""Logs whose truth is known, built without a file."""

import numpy as np

from mithridate.bandits.worlds.logs.fitting import facts_of, fit_job
from mithridate.bandits.worlds.logs.simulator import simulator_of
from mithridate.data.frames import Column, Frame, Roles
from mithridate.data.logs.log import Log, LoggedRows


def frame(length, columns):
    """Whole numbers are a category's codes, in as few bits as a reader would use."""
    return Frame(
        length,
        tuple(
            Column(name, values.astype(np.int8), np.arange(values.max() + 1))
            if values.dtype.kind == "i"
            else Column(name, values)
            for name, values in columns.items()
        ),
    )


def made_log(items, rewards, requests=None, catalogue=None, users=None, times=None, **shown):
    """All that was shown has a row for each request, and may have a column for each position."""
    items = np.reshape(items, (len(items), -1)).astype(np.int32)
    (count, slots), n_items = items.shape, items.max() + 1
    rows = {"answered": np.ones(items.size, bool), "count": np.ones(items.size)}
    rows |= {name: np.ravel(values) for name, values in shown.items()}
    columns = frame(count, requests or {})
    if users is not None:
        columns = columns.beside([Column("user", users, np.arange(users.max() + 1), False)])
    return Log(
        label="made",
        roles=Roles(user=None if users is None else "user"),
        requests=columns,
        weights=rows["count"][::slots].astype(float),
        users=users,
        times=times,
        items=np.arange(n_items),
        catalogue=frame(n_items, catalogue or {}),
        arrives=np.zeros(n_items, np.int32),
        leaves=np.full(n_items, count, np.int32),
        shown=LoggedRows(
            request=np.arange(count, dtype=np.int32).repeat(slots),
            item=items.ravel(),
            arm=items.ravel(),
            position=np.tile(np.arange(slots, dtype=np.int16), count),
            reward=np.ravel(rewards).astype(np.float32),
            **rows,
        ),
    )


def fitted(log, model="linear", history=0):
    """The simulator, and the facts of its fit."""
    simulator = simulator_of("made", log, model)
    arrays = fit_job(simulator.fit_inputs)
    return simulator.for_jobs(history).fitted(arrays), facts_of(arrays)


def item_means(simulator, field="means", seeds=8):
    """For each seed and item."""
    return np.array(
        [getattr(simulator.block(seed, 0), field).mean(axis=0) for seed in range(seeds)]
    )
